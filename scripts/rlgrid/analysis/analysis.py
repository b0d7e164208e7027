"""A study's runs, read once. The tables, the page and `rlgrid.load` all draw on this."""

import json
import math
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlgrid import UserError
from rlgrid.analysis.baselines.published import Published, read_baselines
from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.measurements import measure
from rlgrid.runs import scoring
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.study import Study
from rlgrid.study.measures import RUN_COLUMNS, reached_column

if TYPE_CHECKING:
    from rlgrid.analysis.comparison import Comparison

SUMMARY_COLUMNS = (
    "scope model statistic value low high n expected diverged kind envs scale raw raw_low raw_high "
    "metric unreached"
)


class Analysis:
    def __init__(self, study: Study, statuses: list[Status], report: Path, store: bool) -> None:
        """`statuses` has an entry for each run that is compared."""
        self.study, self.statuses = study, statuses
        self.measured = measure(study, statuses, report, store)
        try:
            self.published = read_baselines(study, statuses[0].folder.root)
        except UserError as error:  # it passed the check before training, and has changed since
            self.published = Published(notes=[f"None is shown. {error}"])
        self.evidence = {
            metric: Evidence(study, statuses, metric, measured, self.published)
            for metric, measured in self.measured.items()
        }

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")  # scores too large to square get no interval
    def comparisons(self) -> dict[str, "Comparison"]:
        """By metric, from the one that ranks the models."""
        from rlgrid.analysis.comparison import MAX_SHOWN, Comparison  # scipy is slow to load

        rank_by, intervals = self.study.rank_by, self.study.file.report.intervals
        main = Comparison(self.evidence[rank_by], intervals)
        # Published baselines have only returns, and their scores.
        unranked = (m for m in self.evidence[RETURN].family if m not in main.evidence.family)
        shown = [*main.shown, *unranked][:MAX_SHOWN]
        others = {metric: found for metric, found in self.evidence.items() if metric != rank_by}
        return {rank_by: main} | {
            metric: Comparison(found, intervals, shown) for metric, found in others.items()
        }

    @property
    def main(self) -> "Comparison":
        return self.comparisons[self.study.rank_by]

    @np.errstate(over="ignore", invalid="ignore")
    def runs(self) -> pd.DataFrame:
        evidence, rows = self.evidence[RETURN], []
        extra: dict[str, Mapping[str, float]] = {}
        for metric, measured in self.measured.items():
            if metric != RETURN:
                extra[metric] = measured.scores
            if (spec := self.evidence[metric].score) and spec.kind == "steps_to":
                extra[reached_column(metric)] = {
                    id: math.isfinite(steps) and not measured.details[id].unreached
                    for id, steps in measured.scores.items()
                }
        for status in self.statuses:
            run, result = status.run, status.result
            score = result.score if result else None
            outcome = evidence.worst[run.env] if score is None else score
            row: list[Any] = [run.env, run.label, run.seed, status.state, status.step, score]
            row += [
                result and float(evidence.normalized(run.env, outcome)),
                f"{status.folder.tree}/{run.id}",
                result and result.score is None,
                result and result.seconds,
                result and " ".join(result.commits),
                *(json.dumps(run.params, ensure_ascii=False), command(status), status.error),
                " ".join(status.snapshots),
                " ".join(status.notes),
            ]
            rows.append(row + [scores.get(run.id, np.nan) for scores in extra.values()])
        return pd.DataFrame(rows, columns=[*RUN_COLUMNS, *extra])

    def summary(self) -> pd.DataFrame:
        rows = [
            [
                *(scope.name, model, statistic, *estimate, *row.count[:3]),
                *(scope.kind, len(scope.envs), comparison.evidence.scale(scope.envs)),
                *row.raw.get(statistic, [np.nan] * 3),
                *(metric, row.count.unreached),
            ]
            for metric in self.measured
            for comparison in [self.comparisons[metric]]
            for scope in [comparison.overall, *comparison.suites, *comparison.envs]
            for model, row in scope.rows.items()
            for statistic, estimate in row.normalized.items()
        ]
        frame = pd.DataFrame(rows, columns=SUMMARY_COLUMNS.split())
        numbers = ("value", "low", "high", "raw", "raw_low", "raw_high")
        return frame.astype(dict.fromkeys(numbers, float))


def step_reached(status: Status) -> int:
    """Of a run that diverged, where its returns turned NaN. It may have gone on for long."""
    if status.result and status.result.score is None:
        with suppress(UserError):
            points = scoring.points(status.run, status.folder)
            if points and not math.isfinite(points[-1][1]):
                return points[-1][0]
    return status.step


def command(status: Status) -> str:
    records = [status.result] if status.result else status.attempts[-1:]
    return "".join(shlex.join(record.provenance.get("command", [])) for record in records)
