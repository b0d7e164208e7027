"""`seeds: {min, max}`: the runs that are wanted, given the results so far."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rlgrid import UserError
from rlgrid.runs.curve_scores import Scored
from rlgrid.runs.folder import report_folder
from rlgrid.runs.run import Run
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.study import ResolvedStudy, evaluations
from rlgrid.study.seed_rounds import SeedRounds

if TYPE_CHECKING:
    from rlgrid.analysis.baselines.published import Published
    from rlgrid.analysis.evidence import Evidence
    from rlgrid.analysis.stats.estimates import Array


def in_rounds(study: ResolvedStudy, status_of: Callable[[Run], Status]) -> ResolvedStudy:
    """Return the study with only the runs that are wanted so far, and with its rounds of seeds.

    The lead is tested again for each finished round, on exactly the seeds of that round. So neither
    the order in which runs finished matters, nor which other seeds are stored.
    """
    if (least := study.least_seeds) is None:
        return study
    most = max(run.seed for run in study.runs) + 1
    seeds = {run.label: min(least, most) for run in study.runs}
    seed_rounds = SeedRounds(least, most, seeds, settled=False)
    results = _RoundScores(study, status_of)
    while not seed_rounds.settled and results.read(_wanted(study, seed_rounds)):
        from rlgrid.analysis.leads import Standings, judge_round  # scipy is slow to load

        seed_rounds = judge_round(seed_rounds, Standings.of(results.evidence()))
    spare = [run for run in study.runs if run.seed >= seed_rounds.seeds[run.label]]
    runs = _wanted(study, seed_rounds)
    return replace(study, runs=runs, seed_rounds=seed_rounds, spare_seeds=spare)


def _wanted(study: ResolvedStudy, seed_rounds: SeedRounds) -> list[Run]:
    return [run for run in study.runs if run.seed < seed_rounds.seeds[run.label]]


class _RoundScores:
    """The scores of the rounds so far, in the metric that ranks the models."""

    def __init__(self, study: ResolvedStudy, status_of: Callable[[Run], Status]) -> None:
        self._study, self._status_of = study, status_of
        self._statuses: dict[str, Status] = {}
        self._scores: dict[str, float] = {}
        self._curves: dict[str, Array] = {}
        self._details: dict[str, Scored] = {}

    def read(self, runs: list[Run]) -> bool:
        """Read the runs that are new. Return False if any is unfinished or lacks its score."""
        new = []
        for run in runs:
            if run.id not in self._statuses:
                status = self._status_of(run)
                if not status.result:
                    return False
                new.append(status)
        self._statuses |= {status.run.id: status for status in new}
        return self._read_logs(new) if self._needs_logs else all(map(self._read_score, new))

    def evidence(self) -> "Evidence":
        from rlgrid.analysis.evidence import Evidence
        from rlgrid.analysis.measurements import Measured

        study, scores = self._study, self._scores
        measured = Measured(set(scores), scores, self._curves, details=self._details)
        statuses = [self._statuses[run.id] for run in study.runs if run.id in self._statuses]
        return Evidence(study, statuses, study.rank_by, measured, self._published)

    @cached_property
    def _needs_logs(self) -> bool:
        """Whether ranking needs the runs' curves, and not just their stored scores."""
        study = self._study
        if study.rank_by != RETURN:
            return study.rank_by not in study.file.evaluations
        # Curves set the scale of an env without references, which matters only beside other envs.
        envs = {run.env for run in study.runs}
        return len(envs) > 1 and not all(study.scale(env).references for env in envs)

    def _read_logs(self, statuses: list[Status]) -> bool:
        """Score these runs from their logs. Return whether each has the score that it should."""
        from rlgrid.analysis.measurements import measure

        study = self._study
        report = report_folder(self._root, study.output_name)
        measured = measure(study, statuses, report, store=False)[study.rank_by]
        self._scores |= measured.scores
        self._curves |= measured.curves
        self._details |= measured.details
        return measured.expected <= measured.scores.keys()

    def _read_score(self, status: Status) -> bool:
        """Note a finished run's stored score. Return False if it waits for its evaluation."""
        evaluation = self._study.file.evaluations.get(self._study.rank_by)
        if evaluation and not status.run.trainer["evaluate"]:
            return True  # it will never be evaluated, so the round does not wait for it
        score = status.result.score if status.result else None
        if score is None:
            score = math.nan  # it diverged
        elif evaluation and (score := evaluations.outcome(status, evaluation).score) is None:
            return False
        self._scores[status.run.id] = score
        return True

    @cached_property
    def _published(self) -> "Published":
        from rlgrid.analysis.baselines.published import Published, read_baselines

        with suppress(UserError):  # the report goes on without them too, and says why
            return read_baselines(self._study, self._root)
        return Published()

    @property
    def _root(self) -> Path:
        return next(iter(self._statuses.values())).folder.root
