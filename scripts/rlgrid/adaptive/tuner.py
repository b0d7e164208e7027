"""Running one tuning: asking the search method for checks, and storing their scores."""

from collections.abc import Callable, Container
from dataclasses import replace
from functools import cached_property

from rlgrid.adaptive.halving.search import search as default_method
from rlgrid.adaptive.ledger import LedgerScore
from rlgrid.adaptive.ledger_finder import LedgerFinder
from rlgrid.adaptive.method import CheckScore, Search, SearchMethod, TrialCheck, runs_spent
from rlgrid.adaptive.trials import TrialRuns, score_of_loss
from rlgrid.code.editions import Editions
from rlgrid.runs.reads import Reads
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status
from rlgrid.study.tunings import Params, TrialRun, Tuning, TuningState


class Tuner:
    """Gives a tuning's `state` from its ledger, and brings the ledger up to date in `learn`."""

    def __init__(
        self, tuning: Tuning, editions: Editions, method: SearchMethod = default_method
    ) -> None:
        self.tuning, self._editions, self._method = tuning, editions, method
        self._trials = TrialRuns(tuning, editions.worktree.study)
        self._task = task = self._trials.task
        self._runs: dict[tuple[int, int, int], Run] = {}  # by `TrialCheck.run_key`
        finder = LedgerFinder(self._trials, editions, lambda: method(task, {}, {}).params[0])
        self._ledger = finder.find()

    @cached_property
    def state(self) -> TuningState:
        search, scores = self._search, self._scores
        latest = {check.run_key: check for check in search.checks}.values()
        # Open checks come first, and of those the early ones: more decisions wait for them.
        ordered = sorted(latest, key=lambda check: (check in scores, check.percent))
        stops = [(check, scores[check].percent) for check in search.checks if check in scores]
        return TuningState(
            self.tuning,
            self._trials.metric,
            search.params,
            runs=[self._trial_run(check, search.params[check.trial]) for check in ordered],
            scores={(e.run, self._trials.steps(check)): e.score for check, e in scores.items()},
            spent=runs_spent(self._task, stops),
            plan=search.plan,
            ranking=search.ranking,
            merits=search.merits,
            done=search.done,
            evidence=search.evidence,
        )

    def learn(self, status_of: Callable[[Run], Status], lost: Container[str]) -> bool:
        """Score the runs that have reached their checks or failed, and store what follows.

        `lost` has the ids of runs that have used up their retries. Return whether any was scored.
        """
        ledger = self._ledger
        has_new_scores = self._score_open_checks(status_of, lost)
        if has_new_scores:
            ledger.scores |= self._scores
            ledger.ended.clear()  # `add_to_stored` keeps those that are still valid
            del self._search, self.state
        search = self._search
        new_params = search.params[len(ledger.params) :]
        ledger.params += new_params
        has_ended = search.done and ledger.ended.get(self.tuning.budget) is not search
        if has_ended:
            ledger.ended[self.tuning.budget] = search
        if has_new_scores or new_params or has_ended:
            ledger.add_to_stored()
        return has_new_scores

    def _score_open_checks(self, status_of: Callable[[Run], Status], lost: Container[str]) -> bool:
        held_runs = {entry.run.id: entry.run for entry in self.state.runs}
        scored_before = len(self._scores)
        for check in self._search.checks:
            if check in self._scores:
                continue
            status = status_of(held_runs[self._runs[check.run_key].id])
            can_go_on = status.trainable or status.state == "pending"
            if status.is_done:
                self._scores[check] = self._trials.score(status, check)
            elif status.run.id in lost or not can_go_on:
                self._scores[check] = score_of_loss(status, check)
            else:
                continue
            if reads := Reads.read(status.folder):
                self._ledger.reads[status.run.id] = reads
                self._ledger.seconds[status.run.id] = status.seconds
        return len(self._scores) > scored_before

    @cached_property
    def _search(self) -> Search:
        """The stored outcome if it is still valid, or else the method's answer to the scores."""
        ended = self._ledger.ended.get(self.tuning.budget)
        if ended and all(check in self._scores for check in ended.checks):
            return ended
        scores = {}
        for check, entry in self._scores.items():
            signed = None if entry.score is None else self._trials.signs[check.env] * entry.score
            scores[check] = CheckScore(signed, entry.percent, entry.late)
        return self._method(self._task, scores, dict(enumerate(self._ledger.params)))

    @cached_property
    def _scores(self) -> dict[TrialCheck, LedgerScore]:
        """The ledger's scores, without those of runs that have since got a new edition."""
        return {
            check: entry
            for check, entry in self._ledger.scores.items()
            if entry.run == self._run(check, self._ledger.params[check.trial]).id
        }

    def _trial_run(self, check: TrialCheck, params: Params) -> TrialRun:
        """Return the check's run with its score, or else set to be held at the check."""
        run = self._run(check, params)
        steps = self._trials.steps(check)
        if entry := self._scores.get(check):
            return TrialRun(run, steps, entry.score, lost=entry.score is None)
        assert run.trial
        held = replace(run, purpose=replace(run.trial, hold=steps))
        return TrialRun(held, steps, None, lost=False)

    def _run(self, check: TrialCheck, params: Params) -> Run:
        """Return the check's run in its edition."""
        if check.run_key not in self._runs:
            planned = self._trials.planned_run(check, params)
            self._runs[check.run_key] = self._editions.place(planned)
        return self._runs[check.run_key]
