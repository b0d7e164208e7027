"""Which of the study's own evaluations a call asks Snakemake for."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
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
    Evaluation,
    EvaluationFolder,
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
class Request:
    found: EvaluationStatus  # as the call began
    names: list[str]  # several, if their settings are the same
    run: Run  # as it plays
    episodes: int
    folder: EvaluationFolder

    def order(self) -> Evaluation:
        seconds = self.run.resources.get("runtime") or LONGEST_SECONDS
        return Evaluation(
            self.run, "evaluate", HELD_OUT_SEED, self.episodes, seconds, [], for_publishing=False
        )


class Evaluations:
    def __init__(self, plan: Plan, worktree: Worktree) -> None:
        self.plan, self.worktree = plan, worktree
        self.plays = True  # whether the call makes any
        self.forced = False
        self.withdrawn: set[str] = set()  # stale scores, on which no round of seeds may be decided
        self._surveyed: list[Status] | None = None
        self._ids: dict[str, str] = {}
        self._latest: list[EvaluationStatus] = []

    def latest(self) -> list[EvaluationStatus]:
        if (statuses := self.plan.latest()) is not self._surveyed:
            self._surveyed, self._latest = statuses, evaluations.survey(self.plan.study, statuses)
        return self._latest

    def note_change(self) -> None:
        self._surveyed = None

    def id_of(self, start: str, run: Run) -> str:
        """Of the folder for those settings. It stays the same for the whole call."""
        if start not in self._ids:
            self._ids[start] = evaluation_id(start, run, self.worktree)
        return self._ids[start]

    @cached_property
    def wanted(self) -> dict[str, Request]:
        """By folder, for the runs that have finished or are about to."""
        plan, wanted = self.plan, dict[str, Request]()
        for found in self.latest():
            run, settings = found.status.run, plan.study.file.evaluations[found.name]
            if not (found.status.result or plan.will_train(run.id)):
                continue
            played = evaluations.as_evaluated(run, settings)
            with plain_errors():
                id = self.id_of(f"{run.id}/{evaluations.settings_hash(run, settings)}", run)
                played = played.placed(run.id, self.worktree.code)
            folder = EvaluationFolder(plan.root, id)
            entry = wanted.setdefault(id, Request(found, [], played, settings.episodes, folder))
            entry.names.append(found.name)
        return wanted

    @property
    def to_do(self) -> dict[str, Request]:
        return self._not_done if self.plays else {}

    def of(self, runs: list[Run]) -> list[Run]:
        """Those runs as they would play, with the code that the call began with."""
        asked = self.plan.study.file.evaluations.values()
        played = (
            evaluations.as_evaluated(r, e) for r in runs if r.trainer["evaluate"] for e in asked
        )
        return [run.placed(run.id, self.worktree.code) for run in played]

    def follow_plan(self) -> None:
        """It has new runs."""
        known, planned = self.wanted, self._not_done
        del self.wanted, self._not_done
        self.wanted, self._not_done = self.wanted | known, self._not_done | planned
        self.write_folders()

    # What the rules ask.

    def results(self, _: Any) -> list[str]:
        shown = self.wanted if self.plan.shows_all else self.to_do
        return [e.folder.target for e in shown.values() if e.run.id not in self.plan.later]

    # Before the first job.

    def write_folders(self) -> None:
        stored = self.plan.root / EVALUATIONS
        for status in self.plan.to_train if stored.exists() else ():
            earlier = stored / status.run.id  # those of an earlier training describe another model
            if earlier.is_dir() and not status.folder.result_json.exists():
                remove_tree(earlier)
        for id, entry in self.wanted.items():
            if id not in self.to_do and entry.found.folder != entry.folder:  # the code is back
                entry.folder.write(replace(entry.folder.read(), asked=time.time()))
                self.note_change()
        for id, entry in self.to_do.items() if self.plan.study.seeding else ():
            is_stale = entry.found.outcome.score is not None and id not in self.withdrawn
            if is_stale and self.plan.study.ranking_evaluation in entry.names:
                self.withdrawn.add(id)
                entry.folder.result_json.unlink(missing_ok=True)
                entry.folder.write(entry.order())
                self.note_change()

    @cached_property
    def _not_done(self) -> dict[str, Request]:
        @cache
        def model_of(run: str) -> _Model:
            return _Model(self.plan.by_id[run])

        return {
            id: entry
            for id, entry in self.wanted.items()
            if self.forced or not _is_done(entry, model_of)
        }


class _Model:
    def __init__(self, status: Status) -> None:
        self.files = model_files(status.run, status.folder)
        # Unlike the date of its content, that of a file's inode also tells of an older copy.
        self.changed = max((path.stat().st_ctime_ns for path in self.files.values()), default=0)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.files)

    def is_as_in(self, record: Path) -> bool:
        """So is one whose files are gone: its scores could not be had again."""
        with suppress(FileNotFoundError):
            if record.stat().st_mtime_ns > self.changed:
                return True
            if record.read_text(errors="replace") == self.digest:
                with suppress(OSError):
                    record.touch()  # which spares the next call the reading
                return True
        return not self.files


def _is_done(entry: Request, model_of: Callable[[str], _Model]) -> bool:
    status, _, folder, outcome = entry.found
    if not status.result:
        return False
    score = (outcome if folder == entry.folder else outcome_in(entry.folder)).score
    return score is not None and model_of(status.run.id).is_as_in(entry.folder.model_digest)
