"""Formatting lists and counts for messages and reports."""

from collections.abc import Iterable, Mapping


def listed(names: Iterable[str], joiner: str = "and") -> str:
    *others, last = names
    return f"{', '.join(others)} {joiner} {last}" if others else last


def counted(counts: Mapping[str, int], names: Mapping[str, str] | None = None) -> str:
    return "; ".join(f"{(names or {}).get(name, name)}: {count:,}" for name, count in counts.items())


def capitalised(sentence: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters as they are."""
    return sentence[:1].upper() + sentence[1:]
