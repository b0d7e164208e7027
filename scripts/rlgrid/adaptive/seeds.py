"""`seeds: {min, max}`: the runs that are wanted, given the results so far."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlgrid.runs.run import Run
from rlgrid.runs.status import Status
from rlgrid.study import Study
from rlgrid.study.seeding import Seeding


def in_rounds(study: Study, status_of: Callable[[Run], Status]) -> Study:
    """The study with only the runs that are wanted so far."""
    least, most = vars(study)["least_seeds"], max(run.seed for run in study.runs) + 1
    seeds = least
    while True:
        statuses = [status_of(run) for run in study.runs if run.seed < seeds]
        is_complete = all(status.result for status in statuses)
        settled = is_complete and (seeds == most or _is_decided(study, statuses))
        if settled or not is_complete:
            break
        seeds = min(math.ceil(1.5 * seeds), most)
    runs = [status.run for status in statuses]
    seeding = Seeding(least, most, {run.label: seeds for run in runs}, settled)
    parents = {run.id: run for run in replace(study, runs=runs).all_runs if run.id in study.parents}
    changes: dict[str, Any] = {"runs": runs, "parents": parents, "seeding": seeding}
    return replace(study, **changes)


def _is_decided(study: Study, statuses: list[Status]) -> bool:
    from rlgrid.analysis import calibrated
    from rlgrid.analysis.analysis import Analysis

    comparison = Analysis(study, statuses, Path("/nonexistent"), store=False).main
    first, *others = map(comparison.scores, comparison.overall.ranking)
    return all(calibrated.iqm_difference(first, other).low > 0 for other in others)
