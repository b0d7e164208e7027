"""A study's runs, read once. The tables, the page and `rlgrid.load` all draw on this."""

import json
import math
import shlex
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlgrid import UserError
from rlgrid.analysis import compute
from rlgrid.analysis.baselines.published import Published, old_runs, read_baselines
from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.measurements import measure
from rlgrid.runs.alerts import alerts
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status, read_status
from rlgrid.study import ResolvedStudy
from rlgrid.study.measures import RUN_COLUMNS, reached_column

if TYPE_CHECKING:
    from rlgrid.analysis.comparison import Comparison

SUMMARY_COLUMNS = (
    "scope model statistic value low high n expected diverged kind envs scale raw raw_low raw_high "
    "metric unreached"
)


class Analysis:
    """Every metric of the runs in `statuses`. With `store`, a cache is written to `report`."""

    def __init__(
        self, study: ResolvedStudy, statuses: list[Status], report: Path, store: bool
    ) -> None:
        self.study, self.statuses = study, statuses
        self.root = statuses[0].folder.root
        self.measured = measure(study, statuses, report, store)
        try:
            self.published = read_baselines(study, self.root)
            if store:
                old_runs(self.root).save()
        except UserError as error:  # it passed the check before training, and has changed since
            self.published = Published(notes=[f"None is shown. {error}"])
        self.evidence = {
            metric: Evidence(study, statuses, metric, measured, self.published)
            for metric, measured in self.measured.items()
        }

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")  # scores too large to square get no interval
    def comparisons(self) -> dict[str, "Comparison"]:
        """The comparison of the models by each metric. The one that ranks them comes first."""
        from rlgrid.analysis.comparison import MAX_SHOWN, Comparison  # scipy is slow to load

        rank_by, intervals = self.study.rank_by, self.study.file.report.intervals
        main = Comparison(self.evidence[rank_by], intervals)
        # A published baseline may lack the metric that ranks, but is still shown with its returns.
        unranked = (m for m in self.evidence[RETURN].family if m not in main.evidence.family)
        shown = [*main.shown, *unranked][:MAX_SHOWN]
        others = (found for found in self.evidence.values() if not found.ranks)
        return {rank_by: main} | {e.name: Comparison(e, intervals, shown) for e in others}

    @property
    def main(self) -> "Comparison":
        return self.comparisons[self.study.rank_by]

    @np.errstate(over="ignore", invalid="ignore")
    def runs(self) -> pd.DataFrame:
        """Return the table of runs.csv."""
        evidence, rows = self.evidence[RETURN], []
        extra: dict[str, Mapping[str, float]] = {}
        for metric, measured in self.measured.items():
            if metric != RETURN:
                extra[metric] = measured.scores
            spec = self.evidence[metric].score
            if spec and spec.kind == "steps_to":
                extra[reached_column(metric)] = {
                    id: math.isfinite(steps) and not measured.details[id].unreached
                    for id, steps in measured.scores.items()
                }
        for status in self.statuses:
            run, result = status.run, status.result
            score = result.score if result else None
            outcome = evidence.scales[run.env].worst if score is None else score
            row: list[Any] = [
                run.env,
                run.label,
                run.seed,
                status.state,
                status.step,
                score,
                result and float(evidence.scales[run.env].normalized(outcome)),
                f"{status.folder.tree}/{run.id}",
                result and result.score is None,
                result and result.seconds,
                result and " ".join(result.commits),
                json.dumps(run.params, ensure_ascii=False),
                command_line(status),
                status.error,
                " ".join(status.snapshots),
                " ".join(status.notes),
            ]
            rows.append(row + [scores.get(run.id, np.nan) for scores in extra.values()])
        return pd.DataFrame(rows, columns=[*RUN_COLUMNS, *extra])

    @cached_property
    def trials_and_parents(self) -> list[Status]:
        uncompared = (run for run in self.study.all_runs if not run.is_compared)
        return [read_status(run, RunFolder(self.root, run.id)) for run in uncompared]

    @cached_property
    def spent(self) -> dict[str, dict[str, compute.Spent]]:
        return compute.by_purpose(self.study, self.statuses + self.trials_and_parents)

    @property
    def running(self) -> list[Status]:
        """The running runs that have logged a return. Nothing else here looks at their curves."""
        return [status for status in self.statuses if status.returns]

    @cached_property
    def alerts(self) -> dict[str, list[str]]:
        """What looks wrong with each running run, by id."""
        return alerts(self.statuses, self.study.scale)

    def summary(self) -> pd.DataFrame:
        """Return the table of summary.csv."""
        rows = []
        for metric, evidence in self.evidence.items():
            comparison = self.comparisons[metric]
            for scope in [comparison.overall, *comparison.suites, *comparison.envs]:
                about_scope = scope.kind, len(scope.envs), evidence.scaled_by(scope.envs)
                for model, row in scope.rows.items():
                    *counts, unreached = row.count
                    for statistic, estimate in row.normalized.items():
                        raw = row.raw.get(statistic, [np.nan] * 3)
                        first = scope.name, model, statistic, *estimate
                        rows.append([*first, *counts, *about_scope, *raw, metric, unreached])
        frame = pd.DataFrame(rows, columns=SUMMARY_COLUMNS.split())
        numbers = ("value", "low", "high", "raw", "raw_low", "raw_high")
        return frame.astype(dict.fromkeys(numbers, float))


def command_line(status: Status) -> str:
    """Return the command of the run's result or latest attempt. Empty if it has not started."""
    records = [status.result] if status.result else status.attempts[-1:]
    return "".join(shlex.join(record.provenance.get("command", [])) for record in records)
