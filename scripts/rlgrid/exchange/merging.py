"""Taking in another copy of a study. That copy is only read.

Each folder is copied to a draft, and then renamed into place under its lock. So a kill, or a driver
at work, finds either our training of a run or theirs, and never files of both.
"""

from collections import Counter, defaultdict
from pathlib import Path
from shutil import copyfile
from typing import Literal

from rlgrid.adaptive.ledger import Ledger
from rlgrid.code.keeps import KEEPS
from rlgrid.files import remove_tree, replacing
from rlgrid.runs.copying import copy_tree
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import LOCKS, RESULTS, JobFolder
from rlgrid.runs.lock import Lock
from rlgrid.runs.requests import Inbox
from rlgrid.runs.snapshot import MANIFEST, SNAPSHOTS
from rlgrid.study.tunings import LEDGERS, Params

DRAFT = RESULTS / ".merging"
HOLDER = "rlgrid merge"

# - "both": each copy has trained it, and ours stays.
# - "busy": it is running or queued here.
# - "unfinished": in the other copy.
Verdict = Literal["taken", "present", "both", "busy", "unfinished"]


class Merge:
    """`ours` and `theirs` are study folders. `run` fills in what became of each thing."""

    def __init__(self, ours: Path, theirs: Path) -> None:
        self._ours, self._theirs = ours, theirs
        self.runs: dict[Verdict, list[str]] = defaultdict(list)
        self.taken: Counter[str] = Counter()  # the other things, by their name in a message
        self.replaced: list[str] = []  # our unfinished runs, which were set aside for theirs
        self.with_other_winner: set[str] = set()  # the models that both have tuned, and differ on
        self.has_left_tuning = False  # for a driver's sake

    def run(self) -> None:
        """Take each thing before those that depend on it, so that a kill leaves none dangling."""
        with Lock(self._ours / LOCKS / ".merge").held(HOLDER):
            self._take_snapshots()
            self._take_keeps()
            ledgers, our_trials = self._choose_ledgers()
            for folder in RunFolder.find(self._theirs, "[!.]*/*/*"):
                self.runs[self._take_run(folder, folder.id in our_trials)].append(folder.id)
            self._take_evaluations()
            for ledger in ledgers:
                self._take_ledger(ledger)
            self._clear_draft()

    def _take_snapshots(self) -> None:
        for manifest in sorted((self._theirs / SNAPSHOTS).glob(f"*/{MANIFEST}")):
            if not (target := self._ours / SNAPSHOTS / manifest.parent.name).exists():
                _move(self._copy_to_draft(manifest.parent), target)
                self.taken["snapshot"] += 1

    def _take_keeps(self) -> None:
        for keep in (self._theirs / KEEPS).glob("*.json"):
            if not (target := self._ours / KEEPS / keep.name).exists():
                _copy_file(keep, target)
                self.taken["kept edit"] += 1

    def _take_run(self, theirs: RunFolder, is_spared: bool) -> Verdict:
        """`is_spared`: it is a trial of a search of ours that stays."""
        ours = RunFolder(self._ours, theirs.id)
        if not (progress := _progress(theirs)):
            return "unfinished"
        if _progress(ours) >= progress or (is_spared and ours.path.exists()):
            return "present" if _is_same_training(ours, theirs) else "both"
        if ours.lock().holder() or ours.open_job():
            return "busy"
        theirs.read_result()  # which refuses a later release's format
        attempts = theirs.read_attempts()
        draft = self._copy_to_draft(theirs.path)
        if theirs.lock().holder() or theirs.read_attempts() != attempts:  # a held trial went on
            return "unfinished"
        return "taken" if self._replace(ours, draft) else "busy"

    def _take_evaluations(self) -> None:
        """Take those of the very trainings that we now have."""
        same = {*self.runs["taken"], *self.runs["present"]}
        for theirs in EvaluationFolder.find(self._theirs, "*/*/*/*"):
            ours = EvaluationFolder(self._ours, theirs.id)
            is_wanted = theirs.id.rpartition("/")[0] in same and not ours.has_result()
            if is_wanted and theirs.has_result():
                self.taken["evaluation"] += self._replace(ours, self._copy_to_draft(theirs.path))

    def _choose_ledgers(self) -> tuple[list[Ledger], set[str]]:
        """Return the ledgers to take, and the trials of our searches that stay as they are.

        We take a search that we have not begun, or that has ended there but not here.
        """
        chosen, our_trials = [], set[str]()
        has_driver = bool(Inbox.of_live_drivers(self._ours))  # which would write its own search
        for theirs in map(Ledger.read, sorted((self._theirs / LEDGERS).glob("*.json"))):
            own = self._our_ledgers(theirs)
            is_wanted = not own or (theirs.ended and not any(ledger.ended for ledger in own))
            if is_wanted and not has_driver:
                chosen.append(theirs)
                continue
            self.has_left_tuning |= bool(is_wanted)
            our_trials.update(entry.run for ledger in own for entry in ledger.scores.values())
            ours = [winner for ledger in own for winner in _winners(ledger)]
            if ours and any(winner not in ours for winner in _winners(theirs)):
                self.with_other_winner |= {key.rpartition("/")[2] for key in theirs.steps}
        return chosen, our_trials

    def _our_ledgers(self, theirs: Ledger) -> list[Ledger]:
        return list(map(Ledger.read, (self._ours / LEDGERS).glob(f"{theirs.search}-*.json")))

    def _take_ledger(self, theirs: Ledger) -> None:
        own, target = self._our_ledgers(theirs), self._ours / LEDGERS / theirs.path.name
        _copy_file(theirs.path, target)
        self.taken["tuning"] += not any(ledger.ended for ledger in own)
        for ledger in own:  # or we would go on with our own search, and find another winner
            if theirs.ended and not ledger.ended and ledger.path != target:
                ledger.path.unlink()

    def _replace(self, ours: JobFolder, draft: Path) -> bool:
        """Put the draft in place of our folder, unless that is in use. Return whether it was."""
        (draft / ours.job_json.name).unlink(missing_ok=True)  # their job is not ours to cancel
        lock = ours.lock()
        if not lock.try_acquire(HOLDER, is_brief=True):
            return False
        try:
            if ours.has_result() or ours.open_job():  # it has changed during the copy
                return False
            if ours.read_attempts():
                ours.set_aside(keep=[])
                if isinstance(ours, RunFolder):
                    self.replaced.append(ours.id)
            elif ours.path.exists():
                remove_tree(ours.path)  # it holds only what a driver has planned
            try:
                _move(draft, ours.path)
            except OSError:
                if not ours.path.exists():  # or else a driver has just made it again
                    raise
            return not draft.exists()
        finally:
            lock.release()

    def _copy_to_draft(self, source: Path) -> Path:
        self._clear_draft()
        copy_tree(source, self._ours / DRAFT, source)
        return self._ours / DRAFT

    def _clear_draft(self) -> None:
        if (self._ours / DRAFT).exists():
            remove_tree(self._ours / DRAFT)


def _progress(folder: RunFolder) -> float:
    """Return how far a run has surely come: infinite if it has finished, or a trial's check."""
    if folder.has_result():
        return float("inf")
    marks = folder.path.glob("held-[0-9]*")
    return max((int(mark.name.removeprefix("held-")) for mark in marks), default=0)


def _winners(ledger: Ledger) -> list[Params]:
    return [search.params[search.ranking[0]] for search in ledger.ended.values() if search.ranking]


def _is_same_training(ours: RunFolder, theirs: RunFolder) -> bool:
    first, second = ([attempt.token for attempt in f.read_attempts()] for f in (ours, theirs))
    return bool(first) and first[: len(second)] == second


def _move(draft: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.rename(target)


def _copy_file(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        copyfile(source, draft)
