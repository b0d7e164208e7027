"""How far a trainer has come, in a format where each metric has steps of its own."""

from collections import Counter
from collections.abc import Iterable
from statistics import median_low

from rlgrid.metrics.log import Settings


class Progress:
    """One metric may be logged by seconds and another by frames. The returns tell which count."""

    def __init__(self, settings: Settings) -> None:
        self._step, self._return = settings["step"], settings["return"]
        self._reached: dict[str, int] = {}
        self._at_last_return: dict[str, int] = {}
        self._changed: set[str] = set()  # since the last return
        self._rows: Counter[str] = Counter()
        self._pause = 0  # the most steps from one return to the next

    def add(self, step: int, names: Iterable[str]) -> None:
        for name in names:
            if name == self._step:
                continue
            reached = self._reached.get(name, 0)
            self._reached[name] = max(step, reached)
            self._rows[name] += 1
            if name == self._return:
                self._pause = max(self._pause, step - reached)
                while self._changed:
                    other = self._changed.pop()
                    self._at_last_return[other] = self._reached[other]
            else:
                self._changed.add(name)

    def furthest(self) -> int:
        if (last := self._reached.get(self._return)) is None:
            return median_low([step for step in self._reached.values() if step] or [0])
        return max([last, *(self._reached[n] for n in self._reached if self._keeps_step(n, last))])

    def _keeps_step(self, name: str, last: int) -> bool:
        then = self._at_last_return.get(name)
        if then is not None and then > last + min(self._pause, last / 4):
            return False
        # Only a metric that is logged more often than the returns can be far beyond them.
        frequent = then is not None and self._rows[name] > self._rows[self._return]
        return frequent or self._reached[name] < last + self._pause
