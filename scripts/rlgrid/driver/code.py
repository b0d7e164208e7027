"""Which code a call trains with, and what becomes of the runs that older code has made."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive.unfolding import Unfolding
from rlgrid.backends.queues import survey
from rlgrid.code.editions import Policy, has_driver
from rlgrid.code.store import History
from rlgrid.code.today import Today
from rlgrid.driver import calls
from rlgrid.files import Damaged
from rlgrid.runs import scoring
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE
from rlgrid.study import Study
from rlgrid.terminal import console, warn_unreachable
from rlgrid.terminal.text import duration, outdated

WITHOUT_ASKING_SECONDS = 600


class Code:
    def __init__(self, study: Study, root: Path) -> None:
        self.root, driven = root, has_driver(study, root)
        self.today = Today(study, root)
        policy: Policy = "pinned" if driven or calls.carries_on(root, study) else "stand"
        self.unfolding = Unfolding(self.today, policy)
        self.standing = self.study = self.unfolding.study()
        if self.standing.outdated and policy != "pinned" and study.file.on_code_change != "keep":
            self.unfolding = Unfolding(self.today, "retrain")
            self.study = self.unfolding.study()

    def check(self, dry_run: bool = False) -> None:
        """Say what is outdated, and stop if it is too dear to train again unasked."""
        if not (old := self.standing.outdated):
            return
        if self.study is self.standing:
            console.print(f"{outdated(old)} They stand, and keep their code.", style="yellow")
            return
        runs = (run for run in self.standing.all_runs if run.id in old)
        statuses = survey(runs, self.root, warn_unreachable)
        seconds = sum(status.seconds for status in statuses)
        live = sum(status.state in LIVE for status in statuses)
        cost = f"{duration(seconds)} of training" + f", and {live:,} still under way" * bool(live)
        if self.study.file.on_code_change == "ask" and (live or seconds >= WITHOUT_ASKING_SECONDS):
            question = (
                f"{outdated(old)} That is {cost}. `rlgrid diff` shows the edits.\n"
                "  If they change no result, type:  rlgrid keep\n"
                "  To train again, add to the call: --config on_code_change=retrain"
            )
            if not dry_run:
                raise UserError(question)
            console.print(question, style="yellow")
            return
        console.print(f"{outdated(old)} They train again ({cost}), beside the old.", style="yellow")

    def save(self, to_train: list[Run]) -> None:
        """Take the snapshots, and note today's for the runs that were stored without any."""
        self.today.note_outputs(training_has_ended=False)
        editions = self.unfolding.editions
        unrecorded, editions.unrecorded = editions.unrecorded, []
        self.today.save(run.code for run in [*to_train, *unrecorded])
        for run in unrecorded:
            _record(run, RunFolder(self.root, run.id))
        used = sorted({run.code["snapshot"] for run in self.study.all_runs if run.code})
        if used and not self.today.history.used:
            self._record_the_rest()
        training = any(run.code for run in to_train)
        if training or self.today.history.used[-len(used) :] != used:
            with History.changing(self.root) as history:
                history.used = [id for id in history.used if id not in used] + used
                if training:
                    history.training[self.study.name] = time.time()

    def follow(self, study: Study, added: list[Run]) -> None:
        """The study has grown. Its new runs have the code that the call began with."""
        known, self.study = {r.code["snapshot"] for r in self.study.all_runs if r.code}, study
        if any(run.code and run.code["snapshot"] not in known for run in added):
            self.save(added)
        self.today.save(run.code for run in added)

    def _record_the_rest(self) -> None:
        """The first call may want only some runs. The others must not pass for later code."""
        own, by_trainer = {run.id for run in self.study.all_runs}, dict[str, Today]()
        for result in (self.root / RUNS).glob("*/*/*/result.json"):
            folder = RunFolder(self.root, str(result.parent.relative_to(self.root / RUNS)))
            with suppress(UserError):
                if folder.id in own or (run := folder.read_run()).code:
                    continue
                if (trainer := repr(run.trainer)) not in by_trainer:  # two may have one name
                    by_trainer[trainer] = Today(self.study, self.root)
                if code := by_trainer[trainer].code(run):
                    by_trainer[trainer].save([code])
                    _record(run.placed(folder.id, code), folder)

    def after_training(self) -> None:
        Today(self.study, self.root).note_outputs(training_has_ended=True)


def _record(run: Run, folder: RunFolder) -> None:
    try:
        folder.write_run(replace(folder.read_run(), code=run.code))
    except Damaged:
        folder.write_run(run)
    if scoring.stored_result(run, folder):  # its result notes the size of run.json
        scoring.store(run, folder)
