"""How far a trainer has come, in a format where each metric (tag) has steps of its own."""

from collections import Counter
from collections.abc import Iterable
from statistics import median_low

from rlgrid.metrics.log import Settings


class TagProgress:
    """Finds the furthest step among the tags that count like the returns.

    Other tags may be logged by seconds or by frames.
    """

    def __init__(self, settings: Settings) -> None:
        self._step = settings["step"]
        self._return = settings["return"]
        self._reached: dict[str, int] = {}
        self._at_last_return: dict[str, int] = {}
        self._changed: set[str] = set()  # since the last return
        self._rows: Counter[str] = Counter()
        self._longest_wait = 0  # the most steps from one return to the next

    def add(self, step: int, names: Iterable[str]) -> None:
        for name in names:
            if name == self._step:
                continue
            reached = self._reached.get(name, 0)
            self._reached[name] = max(step, reached)
            self._rows[name] += 1
            if name == self._return:
                self._longest_wait = max(self._longest_wait, step - reached)
                while self._changed:
                    other = self._changed.pop()
                    self._at_last_return[other] = self._reached[other]
            else:
                self._changed.add(name)

    def furthest(self) -> int:
        if (last := self._reached.get(self._return)) is None:
            return median_low([step for step in self._reached.values() if step] or [0])
        alike = (name for name in self._reached if self._counts_like_returns(name, last))
        return max([last, *(self._reached[name] for name in alike)])

    def _counts_like_returns(self, name: str, last: int) -> bool:
        """Return whether a tag's steps fit the returns, of which the latest is at `last`."""
        then = self._at_last_return.get(name)
        if then is not None and then > last + min(self._longest_wait, last / 4):
            return False
        # Only a metric that is logged more often than the returns can be far beyond them.
        frequent = then is not None and self._rows[name] > self._rows[self._return]
        return frequent or self._reached[name] < last + self._longest_wait
