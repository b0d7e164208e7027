"""The evaluations.npz of Stable-Baselines3's EvalCallback, which writes it anew each time."""

import zipfile
from collections.abc import Iterator

import numpy as np

from rlgrid.metrics.log import Log
from rlgrid.metrics.records import MetricsError, Record, Span


class Reader(Log):
    patterns = ("evaluations.npz",)  # each array has a row of episodes for each evaluation

    def read(self, span: Span) -> Iterator[Record]:
        size = span.path.stat().st_size
        if span.start >= min(size, span.stop):
            return
        try:
            with span.path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                columns = {name: [float(np.mean(row)) for row in arrays[name]] for name in arrays}
        except (zipfile.BadZipFile, EOFError, TypeError, ValueError) as error:
            if span.closed:
                raise MetricsError(f"{span.name} is no file of evaluations: {error}") from None
            return  # caught in the middle of a write, by a kill or by this read
        span.start = size
        for index in range(max(map(len, columns.values()), default=0)):
            values = {key: rows[index] for key, rows in columns.items() if index < len(rows)}
            yield span.name, values
