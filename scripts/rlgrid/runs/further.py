"""A finished run's further metrics: whatever it logged besides its return."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from rlgrid import suggest
from rlgrid.metrics import Follower, MetricsError
from rlgrid.runs import endings
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run


class Series(NamedTuple):
    score: float | None  # by the trainer's `kind`; None if it is not finite
    points: list[tuple[int, float]]  # one per step, in order


def series(
    run: Run, folder: RunFolder, logged: Iterable[str], store: bool
) -> dict[str, Series | str]:
    """By logged name. A sentence says why there is none."""
    names, attempts = logged_names(run, folder), endings.kept(folder.read_attempts())
    found: dict[str, Series | str] = {}
    for name in logged:
        if name not in names:
            found[name] = f"The trainer logged no {name!r}. {suggest(name, names)}"
            continue
        metrics = {**run.trainer["metrics"], "return": name}
        try:
            its_own = replace(run, trainer={**run.trainer, "metrics": metrics})
            curve = endings.curve_of(its_own, folder, attempts)
        except MetricsError as error:
            found[name] = str(error)
            continue
        final = curve.last_value() if metrics["kind"] == "eval" else curve.mean_of_last_tenth()
        found[name] = Series(final if math.isfinite(final) else None, curve.points())
    return found


def logged_names(run: Run, folder: RunFolder) -> list[str]:
    """Every name under which a finished run logged numbers, without its step."""
    names: set[str] = set()
    with suppress(MetricsError, OSError):
        for row in Follower(folder.work, run.trainer["metrics"]).new_rows():
            names.update(row.values)
    return sorted(names)
