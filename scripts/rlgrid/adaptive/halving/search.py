"""Which trials to run, how far and on how many seeds. docs/tuning.md describes the method.

Each call replays the search from its start, up to the first score that is missing. It uses only
the scores that it has waited for, so the order in which they arrive decides nothing.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean

from rlgrid.adaptive.halving.ranks import (
    Cut,
    EnvScores,
    cut,
    mean_ranks,
    rank_margins,
    relative_ranks,
)
from rlgrid.adaptive.halving.sampling import draws
from rlgrid.adaptive.method import END, CheckScore, Search, SearchTask, TrialCheck, price
from rlgrid.adaptive.space import Cube, identity
from rlgrid.study.tunings import Params, SearchEvidence

# The percents of the checks, each with the share of trials that go on past it.
SHARES_IF_RESUMING = {20: 0.4, 50: 0.4}
SHARES_IF_RESTARTING = {25: 0.2}

OWN = 0  # the trial with the model's own params
PROBES = 5  # trials that show how often the trainer logs, and whether early scores are all tied
WAVE = 20  # trials that are drawn on the same knowledge; later, as many as came before
MAX_LOSSES_IN_A_ROW = 30  # after which no more trials are drawn
FINAL_SHARE = 0.25  # of the budget, for more seeds of the best trials
MAX_SEEDS = 5
LOST = -math.inf  # the score of a trial that has lost, by crashing or diverging


def search(
    task: SearchTask, scores: Mapping[TrialCheck, CheckScore], drawn: Mapping[int, Params]
) -> Search:
    """Take the search as far as the scores allow. This is a `SearchMethod`."""
    replay = _Replay(task, scores, drawn)
    with suppress(_ScoreMissing):
        replay.run()
    return replay.outcome()


class _ScoreMissing(Exception):
    """The search needs a score that has yet to come."""


class _Replay:
    """One pass through the search. The budget and all prices are in percents of a run per env."""

    def __init__(
        self, task: SearchTask, scores: Mapping[TrialCheck, CheckScore], drawn: Mapping[int, Params]
    ) -> None:
        self.task, self.scores = task, scores
        self.cube = Cube(task.space)
        self.drawn = dict(drawn)
        self.protected: set[int] = set()  # the trials that go to the end, whatever their scores
        self.possible_trials = self.cube.size
        if task.own is not None:
            self.drawn[OWN] = task.own
            self.protected.add(OWN)
            if self.cube.point_of(task.own) is None:
                self.possible_trials += 1

        self.budget = int(END * task.budget + 1e-6)  # here and below, 1e-6 absorbs rounding
        self.spent = 0.0
        self.params: list[Params] = []  # by trial
        self.checks: list[TrialCheck] = []
        # By percent, then trial, then seed.
        self.results: dict[int, dict[int, list[EnvScores]]] = defaultdict(dict)
        self.reached: dict[int, int] = {}  # the latest percent that each trial was asked for
        self.trained: dict[int, float] = {}  # how far each trial had to train for that
        self.first_stops: list[float] = []  # how far trials had to train for the first check
        self.lost: set[int] = set()
        self.cuts: dict[int, Cut] = {}  # by percent

        self.usual_shares = SHARES_IF_RESUMING if task.resumes else SHARES_IF_RESTARTING
        runs = self._funds() / END
        covers_space = self.possible_trials <= min(WAVE, runs)
        restarts_cost_too_much = runs < 3 and not task.resumes
        self.shares = {} if covers_space or restarts_cost_too_much else self.usual_shares

    # The course of the search.

    def run(self) -> None:
        """Run waves while the budget lasts, spend what is left on held trials, and add seeds."""
        while self._run_wave():
            pass
        while held := self._affordable(self._held_trials(), END):
            self._train(held, END)
        self._add_seeds()

    def _run_wave(self) -> bool:
        """Draw trials, and take the best to the end. Return whether another wave may follow.

        None follows a wave that the budget has cut short, so the budget decides no trial's params.
        """
        is_first = not self.params
        size = max(WAVE, len(self.params))
        predictive = [percent for percent, decision in self.cuts.items() if decision.predicts]
        known = {percent: self._ranks(percent) for percent in [*predictive, END]}
        offered = draws(self.cube, list(self.params), known, self.task.sampler_seed)
        wave: list[int] = []
        if is_first:
            self._fill(wave, PROBES, offered)
        is_full = self._fill(wave, size, offered)
        is_tested = self._test_the_cuts(wave, is_first)
        if self._promote() and is_full and is_tested:
            return True
        asked = 0
        while asked < len(self.checks):  # the last wave goes on while the budget pays for anything
            asked = len(self.checks)
            self._promote()
            self._fill(wave, size, offered)
        return False

    def _fill(self, wave: list[int], size: int, offered: Iterator[Params]) -> bool:
        """Draw and score trials until the wave has `size` that have not lost. Say if it has."""
        first = self._next_percent(0)
        while count := min(size - len(wave), self._room_for_trials(first)):
            trials = range(len(self.params), len(self.params) + count)
            taken = set(map(identity, self.drawn.values()))
            fresh = (params for params in offered if identity(params) not in taken)
            self.params += (self.drawn[t] if t in self.drawn else next(fresh) for t in trials)
            self._train(trials, first)
            wave += (trial for trial in trials if trial not in self.lost)
        return len(wave) == size

    def _test_the_cuts(self, wave: list[int], is_first: bool) -> bool:
        """Send the wave's worst trial to the end, to see what cutting misses. False if too costly.

        In the first wave the best one is `protected` too, and both train before any other is cut.
        """
        first = self.cuts.get(min(self.shares, default=0))
        early = {trial: first.ranks[trial] for trial in wave if first and trial in first.ranks}
        if len(set(early.values())) < 2:  # there is no check, or no worst trial at the first
            return True
        if self._funds() < 4 * END:  # a test needs four full runs to be left
            return False
        self.protected.add(min(early, key=early.__getitem__))
        if is_first:
            self.protected.add(max(early, key=early.__getitem__))
            for percent in self.shares:
                protected = self._held_at(percent, sorted(self.protected))
                self._train(protected, self._next_percent(percent))
        return True

    def _promote(self) -> bool:
        """Take trials on from check to check. Return whether the budget paid for all of them."""
        paid_for_all = True
        for percent in self.shares:
            passed = self._passed(percent)
            goal = self._next_percent(percent)
            chosen = self._affordable(passed, goal)
            self._train([*self._held_at(percent, sorted(self.protected)), *chosen], goal)
            paid_for_all &= chosen == passed
        return paid_for_all

    def _add_seeds(self) -> None:
        """Give each new seed to the model's own params, and to ever fewer of the best trials."""
        best = self._finalists()
        for seed in range(1, MAX_SEEDS):
            runs_left = int(self.budget - self.spent + 1e-6) // END
            # Each seed takes 60% of the runs that are left, or all if they are fewer than four.
            runs = runs_left if runs_left < 4 else round(0.6 * runs_left)
            own = [OWN] if self._own_competes() else []
            ranks = self._ranks(END)
            best = sorted(set(best) - self.lost, key=lambda trial: (-ranks[trial], trial))
            best = best[: max(0, runs - len(own))]
            if len(own + best) < 2:
                return
            self._train(own + best, END, seed)

    def _train(self, trials: Sequence[int], percent: int, seed: int = 0) -> None:
        """Ask for the trials' scores at a percent, and take them in or raise `_ScoreMissing`."""
        envs = range(self.task.envs)
        by_trial = {t: [TrialCheck(t, env, seed, percent) for env in envs] for t in trials}
        asked = [check for checks in by_trial.values() for check in checks]
        self.checks += asked
        if not all(check in self.scores for check in asked):
            raise _ScoreMissing
        for trial, checks in by_trial.items():
            self._record(trial, percent, seed, [self.scores[check] for check in checks])
        if trials and not seed:  # only the trials' first seeds are cut, so decide each cut anew
            final_ranks = self._ranks(END)
            for check, share in self.shares.items():
                first_seeds = {t: seeds[0] for t, seeds in self.results[check].items()}
                alive = {t: result for t, result in first_seeds.items() if result.scores[0] != LOST}
                self.cuts[check] = cut(alive, final_ranks, share)

    def _record(self, trial: int, percent: int, seed: int, by_env: list[CheckScore]) -> None:
        """Pay for a trial's runs on one seed, and note their scores. A loss on any env counts."""
        scores = tuple(answer.score for answer in by_env if answer.score is not None)
        stop = fmean(answer.percent for answer in by_env)
        self.spent += stop if seed else self._price(trial, stop)  # a further seed starts from 0
        if len(scores) < len(by_env):
            self.lost.add(trial)
            scores = (LOST,) * len(by_env)
        elif percent == min(self.shares, default=0):
            self.first_stops.append(stop)
        self.reached[trial] = percent
        self.trained[trial] = max(stop, self.trained.get(trial, 0))
        result = EnvScores(scores, tuple(answer.late for answer in by_env))
        self.results[percent].setdefault(trial, []).append(result)

    # What the budget allows.

    def _funds(self) -> float:
        """Return the unspent budget, less what is set aside for seeds and protected trials."""
        runs_for_seeds = int(FINAL_SHARE * self.budget) // END
        if runs_for_seeds < 2:
            # From a budget of 4, the model's own params and one other trial get a second seed.
            runs_for_seeds = 2 if self._own_competes() and self.budget >= 4 * END else 0
        owed = sum(self._price(t, END) for t in self.protected - self.lost if t in self.trained)
        return self.budget - runs_for_seeds * END - self.spent - owed + 1e-6

    def _price(self, trial: int, stop: float) -> float:
        return price(self.trained.get(trial, 0), stop, self.task.resumes)

    def _likely_stop(self, percent: int) -> float:
        """Return how far a trial is likely to train for a check, given how often trials log."""
        first = fmean(self.first_stops[-WAVE:]) if self.first_stops else percent
        return min(END, math.ceil(percent / first) * first)

    def _likely_later_price(self, percent: int) -> float:
        """Return the expected price of all later training of a trial that is at this check."""
        expected = 0.0
        chance = 1.0  # that the trial gets so far
        share = 1.0  # all trials are expected to go on until a check has cut some: they may be tied
        trained = self._likely_stop(percent)
        for check, goal in zip(self.shares, [*self.shares, END][1:], strict=True):
            if self.cuts and (measured := self.cuts[check].share):
                share = measured
            elif share != 1:  # an earlier check has cut, so expect the usual share here
                share = self.shares[check]
            if check >= percent:
                chance *= share
                stop = self._likely_stop(goal)
                expected += chance * price(trained, stop, self.task.resumes)
                trained = stop
        return expected

    def _next_percent(self, percent: int) -> int:
        """Return the check after this percent, or the end.

        A trainer that cannot resume skips a check that would cost more than it saves.
        """
        check = min((check for check in self.shares if check > percent), default=END)
        if check in self.cuts and not self.task.resumes:
            share = self.cuts[check].share or self.shares[check]
            return check if self._likely_stop(check) + share * END < END else END
        return check

    def _room_for_trials(self, first: int) -> int:
        """Return how many new trials the funds take to `first`, after those that passed a cut."""
        funds = self._funds()
        stop = self._likely_stop(first)
        owed = sum(rest for percent in self.cuts for rest in self._prices_of_passed(percent))
        likely_paid = (funds - owed) // (stop + self._likely_later_price(first))
        one_to_end = 0.0  # at least one of them must be able to finish
        if first < END:
            one_to_end = END - stop if self.task.resumes else END
            if not self.task.resumes and not self.first_stops:
                # It is not known how often the trainer logs, so a check may cost nearly a full run.
                # Price each trial at that, and keep two runs back.
                likely_paid = min(likely_paid, max(1, funds // END - 2))
        untried = self.possible_trials - len(self.params)
        room = int(min(likely_paid, (funds - one_to_end) // stop, untried))
        latest = range(len(self.params))[-MAX_LOSSES_IN_A_ROW:]  # their losses shrink the room
        return max(0, min(room, MAX_LOSSES_IN_A_ROW - len(self.lost.intersection(latest))))

    def _prices_of_passed(self, percent: int) -> Iterator[float]:
        """Yield the likely price of the rest of each trial that has passed this check."""
        goal = self._next_percent(percent)
        for trial in self._passed(percent):
            yield self._price(trial, self._likely_stop(goal)) + self._likely_later_price(goal)

    def _affordable(self, trials: Iterable[int], goal: int) -> list[int]:
        """Return the first trials, as many as can go to `goal` and leave enough for later."""
        chosen: list[int] = []
        funds = self._funds()
        stop = self._likely_stop(goal)
        later = self._likely_later_price(goal)
        one_to_end = END - stop if goal < END else 0
        for trial in trials:
            funds -= self._price(trial, stop)
            reserve = later * (len(chosen) + 1) if chosen else 0  # the first needs none
            if funds < max(one_to_end, reserve):
                break
            chosen.append(trial)
        return chosen

    # How the trials compare.

    def _own_competes(self) -> bool:
        return self.task.own is not None and OWN not in self.lost

    def _held_at(self, percent: int, trials: Iterable[int]) -> list[int]:
        """Return those of the trials that wait at this check."""
        return [t for t in trials if self.reached.get(t) == percent and t not in self.lost]

    def _passed(self, percent: int) -> list[int]:
        """Return the unprotected trials that wait at this check and may go on, best first."""
        goes_on = self.cuts[percent].goes_on if self.cuts else []
        return [trial for trial in self._held_at(percent, goes_on) if trial not in self.protected]

    def _held_trials(self) -> list[int]:
        """Return the trials that wait at any check, best first."""
        cuts = reversed(self.cuts.items())
        return [t for percent, decision in cuts for t in self._held_at(percent, decision.order)]

    def _scores_at(self, percent: int) -> dict[int, list[tuple[float, ...]]]:
        return {t: [seed.scores for seed in seeds] for t, seeds in self.results[percent].items()}

    def _ranks(self, percent: int) -> dict[int, float]:
        return mean_ranks(self._scores_at(percent))

    def _overshot(self) -> set[int]:
        """Return the trials barred for first logging over 10% after the end and the earliest."""
        late = {t: max(END, *seeds[0].late) for t, seeds in self.results[END].items()}
        least = min((late[trial] for trial in late.keys() - self.lost), default=END)
        return {trial for trial in late if late[trial] > 1.1 * least}

    def _finalists(self) -> list[int]:
        """Return the trials that may win on a full run, except the model's own params."""
        excluded = self.lost | self._overshot()
        if self._own_competes():
            excluded.add(OWN)
        return [trial for trial in self.results[END] if trial not in excluded]

    def _count_tied(self) -> int:
        """Count, for a caveat, the trials held at a check while one that scored alike went on."""
        count = 0
        for percent, decision in self.cuts.items():
            passed = (trial for trial in decision.goes_on if trial not in self.protected)
            gone_on = {decision.ranks[trial] for trial in passed if self.reached[trial] > percent}
            held = self._held_at(percent, decision.order)
            count += sum(decision.ranks[trial] in gone_on for trial in held)
        return count

    def _merits(self) -> dict[int, float]:
        """Rank the trials that have not lost, by how far they got and by their rank there."""
        keys: dict[int, tuple[int, float]] = {}
        for percent in sorted(self.results):
            keys |= {trial: (percent, rank) for trial, rank in self._ranks(percent).items()}
        keys = {trial: key for trial, key in keys.items() if trial not in self.lost}
        return dict(zip(keys, relative_ranks(list(keys.values())), strict=True))

    def outcome(self) -> Search:
        """Rank the trials. The model's own params stay first unless a finalist has beaten them."""
        merits = self._merits()
        may_win = set(self._finalists())
        wins: dict[int, int] = {}  # the seeds on which each trial beat the model's own params
        if self._own_competes() and OWN in self.results[END]:
            ahead = rank_margins(self._scores_at(END), OWN)
            least_wins = 2 if self.budget >= 4 * END else 1
            may_win = {trial for trial in may_win if _beats(ahead[trial], least_wins)} or {OWN}
            wins = {trial: sum(gap > 0 for gap in by_seed) for trial, by_seed in ahead.items()}
        alive = (trial for trial in range(len(self.params)) if trial not in self.lost)
        ranking = sorted(alive, key=lambda trial: (trial not in may_win, -merits.get(trial, -1)))
        evidence = SearchEvidence(
            tried_own=self.task.own is not None,
            wins=wins.get(ranking[0]) if ranking else None,
            unpredictive=[percent for percent, own in self.cuts.items() if not own.predicts],
            tied=self._count_tied(),
            overshot=len(self._overshot()),
        )
        done = all(check in self.scores for check in self.checks)
        percents = ", ".join(f"{percent}%" for percent in self.usual_shares)
        plan = f"poor trials may stop at {percents} of the steps, and the best get more seeds"
        return Search(self.params, self.checks, ranking, merits, done, evidence, plan)


def _beats(by_seed: Sequence[float], least_wins: int) -> bool:
    """Return whether a trial beats the model's own params, given its `rank_margins`."""
    wins = sum(gap > 0 for gap in by_seed)
    losses = sum(gap < 0 for gap in by_seed)
    return wins >= least_wins and wins > losses and sum(by_seed) > 0
