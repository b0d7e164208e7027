"""Fitting texts to the room that they have: by smaller type, by wrapping, and last by cutting."""

import re
from collections.abc import Iterable
from itertools import combinations, pairwise, product

from matplotlib.text import Text

from rlgrid.analysis.figures.sizes import FONT_SIZE, points, text_width
from rlgrid.analysis.text import distinct_labels, one_line, shorten

SMALLEST = 0.8  # the share of its size to which a text may shrink
LINE_SPACING = 1.0  # by default it is the font's own, which is wide for the serif one
LETTERS_PER_INCH = 30  # more than fit, even in the smallest size
BREAK = re.compile(r"(?<=[ ,_/\[-])(?<!\de-)(?<!= )(?![ =]|$)")  # not within 1e-05 or n = 5
LAST_BREAK = re.compile(BREAK.pattern + "|(?<=[a-z])(?=[A-Z])")  # as in Montezuma|Revenge


def fitted(labels: Iterable[str], room: float, lines: int) -> list[str]:
    """Wrap each label to at most that many lines. One that still does not fit is shortened."""
    labels = list(map(one_line, labels))
    whole = [_wrapped(label, room, lines) for label in labels]
    found = whole
    longest = max(map(len, labels), default=0)
    for letters in range(min(longest, int(room * lines * LETTERS_PER_INCH)), 3, -1):
        if all(found):
            break
        short = distinct_labels(labels, letters)
        found = [own or _wrapped(cut, room, lines) for own, cut in zip(whole, short, strict=True)]
    return [own or label for own, label in zip(found, labels, strict=True)]


def _wrapped(label: str, room: float, most: int) -> str | None:
    """Return the label in the fewest lines that fit, of about equal length, or else None."""
    if text_width(label) * SMALLEST > 1.1 * room * most:
        return None
    for pattern, count in product([BREAK, LAST_BREAK], range(most)):
        breaks = [found.start() for found in pattern.finditer(label)]
        splits = (
            [label[start:end].strip() for start, end in pairwise([0, *places, len(label)])]
            for places in combinations(breaks, count)
        )
        text = "\n".join(
            min(splits, key=lambda own: sum(len(line) ** 2 for line in own), default=[label])
        )
        if text_width(text) * SMALLEST <= room:
            return text
    return None


def fitting(text: str, room: float) -> tuple[str, float]:
    """Return a text and its size, so that it fits: smaller and, if need be, cut in the middle."""
    words = text
    for letters in range(len(text) - 1, 3, -1):
        if text_width(words) * SMALLEST <= room:
            break
        words = shorten(text, letters)
    return words, points(FONT_SIZE) * min(1, room / (text_width(words) or room))


def fit(text: Text, room: float) -> None:
    if text.get_text():
        words, size = fitting(text.get_text(), room)
        text.set(text=words, fontsize=size, linespacing=LINE_SPACING)
