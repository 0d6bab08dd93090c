"""Names as users type them."""

import difflib
from collections.abc import Collection

from glve_cedt.infra.errors import InputError


def one_of(typed: object, names: Collection[str], kind: str) -> str:
    """Return the name that matches `typed`, ignoring letter case and dashes. An error suggests the nearest."""
    plain = {name.replace("-", "_"): name for name in names}
    wanted = str(typed).strip().lower().replace("-", "_")
    if wanted in plain:
        return plain[wanted]
    in_a_section = [name for name in reversed(plain) if name.endswith(f".{wanted}")]  # train.epochs for epochs
    nearest = in_a_section or difflib.get_close_matches(wanted, plain)
    hint = f"Did you mean {plain[nearest[0]]}?" if nearest else f"Choose from: {', '.join(names)}."
    raise InputError(f"Unknown {kind} '{typed}'. {hint}")
