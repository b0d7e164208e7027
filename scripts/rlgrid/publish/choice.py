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
class Seed:
    status: Status
    choosing: float  # the return by which the seeds are ranked, unless another metric does that
    score: float  # what is reported
    spread: float | None = None  # over the reported episodes
    evaluation: Episodes | None = None
    rank: float | None = None  # that other metric

    @property
    def diverged(self) -> bool:
        return not math.isfinite(self.choosing + self.score)


def scored(status: Status, folder: JobFolder) -> Seed:
    """On the fresh episodes in an evaluation's folder, or else from the training logs."""
    logged = status.result.score if status.result else None
    if logged is None:
        return Seed(status, math.nan, math.nan)
    if not isinstance(folder, EvaluationFolder):
        return Seed(status, logged, logged)
    try:
        evaluation = Episodes.model_validate_json(folder.result_json.read_bytes())
        choosing, fresh = np.split(np.array(evaluation.returns), 2)
    except ValueError:
        raise UserError(f"{folder.target} is damaged. Delete it.") from None
    with np.errstate(invalid="ignore"):
        scores = float(choosing.mean()), float(fresh.mean()), float(fresh.std())
    return Seed(status, *scores, evaluation)


def ranked(seeds: list[Seed], study: Study) -> list[Seed]:
    """With the metric of `report.rank_by`, if it is measured for each."""
    if (metric := study.rank_by) == RETURN:
        return seeds
    measured = measure(study, [seed.status for seed in seeds], None, store=False)[metric]
    if any(seed.status.run.id not in measured.expected for seed in seeds):
        return seeds

    def rank(seed: Seed) -> float:
        run = seed.status.run
        if not seed.diverged and run.id not in measured.scores:
            cause = measured.problems.get(run.id, "it has not been evaluated")
            raise UserError(f"report.rank_by needs the {metric} of seed {run.seed}: {cause}")
        return math.nan if seed.diverged else measured.scores[run.id]

    return [replace(seed, rank=rank(seed)) for seed in seeds]


def best(seeds: list[Seed], study: Study) -> Seed:
    """The lowest seed wins a tie."""
    metric = RETURN if seeds[0].rank is None else study.rank_by
    sign = study.scale(seeds[0].status.run.env, metric).sign

    def merit(seed: Seed) -> float:
        return sign * (seed.choosing if seed.rank is None else seed.rank)

    sound = [seed for seed in seeds if not seed.diverged and math.isfinite(merit(seed))]
    if not sound:
        raise UserError("no seed has a finite score: they all diverged")
    return max(sound, key=merit)
