"""Which folder stands for each run of a study, and which code its next attempt gets.

A run that trains again after a change of code is a further edition: a folder beside the first,
whose hash goes on with six digits for the change. So nothing is overwritten, and a revert finds its
runs.
"""

from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

from rlgrid.code.stored import Stored, StoredRuns, first_edition
from rlgrid.files import fingerprint
from rlgrid.runs.call_records import CallRecord
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import CodeRecord, Run


class Choice(NamedTuple):
    stored: Stored
    changes: list[str]  # since it was trained


class Editions:
    """With `replaces`, an outdated run gets a new folder. Without, it is listed in `outdated`.

    With a `call`, the runs are those which that call has chosen, or would with its code.
    With `trains`, each unfinished run gets the code that it is to train with.
    """

    def __init__(
        self, stored: StoredRuns, replaces: bool, call: CallRecord | None, trains: bool
    ) -> None:
        self.worktree = worktree = stored.worktree
        self.stored, self._replaces, self._call, self._trains = stored, replaces, call, trains
        self.outdated: dict[str, list[str]] = {}  # the changed files, by run
        self.has_replaced = False
        self.parents: dict[str, Run] = {}
        self._placed: dict[str, Run] = {}  # by the id that the settings give
        self._snapshot = worktree.snapshot(call.code["snapshot"]) if call and call.code else None

    @property
    def code(self) -> CodeRecord | None:
        """For the runs that begin."""
        if not self._trains:
            return None
        return self._call.code if self._call and self._snapshot else self.worktree.code

    def place(self, planned: Run) -> Run:
        """The run in its folder. It keeps that, and its code, whatever happens afterwards."""
        run, parent = planned, None
        if planned.parent_id:
            parent = self.place(self.worktree.study.parents[planned.parent_id])
            self.parents[parent.id] = parent
            if planned.shorter:
                run = run.extending(parent)
            elif parent.id != planned.parent_id:
                work = str(RunFolder(Path(), parent.id).work)
                run = replace(run, parent={"path": work, "hash": parent.hash, "run": parent.id})
        if known := self._placed.get(planned.id):
            return run.placed(known.id, known.code)
        self._placed[planned.id] = run = self._choose(run)
        if parent and parent.id in self.outdated and self.stored.has_begun(run.id):
            self.outdated.setdefault(run.id, self.outdated[parent.id])
        return run

    def _choose(self, run: Run) -> Run:
        if not (editions := self.stored.editions(run)):
            return run.placed(run.id, self.code)
        choices = [Choice(each, self._changes(run, each)) for each in editions]
        chosen = min(choices, key=self._rank) if len(choices) > 1 else choices[0]
        if self._replaces and self._is_to_replace(run, chosen):
            fitting = (choice for choice in choices if not self._is_to_replace(run, choice))
            if not (other := next(fitting, None)):
                self.has_replaced = True
                return run.placed(self._new_id(choices), self.code)
            chosen = other
        stored = chosen.stored
        if chosen.changes:
            self.outdated[stored.id] = chosen.changes
        if stored.has_failed and self._trains:  # its fix may be newer than the call that goes on
            return run.placed(stored.id, self.worktree.code)
        if self._call and not self._call.time and not stored.is_finished:
            # A call of format 2 noted its code only in the runs' folders.
            return run.placed(stored.id, self.stored.code(stored.id) or self.code)
        return run.placed(stored.id, stored.code or (None if stored.is_finished else self.code))

    def _changes(self, run: Run, stored: Stored, by_call: bool = False) -> list[str]:
        if not stored.reads:
            return []
        placed = run if stored.id == run.id else run.placed(stored.id, None)
        return self.worktree.changes(stored.reads, placed, self._snapshot if by_call else None)

    def _is_to_replace(self, run: Run, choice: Choice) -> bool:
        if not self._call:
            return bool(choice.changes)
        is_open = self._snapshot and choice.stored.id not in self._claimed
        return bool(is_open and self._changes(run, choice.stored, by_call=True))

    def _rank(self, choice: Choice) -> tuple[object, ...]:
        """The best first: one that fits and has trained, or else that of the latest call."""
        stored, is_claimed = choice.stored, choice.stored.id in self._claimed
        snapshots = map(self.worktree.snapshot, stored.reads.snapshots if stored.reads else [])
        time = max((snapshot.time for snapshot in snapshots if snapshot), default=0)
        fit = bool(choice.changes), not stored.is_finished and not choice.changes, not stored.reads
        return bool(self._call) and not is_claimed, *fit, not is_claimed, -time

    @cached_property
    def _claimed(self) -> set[str]:
        calls = (
            [self._call]
            if self._call
            else CallRecord.all(self.worktree.root, self.worktree.study.folder_name)
        )
        return {run for call in calls[-1:] for run in call.runs}

    def _new_id(self, choices: list[Choice]) -> str:
        """Two copies of the study that make the same change give it the same name."""
        (stored, changes), taken = choices[0], {choice.stored.id for choice in choices}
        reads = stored.reads
        edit = [
            self.worktree.version(reads, name, reads.files[name][0]) for name in changes if reads
        ]
        ids = (first_edition(stored.id) + fingerprint(changes, edit, n)[:6] for n in count())
        return next(id for id in ids if id not in taken)
