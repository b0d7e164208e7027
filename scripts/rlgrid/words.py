"""Numbers, counts and lists of names, as messages spell them."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    """Return "1 run" or "2,000 runs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str], most: int = 4) -> str:
    """Return "a, b and 3 more", with at most `most` of the names spelled out."""
    names = list(names)
    return ", ".join(names[:most]) + and_more(len(names) - most)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def hours(seconds: float) -> str:
    value = seconds / 3600
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 4):.3g}"


def and_more(count: int) -> str:
    """Return " and 3 more" for the end of a list, or nothing if none is left out."""
    return f" and {count:,} more" if count > 0 else ""
