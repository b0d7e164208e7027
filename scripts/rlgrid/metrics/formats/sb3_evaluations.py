"""The evaluations.npz of Stable-Baselines3's EvalCallback: a row of episodes per evaluation."""

from pathlib import Path

import numpy as np

from rlgrid.metrics.formats.document_log import Columns, DocumentLog
from rlgrid.metrics.formats.numpy_arrays import arrays_in


class Reader(DocumentLog):
    patterns = ("evaluations.npz",)

    def columns(self, path: Path) -> Columns:
        try:
            means = {name: list(map(np.mean, rows)) for name, rows in arrays_in(path).items()}
        except TypeError:
            raise ValueError("it holds no evaluations") from None
        length = max(map(len, means.values()), default=0)  # `successes` may be shorter
        return {name: [*values, *[None] * (length - len(values))] for name, values in means.items()}
