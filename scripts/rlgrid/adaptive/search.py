"""Which trials to run, how far and on how many seeds: a pure function of the scores so far.

The search is played from its start each time, up to the first score that it lacks. It uses only
the scores that it has waited for, so the order in which they arrive decides nothing.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from rlgrid.adaptive.cuts import SHARES, Cut, Result, cut
from rlgrid.adaptive.looks import END, Look, Seen
from rlgrid.adaptive.sampling import draws
from rlgrid.adaptive.space import Cube, Params, Space, identity
from rlgrid.adaptive.standings import leads, ranks, standings
from rlgrid.study.tunings import Evidence

OWN = 0  # the trial with the model's own params
PROBE = 5  # trials that show how often the trainer logs, and whether early scores are all tied
WAVE = 20  # trials that are drawn on the same knowledge; later, as many as came before
HOPELESS = 30  # trials lost in a row, after which no more are drawn
FINAL_SHARE, MOST_SEEDS = 0.25, 5  # of the budget, for further seeds of the best trials
LOST = -math.inf


@dataclass(frozen=True)
class Search:
    params: list[Params]  # by trial
    looks: list[Look]  # all that were asked for; those not yet seen are to be run
    ranking: list[int]  # the trials that have not lost, best first
    merits: dict[int, float]  # from 0 to 1, for those of them that have a score
    done: bool
    evidence: Evidence


def search(
    space: Space,
    budget: float,
    envs: int,
    resumes: bool,
    seen: Mapping[Look, Seen],
    drawn: Mapping[int, Params],
    *,
    own: Params | None = None,
    sampler_seed: int = 0,
) -> Search:
    """`drawn` has the params of an earlier call, by trial. `own` are the model's, if it can run."""
    replay = _Replay(Cube(space), budget, envs, resumes, seen, drawn, own, sampler_seed)
    with suppress(_Unseen):
        replay.play()
    return replay.result()


class _Unseen(Exception):
    """The search needs a score that has yet to come."""


class _Replay:
    """Prices are in percents of a full run on each env."""

    def __init__(
        self,
        cube: Cube,
        budget: float,
        envs: int,
        resumes: bool,
        seen: Mapping[Look, Seen],
        drawn: Mapping[int, Params],
        own: Params | None,
        seed: int,
    ) -> None:
        self.cube, self.envs, self.resumes = cube, range(envs), resumes
        self.seen, self.own, self.seed = seen, own, seed
        self.drawn = {**drawn} if own is None else {**drawn, OWN: own}
        self.configs = cube.size + (own is not None and cube.places(own) is None)
        self.budget, self.spent = int(END * budget + 1e-6), 0.0
        self.params: list[Params] = []
        self.looks: list[Look] = []
        self.results: dict[int, dict[int, list[Result]]] = defaultdict(dict)  # by percent, trial
        self.reached: dict[int, int] = {}  # the latest percent that each trial was asked for
        self.paid: dict[int, float] = {}  # how far it trained for that
        self.first_stops: list[float] = []  # how far trials trained for the first check
        self.lost: set[int] = set()
        self.spared = set() if own is None else {OWN}  # from every cut
        self.cuts: dict[int, Cut] = {}
        self.shares = SHARES[resumes]
        runs = self._funds() / END
        if self.configs <= min(WAVE, runs) or (runs < 3 and not resumes):
            self.shares = {}  # no cut is needed, or none would pay for its restarts

    # The course of the search.

    def play(self) -> None:
        while self._wave():
            pass
        while stopped := self._affordable(self._stopped(), END):
            self._run(stopped, END)
        self._final()

    def _wave(self) -> bool:
        """Draw trials, and take the best to the end. Returns whether another wave may follow.

        None follows one that the budget has cramped, so a trial's params never depend on that.
        """
        is_first, size = not self.params, max(WAVE, len(self.params))
        telling = [check for check, found in self.cuts.items() if found.predicts]
        known = {percent: self._standings(percent) for percent in [*telling, END]}
        offered, wave = draws(self.cube, list(self.params), known, self.seed), list[int]()
        if is_first:
            self._enter(wave, PROBE, offered)
        is_full = self._enter(wave, size, offered)
        is_tested = self._test_the_checks(wave, is_first)
        if self._promote() and is_full and is_tested:
            return True
        asked = 0
        while asked < len(self.looks):
            asked = len(self.looks)
            self._promote()
            self._enter(wave, size, offered)
        return False

    def _enter(self, wave: list[int], size: int, offered: Iterator[Params]) -> bool:
        """Fill the wave with trials that get to their first score. Returns whether it is full."""
        first = self._next_percent(0)
        while count := min(size - len(wave), self._room(first)):
            trials = range(len(self.params), len(self.params) + count)
            taken = set(map(identity, self.drawn.values()))
            fresh = (params for params in offered if identity(params) not in taken)
            self.params += (self.drawn[t] if t in self.drawn else next(fresh) for t in trials)
            self._run(trials, first)
            wave += (trial for trial in trials if trial not in self.lost)
        return len(wave) == size

    def _test_the_checks(self, wave: list[int], is_first: bool) -> bool:
        """Spare the wave's worst trial, to see what cutting misses. Returns if the budget allowed.

        In the first wave it goes to the end with the best one, before any other is cut.
        """
        first = self.cuts.get(min(self.shares, default=0))
        early = {t: first.standings[t] for t in wave if first and t in first.standings}
        if len(set(early.values())) < 2:
            return True
        if self._funds() < 4 * END:
            return False
        self.spared.add(min(early, key=early.__getitem__))
        if is_first:
            self.spared.add(max(early, key=early.__getitem__))
            for percent in self.shares:
                self._run(self._at(percent, sorted(self.spared)), self._next_percent(percent))
        return True

    def _promote(self) -> bool:
        """Take trials on from check to check. Returns whether the budget paid for all."""
        is_paid = True
        for percent in self.shares:
            earned = self._at(percent, self.cuts[percent].goes_on if self.cuts else [])
            earned = [trial for trial in earned if trial not in self.spared]
            chosen = self._affordable(earned, goal := self._next_percent(percent))
            self._run([*self._at(percent, sorted(self.spared)), *chosen], goal)
            is_paid &= chosen == earned
        return is_paid

    def _final(self) -> None:
        """Give ever fewer of the best trials further seeds, and the model's own params each."""
        own = [OWN] * self._has_own()
        best = self._finalists()
        for seed in range(1, MOST_SEEDS):
            runs = int(self.budget - self.spent + 1e-6) // END
            own, standing = [t for t in own if t not in self.lost], self._standings(END)
            best = sorted(set(best) - self.lost, key=lambda trial: (-standing[trial], trial))
            best = best[: max(0, (runs if runs < 4 else round(0.6 * runs)) - len(own))]
            if len(own + best) < 2:
                return
            self._run(own + best, END, seed)

    def _run(self, trials: Sequence[int], percent: int, seed: int = 0) -> None:
        """Ask for their scores, and wait."""
        asked = {t: [Look(t, env, seed, percent) for env in self.envs] for t in trials}
        self.looks += (looks := [look for own in asked.values() for look in own])
        if not all(look in self.seen for look in looks):
            raise _Unseen
        for trial, own in asked.items():
            answers = [self.seen[look] for look in own]
            scores = tuple(answer.score for answer in answers if answer.score is not None)
            stop = fmean(answer.percent for answer in answers)
            self.spent += stop if seed else self._price(trial, stop)
            if len(scores) < len(answers):
                self.lost.add(trial)
                scores = (LOST,) * len(answers)
            elif percent == min(self.shares, default=0):
                self.first_stops.append(stop)
            self.reached[trial], self.paid[trial] = percent, max(stop, self.paid.get(trial, 0))
            result = Result(scores, tuple(answer.late for answer in answers))
            self.results[percent].setdefault(trial, []).append(result)
        if trials and not seed:
            finals = self._standings(END)
            for check, share in self.shares.items():
                there = self.results[check].items()
                alive = {trial: own[0] for trial, own in there if own[0].scores[0] != LOST}
                self.cuts[check] = cut(alive, finals, share)

    # What the budget allows.

    def _funds(self) -> float:
        """What is left, beside the final and the rest of the trials that are spared."""
        runs = int(FINAL_SHARE * self.budget) // END
        if runs < 2:  # a second seed for two trials, where one may be the model's own params
            runs = 2 * (self._has_own() and self.budget >= 4 * END)
        owed = sum(self._price(t, END) for t in self.spared - self.lost if t in self.paid)
        return self.budget - runs * END - self.spent - owed + 1e-6

    def _price(self, trial: int, stop: float) -> float:
        before = self.paid.get(trial, 0)
        return max(0, stop - before) if self.resumes or before == END else stop

    def _stop(self, percent: int) -> float:
        """Where trials are likely to answer a look, for a trainer that logs rarely."""
        first = fmean(self.first_stops[-WAVE:]) if self.first_stops else percent
        return min(END, math.ceil(percent / first) * first)

    def _likely_price(self, percent: int) -> float:
        """Of all that is yet to come for a trial that is scored at this check."""
        price, going, share, at = 0.0, 1.0, 1.0, self._stop(percent)
        for check, goal in zip(self.shares, [*self.shares, END][1:], strict=True):
            # Until scores have differed, they may all be tied.
            known = self.cuts[check].share if self.cuts else None
            share = known or (share if share == 1 else self.shares[check])
            if check >= percent:
                going *= share
                price += going * (self._stop(goal) - at * self.resumes) * (at < END)
                at = self._stop(goal)
        return price

    def _next_percent(self, percent: int) -> int:
        """A trainer that cannot resume skips a check that would cost more than it saves."""
        check = min((check for check in self.shares if check > percent), default=END)
        if check in self.cuts and not self.resumes:
            share = self.cuts[check].share or self.shares[check]
            return check if self._stop(check) + share * END < END else END
        return check

    def _room(self, first: int) -> int:
        """For how many more trials, beside those that have earned to go on."""
        latest = range(len(self.params))[-HOPELESS:]
        funds, stop = self._funds(), self._stop(first)
        owed = sum(
            self._price(trial, self._stop(goal)) + self._likely_price(goal)
            for check, found in self.cuts.items()
            for goal in [self._next_percent(check)]
            for trial in self._at(check, found.goes_on)
            if trial not in self.spared
        )
        likely = (funds - owed) // (stop + self._likely_price(first))
        if first < END and not (self.resumes or self.first_stops):
            likely = min(likely, max(1, funds // END - 2))  # a look may cost nearly a full run
        one_to_end = END - stop * self.resumes if first < END else 0
        room = min(likely, (funds - one_to_end) // stop, self.configs - len(self.params))
        return max(0, min(int(room), HOPELESS - len(self.lost.intersection(latest))))

    def _affordable(self, trials: Iterable[int], goal: int) -> list[int]:
        """The first of them, as many as can go to `goal` and leave enough for what follows."""
        chosen, funds, later = list[int](), self._funds(), self._likely_price(goal)
        stop = self._stop(goal)
        one_to_end = END - stop if goal < END else 0
        for trial in trials:
            funds -= self._price(trial, stop)
            if funds < max(one_to_end, later * (len(chosen) + 1) * bool(chosen)):
                break
            chosen.append(trial)
        return chosen

    # How the trials stand.

    def _has_own(self) -> bool:
        return self.own is not None and OWN not in self.lost

    def _at(self, percent: int, trials: Iterable[int]) -> list[int]:
        return [t for t in trials if self.reached.get(t) == percent and t not in self.lost]

    def _stopped(self) -> list[int]:
        """The trials that wait at a check, best first."""
        checks = reversed(self.cuts.items())
        return [trial for check, found in checks for trial in self._at(check, found.order)]

    def _scores(self, percent: int) -> dict[int, list[tuple[float, ...]]]:
        return {t: [run.scores for run in own] for t, own in self.results[percent].items()}

    def _standings(self, percent: int) -> dict[int, float]:
        return standings(self._scores(percent))

    def _overshot(self) -> set[int]:
        """Those whose first number came far past their steps, if others have one in time."""
        late = {t: max(END, *own[0].late) for t, own in self.results[END].items()}
        least = min((late[trial] for trial in late.keys() - self.lost), default=END)
        return {trial for trial in late if late[trial] > 1.1 * least}

    def _finalists(self) -> list[int]:
        """The trials that may win on a full run, without the model's own params."""
        out = self.lost | self._overshot() | ({OWN} if self._has_own() else set())
        return [trial for trial in self.results[END] if trial not in out]

    def _tied(self) -> int:
        """How many trials wait at a check, though one that scored the same has gone on."""
        count = 0
        for check, found in self.cuts.items():
            earned = (trial for trial in found.goes_on if trial not in self.spared)
            passed = {found.standings[t] for t in earned if self.reached[t] > check}
            count += sum(found.standings[t] in passed for t in self._at(check, found.order))
        return count

    def result(self) -> Search:
        keys: dict[int, tuple[int, float]] = {}
        for percent in sorted(self.results):
            keys |= {t: (percent, own) for t, own in self._standings(percent).items()}
        keys = {trial: key for trial, key in keys.items() if trial not in self.lost}
        merits = dict(zip(keys, ranks(list(keys.values())), strict=True))
        alive = (trial for trial in range(len(self.params)) if trial not in self.lost)
        ranking = sorted(alive, key=lambda trial: -merits.get(trial, -1))
        may_win, wins = set(self._finalists()), None
        if self._has_own() and OWN in self.results[END]:
            ahead = leads(self._scores(END), OWN)
            least = 2 if self.budget >= 4 * END else 1
            may_win = {trial for trial in may_win if _beats(ahead[trial], least)} or {OWN}
            wins = {trial: sum(lead > 0 for lead in own) for trial, own in ahead.items()}
        ranking.sort(key=lambda trial: trial not in may_win)
        winner = ranking[0] if ranking else -1
        evidence = Evidence(
            tried_own=self.own is not None,
            wins=wins.get(winner) if wins else None,
            unpredictive=[check for check, found in self.cuts.items() if not found.predicts],
            tied=self._tied(),
            overshot=len(self._overshot()),
        )
        done = all(look in self.seen for look in self.looks)
        return Search(self.params, self.looks, ranking, merits, done, evidence)


def _beats(by_seed: Sequence[float], least: int) -> bool:
    """Whether these leads are wins on `least` seeds, more wins than losses, and a lead in all."""
    wins, losses = sum(lead > 0 for lead in by_seed), sum(lead < 0 for lead in by_seed)
    return wins >= least and wins > losses and sum(by_seed) > 0
