"""Which trials to run, how far and on how many seeds: a pure function of the scores so far.

Each batch of the schedule waits for a fixed set of earlier batches, and looks at no other. So
the order in which scores arrive decides nothing, and several cycles are under way at once.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from rlgrid.adaptive import schedule
from rlgrid.adaptive.sampling import draws
from rlgrid.adaptive.schedule import Batch, reached, waits_for
from rlgrid.adaptive.space import Cube, Params, Space, identity
from rlgrid.adaptive.standings import ranks, standings

OPENING = 6  # trials let out together while nothing is known of how often the trainer logs
HOPELESS = 30  # trials, after which a search ends if all were lost at their first look
LOST = -math.inf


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
    plan: list[Round]  # how many trials the whole budget brings to each rung
    ranking: list[int]  # the trials that have not lost, best first
    merits: dict[int, float]  # from 0 to 1, for those of them that have a score
    done: bool


def search(
    space: Space,
    budget: float,
    envs: int,
    resumes: bool,
    seen: Mapping[Look, Seen],
    drawn: Mapping[int, Params],
    *,
    sampler_seed: int = 0,
) -> Search:
    """`drawn` has the params of an earlier call, by trial."""
    funds = int(100 * budget + 1e-6)
    return _Replay(Cube(space), funds, envs, resumes, seen, drawn, sampler_seed).result()


def score_of(points: list[tuple[int, float]], steps: int, noisy_episodes: bool) -> float:
    """The mean over the last quarter of the curve so far, and at most a fifth of a full run."""
    end = points[-1][0]
    since = end - min(end / 4, steps / 5)
    count = sum(step > since for step, _ in points) or 1
    if noisy_episodes:
        count = max(count, min(10, len(points) // 2))
    return math.fsum(value / count for _, value in points[-count:])


@dataclass
class _Outcome:
    """What has come of a batch so far."""

    batch: Batch
    scores: dict[int, list[list[float]]] = field(default_factory=dict)  # of trials seen in full
    overshoot: float = 0  # what it cost beyond its price
    complete: bool = False


class _Replay:
    def __init__(
        self,
        cube: Cube,
        funds: int,
        envs: int,
        resumes: bool,
        seen: Mapping[Look, Seen],
        given: Mapping[int, Params],
        seed: int,
    ) -> None:
        self.cube, self.funds, self.envs, self.resumes = cube, funds, range(envs), resumes
        self.seen, self.given, self.seed = seen, given, seed
        self.params: list[Params] = []
        self.looks: list[Look] = []
        self.outcomes: list[_Outcome] = []
        self.rung_of: dict[int, int] = {}
        self.lost: set[int] = set()
        self.paid: dict[tuple[int, ...], float] = {}

        self.first_look = schedule.first_look(resumes)
        self.opening, let_out, first_points = self._probe()
        self.rungs = schedule.ladder(resumes, first_points or [self.first_look])
        self.batches = schedule.affordable(self.rungs, cube.size, self.opening, funds)
        if first_points and self.batches and self.batches[0].trials >= let_out:
            self._follow_schedule()
        else:
            self.outcomes.append(_Outcome(Batch(0, 0, let_out)))
            self._ask(self.outcomes[0], self._draw(let_out, []))

    def result(self) -> Search:
        keys: dict[int, tuple[int, float]] = {}
        for percent, known in self._standings(self.outcomes).items():
            keys |= {t: (percent, standing) for t, standing in known.items() if t not in self.lost}
        merits = dict(zip(keys, ranks(list(keys.values())), strict=True))
        alive = (trial for trial in range(len(self.params)) if trial not in self.lost)
        planned: Counter[int] = Counter()
        for batch in self.batches:
            planned[batch.rung] += batch.trials
        return Search(
            self.params,
            self.looks,
            cost=sum(self.paid.values()) / len(self.envs) / 100,
            plan=[
                Round(planned[index], rung.seeds.stop, rung.stop)
                for index, rung in enumerate(self.rungs)
                if planned[index]
            ],
            ranking=sorted(alive, key=lambda trial: -merits.get(trial, -1)),
            merits=merits,
            done=all(look in self.seen for look in self.looks),
        )

    def _probe(self) -> tuple[int, int, list[float]]:
        """The opening's size, how much of it is let out, and where its first survivor stopped.

        Until that is known any look may cost a full run, so no more are let out than could be
        paid in full, or else one.
        """
        funds, opening, let_out = float(self.funds), OPENING, 0
        for trial in range(min(HOPELESS, self.cube.size)):
            if funds >= self.first_look:
                opening = (trial // OPENING + 1) * OPENING
                let_out = min(opening, self.cube.size, trial + max(1, int(funds // 100)))
            answers = [self.seen.get(Look(trial, env, 0, self.first_look)) for env in self.envs]
            points = [answer.percent for answer in answers if answer]
            if trial >= let_out or len(points) < len(answers):
                break
            if all(answer and answer.score is not None for answer in answers):
                return opening, let_out, points
            funds -= fmean(reached(self.first_look, point) for point in points)
        return opening, let_out, []

    def _follow_schedule(self) -> None:
        funds = self.funds
        for batch in self.batches:
            needed = [known for known in self.outcomes if waits_for(batch, known.batch, self.rungs)]
            self.outcomes.append(outcome := _Outcome(batch))
            price = self.rungs[batch.rung].price
            if all(earlier.complete for earlier in needed):
                # Some params make a trainer log more coarsely than the probe did.
                left = funds - sum(earlier.overshoot for earlier in needed)
                count = max(0, min(batch.trials, int(left // price)))
                trials = self._best(count, batch.rung, needed) if batch.rung else None
                self._ask(outcome, self._draw(count, needed) if trials is None else trials)
                outcome.complete &= count == batch.trials
            funds -= batch.trials * price

    def _draw(self, count: int, known: list[_Outcome]) -> range:
        trials = range(len(self.params), len(self.params) + count)
        while len(self.params) < trials.stop and len(self.params) in self.given:
            self.params.append(self.given[len(self.params)])
        if len(self.params) < trials.stop:
            # From the batch's start, so that one cut short by a smaller budget goes on the same.
            earlier = self.params[: trials.start]
            taken = set(map(identity, itertools.chain(self.params, self.given.values())))
            offered = draws(self.cube, earlier, self._standings(known), self.seed)
            fresh = (params for params in offered if identity(params) not in taken)
            for trial in range(len(self.params), trials.stop):
                self.params.append(self.given[trial] if trial in self.given else next(fresh))
        return trials

    def _best(self, count: int, rung: int, known: list[_Outcome]) -> list[int]:
        """Of the trials on the rung below. A tie goes to the later, whose draw knew more."""
        below = self._scores(known, self.rungs[rung - 1].percent)
        standing = standings(below)
        waiting = (t for t in below if self.rung_of[t] == rung - 1 and t not in self.lost)
        return sorted(waiting, key=lambda trial: (-standing[trial], -trial))[:count]

    def _ask(self, outcome: _Outcome, trials: Iterable[int]) -> None:
        rung, outcome.complete = self.rungs[outcome.batch.rung], True
        for trial in trials:
            self.rung_of[trial] = outcome.batch.rung
            is_opening = outcome.batch.rung == 0 and trial < self.opening
            percent = self.first_look if is_opening else rung.percent
            runs, stops = [], []
            for seed in rung.seeds:
                scores = []
                for env in self.envs:
                    self.looks.append(look := Look(trial, env, seed, percent))
                    answer = self.seen.get(look)
                    stop = reached(percent, answer.percent) if answer else rung.stop
                    self.paid[look[:3] if self.resumes else look] = stop
                    if answer:
                        scores.append(LOST if answer.score is None else answer.score)
                        stops.append(stop)
                if LOST in scores:
                    self.lost.add(trial)
                runs.append([LOST] * len(scores) if LOST in scores else scores)
            if len(stops) < len(rung.seeds) * len(self.envs):
                outcome.complete = False
            else:
                outcome.scores[trial] = runs
                outcome.overshoot += max(0, fmean(stops) - rung.stop)

    def _scores(self, known: list[_Outcome], percent: int) -> dict[int, list[list[float]]]:
        scores: dict[int, list[list[float]]] = {}
        for outcome in known:
            if self.rungs[outcome.batch.rung].percent == percent:
                for trial, runs in outcome.scores.items():
                    scores.setdefault(trial, []).extend(runs)
        return scores

    def _standings(self, known: list[_Outcome]) -> dict[int, dict[int, float]]:
        """By percent of training, shortest first."""
        percents = sorted({rung.percent for rung in self.rungs})
        return {percent: standings(self._scores(known, percent)) for percent in percents}
