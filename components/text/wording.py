"""Formatting lists and counts for messages and reports."""

from collections.abc import Iterable, Mapping, Sequence


def listed(names: Iterable[str], joiner: str = "and") -> str:
    *others, last = names
    return f"{', '.join(others)} {joiner} {last}" if others else last


def first_few(names: Sequence[str], most: int, separator: str = ", ") -> str:
    """Such as "a, b and 3 more"."""
    if len(names) > most:
        return f"{separator.join(names[:most])} and {len(names) - most} more"
    return listed(names) if separator == ", " else separator.join(names)


def studies_count(count: int) -> str:
    return f"{count:,} {'study' if count == 1 else 'studies'}"


def percentage(share: float, sign: str = "") -> str:
    return f"{100 * share:{sign}.1f}".removesuffix(".0") + "%"


def counted(counts: Mapping[str, int], names: Mapping[str, str] | None = None) -> str:
    return "; ".join(f"{(names or {}).get(name, name)}: {count:,}" for name, count in counts.items())


def capitalised(sentence: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters as they are."""
    return sentence[:1].upper() + sentence[1:]
