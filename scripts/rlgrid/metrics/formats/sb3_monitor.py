"""Stable-Baselines3's monitor files: one per env, with a row `r,l,t` for each episode."""

import heapq
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path

from rlgrid.metrics.formats import csv_table
from rlgrid.metrics.records import TAIL_BYTES, Marks, MetricsError, Record, Settings, Span, Values


class Reader(csv_table.Reader):
    """The files hold no step. It is the sum of the lengths of all episodes that have ended."""

    patterns = ("*monitor.csv",)
    has_file_per_env = True
    missing_step_hint = ""

    def __init__(self, work: Path, settings: Settings, resumes: Sequence[Marks]) -> None:
        super().__init__(work, settings, resumes)
        self.header_column = "l"
        self._lengths: Counter[str] = Counter()

    def skippable(self, line: bytes) -> bool:
        return False  # each episode's length adds to the step

    def attempts(self) -> Iterator[Iterable[Record]]:
        if self.resumes:
            raise MetricsError(
                "monitor files hold no steps, so they cannot show where a resumed run went on. "
                "Use another `metrics.format`, or `resume: restart`."
            )
        return super().attempts()

    def merge(self, spans: list[Span]) -> Iterator[Record]:
        for span in spans:
            if not span.start:
                self._lengths[span.name] = 0
        total = self._lengths.total()
        for _, length, name, values in heapq.merge(*map(self._episodes, spans), key=itemgetter(0)):
            total += length
            self._lengths[name] += length
            yield name, {**values, "step": total}

    def _episodes(self, span: Span) -> Iterator[tuple[float, int, str, Values]]:
        """Yield each episode's end time, length, source and values."""
        began = _start_time(span.path)
        for name, values in self.read(span):
            try:
                yield began + float(values["t"]), int(values["l"]), name, values
            except (KeyError, TypeError, ValueError):
                if any(value != "" for value in values.values()):
                    raise MetricsError(
                        f"{name} is no monitor file (`metrics.format`): "
                        f"expected numbers under r, l and t, not {values!r:.100}"
                    ) from None


def _start_time(path: Path) -> float:
    with path.open("rb") as file:
        try:
            return float(json.loads(file.readline(TAIL_BYTES)[1:])["t_start"])
        except (KeyError, TypeError, ValueError):
            return 0.0
