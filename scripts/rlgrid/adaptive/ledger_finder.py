"""Which file in results/tuning/ is a tuning's ledger.

A ledger is named SETTINGS-RUN-COPY.json. SETTINGS stands for all that decides the scores, RUN for
the edition of the first trial's run, and COPY for the copy of the study folder that writes it.
These names are part of the stored format: a change to them would begin every search anew.
"""

import json
from collections.abc import Callable
from dataclasses import replace

from rlgrid.adaptive.ledger import Ledger
from rlgrid.adaptive.method import TrialCheck
from rlgrid.adaptive.trials import TrialRuns
from rlgrid.code import old_formats
from rlgrid.code.editions import Editions
from rlgrid.files import fingerprint
from rlgrid.runs.call_records import folder_tag
from rlgrid.runs.scoring import scoring_settings
from rlgrid.study.tunings import LEDGERS, Params, ledger_key


class LedgerFinder:
    def __init__(
        self, trials: TrialRuns, editions: Editions, first_params: Callable[[], Params]
    ) -> None:
        """`first_params` draws the params of trial 0, for a tuning that has no ledger yet."""
        self._trials, self._editions, self._first_params = trials, editions, first_params
        self._root = editions.worktree.root

    def find(self) -> Ledger:
        """Return the tuning's ledger, which is empty if the search has yet to begin.

        Earlier releases did not try the model's own params, so their names leave those out. A
        search that one of them has ended keeps its winner.
        """
        trials, tuning = self._trials, self._trials.tuning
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
        return replace(ledger, steps={ledger_key(run): run.steps or 0 for run in runs})

    def _read_all(self, name: str) -> list[Ledger]:
        """Read the ledgers whose names begin so, and tell the editions what their runs have read.

        That places a trial in its edition even if its folder is gone.
        """
        ledgers = list(map(Ledger.read, sorted((self._root / LEDGERS).glob(f"{name}-*.json"))))
        for ledger in ledgers:
            code_version = ledger.path.stem.partition("-")[2]  # in a name of format 2
            of_format_2 = old_formats.reads_of_version(code_version, self._editions.worktree.root)
            for run, *_ in ledger.scores.values():
                reads = ledger.reads.get(run, of_format_2)
                self._editions.stored.remember(run, reads, ledger.seconds.get(run))
        return ledgers

    def _for_this_copy(self, name: str, stored: list[Ledger]) -> Ledger:
        """Return this copy's ledger. Without one, start from the fullest of the same edition."""
        first_params = stored[0].params[0] if stored else self._first_params()
        first_run = self._run_id(TrialCheck(0, 0, 0, 0), first_params)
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
        run = self._run_id(check, ledger.params[check.trial])
        return check in ledger.scores and ledger.scores[check].run == run

    def _run_id(self, check: TrialCheck, params: Params) -> str:
        return self._editions.place(self._trials.planned_run(check, params)).id
