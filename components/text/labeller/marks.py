"""Lists that say yes and no with marks or letters: "[ ] pneumothorax", "effusion (+)", "edema: N"."""

import re
from collections.abc import Iterator

FIELD_END = r"(?=[ \t]*(?:[,;|\r\n]|\.(?!\d)|$|[^\W\d_][^:\n]{2,30}:))"
AFTER_A_NAME = r"(?:(?<=[:=?])|(?<=[:=?][ \t])|(?<=\w - ))"
AFTER_A_GAP = r"(?:\.{2,} ?|(?<=[\t|])|(?<=\| )|(?<=\w  ))"  # as in a table
YES = (
    r"[\[(] ?(?:[+y✓✔√]|yes) ?[\])]|\[ ?[x*] ?\]|\( ?x ?\)|[☑☒✅✓✔⊠■●◉]|\+ve\b"
    rf"|{AFTER_A_NAME}(?:\+{{1,3}}|true){FIELD_END}|(?<![\w/])y{FIELD_END}"
    rf"|{AFTER_A_GAP}y(?:es)?{FIELD_END}|(?-i:(?<=[a-z] )(?:Y(?= [A-Z])|Yes{FIELD_END}))"
)
NO = (
    r"[\[(] ?(?:[-–−n✗✘]|no) ?[\])]|\[[ _]*\]|\( +\)|[☐□✗✘❌○◯]|(?<![^\s:])-ve\b"
    rf"|{AFTER_A_NAME}(?:[-–—−0]|false){FIELD_END}|(?<![\w/])(?:n|neg){FIELD_END}"
    rf"|{AFTER_A_GAP}no?{FIELD_END}|(?-i:(?<=[a-z] )(?:N(?= [A-Z])|No{FIELD_END}))"
)
MARK = re.compile(rf"(?P<key>\(?\by(?:es)? ?/ ?no?\b\)?)|(?P<yes>{YES})|{NO}", re.IGNORECASE)
MAY_HAVE_ONE = re.compile(
    r"[\[(+=☐-☒✓-✘✅❌⊠■□●◉○◯]|\b(?:[yn]|yes|no(?! \w)|neg|true|false|ve)\b|[:?-] ?[-–—−0]", re.IGNORECASE
)
ITEMS = re.compile(r"(?:[^\n.]|\.(?=\d)|\.{2,})+")  # a line or a sentence
CHOICE = re.compile(r" ?(?:yes|no|present|absent|positive|negative)\b(?=\s*(?:[^\w\s]|$))", re.IGNORECASE)
LETTER = re.compile(r"[^\W\d_]")

Span = tuple[int, int]


def marks(text: str) -> Iterator[tuple[Span, tuple[str, ...]]]:
    """Yields the place of each mark, and the words that it stands for."""
    for items in ITEMS.finditer(text) if MAY_HAVE_ONE.search(text) else ():
        found = list(MARK.finditer(text, *items.span()))
        if not found:
            continue
        # "[ ] edema [x] effusion" has its marks before the names, and "edema [ ] effusion [x]" after them.
        name_before = text[items.start() : found[0].start()].rpartition(":")[2]
        is_before = not LETTER.search(name_before) and bool(LETTER.search(text, found[-1].end(), items.end()))
        for mark in found:
            choice = CHOICE.match(text, mark.end(), items.end())
            is_answer = text[items.start() : mark.start()].rstrip().endswith((":", "?", "="))
            if mark["key"]:
                yield mark.span(), ()
            elif choice:  # as in "edema: [ ] yes [x] no", where only the ticked word counts
                yield (mark.start(), choice.end()), _answer(choice[0].strip().lower()) if mark["yes"] else ()
            elif is_before and not (is_answer and mark[0].isalnum()) and mark[0] not in "+-–—−":
                yield mark.span(), (";",) if mark["yes"] else (";", "no")
            else:
                yield mark.span(), _answer("yes" if mark["yes"] else "no")


def _answer(word: str) -> tuple[str, ...]:
    return ":", word, ";"
