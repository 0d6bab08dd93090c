"""Report text that still has HL7's escapes, or is RTF."""

import re
from functools import cache
from typing import Any

# Only these go to the library, which would take any other backslash for the start of an escape, and drop text.
ESCAPE = re.compile(r"\\(?:[HNFRSTE]|X(?:[0-9A-Fa-f]{2})+|\.(?:br|sp|fi|nf|in|ti|sk|ce)(?: ?[+-]?\d{1,2})?)\\")
HIGHLIGHTS = {"H": "", "N": " "}


def without_escapes(text: str) -> str:
    if "\\" not in text:
        return text
    text = ESCAPE.sub(lambda escape: _message().unescape(escape[0], HIGHLIGHTS), text)
    if "{\\rtf" in text:
        from striprtf.striprtf import rtf_to_text

        text = rtf_to_text(text, errors="replace")
    return re.sub(r"\r\n?", "\n", text)


@cache
def _message() -> Any:
    import hl7

    return hl7.parse("MSH|^~\\&|")
