"""Which evaluations a call asks Snakemake for."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from rlgrid.code.evaluations import evaluation_id
from rlgrid.code.worktree import Worktree
from rlgrid.driver.plan import Plan
from rlgrid.files import remove_tree
from rlgrid.runs.evaluations import (
    EVALUATIONS,
    HELD_OUT_SEED,
    EvaluationFolder,
    EvaluationJob,
    digest_of,
    model_files,
)
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status
from rlgrid.study import evaluations
from rlgrid.study.evaluations import EvaluationStatus, outcome_in
from rlgrid.terminal import plain_errors

LONGEST_SECONDS = 24 * 3600  # without a `runtime`; one that hangs must not hold the report for ever


@dataclass(eq=False)
class EvaluationRequest:
    """An evaluation or a video that the call may ask for, for the study or for a repository."""

    folder: EvaluationFolder
    evaluation: EvaluationJob
    trained: Run  # the run as it was trained, where `evaluation` may have another env
    names: list[str] = field(default_factory=list)  # of the study's `evaluations` that it serves
    repo: str | None = None  # or else the repository that it is for

    def write(self) -> None:
        """Write the job's settings, which also makes its folder the latest for them."""
        self.folder.write(replace(self.evaluation, asked=time.time()))


class Evaluations:
    """Finds the folder of each evaluation, and plans those that the study file lists."""

    def __init__(self, plan: Plan, worktree: Worktree) -> None:
        self._plan, self._agenda, self._worktree = plan, plan.agenda, worktree
        self.withdrawn: set[str] = set()  # stale scores, on which no round of seeds may be decided
        self._surveyed: list[Status] | None = None
        self._latest: list[EvaluationStatus] = []
        self._ids: dict[str, str] = {}
        self._at_start: dict[str, EvaluationStatus] = {}  # as the call found each request

    def latest(self) -> list[EvaluationStatus]:
        """Return the status of the study's evaluations. They are read again only after a change."""
        statuses = self._plan.latest()
        if statuses is not self._surveyed:
            self._surveyed = statuses
            self._latest = evaluations.survey(self._plan.study, statuses)
        return self._latest

    def note_change(self) -> None:
        self._surveyed = None

    def folder_for(self, start: str, run: Run) -> EvaluationFolder:
        """Return the folder for the present code, chosen once per call. Its id extends `start`."""
        if start not in self._ids:
            with plain_errors():
                self._ids[start] = evaluation_id(start, run, self._worktree)
        return EvaluationFolder(self._plan.root, self._ids[start])

    @cached_property
    def requests(self) -> dict[str, EvaluationRequest]:
        """The study's evaluations of the runs that have finished or are about to, by folder."""
        requests: dict[str, EvaluationRequest] = {}
        for found in self.latest():
            if found.status.result or self._plan.will_train(found.status.run.id):
                request = self._request(found)
                requests.setdefault(request.folder.id, request).names.append(found.name)
                self._at_start.setdefault(request.folder.id, found)
        return requests

    @property
    def to_do(self) -> dict[str, EvaluationRequest]:
        """The requests that the present pass makes, by folder."""
        return self._unfinished if self._agenda.evaluates else {}

    def as_evaluated(self, runs: list[Run]) -> list[Run]:
        """Return each run with each evaluation's settings, to check runs not yet planned."""
        return [
            evaluations.as_evaluated(run, settings).placed(run.id, self._worktree.code)
            for run in runs
            if run.trainer["evaluate"]
            for settings in self._plan.study.file.evaluations.values()
        ]

    def follow_plan(self) -> None:
        """Add the evaluations of new runs. Both caches are rebuilt, and keep their old entries."""
        known, planned = self.requests, self._unfinished
        del self.requests, self._unfinished
        self.requests = self.requests | known
        self._unfinished = self._unfinished | planned
        self.write_folders()

    # What the rules ask.

    def results(self, _: Any) -> list[str]:
        shown = self.requests if self._agenda.shows_all else self.to_do
        later = self._plan.later
        return [each.folder.target for each in shown.values() if each.trained.id not in later]

    # Before the first job.

    def write_folders(self) -> None:
        """Drop scores that this call makes stale, and bring back those of a reverted edit."""
        self._remove_for_retrained_runs()
        for id, request in self.requests.items():
            if id not in self.to_do and self._at_start[id].folder != request.folder:
                # An edit was reverted. A new `asked` makes the earlier folder the one reported.
                request.folder.write(replace(request.folder.read(), asked=time.time()))
                self.note_change()
        if self._plan.study.seed_rounds:
            self._withdraw_stale_scores()

    def _remove_for_retrained_runs(self) -> None:
        """Remove the evaluations of runs that train anew, since they describe another model."""
        stored = self._plan.root / EVALUATIONS
        if not stored.exists():
            return
        for status in self._plan.to_train:
            earlier = stored / status.run.id
            if earlier.is_dir() and not status.folder.has_result():
                remove_tree(earlier)

    def _withdraw_stale_scores(self) -> None:
        """Delete the scores that rank the models and are about to be replaced."""
        for id, request in self.to_do.items():
            is_stale = self._at_start[id].outcome.score is not None and id not in self.withdrawn
            if is_stale and self._plan.study.ranking_evaluation in request.names:
                self.withdrawn.add(id)
                request.folder.result_json.unlink(missing_ok=True)
                request.write()
                self.note_change()

    def _request(self, found: EvaluationStatus) -> EvaluationRequest:
        run, settings = found.status.run, self._plan.study.file.evaluations[found.name]
        folder = self.folder_for(f"{run.id}/{evaluations.settings_hash(run, settings)}", run)
        with plain_errors():
            evaluated = evaluations.as_evaluated(run, settings).placed(run.id, self._worktree.code)
        evaluation = EvaluationJob(
            evaluated,
            "evaluate",
            first_seed=HELD_OUT_SEED,
            episodes=settings.episodes,
            timeout=evaluated.resources.get("runtime") or LONGEST_SECONDS,
            verbatim=[],
            for_publishing=False,
        )
        return EvaluationRequest(folder, evaluation, run)

    @cached_property
    def _unfinished(self) -> dict[str, EvaluationRequest]:
        """The requests that have no score, or whose model files have changed since their score."""
        model_of = cache(lambda run: _ModelFiles(self._plan.by_id[run]))

        def is_done(request: EvaluationRequest) -> bool:
            status, _, folder, outcome = self._at_start[request.folder.id]
            if not status.result:
                return False
            if folder != request.folder:
                outcome = outcome_in(request.folder)
            if outcome.score is None:
                return False
            return model_of(status.run.id).are_unchanged(request.folder.model_digest)

        forced = self._agenda.forces_evaluations
        return {id: each for id, each in self.requests.items() if forced or not is_done(each)}


class _ModelFiles:
    def __init__(self, status: Status) -> None:
        self._files = model_files(status.run, status.folder)
        # Unlike mtime, ctime also moves on when an older copy of a file is put back.
        self._changed = max((path.stat().st_ctime_ns for path in self._files.values()), default=0)

    def are_unchanged(self, stored_digest: Path) -> bool:
        """Whether the files are those that an evaluation played, or are gone and cannot play."""
        with suppress(FileNotFoundError):
            if stored_digest.stat().st_mtime_ns > self._changed:
                return True
            if stored_digest.read_text(errors="replace") == self._digest:
                with suppress(OSError):
                    stored_digest.touch()  # so that the next call need not read the model
                return True
        return not self._files

    @cached_property
    def _digest(self) -> str:
        return digest_of(self._files)
