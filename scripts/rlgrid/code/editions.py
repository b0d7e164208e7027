"""Choosing each run's folder, and the code that its next attempt gets.

A run that trains again after an edit gets a new edition: a folder beside the first, whose hash goes
on with six digits for the edit. So nothing is overwritten, and a revert finds its runs.
"""

from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

from rlgrid.code import old_formats
from rlgrid.code.stored import Edition, StoredRuns, first_edition
from rlgrid.files import fingerprint
from rlgrid.runs.call_records import CallRecord
from rlgrid.runs.folder import RunFolder, link_to
from rlgrid.runs.reads import NO_READS
from rlgrid.runs.run import CodeRecord, Run
from rlgrid.runs.status import read_status


class JudgedEdition(NamedTuple):
    edition: Edition
    changes: list[str]  # the files that outdate it


class Editions:
    """Chooses an edition for each run of a study.

    With `replaces`, an outdated run gets a new edition. Without, it is listed in `outdated`.
    With a `call`, live or the latest, they are those that it has chosen, or would with its code.
    With `trains`, each unfinished run gets the code that it is to train with.
    """

    def __init__(
        self, stored: StoredRuns, replaces: bool, call: CallRecord | None, trains: bool
    ) -> None:
        self.stored, self.worktree = stored, stored.worktree
        self._replaces, self._call, self._trains = replaces, call, trains
        self.outdated: dict[str, list[str]] = {}  # the changed files, by run
        self.has_replaced = False  # whether any run has got a new edition
        self.parents: dict[str, Run] = {}
        self._placed: dict[str, Run] = {}  # by the id that the settings give
        grid = self.worktree.study.grid  # it also has the parents of the winners' runs
        self._planned_parents = grid.parents if grid else {}
        code = call.code if call else None
        self._call_snapshot = self.worktree.snapshot(code["snapshot"]) if code else None

    @property
    def code(self) -> CodeRecord | None:
        """The code for the runs that begin."""
        if not self._trains:
            return None
        return self._call.code if self._call and self._call_snapshot else self.worktree.code

    def place(self, planned: Run) -> Run:
        """Return the run with its edition's id and its code. Asking again gives the same."""
        run, parent = planned, None
        if planned.parent_id:
            parent = self.place(self._planned_parents[planned.parent_id])
            self.parents[parent.id] = parent
            if planned.shorter:
                run = run.extending(parent)
            elif parent.id != planned.parent_id:
                run = replace(run, parent=link_to(parent))
        if known := self._placed.get(planned.id):
            return run.placed(known.id, known.code)
        self._placed[planned.id] = run = self._choose(run)
        changes = parent and self.outdated.get(parent.id)
        if changes and read_status(run, RunFolder(self.worktree.root, run.id)).has_begun:
            self.outdated.setdefault(run.id, changes)
        return run

    def _choose(self, run: Run) -> Run:
        """Place a run in the best of its stored editions, or in a new one if none will do."""
        judged = [JudgedEdition(e, self._changes(run, e)) for e in self.stored.editions(run)]
        if not judged:
            return run.placed(run.id, self.code)
        chosen = min(judged, key=self._rank) if len(judged) > 1 else judged[0]
        if self._replaces and self._must_replace(run, chosen):
            usable = next((each for each in judged if not self._must_replace(run, each)), None)
            if not usable:
                self.has_replaced = True
                return run.placed(self._new_id(judged), self.code)
            chosen = usable
        if chosen.changes:
            self.outdated[chosen.edition.id] = chosen.changes
        return run.placed(chosen.edition.id, self._code_for(chosen.edition))

    def _code_for(self, edition: Edition) -> CodeRecord | None:
        if edition.is_finished:
            return edition.code
        if edition.has_failed and self._trains:  # it gets the current code, which may hold a fix
            return self.worktree.code
        if self._call and old_formats.is_call_of_format_2(self._call):
            # Such a call noted its code only in the runs' folders.
            return self.stored.code(edition.id) or self.code
        return edition.code or self.code

    def _changes(self, run: Run, edition: Edition, as_of_call: bool = False) -> list[str]:
        """Return the files that outdate an edition, now or in the call's snapshot."""
        if not edition.reads:
            return []
        placed = run if edition.id == run.id else run.placed(edition.id, None)
        snapshot = self._call_snapshot if as_of_call else None
        return self.worktree.changes(edition.reads, placed, snapshot)

    def _must_replace(self, run: Run, judged: JudgedEdition) -> bool:
        """Whether an edition is outdated. A given call goes by its snapshot and earlier choices."""
        if not self._call:
            return bool(judged.changes)
        if not self._call_snapshot or judged.edition.id in self._chosen_before:
            return False
        return bool(self._changes(run, judged.edition, as_of_call=True))

    def _rank(self, judged: JudgedEdition) -> tuple[object, ...]:
        """Return a key that sorts the best edition first. Each part is a flaw, the worst first."""
        edition, is_outdated = judged.edition, bool(judged.changes)
        was_chosen = edition.id in self._chosen_before
        snapshots = map(self.worktree.snapshot, edition.reads.snapshots if edition.reads else [])
        time = max((snapshot.time for snapshot in snapshots if snapshot), default=0)
        return (
            self._call is not None and not was_chosen,
            is_outdated,
            not is_outdated and not edition.is_finished,
            not edition.reads,
            not was_chosen,
            -time,
        )

    @cached_property
    def _chosen_before(self) -> set[str]:
        """The editions that the given call has chosen, or else the study's latest call."""
        if self._call:
            return set(self._call.runs)
        calls = CallRecord.all(self.worktree.root, self.worktree.study.folder_name)
        return set(calls[-1].runs) if calls else set()

    def _new_id(self, judged: list[JudgedEdition]) -> str:
        """Return an id for a new edition. The same edit gives the same in any copy of the study."""
        first, changes = judged[0]
        reads = first.reads or NO_READS
        edit = [self.worktree.current_version(reads, n, reads.files[n][0]) for n in changes]
        taken = {each.edition.id for each in judged}
        ids = (first_edition(first.id) + fingerprint(changes, edit, n)[:6] for n in count())
        return next(id for id in ids if id not in taken)
