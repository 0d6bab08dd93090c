"""Decoding image files, telling their view, and caching their pixels."""

import sys
from importlib import import_module
from importlib.util import find_spec

# pydicom imports GDCM, which takes anything called `dl`, such as a folder in the working directory, for Python 2's
# module of that name, and then fails. So GDCM is imported first, with that name hidden.
if "gdcm" not in sys.modules and find_spec("dl"):
    _users_own = sys.modules.get("dl")
    sys.modules["dl"] = None  # type: ignore[assignment]
    try:
        import_module("gdcm")
    finally:
        del sys.modules["dl"]
        if _users_own:
            sys.modules["dl"] = _users_own
