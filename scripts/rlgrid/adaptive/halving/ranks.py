"""How trials rank, whatever the scale of each env's scores."""

import math
from collections.abc import Mapping, Sequence
from operator import add, sub
from typing import Any

Scores = Mapping[int, Sequence[Sequence[float]]]  # by trial, then seed, then env
RanksByPercent = Mapping[int, Mapping[int, float]]  # by percent, earliest first, then by trial


def mean_ranks(scores: Scores) -> dict[int, float]:
    """Return each trial's rank among these runs, from 0 to 1, as a mean over envs and seeds.

    A standard error is taken off, so that one lucky seed does not beat several good ones.
    """
    by_trial = _ranks_by_seed(scores)
    runs = sum(map(len, scores.values()))
    if runs == len(scores):  # one seed each
        return {trial: own[0] for trial, own in by_trial.items()}
    means = {trial: math.fsum(own) / len(own) for trial, own in by_trial.items()}
    squares = math.fsum((x - means[trial]) ** 2 for trial, own in by_trial.items() for x in own)
    variance = squares / (runs - len(scores))
    return {trial: means[trial] - math.sqrt(variance / len(own)) for trial, own in by_trial.items()}


def leads(scores: Scores, rival: int) -> dict[int, list[float]]:
    """Return how far each trial ranks above the rival, on each seed that both have."""
    by_trial = _ranks_by_seed(scores)
    return {trial: list(map(sub, own, by_trial[rival])) for trial, own in by_trial.items()}


def _ranks_by_seed(scores: Scores) -> dict[int, list[float]]:
    """Return each trial's rank on each of its seeds, as a mean over the envs."""
    runs = [run for seeds in scores.values() for run in seeds]
    by_env = [_doubled_ranks(column) for column in zip(*runs, strict=True)]
    by_run = (sum(own) / (2 * len(runs) * len(own)) for own in zip(*by_env, strict=True))
    return {trial: [next(by_run) for _ in seeds] for trial, seeds in scores.items()}


def relative_ranks(values: Sequence[Any]) -> list[float]:
    """Return each value's rank, from 0 to 1. Equal values share a rank."""
    return [rank / (2 * len(values)) for rank in _doubled_ranks(values)]


def _doubled_ranks(values: Sequence[Any]) -> list[int]:
    """Return twice each value's mid-rank: a whole number, so that ties over envs are exact."""
    order = sorted(values)
    below = dict(zip(reversed(order), reversed(range(len(order))), strict=True))
    up_to = dict(zip(order, range(1, len(order) + 1), strict=True))
    return list(map(add, map(below.get, values), map(up_to.get, values)))
