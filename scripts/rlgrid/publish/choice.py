"""Each seed's scores, and the seed whose model is published."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rlgrid import UserError
from rlgrid.analysis.measurements import measure
from rlgrid.runner.evaluation import Episodes
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.study import Study


@dataclass(frozen=True)
class ScoredSeed:
    """A finished run with its scores. Without an `evaluation`, they come from its training logs."""

    status: Status
    choosing_return: float  # over the first half of the episodes, which chooses the best seed
    score: float  # over the second half, which is reported
    spread: float | None = None  # the standard deviation of that half
    evaluation: Episodes | None = None
    metric_score: float | None = None  # in `report.rank_by`, if that chooses instead of the return

    @property
    def diverged(self) -> bool:
        return not math.isfinite(self.choosing_return + self.score)


def scored(status: Status, folder: JobFolder) -> ScoredSeed:
    """Score a run by the episodes in `folder` if that is an evaluation's, or else by its logs."""
    logged = status.result.score if status.result else None
    if logged is None:
        return ScoredSeed(status, math.nan, math.nan)
    if not isinstance(folder, EvaluationFolder):
        return ScoredSeed(status, logged, logged)
    try:
        evaluation = Episodes.model_validate_json(folder.result_json.read_bytes())
        choosing, fresh = np.split(np.array(evaluation.returns), 2)
    except ValueError:
        raise UserError(f"{folder.target} is damaged. Delete it.") from None
    with np.errstate(invalid="ignore"):
        scores = float(choosing.mean()), float(fresh.mean()), float(fresh.std())
    return ScoredSeed(status, *scores, evaluation)


def with_metric_scores(seeds: list[ScoredSeed], study: Study) -> list[ScoredSeed]:
    """Set each `metric_score`, unless `report.rank_by` is the return or does not apply to all."""
    if (metric := study.rank_by) == RETURN:
        return seeds
    measured = measure(study, [seed.status for seed in seeds], None, store=False)[metric]
    if any(seed.status.run.id not in measured.expected for seed in seeds):
        return seeds

    def metric_score(seed: ScoredSeed) -> float:
        run = seed.status.run
        if not seed.diverged and run.id not in measured.scores:
            cause = measured.problems.get(run.id, "it has not been evaluated")
            raise UserError(f"report.rank_by needs the {metric} of seed {run.seed}: {cause}")
        return math.nan if seed.diverged else measured.scores[run.id]

    return [replace(seed, metric_score=metric_score(seed)) for seed in seeds]


def best(seeds: list[ScoredSeed], study: Study) -> ScoredSeed:
    """Return the best seed that has not diverged. The lowest seed wins a tie."""
    metric = RETURN if seeds[0].metric_score is None else study.rank_by
    sign = study.scale(seeds[0].status.run.env, metric).sign

    def merit(seed: ScoredSeed) -> float:
        return sign * (seed.choosing_return if seed.metric_score is None else seed.metric_score)

    candidates = [seed for seed in seeds if not seed.diverged and math.isfinite(merit(seed))]
    if not candidates:
        raise UserError("no seed has a finite score: they all diverged")
    return max(candidates, key=merit)
