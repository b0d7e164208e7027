"""Running one tuning: asking the search method for checks, and storing their scores.

A ledger is named SETTINGS-RUN-COPY.json. SETTINGS stands for all that decides the scores, RUN for
the edition of the first trial's run, and COPY for the copy of the study folder that writes it.
These names are part of the stored format: a change to them would begin every search anew.
"""

import json
from collections.abc import Callable, Container
from dataclasses import replace
from functools import cached_property

from rlgrid.adaptive.halving.search import search as default_method
from rlgrid.adaptive.ledger import Ledger, LedgerScore
from rlgrid.adaptive.method import CheckScore, Search, SearchMethod, TrialCheck, runs_spent
from rlgrid.adaptive.trials import TrialRuns
from rlgrid.code import old_formats
from rlgrid.code.editions import Editions
from rlgrid.files import fingerprint
from rlgrid.runs.call_records import folder_tag
from rlgrid.runs.reads import Reads
from rlgrid.runs.run import Run, model_folder
from rlgrid.runs.scoring import scoring_settings
from rlgrid.runs.status import Status
from rlgrid.study.tunings import LEDGERS, Params, TrialRun, Tuning, TuningState


class Tuner:
    """Gives a tuning's `state` from its ledger, and brings the ledger up to date in `learn`."""

    def __init__(
        self, tuning: Tuning, editions: Editions, method: SearchMethod = default_method
    ) -> None:
        self.tuning, self._editions, self._method = tuning, editions, method
        self._trials = TrialRuns(tuning, editions.worktree.study)
        self._task, self._root = self._trials.task, editions.worktree.root
        self._runs: dict[tuple[int, int, int], Run] = {}  # by `TrialCheck.run_key`
        self.ledger, self._has_old_ledger = self._find_ledger()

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
            unreached={(e.run, self._trials.steps(c)) for c, e in scores.items() if e.unreached},
            starts_anew=self._has_old_ledger and not self.ledger.scores,
        )

    def learn(self, status_of: Callable[[Run], Status], lost: Container[str]) -> bool:
        """Score the runs that have reached their checks or failed, and store what follows.

        `lost` has the ids of runs that have used up their retries. Return whether any was scored.
        """
        ledger = self.ledger
        has_new_scores = self._score_open_checks(status_of, lost)
        if has_new_scores:
            ledger.scores |= self._scores
            ledger.ended.clear()  # `add_to_stored` keeps those that are still valid
            del self._search, self.state  # both are cached, and follow from the scores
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
            # A run is not `trainable` if its trainer has ended, but `metrics` cannot score it.
            can_go_on = status.trainable or status.state == "pending"
            if status.is_done:
                self._scores[check] = self._trials.score(status, check)
            elif status.run.id in lost or not can_go_on:
                # It has lost. That costs nothing unless it took a step or "exited" with code 0.
                began = any(a.step or a.outcome == "exited" for a in status.attempts)
                percent = check.percent if began else 0
                self._scores[check] = LedgerScore(status.run.id, None, percent)
            else:
                continue
            if reads := Reads.read(status.folder):
                self.ledger.reads[status.run.id] = reads
                self.ledger.seconds[status.run.id] = status.seconds
        return len(self._scores) > scored_before

    @cached_property
    def _search(self) -> Search:
        """The stored outcome if it is still valid, or else the method's answer to the scores."""
        ended = self.ledger.ended.get(self.tuning.budget)
        if ended and all(check in self._scores for check in ended.checks):
            return ended
        scores = {}
        for check, (_, score, percent, late, _) in self._scores.items():
            signed = None if score is None else self._trials.signs[check.env] * score
            scores[check] = CheckScore(signed, percent, late)
        return self._method(self._task, scores, dict(enumerate(self.ledger.params)))

    @cached_property
    def _scores(self) -> dict[TrialCheck, LedgerScore]:
        """The ledger's scores, without those of runs that have since got a new edition."""
        return {
            check: entry
            for check, entry in self.ledger.scores.items()
            if entry.run == self._run(check, self.ledger.params[check.trial]).id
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
        if check.run_key not in self._runs:
            self._runs[check.run_key] = self._placed(check, params)
        return self._runs[check.run_key]

    def _find_ledger(self) -> tuple[Ledger, bool]:
        """Return the tuning's ledger, and whether an earlier release has left one.

        The ledger is empty if the search has yet to begin. Earlier releases did not try the
        model's own params, so their names leave those out. A search that one of them has ended
        keeps its winner.
        """
        trials, tuning = self._trials, self.tuning
        # The space itself stands in for a trial's params, so that it enters the runs' hashes.
        checks = [TrialCheck(0, env, 0, 0) for env in range(trials.task.envs)]
        runs = [trials.planned_run(check, tuning.space) for check in checks]
        settings = [(r.id, r.trial and r.trial.judged_by, scoring_settings(r)) for r in runs]
        decisive = [settings, trials.signs, trials.task.resumes, *filter(None, trials.curve_scores)]
        without_own = fingerprint(json.dumps(decisive, sort_keys=True))
        old_name = without_own[:12]
        name = fingerprint(without_own, [run.id for run in tuning.templates])[:12]

        old_ledgers = self._read_all(old_name)
        ledger = self._for_this_copy(name, self._read_all(name))
        if old_ledgers and tuning.budget not in ledger.ended:
            old = self._for_this_copy(old_name, old_ledgers)
            ended = old.ended.get(tuning.budget)
            if ended and all(self._has_valid_score(old, check) for check in ended.checks):
                ledger = old
        steps = {model_folder(run.id): run.steps or 0 for run in runs}
        return replace(ledger, steps=steps), bool(old_ledgers)

    def _read_all(self, name: str) -> list[Ledger]:
        """Read the ledgers whose names begin so, and tell the editions what their runs have read.

        That places a trial in its edition even if its folder is gone.
        """
        ledgers = list(map(Ledger.read, sorted((self._root / LEDGERS).glob(f"{name}-*.json"))))
        for ledger in ledgers:
            code_version = ledger.path.stem.partition("-")[2]  # in a name of format 2
            of_format_2 = old_formats.reads_of_version(code_version, self._root)
            for run, *_ in ledger.scores.values():
                reads = ledger.reads.get(run, of_format_2)
                self._editions.stored.remember(run, reads, ledger.seconds.get(run))
        return ledgers

    def _for_this_copy(self, name: str, stored: list[Ledger]) -> Ledger:
        """Return this study folder's ledger. Without one, start from the fullest of its edition."""
        first_params = (stored[0] if stored else self._method(self._task, {}, {})).params[0]
        first_run = self._placed(TrialCheck(0, 0, 0, 0), first_params).id
        prefix = f"{name}-{fingerprint(first_run)[:8]}-"
        path = self._root / LEDGERS / f"{prefix}{folder_tag(self._root)}.json"
        same_edition = [
            ledger
            for ledger in stored
            if ledger.path.name.startswith(prefix)
            or any(entry.run == first_run for entry in ledger.scores.values())
        ]
        best = max(
            same_edition, key=lambda own: (own.path == path, len(own.scores)), default=Ledger(path)
        )
        return replace(best, path=path, params=best.params or [first_params])

    def _has_valid_score(self, ledger: Ledger, check: TrialCheck) -> bool:
        """Return whether the ledger has a score for the check from its run's present edition."""
        run = self._placed(check, ledger.params[check.trial])
        return check in ledger.scores and ledger.scores[check].run == run.id

    def _placed(self, check: TrialCheck, params: Params) -> Run:
        """Return the check's run in its edition."""
        return self._editions.place(self._trials.planned_run(check, params))
