"""Each seed's scores, and the seed whose model is published."""

import math
from dataclasses import dataclass

import numpy as np

from rlgrid import UserError
from rlgrid.publish.commands import Commands
from rlgrid.publish.contract import Evaluation
from rlgrid.runs.outcomes import References, direction
from rlgrid.runs.status import Status


@dataclass(frozen=True)
class Seed:
    commands: Commands
    choosing: float  # what the seeds are ranked by
    score: float  # what is reported
    spread: float | None = None  # over the reported episodes
    evaluation: Evaluation | None = None

    @property
    def status(self) -> Status:
        return self.commands.status

    @property
    def diverged(self) -> bool:
        return not math.isfinite(self.choosing + self.score)


def score_seeds(seeds: list[Commands]) -> list[Seed]:
    """On fresh episodes if every seed's trainer can play them, or else from the training logs."""
    logged = [_logged(seed) for seed in seeds]
    if all(seed.status.run.trainer["evaluate"] for seed in seeds):
        return [seed if seed.diverged else _played(seed.commands) for seed in logged]
    return logged


def best(seeds: list[Seed], references: References | None) -> Seed:
    """The lowest seed wins a tie."""
    sound = [seed for seed in seeds if not seed.diverged]
    if not sound:
        raise UserError("no seed has a finite score: they all diverged")
    return max(sound, key=lambda seed: direction(references) * seed.choosing)


def _played(commands: Commands) -> Seed:
    evaluation = commands.evaluate()
    choosing, fresh = np.split(np.array(evaluation.returns), 2)
    with np.errstate(invalid="ignore"):
        scores = float(choosing.mean()), float(fresh.mean()), float(fresh.std())
    return Seed(commands, *scores, evaluation)


def _logged(commands: Commands) -> Seed:
    result = commands.status.result
    score = result.score if result and result.score is not None else math.nan
    return Seed(commands, score, score)
