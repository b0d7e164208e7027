"""Why each thing in results/ is kept. What has no reason may be removed."""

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
from rlgrid.cli.contents import BOOKKEEPING, REMOVED, Entry, entries, our_parts
from rlgrid.cli.study_files import StudyFiles
from rlgrid.code.kept import Kept
from rlgrid.code.stored import first_edition
from rlgrid.files import Damaged
from rlgrid.gc_paused import gc_paused
from rlgrid.nested import texts_in
from rlgrid.runner.processes import ProcessTree
from rlgrid.runs import commits
from rlgrid.runs.call_records import CallRecord
from rlgrid.runs.command import PLACEHOLDER
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import DRIVERS, DebugFolder, RunFolder
from rlgrid.runs.job_folder import LOCKS, RESULTS, JobFolder
from rlgrid.runs.lock import Lock
from rlgrid.runs.reads import Reads
from rlgrid.runs.records import Job
from rlgrid.runs.run import starting_paths
from rlgrid.runs.snapshot import SNAPSHOTS
from rlgrid.study import Study

FOREIGN = "not made by rlgrid"
OUTPUTS = ("reports", "publish", "uploads", "logs")  # named after their study
JOB_FOLDERS: dict[str | None, type[JobFolder]] = {
    "runs": RunFolder,
    "evaluations": EvaluationFolder,
    "jobs": JobFolder,
    "debug": DebugFolder,
}
NOTES = {"reset": "set aside", "debug": "a copy for debugging", "jobs": "an ended job"}
IN_RESULTS = re.compile(rf"(?<![\w.-]){RESULTS}/[^\s'\",:;]+")


class Inventory:
    """Of the study folder, which is the working directory."""

    @gc_paused()
    def __init__(self, ignored: Collection[Path] = ()) -> None:
        self.root = Path.cwd()
        # Listed first: whatever a call makes after the drivers have been asked is not among them.
        self.entries = list(entries())
        self.doubts: list[str] = []  # each means that more may be wanted than we know
        self.files: list[Path] = []  # the study files
        self._runs = {entry.id: entry for entry in self.entries if entry.kind == "runs"}
        self._outputs: dict[str, list[str]] = defaultdict(list)
        self._paths: dict[str, str] = {}  # those that something names, with the reason
        self._parents: dict[str, str] = {}  # the path that each unclaimed run starts from
        self._wanted: set[str] = set()  # the runs that the study files would report
        self._described: set[str] = set()  # and the names of those reports
        self._outdated: set[str] = set()  # other runs of their models, which read older files

        calls = self._hear_drivers()
        self._hear_studies([Path(call.file) for call in calls], ignored)
        self._hear_calls(calls, ignored)
        self._keep_outputs_and_others()
        self._keep_unknown()
        self._keep_live()
        self._keep_packs()
        self._keep_last_results(calls)
        self._keep_parents_and_named()
        self._keep_evaluations()
        self._keep_code()
        self._describe_the_rest()

    @property
    def unwanted(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.kept]

    def folder(self, entry: Entry) -> JobFolder | None:
        return JOB_FOLDERS[entry.kind](self.root, entry.id) if entry.kind in JOB_FOLDERS else None

    def lock(self, entry: Entry) -> Lock | None:
        if entry.kind == "reports":
            return Lock(self.root / LOCKS / ".reports" / entry.id)
        return folder.lock() if (folder := self.folder(entry)) else None

    # Who wants what.

    def _hear_drivers(self) -> list[CallRecord]:
        """Returns all recorded calls."""
        holders = [Lock(folder).holder() for folder in (self.root / DRIVERS).glob("*/")]
        calls = CallRecord.all(self.root)
        for holder in filter(None, holders):
            if claim := next((call for call in calls if call.driver == str(holder)), None):
                reason = f"the live driver of {claim.output}"
                self._want(reason, claim.runs, claim.output, claim.paths)
                for entry in self.unwanted:
                    if entry.kind in ("code", "jobs"):  # it may be about to use any of them
                        entry.kept.append("a live driver")
            else:
                self.doubts.append(f"A driver has not yet said what it wants: {holder}")
        return calls

    def _hear_studies(self, known: list[Path], ignored: Iterable[Path]) -> None:
        files, wanted = StudyFiles(known, ignored), set[str]()
        for reason, planned in files.studies():
            if not planned.source.command_line:
                self.files.append(planned.source.path)
                wanted = set()
            asked = WantedRuns(planned, self.root)
            study, standing = asked.current, asked.standing
            ids = {
                run.id
                for view in (study, standing)
                for run in view.all_runs + view.with_parents(view.spare_seeds)
            }
            self._judge_the_rest(asked)
            if not planned.source.command_line:
                self._wanted.update(run.id for run in study.runs)
                self._described.add(study.folder_name)
            # Until a tuning has ended, any config that has won before may win again.
            open_ = {
                run.id.rpartition("/")[0] for run in study.runs if run.purpose == "placeholder"
            }
            ids.update(id for id in self._runs if id.rpartition("/")[0] in open_)
            runs = ids - wanted  # a preset counts for what it adds
            wanted |= runs
            self._want(reason, runs, study.folder_name, _named_paths(study))
        self.doubts += files.problems.values()

    def _judge_the_rest(self, wanted: WantedRuns) -> None:
        """Note which other runs of a study's models are of older code."""
        runs = {run.id.rpartition("/")[0]: run for run in wanted.current.all_runs}
        for id in self._runs.keys() - {run.id for run in wanted.current.all_runs}:
            if run := runs.get(id.rpartition("/")[0]):
                reads = wanted.stored.of(run, id).reads
                if reads and wanted.worktree.changes(reads, run.placed(id, None)):
                    self._outdated.add(id)

    def _hear_calls(self, calls: list[CallRecord], ignored: Collection[Path]) -> None:
        """The latest of each name and branch, unless today's study files say all that it did."""
        others = set(commits.branches(self.root)) - {commits.branch(self.root)}
        named = {call.output for call in calls if call.time}
        for call in {(call.output, call.branch): call for call in calls}.values():
            is_replaced = not call.time and call.output in named
            if call.is_scratch or is_replaced or {Path(call.file), Path(call.output)} & {*ignored}:
                continue
            if call.branch in others:
                reason = f"{call.file} on the branch {call.branch}"
            elif not Path(call.file).exists():
                reason = f"{call.file}, which is missing"
            elif call.has_config or (
                call.has_config is None and call.output not in self._described
            ):
                reason = f"the call with name={call.output}"
            else:
                continue
            unfinished = (id for id in call.runs if not RunFolder(self.root, id).was_scored())
            waiting = {id.rpartition("/")[0] for id in unfinished if id in self._runs}
            older = [id for id in call.earlier if id.rpartition("/")[0] in waiting]
            self._want(reason, [*call.runs, *older], call.output, call.paths)

    def _want(self, reason: str, runs: Iterable[str], output: str, paths: Iterable[str]) -> None:
        for id in self._runs.keys() & runs:
            self._runs[id].kept.append(reason)
        self._outputs[output].append(reason)
        for path in paths:
            self._paths.setdefault(path, f"named by {reason}")

    # Each further reason to keep something.

    def _keep_outputs_and_others(self) -> None:
        for entry in self.entries:
            path = entry.path
            if entry.kind in OUTPUTS:
                entry.kept += self._outputs.get(entry.id.partition("/")[0], [])[:1]
            elif not entry.kind and os.path.islink(path):  # noqa: PTH114
                entry.kept.append("a link, which is not followed")
                self._paths.setdefault(path, f"the target of {path}")
            elif not entry.kind:
                ours = Path(path).name in BOOKKEEPING or Path(path).parent == SNAPSHOTS
                entry.kept.append("rlgrid's bookkeeping" if ours else FOREIGN)

    def _keep_live(self) -> None:
        jobs: dict[str, dict[JobFolder, Job]] = defaultdict(dict)
        entry_of = {}
        for entry in self.unwanted:
            run = entry.kind == "evaluations" and self._runs.get(entry.id.rpartition("/")[0])
            if run and run.kept:
                continue  # it stays with its run
            folder = self.folder(entry)
            if ((lock := self.lock(entry)) and lock.holder()) or (folder and _has_strays(folder)):
                entry.kept.append("running")
            elif folder and (job := folder.read_job()) and not job.ended:
                jobs[job.backend][folder], entry_of[folder] = job, entry
        for backend, open_jobs in jobs.items():
            reasons = dict.fromkeys(
                open_jobs, f"it may have a job on {backend}, which is out of reach"
            )
            with suppress(Unreachable):
                if backend in QUEUES:
                    seen = queue_of(backend).look(open_jobs).items()
                    reasons = {folder: job.state for folder, job in seen if job.state != "ended"}
            for folder, reason in reasons.items():
                entry_of[folder].kept.append(reason)

    def _keep_packs(self) -> None:
        """Until a driver has closed its runs' records, only a pack says how each of them fared."""
        packs = {e.id: e for e in self.unwanted if e.kind == "jobs" and e.id.startswith("packs/")}
        for entry in self.entries if packs else ():
            job = folder.read_job() if (folder := self.folder(entry)) else None
            if job and job.seat and not job.ended and (pack := packs.pop(job.seat["pack"], None)):
                pack.kept.append("the job of runs that a driver has yet to look at")

    def _keep_unknown(self) -> None:
        for entry in self.unwanted:
            if entry.kind == "runs" and not Path(entry.path, REMOVED).exists():
                try:
                    run = RunFolder(self.root, entry.id).read_run()
                except (UserError, OSError):
                    entry.kept.append("its run.json cannot be read")
                    continue
                if run.id != entry.id:  # somebody has copied it there
                    entry.kept.append(FOREIGN)
                if run.shorter:
                    self._parents[entry.id] = str(RunFolder(Path(), run.shorter["run"]).work)
                elif run.parent:
                    self._parents[entry.id] = run.parent["path"]

    def _keep_last_results(self, calls: list[CallRecord]) -> None:
        """The new code or settings may turn out wrong, and going back must then train nothing."""
        finished = {id for id in self._runs if RunFolder(self.root, id).result_json.exists()}
        waiting = {id.rpartition("/")[0] for id in self._wanted - finished}
        spare = {id for id in self._runs if not self._runs[id].kept}
        reported = {
            id for c in calls if c.output in self._described for id in [*c.runs, *c.earlier]
        }
        replaced = spare & ((reported & finished) | self._outdated)
        older = [id for id in replaced if id.rpartition("/")[0] in waiting]
        for id in older:
            self._keep_run(id, "older, until the runs that replace it have finished")
            work = str(RunFolder(Path(), id).work)
            older += (child for child in spare if self._parents.get(child) == work)

    def _keep_parents_and_named(self) -> None:
        for entry in self.entries:
            played = entry.kind == "evaluations" and entry.kept and self.folder(entry)
            with suppress(UserError, OSError, TypeError):
                for needed in played.needs() if played else []:
                    self._keep_run(needed.id, "being evaluated")
        self._keep_named()
        # A study's own runs have brought their parents along.
        while children := [id for id in self._parents if self._runs[id].kept]:
            for id in children:
                self._paths.setdefault(self._parents.pop(id), f"the parent of {id}")
            self._keep_named()

    def _keep_run(self, id: str, reason: str) -> None:
        if (entry := self._runs.get(id)) and not entry.kept:
            entry.kept.append(reason)

    def _keep_named(self) -> None:
        """Whatever holds such a path, or lies in it."""
        top, named, holding = RESULTS.resolve(), dict[str, str](), dict[str, str]()
        for text, reason in self._paths.items():
            for path in (Path(os.path.realpath(text)), top / os.path.relpath(text, RESULTS)):
                if path.is_relative_to(top) and ".." not in path.parts:
                    path = RESULTS / path.relative_to(top)
                    named[str(path)] = reason
                    holding |= dict.fromkeys(map(str, path.parents), reason)
        for entry in self.unwanted if named else []:
            reasons = [holding.get(entry.path), *map(named.get, _upwards(entry.path))]
            entry.kept += [*filter(None, reasons)][:1]

    def _keep_evaluations(self) -> None:
        """A video, which lies in ENV/MODEL/best, goes with the last run of its model."""
        kept = {id: entry.kept for id, entry in self._runs.items() if entry.kept}
        kept |= {f"{id.rpartition('/')[0]}/best": reasons for id, reasons in kept.items()}
        for entry in self.unwanted:
            if entry.kind == "evaluations":
                entry.kept += kept.get(entry.id.rpartition("/")[0], [])

    def _keep_code(self) -> None:
        left = {entry.id: entry for entry in self.unwanted if entry.kind == "code"}
        for id in left.keys() & Kept(self.root).snapshots:
            left.pop(id).kept.append("the code of runs that are kept")
        # By id, evaluations follow their run. So both kinds of code turn up early.
        for entry in sorted(self.entries, key=lambda entry: entry.id):
            if left and entry.kept and entry.kind in ("runs", "evaluations"):
                folder = JOB_FOLDERS[entry.kind](self.root, entry.id)
                try:
                    needed = _snapshots_of(folder)
                except UserError:  # as with a later format
                    needed = set(left)
                for id in needed & left.keys():
                    left.pop(id).kept.append("the code of runs that are kept")

    def _describe_the_rest(self) -> None:
        standing_runs = {first_edition(id) for id, entry in self._runs.items() if entry.kept}
        for entry in self.unwanted:
            parts, added = our_parts(entry)
            if added and not parts:
                entry.kept.append(FOREIGN)
                continue
            entry.parts, entry.note = parts, NOTES.get(entry.kind or "", "wanted by no study file")
            self.entries += (Entry(f"{entry.path}/{name}", kept=[FOREIGN]) for name in added)
            if entry.kind == "runs" and first_edition(entry.id) in standing_runs:
                entry.note = "of older code"
            elif entry.kind == "code":
                entry.note = "the code of no run that is kept"


def _snapshots_of(folder: JobFolder) -> set[str]:
    """Those that the job has used or will."""
    found = {attempt.provenance.get("code") for attempt in folder.read_attempts()}
    found.update(reads.snapshots if (reads := Reads.read(folder)) else [])
    with suppress(Damaged):
        found.add(folder.snapshot)
    return set(filter(None, found))


def _has_strays(folder: JobFolder) -> bool:
    """A trainer may outlive its runner, and so its lock."""
    attempts = [] if folder.result_json.exists() else folder.read_attempts()
    return any(a.outcome == "running" and ProcessTree(a.token).members() for a in attempts[-1:])


def _named_paths(study: Study) -> set[str]:
    """Those of `init_from`, and any other in results/, such as a baseline or a teacher's files."""
    paths = starting_paths(study.all_runs)
    for text in texts_in(study.source.values):
        for path in IN_RESULTS.findall(text):
            pattern = PLACEHOLDER.sub("*", path)
            paths.update([path], glob.glob(pattern, recursive=True))  # noqa: PTH207
    return paths


def _upwards(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
