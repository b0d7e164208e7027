"""Why each item in results/ is kept. An item without a reason may be removed."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.backends.queues import QUEUES, Unreachable, queue_of
from rlgrid.cli.inventory import contents
from rlgrid.cli.inventory.contents import BOOKKEEPING, REMOVED, TREES, Item
from rlgrid.cli.inventory.study_files import StudyFiles
from rlgrid.code import old_formats
from rlgrid.code.keeps import Keeps
from rlgrid.code.stored import first_edition, model_folder
from rlgrid.files import Damaged
from rlgrid.gc_paused import gc_paused
from rlgrid.nested import texts_in
from rlgrid.runner.processes.tree import ProcessTree
from rlgrid.runs import commits
from rlgrid.runs.call_records import CallRecord
from rlgrid.runs.command import PLACEHOLDER
from rlgrid.runs.folder import DRIVERS, RunFolder
from rlgrid.runs.job_folder import LOCKS, RESULTS, JobFolder
from rlgrid.runs.lock import Lock
from rlgrid.runs.reads import Reads
from rlgrid.runs.records import Job
from rlgrid.runs.run import starting_paths
from rlgrid.runs.snapshot import SNAPSHOTS
from rlgrid.study import Study

FOREIGN = "not made by rlgrid"
CODE_OF_KEPT_RUNS = "the code of runs that are kept"
OUTPUT_TREES = ("reports", "publish", "uploads", "logs")  # their items are named after a study
NOTES = {"reset": "set aside", "debug": "a copy for debugging", "jobs": "an ended job"}
PATH_IN_RESULTS = re.compile(rf"(?<![\w.-]){RESULTS}/[^\s'\",:;]+")


class Inventory:
    """The items in the working directory's results/, each with its reasons to be kept."""

    @gc_paused()
    def __init__(self, ignored: Collection[Path] = ()) -> None:
        self.root = Path.cwd()
        # List before asking the drivers, so that what a later call makes cannot be removed.
        self.items = list(contents.list_items())
        self.doubts: list[str] = []  # each means that more may be wanted than we know
        self.study_files: list[Path] = []
        self._runs = {item.id: item for item in self.items if item.tree == "runs"}
        self._wanted_outputs: dict[str, str] = {}  # the reason, by the name of a study's outputs
        self._named_paths: dict[str, str] = {}  # the reason, by a path that something names
        self._parent_paths: dict[str, str] = {}  # what each run that nobody wants starts from
        self._parents: dict[str, str | None] = {}
        self._runs_of_files: set[str] = set()  # the runs that the study files would report
        self._outputs_of_files: set[str] = set()  # and the names of those reports
        self._outdated: set[str] = set()  # other runs of their models, which read older files

        # The order matters: most steps look only at what the earlier ones have not kept.
        calls = self._keep_for_live_drivers()
        self._keep_for_study_files([Path(call.file) for call in calls], ignored)
        self._keep_for_past_calls(calls, ignored)
        self._keep_outputs_and_loose_files()
        self._keep_unidentified_runs()
        self._keep_live_jobs()
        self._keep_open_packs()
        self._keep_runs_until_replaced(calls)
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

    def _keep_for_live_drivers(self) -> list[CallRecord]:
        """Keep what live drivers want. Return the records of all calls, live or past."""
        holders = [Lock(folder).holder() for folder in (self.root / DRIVERS).glob("*/")]
        calls = CallRecord.all(self.root)
        for holder in filter(None, holders):
            call = next((call for call in calls if call.driver == str(holder)), None)
            if not call:
                self.doubts.append(f"A driver has not yet said what it wants: {holder}")
                continue
            self._want(f"the live driver of {call.output}", call.runs, call.output, call.paths)
            for item in self.unwanted:
                if item.tree in ("code", "jobs"):  # it may be about to use any of them
                    item.kept.append("a live driver")
        return calls

    def _keep_for_study_files(self, called: list[Path], ignored: Iterable[Path]) -> None:
        """Keep what any study file wants, as it is or under any of its presets."""
        files = StudyFiles(called, ignored)
        runs_of_file: set[str] = set()
        for reason, planned in files.studies():
            wanted = WantedRuns(planned, self.root)
            study = wanted.current
            runs = self._possible_runs(wanted)
            self._note_outdated_runs(wanted)
            if not planned.source.command_line:  # the file as it is; its presets follow
                self.study_files.append(planned.source.path)
                self._runs_of_files.update(run.id for run in study.runs)
                self._outputs_of_files.add(study.folder_name)
                runs_of_file = set()
            # A preset is named as a reason only for the runs that it adds.
            self._want(reason, runs - runs_of_file, study.folder_name, _paths_named_by(study))
            runs_of_file |= runs
        self.doubts += files.problems.values()

    def _possible_runs(self, wanted: WantedRuns) -> set[str]:
        """Return the ids of the runs that a study shows, would train, or may yet call for."""
        studies = (wanted.current, wanted.as_stored)
        ids = {run.id for s in studies for run in s.possible_runs}
        # Until a tuning has ended, any params that have won before may win again.
        in_tuning = {model_folder(r.id) for r in wanted.current.runs if r.purpose == "placeholder"}
        return ids | {id for id in self._runs if model_folder(id) in in_tuning}

    def _note_outdated_runs(self, wanted: WantedRuns) -> None:
        """Note which stored runs of a study's models, besides those it wants, are outdated."""
        runs = wanted.current.all_runs
        by_model = {model_folder(run.id): run for run in runs}
        for id in self._runs.keys() - {run.id for run in runs}:
            if run := by_model.get(model_folder(id)):
                reads = wanted.stored.of(run, id).reads
                if reads and wanted.worktree.changes(reads, run.placed(id, None)):
                    self._outdated.add(id)

    def _keep_for_past_calls(self, calls: list[CallRecord], ignored: Collection[Path]) -> None:
        """Keep what the latest call of each name and branch wanted, if no study file says it."""
        other_branches = set(commits.branches(self.root)) - {commits.branch(self.root)}
        calls = old_formats.without_superseded_calls(calls)
        for call in {(call.output, call.branch): call for call in calls}.values():
            if call.is_scratch or Path(call.file) in ignored or Path(call.output) in ignored:
                continue
            if call.branch in other_branches:
                reason = f"{call.file} on the branch {call.branch}"
            elif not Path(call.file).exists():
                reason = f"{call.file}, which is missing"
            elif call.has_config or (
                call.has_config is None and call.output not in self._outputs_of_files  # format 2
            ):
                reason = f"the call with name={call.output}"
            else:
                continue
            # Its earlier runs stay until their replacements have finished.
            folders = (RunFolder(self.root, id) for id in call.runs if id in self._runs)
            unfinished = {model_folder(folder.id) for folder in folders if not folder.was_scored()}
            earlier = [id for id in call.earlier if model_folder(id) in unfinished]
            self._want(reason, [*call.runs, *earlier], call.output, call.paths)

    def _want(self, reason: str, runs: Iterable[str], output: str, paths: Iterable[str]) -> None:
        for id in self._runs.keys() & runs:
            self._runs[id].kept.append(reason)
        self._wanted_outputs.setdefault(output, reason)
        for path in paths:
            self._named_paths.setdefault(path, f"named by {reason}")

    def _keep_outputs_and_loose_files(self) -> None:
        """Keep the wanted studies' reports and the like, and all that belongs to no tree."""
        for item in self.items:
            if item.tree in OUTPUT_TREES:
                if reason := self._wanted_outputs.get(item.id.partition("/")[0]):
                    item.kept.append(reason)
            elif not item.tree and os.path.islink(item.path):  # noqa: PTH114
                item.kept.append("a link, which is not followed")
                self._named_paths.setdefault(item.path, f"the target of {item.path}")
            elif not item.tree:
                path = Path(item.path)
                is_ours = path.name in BOOKKEEPING or path.parent == SNAPSHOTS
                item.kept.append("rlgrid's bookkeeping" if is_ours else FOREIGN)

    def _keep_unidentified_runs(self) -> None:
        """Keep each run whose run.json is unreadable or not its own. Note the others' parents."""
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
            self._parents[item.id] = run.parent_id
            if run.shorter:
                self._parent_paths[item.id] = str(RunFolder(Path(), run.shorter["run"]).work)
            elif run.parent:
                self._parent_paths[item.id] = run.parent["path"]

    def _keep_live_jobs(self) -> None:
        """Keep what is in use, and each folder whose job is, or may be, in a backend's queue."""
        open_jobs: dict[str, dict[JobFolder, Job]] = defaultdict(dict)
        item_of = {}
        for item in self.unwanted:
            run = item.tree == "evaluations" and self._runs.get(item.id.rpartition("/")[0])
            if run and run.kept:
                continue  # it stays with its run
            folder, lock = self.job_folder(item), self.lock(item)
            if (lock and lock.holder()) or (folder and _has_stray_trainer(folder)):
                item.kept.append("running")
            elif folder and (job := folder.read_job()) and not job.ended:
                open_jobs[job.backend][folder] = job
                item_of[folder] = item
        for backend, jobs in open_jobs.items():
            for folder, reason in _reasons_from_queue(backend, jobs).items():
                item_of[folder].kept.append(reason)

    def _keep_open_packs(self) -> None:
        """Keep a pack until a driver has closed its runs' jobs: only it knows how they ended."""
        packs = {i.id: i for i in self.unwanted if i.tree == "jobs" and i.id.startswith("packs/")}
        if not packs:
            return
        for folder in filter(None, map(self.job_folder, self.items)):
            job = folder.read_job()
            if job and job.seat and not job.ended and job.seat["pack"] in packs:
                pack = packs.pop(job.seat["pack"])
                pack.kept.append("the job of runs that a driver has yet to look at")

    def _keep_runs_until_replaced(self, calls: list[CallRecord]) -> None:
        """Keep runs of older code or settings, with their children, while their model trains.

        The change may turn out wrong, and going back must then train nothing.
        """
        finished = {id for id in self._runs if RunFolder(self.root, id).has_result()}
        unfinished_models = {model_folder(id) for id in self._runs_of_files - finished}
        unwanted = {id for id, item in self._runs.items() if not item.kept}
        calls = [call for call in calls if call.output in self._outputs_of_files]
        reported = {id for call in calls for id in [*call.runs, *call.earlier]}
        replaced = unwanted & ((reported & finished) | self._outdated)
        older = [id for id in replaced if model_folder(id) in unfinished_models]
        for id in older:
            self._keep_run(id, "older, until the runs that replace it have finished")
            work = str(RunFolder(Path(), id).work)
            older += (child for child in unwanted if self._parent_paths.get(child) == work)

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
        while children := [id for id in self._parent_paths if self._runs[id].kept]:
            for id in children:
                self._named_paths.setdefault(self._parent_paths.pop(id), f"the parent of {id}")
            self._keep_named_paths()

    def _keep_named_paths(self) -> None:
        """Keep each item that contains a named path, or lies in one."""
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
            return first_edition(id) in kept_runs or is_of_older_code(self._parents.get(id))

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
        if backend in QUEUES:
            seen = queue_of(backend).look(jobs)
            return {folder: job.state for folder, job in seen.items() if job.state != "ended"}
    return dict.fromkeys(jobs, f"it may have a job on {backend}, which is out of reach")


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


def _paths_named_by(study: Study) -> set[str]:
    """Return the paths of `init_from`, and any in results/ that the study file mentions."""
    paths = starting_paths(study.all_runs)
    for text in texts_in(study.source.values):
        for path in PATH_IN_RESULTS.findall(text):
            pattern = PLACEHOLDER.sub("*", path)
            paths.update([path], glob.glob(pattern, recursive=True))  # noqa: PTH207
    return paths


def _path_and_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
