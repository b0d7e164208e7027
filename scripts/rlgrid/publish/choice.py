"""Each seed's scores, and the seed whose model is published."""

import math
from dataclasses import dataclass

import numpy as np

from rlgrid import UserError
from rlgrid.runner.evaluation import Episodes
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.outcomes import Scale
from rlgrid.runs.status import Status


@dataclass(frozen=True)
class Seed:
    status: Status
    choosing: float  # what the seeds are ranked by
    score: float  # what is reported
    spread: float | None = None  # over the reported episodes
    evaluation: Episodes | None = None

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


def best(seeds: list[Seed], scale: Scale) -> Seed:
    """The lowest seed wins a tie."""
    sound = [seed for seed in seeds if not seed.diverged]
    if not sound:
        raise UserError("no seed has a finite score: they all diverged")
    return max(sound, key=lambda seed: scale.sign * seed.choosing)
