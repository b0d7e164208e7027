"""Which trials to run, how far and on how many seeds: a pure function of the scores so far."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from rlgrid.adaptive.sampling import Params, Space, draw


class Look(NamedTuple):
    """One run of a trial, scored at one point of its training."""

    trial: int
    env: int
    seed: int
    percent: int


class Seen(NamedTuple):
    score: float | None  # higher is better; None if the run crashed or diverged
    percent: float  # where the logged point that ended the look lay


class Round(NamedTuple):
    trials: int
    seeds: int
    percent: int


@dataclass(frozen=True)
class Search:
    params: list[Params]  # by trial
    looks: list[Look]  # all that were asked for; those not yet seen are to be run
    cost: float  # of the looks, in full runs for each env
    plan: list[Round]  # what the whole budget buys
    ranking: list[int]  # the trials that have not lost, best first
    merits: dict[int, float]  # by trial, free of the envs' scales
    done: bool


def search(
    space: Space,
    budget: float,
    envs: int,
    resumes: bool,
    seen: Mapping[Look, Seen],
    drawn: Mapping[int, Params],
    first: Params | None = None,
    *,
    sampler_seed: int = 0,
) -> Search:
    groups = max(1, int(budget / 3))
    plan = [Round(9 * groups, 1, 10), Round(3 * groups, 1, 30), Round(groups, 1, 100)]
    if budget < 3:
        plan = [Round(max(1, int(budget / 0.3)), 1, min(30, max(1, int(100 * budget))))]
    params: list[Params] = []
    for trial in range(plan[0].trials):
        new = drawn.get(trial) or (first if trial == 0 else None)
        if (new := new or draw(space, params, sampler_seed)) is None:
            break
        params.append(new)
    ranking, looks, cost, reached = list(range(len(params))), [], 0.0, 0
    merits: dict[int, float] = {}
    for count, _, percent in plan:
        trials = ranking[:count]
        asked = [Look(trial, env, 0, percent) for trial in trials for env in range(envs)]
        looks += asked
        cost += len(trials) * (percent - reached) / 100
        reached = percent if resumes else 0
        if not all(look in seen for look in asked):
            return Search(params, looks, cost, plan, ranking, merits, False)
        lost = {look.trial for look in asked if seen[look].score is None}
        trials = [trial for trial in trials if trial not in lost]
        scores = {t: [seen[Look(t, e, 0, percent)].score or 0 for e in range(envs)] for t in trials}
        for trial in trials:
            wins = (a > b for t in trials for a, b in zip(scores[trial], scores[t], strict=True))
            merits[trial] = percent / 100 + fmean(wins) / 10
        ranking = sorted((t for t in ranking if t not in lost), key=lambda t: -merits[t])
    return Search(params, looks, cost, plan, ranking, merits, True)


def score_of(points: list[tuple[int, float]], steps: int, noisy_episodes: bool) -> float:
    """A curve's score at its last point: the mean over the end of it."""
    since = points[-1][0] * 0.8
    return fmean(value for step, value in points if step >= since)
