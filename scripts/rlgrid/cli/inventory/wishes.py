"""What live drivers, study files and past calls want of results/."""

import glob
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.cli.inventory.contents import Item
from rlgrid.cli.inventory.study_files import StudyFiles
from rlgrid.code import old_formats
from rlgrid.nested import texts_in
from rlgrid.runs import commits
from rlgrid.runs.call_records import CallRecord
from rlgrid.runs.command import PLACEHOLDER
from rlgrid.runs.folder import DRIVERS, RunFolder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.lock import Lock
from rlgrid.runs.run import model_folder, starting_paths
from rlgrid.study import Study

PATH_IN_RESULTS = re.compile(rf"(?<![\w.-]){RESULTS}/[^\s'\",:;]+")


class Wishes:
    """Adds to each stored run's `kept` who wants it. The study files `ignored` want nothing."""

    def __init__(self, runs: dict[str, Item], ignored: Collection[Path]) -> None:
        self.root, self._runs = Path.cwd(), runs
        self.doubts: list[str] = []  # each means that more may be wanted than we know
        self.study_files: list[Path] = []
        self.has_live_driver = False
        self.outputs: dict[str, str] = {}  # the reason, by the name of a study's outputs
        self.paths: dict[str, str] = {}  # the reason, by a path that something names
        self._runs_of_files: set[str] = set()  # the runs that the study files would report
        self._outputs_of_files: set[str] = set()  # and the names of those reports
        self._outdated: set[str] = set()  # other runs of their models, which read older files
        self._calls = self._keep_for_live_drivers()
        self._keep_for_study_files([Path(call.file) for call in self._calls], ignored)
        self._keep_for_past_calls(self._calls, ignored)

    def awaiting_replacement(self) -> list[str]:
        """Return the unwanted runs of older code or settings whose model has runs yet to finish."""
        finished = {id for id in self._runs if RunFolder(self.root, id).has_result()}
        unfinished_models = {model_folder(id) for id in self._runs_of_files - finished}
        unwanted = {id for id, item in self._runs.items() if not item.kept}
        calls = [call for call in self._calls if call.output in self._outputs_of_files]
        reported = {id for call in calls for id in [*call.runs, *call.earlier]}
        replaced = unwanted & ((reported & finished) | self._outdated)
        return [id for id in replaced if model_folder(id) in unfinished_models]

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
            self.has_live_driver = True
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
        self.outputs.setdefault(output, reason)
        for path in paths:
            self.paths.setdefault(path, f"named by {reason}")


def _paths_named_by(study: Study) -> set[str]:
    """Return the paths of `init_from`, and any in results/ that the study file mentions."""
    paths = starting_paths(study.all_runs)
    for text in texts_in(study.source.values):
        for path in PATH_IN_RESULTS.findall(text):
            pattern = PLACEHOLDER.sub("*", path)
            paths.update([path], glob.glob(pattern, recursive=True))  # noqa: PTH207
    return paths
