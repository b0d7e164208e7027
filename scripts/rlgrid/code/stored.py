"""The editions that results/ has of each run, and the code that each depends on."""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from rlgrid.code.worktree import Worktree
from rlgrid.files import read_json
from rlgrid.runs import codec
from rlgrid.runs.command import used_placeholders
from rlgrid.runs.file_kinds import is_code
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.reads import NO_READS, Reads
from rlgrid.runs.run import HASH_LENGTH, CodeRecord, Run, folder_name, model_folder
from rlgrid.runs.snapshot import SNAPSHOTS
from rlgrid.runs.status import Status, read_status
from rlgrid.study.sections.built_in_trainers import BUILT_IN_TRAINERS
from rlgrid.watch.site.rlgrid_hook.copies import SERVED

# In an archive: the stored id of each run whose settings were cleaned, by the id that they give.
RENAMED = RESULTS / "renamed.json"


class Edition(NamedTuple):
    """One of a run's folders."""

    id: str
    reads: Reads | None = None  # None if nothing in it depends on any code yet
    code: CodeRecord | None = None  # with which it goes on
    is_finished: bool = False
    has_failed: bool = False


def first_edition(id: str) -> str:
    """Return a run's id or folder name without the six digits that a later edition adds."""
    return id[: id.rfind("-") + 1 + HASH_LENGTH]


class StoredRuns:
    """The editions in results/runs/. Each is read once, when it is first asked for."""

    def __init__(self, worktree: Worktree) -> None:
        self.worktree = worktree
        self.has_format_1 = False  # among the runs that were asked for
        self.gone: dict[str, float | None] = {}  # trials without a folder, and their seconds
        self._root = worktree.root
        self._models = {folder_name(name) for name in worktree.study.file.models}
        self._renamed: dict[str, str] = read_json(self._root / RENAMED) or {}
        self._editions: dict[str, Edition] = {}
        self._folder_names = cache(self._list_folders)
        self._former_models = cache(self._find_former_models)
        self._expected_reads = cache(self._guess_reads)
        self._files_of_model = cache(self._files_read_by_one_run)

    def editions(self, run: Run) -> list[Edition]:
        """Return all editions of a run, even if its model had another name then."""
        model, name = self._renamed.get(run.id, run.id).rsplit("/", 1)
        names = self._folder_names(model).get(name)
        if not names:
            model, names = self._under_former_name(run)
        return [self.of(run, f"{model}/{name}") for name in names]

    def of(self, run: Run, id: str) -> Edition:
        """Return the edition `id` of a run, which may be another than `run.id` names."""
        if id not in self._editions:
            self._editions[id] = self._read_edition(run, id)
        return self._editions[id]

    def reads_of(self, run: Run) -> Reads:
        return self.of(run, run.id).reads or NO_READS

    def remember(self, id: str, reads: Reads | None, seconds: float | None) -> None:
        """Count a scored trial as an edition, with what its ledger says, if its folder is gone."""
        model, name = id.rsplit("/", 1)
        names = self._folder_names(model)[first_edition(name)]
        if name not in names:
            names.append(name)
            self._editions[id] = Edition(id, reads)
            self.gone[id] = seconds

    def code(self, id: str) -> CodeRecord | None:
        """Return the code that an edition's run.json names."""
        folder = RunFolder(self._root, id)
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = codec.read_json_quickly(f"{folder.path_text}/run.json")
            self.has_format_1 |= "code" not in stored
            code: CodeRecord | None = stored["code"]
            return code if code and code["snapshot"] else None
        # If run.json is damaged, the attempts still know.
        for attempt in reversed(folder.read_attempts()):
            if snapshot := attempt.provenance.get("code"):
                return CodeRecord(snapshot=snapshot, version="", commit=None, dirty=None)
        return None

    def _read_edition(self, run: Run, id: str) -> Edition:
        reads = self.worktree.records.of(RunFolder, id)
        if not (folder := RunFolder(self._root, id)).has_result():
            status = read_status(run.placed(id, run.code), folder)
            return self._read_unfinished(status, reads) if status.has_begun else Edition(id)
        if reads:
            return Edition(id, reads, is_finished=True)
        code = self.code(id)
        reads = self.worktree.unobserved(code["snapshot"]) if code else None
        return Edition(id, reads, code, is_finished=True)

    def _read_unfinished(self, status: Status, reads: Reads | None) -> Edition:
        run, id, job = status.run, status.run.id, status.open_job
        code = self.code(id)
        has_waiting_job = job and len(status.attempts) <= job.attempts
        # A failed run is to train again with the current code, unless its next job is queued or
        # only its metric settings are wrong. A trial is not, since a failure is its result.
        if status.state == "failed" and status.trainable and not has_waiting_job and not run.trial:
            if run.trainer["resume"] != "continue" or not status.folder.has_work():
                return Edition(id, has_failed=True)  # it has no checkpoint that an edit outdates
            reads = reads or Reads.of_attempts(status.attempts, self._root)
            return Edition(id, reads, has_failed=True)
        if not (code and self.worktree.snapshot(code["snapshot"])):
            return Edition(id, reads)
        if status.state == "held" and reads:
            return Edition(id, reads, code)
        command = " ".join(run.trainer["command"] or []).replace("{algo}", run.algo)
        expected = self._expected_reads(code["snapshot"], model_folder(id), command)
        return Edition(id, reads | expected if reads else expected, code)

    def _guess_reads(self, snapshot: str, model: str, command: str) -> Reads:
        """Guess an unfinished run's reads: code that its command names or its model has read."""
        everything = self.worktree.unobserved(snapshot)
        assert everything
        if not (self._root / SNAPSHOTS / snapshot / SERVED).exists():
            return everything  # a snapshot of format 2 holds little else
        read_by_others = self._files_of_model(model)
        files = {
            name: seen
            for name, seen in everything.files.items()
            if is_code(name)
            and (name in read_by_others or re.search(rf"(^|[ /=]){re.escape(name)}", command))
        }
        return replace(everything, files=files)

    def _files_read_by_one_run(self, model: str) -> set[str]:
        """Return the files in the first reads.json that is found in the folder ENV/MODEL."""
        ids = (f"{model}/{name}" for names in self._folder_names(model).values() for name in names)
        recorded = (self.worktree.records.of(RunFolder, id) for id in ids)
        return set(next(filter(None, recorded), NO_READS).files)

    def _under_former_name(self, run: Run) -> tuple[str, list[str]]:
        """Find a run's editions under a model that has left the study, as after a renaming.

        Return that ENV/MODEL and the folders' names. There are none if the trainer is told the
        model's name, since its result may then depend on that.
        """
        former_models = self._former_models(run.id.partition("/")[0])
        if not former_models:
            return "", []
        told = used_placeholders(run.trainer)
        if "model" in told or ("run_json" in told and run.trainer["name"] not in BUILT_IN_TRAINERS):
            return "", []
        for model, algo in former_models:
            # `algo` defaults to the model's name, so it may differ if the trainer is not told it.
            may_differ = algo != run.algo and not told & {"algo", "run_json"}
            former = replace(run, algo=algo) if may_differ else run
            if names := self._folder_names(model).get(f"{run.seed}-{former.hash}"):
                return model, names
        return "", []

    def _find_former_models(self, env: str) -> list[tuple[str, str]]:
        """Return (ENV/MODEL, algo) for each model in an env's folder that the study lacks."""
        found = set()
        for folder in (self._root / RUNS / env).glob("*/"):
            if folder.name in self._models:
                continue
            for run_json in folder.glob("*/run.json"):
                with suppress(OSError, ValueError, LookupError, TypeError):
                    found.add((f"{env}/{folder.name}", json.loads(run_json.read_bytes())["algo"]))
                    break
        return sorted(found)

    def _list_folders(self, model: str) -> dict[str, list[str]]:
        """Return the names of the folders in ENV/MODEL, by that of each run's first edition."""
        names = defaultdict(list)
        with suppress(OSError):
            for name in sorted(os.listdir(self._root / RUNS / model)):  # noqa: PTH208
                names[first_edition(name)].append(name)
        return names
