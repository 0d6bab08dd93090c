"""A report as plain text, from the HTML and the escaped line breaks that radiology systems export."""

import html
import re
import unicodedata

BLOCKS = "p|div|br|hr|h[1-6]|ol|ul|dl|dt|dd|table|tbody|thead|tr|pre|section|blockquote|html|body"
INLINE = "b|i|u|a|em|strong|span|font|sup|sub|small|big|center|label|img|meta|link|o:p"
TAG = r"</?(?:{})(?:\s[^<>]*)?/?>"  # by name, since "<5 mm" and "<unk>" are text
HIDDEN = re.compile(r"<!--.*?-->|<[!?][^<>]*>|<(head|style|script)\b.*?</\1>", re.IGNORECASE | re.DOTALL)
LINE_BREAK = re.compile(rf"\r\n?|_x000D_\n?|\\\.br\\|\\n|[|\u2028\u2029\x85]|</li>|{TAG.format(BLOCKS)}", re.IGNORECASE)
LIST_ITEM = re.compile(TAG.format("li"), re.IGNORECASE)
CELL_OR_CONTROL = re.compile(rf"[\x00-\x09\x0b-\x1f]|{TAG.format('td|th')}", re.IGNORECASE)
INLINE_TAG = re.compile(TAG.format(INLINE), re.IGNORECASE)
ENTITY = re.compile(r"&#?\w{1,8};")


def plain_text(report: str) -> str:
    text = LIST_ITEM.sub("\n- ", LINE_BREAK.sub("\n", HIDDEN.sub(" ", report)))
    text = CELL_OR_CONTROL.sub(" ", INLINE_TAG.sub(_in_place_of_tag, text))
    return unicodedata.normalize("NFC", ENTITY.sub(lambda entity: html.unescape(entity[0]), text))


def _in_place_of_tag(tag: re.Match[str]) -> str:
    """Nothing, unless that would join two words."""
    neighbours = tag.string[max(tag.start() - 1, 0) : tag.start()] + tag.string[tag.end() : tag.end() + 1]
    return " " if len(neighbours) == 2 and neighbours.isalpha() else ""
