"""Why each item in results/ is kept. An item without a reason may be removed."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.backends.queues import Unreachable, by_backend, queue_of
from rlgrid.cli.inventory import contents
from rlgrid.cli.inventory.contents import BOOKKEEPING, REMOVED, TREES, Item
from rlgrid.cli.inventory.wishes import Wishes
from rlgrid.code.keeps import Keeps
from rlgrid.code.stored import first_edition
from rlgrid.files import Damaged
from rlgrid.gc_paused import gc_paused
from rlgrid.runner.processes.tree import ProcessTree
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import LOCKS, RESULTS, JobFolder
from rlgrid.runs.lock import Lock
from rlgrid.runs.reads import Reads
from rlgrid.runs.records import Job
from rlgrid.runs.run import Run, model_folder
from rlgrid.runs.snapshot import SNAPSHOTS

FOREIGN = "not made by rlgrid"
CODE_OF_KEPT_RUNS = "the code of runs that are kept"
OUTPUT_TREES = ("reports", "publish", "uploads", "logs")  # their items are named after a study
NOTES = {"reset": "set aside", "debug": "a copy for debugging", "jobs": "an ended job"}


class Inventory:
    """The items in the working directory's results/, each with its reasons to be kept."""

    @gc_paused()
    def __init__(self, ignored: Collection[Path] = ()) -> None:
        self.root = Path.cwd()
        # List before asking the drivers, so that what a later call makes cannot be removed.
        self.items = list(contents.list_items())
        self._runs = {item.id: item for item in self.items if item.tree == "runs"}
        self.wishes = Wishes(self._runs, ignored)
        self._named_paths = self.wishes.paths
        self._others: dict[str, Run] = {}  # the readable runs that nobody wants, by id

        # The order matters: most steps look only at what the earlier ones have not kept.
        self._keep_outputs_and_loose_files()
        self._keep_unidentified_runs()
        self._keep_live_jobs()
        self._keep_open_packs()
        self._keep_runs_until_replaced()
        self._keep_runs_being_evaluated()
        self._keep_named_paths_and_parents()
        self._keep_evaluations()
        self._keep_snapshots()
        self._describe_unwanted()

    @property
    def unwanted(self) -> list[Item]:
        return [item for item in self.items if not item.kept]

    def job_folder(self, item: Item) -> JobFolder | None:
        kind = TREES[item.tree].job_folder if item.tree else None
        return kind(self.root, item.id) if kind else None

    def lock(self, item: Item) -> Lock | None:
        """Return the lock that whoever works in an item holds, if it has one."""
        if item.tree == "reports":
            return Lock(self.root / LOCKS / ".reports" / item.id)
        folder = self.job_folder(item)
        return folder.lock() if folder else None

    def _keep_outputs_and_loose_files(self) -> None:
        for item in self.items:
            if item.tree in OUTPUT_TREES:
                if reason := self.wishes.outputs.get(item.id.partition("/")[0]):
                    item.kept.append(reason)
            elif not item.tree and os.path.islink(item.path):  # noqa: PTH114
                item.kept.append("a link, which is not followed")
                self._named_paths.setdefault(item.path, f"the target of {item.path}")
            elif not item.tree:
                path = Path(item.path)
                is_ours = path.name in BOOKKEEPING or path.parent == SNAPSHOTS
                item.kept.append("rlgrid's bookkeeping" if is_ours else FOREIGN)

    def _keep_unidentified_runs(self) -> None:
        """Keep each run whose run.json is unreadable or not its own, and fill `_others`."""
        for item in self.unwanted:
            if item.tree != "runs" or Path(item.path, REMOVED).exists():
                continue
            try:
                run = RunFolder(self.root, item.id).read_run()
            except (UserError, OSError):
                item.kept.append("its run.json cannot be read")
                continue
            if run.id != item.id:  # somebody has copied it there
                item.kept.append(FOREIGN)
            self._others[item.id] = run

    def _keep_live_jobs(self) -> None:
        """Keep what is in use, and each folder whose job is, or may be, in a backend's queue."""
        idle: dict[JobFolder, Item] = {}
        for item in self.unwanted:
            run = item.tree == "evaluations" and self._runs.get(item.id.rpartition("/")[0])
            if run and run.kept:
                continue  # it stays with its run
            folder, lock = self.job_folder(item), self.lock(item)
            if self.wishes.has_live_driver and item.tree in ("code", "jobs"):
                item.kept.append("a live driver")  # it may be about to use any of them
            elif (lock and lock.holder()) or (folder and _has_stray_trainer(folder)):
                item.kept.append("running")
            elif folder:
                idle[folder] = item
        for backend, jobs in by_backend({each: each.open_job() for each in idle}).items():
            for folder, reason in _reasons_from_queue(backend, jobs).items():
                idle[folder].kept.append(reason)

    def _keep_open_packs(self) -> None:
        """Keep a pack until a driver has closed its runs' jobs: only it knows how they ended."""
        packs = {i.id: i for i in self.unwanted if i.tree == "jobs" and i.id.startswith("packs/")}
        if not packs:
            return
        for folder in filter(None, map(self.job_folder, self.items)):
            job = folder.open_job()
            if job and job.seat and job.seat["pack"] in packs:
                pack = packs.pop(job.seat["pack"])
                pack.kept.append("the job of runs that a driver has yet to look at")

    def _keep_runs_until_replaced(self) -> None:
        """Keep runs of older code or settings, with their children, while their model trains.

        The change may turn out wrong, and going back must then train nothing.
        """
        children = defaultdict(list)
        for id, run in self._others.items():
            children[_origin(run)].append(id)
        older = self.wishes.awaiting_replacement()
        for id in older:
            self._keep_run(id, "older, until the runs that replace it have finished")
            older += children.pop(str(RunFolder(Path(), id).work), [])

    def _keep_runs_being_evaluated(self) -> None:
        for item in self.items:
            if item.tree == "evaluations" and item.kept and (folder := self.job_folder(item)):
                with suppress(UserError, OSError, TypeError):
                    for run in folder.needs():
                        self._keep_run(run.id, "being evaluated")

    def _keep_run(self, id: str, reason: str) -> None:
        if (item := self._runs.get(id)) and not item.kept:
            item.kept.append(reason)

    def _keep_named_paths_and_parents(self) -> None:
        """Keep the named paths, and the ancestors of runs kept for a reason other than a study."""
        self._keep_named_paths()
        origins = {id: path for id, run in self._others.items() if (path := _origin(run))}
        while children := [id for id in origins if self._runs[id].kept]:
            for id in children:
                self._named_paths.setdefault(origins.pop(id), f"the parent of {id}")
            self._keep_named_paths()

    def _keep_named_paths(self) -> None:
        """Keep each item in or above a path that something names, such as an `init_from`."""
        top = RESULTS.resolve()
        named: dict[str, str] = {}  # the reason, by path
        containing: dict[str, str] = {}  # the same, by each folder above such a path
        for text, reason in self._named_paths.items():
            for path in (Path(os.path.realpath(text)), top / os.path.relpath(text, RESULTS)):
                if path.is_relative_to(top) and ".." not in path.parts:
                    path = RESULTS / path.relative_to(top)
                    named[str(path)] = reason
                    containing |= dict.fromkeys(map(str, path.parents), reason)
        if not named:
            return
        for item in self.unwanted:
            reasons = [containing.get(item.path), *map(named.get, _path_and_parents(item.path))]
            if first := next(filter(None, reasons), None):
                item.kept.append(first)

    def _keep_evaluations(self) -> None:
        """Keep a kept run's evaluations, and the video in ENV/MODEL/best of its model."""
        kept = {id: item.kept for id, item in self._runs.items() if item.kept}
        kept |= {f"{model_folder(id)}/best": reasons for id, reasons in kept.items()}
        for item in self.unwanted:
            if item.tree == "evaluations":
                item.kept += kept.get(item.id.rpartition("/")[0], [])

    def _keep_snapshots(self) -> None:
        """Keep the snapshots that a kept run or evaluation, or a `rlgrid keep`, refers to."""
        unwanted = {item.id: item for item in self.unwanted if item.tree == "code"}
        for id in unwanted.keys() & Keeps(self.root).snapshots:
            unwanted.pop(id).kept.append(CODE_OF_KEPT_RUNS)
        # Sorting by id mixes runs and evaluations, so the loop can usually end sooner.
        for item in sorted(self.items, key=lambda item: item.id):
            if not unwanted:
                return
            is_needed = item.kept and item.tree in ("runs", "evaluations")
            if is_needed and (folder := self.job_folder(item)):
                try:
                    needed = _snapshots_of(folder)
                except UserError:  # unreadable, as in a later format, so any may be needed
                    needed = set(unwanted)
                for id in needed & unwanted.keys():
                    unwanted.pop(id).kept.append(CODE_OF_KEPT_RUNS)

    def _describe_unwanted(self) -> None:
        """Say what each unwanted item is. Files that others added become kept items."""
        kept_runs = {first_edition(id) for id, item in self._runs.items() if item.kept}

        def is_of_older_code(id: str | None) -> bool:
            """Whether a run or an ancestor has been replaced by another edition."""
            if not id or (id in self._runs and self._runs[id].kept):
                return False
            parent = self._others[id].parent_id if id in self._others else None
            return first_edition(id) in kept_runs or is_of_older_code(parent)

        for item in self.unwanted:
            ours, added = contents.split_by_maker(item)
            if added and not ours:
                item.kept.append(FOREIGN)
                continue
            item.removable = ours
            self.items += (Item(f"{item.path}/{name}", kept=[FOREIGN]) for name in added)
            run = item.id.rpartition("/")[0] if item.tree == "evaluations" else item.id
            if item.tree in ("runs", "evaluations") and is_of_older_code(run):
                item.note = "of older code"
            elif item.tree == "code":
                item.note = "the code of no run that is kept"
            else:
                item.note = NOTES.get(item.tree or "", "wanted by no study file")


def _reasons_from_queue(backend: str, jobs: dict[JobFolder, Job]) -> dict[JobFolder, str]:
    """Return a reason to keep each folder whose job has not ended, or cannot be asked about."""
    with suppress(Unreachable):
        seen = queue_of(backend).look(jobs)
        return {folder: job.state for folder, job in seen.items() if job.state != "ended"}
    return dict.fromkeys(jobs, f"it may have a job on {backend}, which is out of reach")


def _origin(run: Run) -> str | None:
    """Return the path of the files that a run starts from or goes on from."""
    if run.parent_id:
        return str(RunFolder(Path(), run.parent_id).work)
    return run.parent["path"] if run.parent else None


def _snapshots_of(folder: JobFolder) -> set[str]:
    ids = {attempt.provenance.get("code") for attempt in folder.read_attempts()}
    if reads := Reads.read(folder):
        ids.update(reads.snapshots)
    with suppress(Damaged):
        ids.add(folder.snapshot)
    return set(filter(None, ids))


def _has_stray_trainer(folder: JobFolder) -> bool:
    """Whether the folder's trainer has outlived its runner, and so its lock."""
    last = [] if folder.has_result() else folder.read_attempts()[-1:]
    return any(each.outcome == "running" and ProcessTree(each.token).members() for each in last)


def _path_and_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
