"""Protects patient data: no library sends telemetry, and no shared log quotes a table's cell or a file's name."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glve_cedt.infra.errors import GlveError

# For lines that quote a table's cell or the name of a file in a source. They reach stderr, and never Prefect.
private_log = logging.getLogger("glve_cedt.private")

QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
PROXIES = ("http_proxy", "https_proxy", "all_proxy", "ws_proxy")
LOOPBACK = ("127.0.0.1", "localhost")


def turn_off_telemetry() -> None:
    """Turn telemetry and cloud metadata look-ups off, here and in child processes, unless the user set them."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)


def keep_loopback_from_proxies() -> None:
    """A proxy can't reach this machine's servers, and must not see what is sent to them."""
    if not any(name.lower() in PROXIES for name in os.environ):
        return
    exempt = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if exempt != "*":
        hosts = dict.fromkeys(filter(None, [*exempt.split(","), *LOOPBACK]))
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(hosts)))


@contextmanager
def name_withheld(path: Path | str, called: str) -> Iterator[None]:
    """Replace `path` with `called` in the block's errors and log it privately: files may be named after patients."""
    try:
        yield
    except GlveError as error:
        private_log.warning("The file is %s.", path)
        raise type(error)(str(error).replace(str(path), called)) from None
