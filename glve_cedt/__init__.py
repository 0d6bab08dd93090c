"""Chest X-ray report generation with GLVE and CEDT. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.machine import let_idle_threads_sleep
from glve_cedt.infra.privacy import keep_loopback_from_proxies, turn_off_telemetry

if TYPE_CHECKING:
    from glve_cedt.components.evaluation.scoring import score
    from glve_cedt.components.experiments.loaded import load
    from glve_cedt.components.experiments.systems import results

__version__ = "0.1.0"
__all__ = ["GlveError", "InputError", "load", "results", "score"]

_HOMES = {
    "load": "components.experiments.loaded",
    "results": "components.experiments.systems",
    "score": "components.evaluation.scoring",
}

# Every entry point passes here before it imports a library that reads these variables.
turn_off_telemetry()
keep_loopback_from_proxies()
let_idle_threads_sleep()


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `glve --help` loads no heavy library."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
