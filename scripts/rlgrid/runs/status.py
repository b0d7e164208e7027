"""A run's state, as its folder tells it. Looking changes nothing."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rlgrid.files import fingerprint, stamp
from rlgrid.metrics import BeganAgain, MetricsError
from rlgrid.runs import faults, glance, scoring
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.notes import notes_on
from rlgrid.runs.records import Attempt, Fault, Job, JobEnding, Result
from rlgrid.runs.run import Run

State = Literal["pending", "queued", "running", "interrupted", "failed", "held", "finished"]
LIVE: tuple[State, ...] = ("running", "queued")
SCORE_OR_RESET = "Correct the study to score it as it is, or `rlgrid reset` it to train again."


@dataclass(slots=True)
class Status:
    run: Run
    folder: RunFolder
    state: State
    result: Result | None = None  # of a finished run
    stored: bool = False  # whether the folder holds that result already, whole and in its place
    attempts: list[Attempt] = field(default_factory=list)  # of an unfinished run
    job: Job | None = None
    error: str | None = None
    fault: Fault | None = None  # behind that error
    verdict: JobEnding | None = None  # of its job, if the error is the job's
    trainable: bool = True  # False when only the study's metric settings need correcting
    version: str | None = None  # of a finished run's files, if a glance at them was enough

    @property
    def key(self) -> str:
        """Changes whenever anything that a report says of the run does."""
        if self.result and self.version:
            return fingerprint(self.run.id, self.version, self.snapshots)
        if self.result:
            return fingerprint(
                self.run.id, self.result, self.snapshots, stamp(self.folder.curve_csv)
            )
        return fingerprint(self.run.id, self.state, self.step, self.error, self.log)

    @property
    def target(self) -> str:
        """What Snakemake is asked for."""
        if self.run.hold:
            return str(self.folder.held(self.run.hold).relative_to(self.folder.root))
        return self.folder.target

    @property
    def is_done(self) -> bool:
        """Whether it has come as far as it was asked to."""
        return self.state in ("finished", "held")

    @property
    def step(self) -> int:
        if self.result:
            return self.result.steps
        return self.attempts[-1].step if self.attempts else 0

    @property
    def seconds(self) -> float:
        """Of training so far."""
        return self.result.seconds if self.result else sum(a.seconds for a in self.attempts)

    @property
    def snapshots(self) -> list[str]:
        """The code that made a finished run."""
        if not self.result:
            return []
        return self.result.code or ([self.run.code["snapshot"]] if self.run.code else [])

    @property
    def notes(self) -> list[str]:
        """What a reader of a finished run's scores must know."""
        return notes_on(self.run, self.folder, self.result) if self.result else []

    @property
    def waits(self) -> str | None:
        """Why its job does not start."""
        return self.job.waits if self.job and self.state not in ("running", "finished") else None

    @property
    def fraction(self) -> float:
        if self.is_done:
            return 1.0
        return min(1.0, self.step / self.last_step) if self.last_step else 0.0

    @property
    def last_step(self) -> int:
        """That it is asked for, or 0 if only its trainer knows."""
        return self.run.hold or self.run.steps or 0

    @property
    def seconds_left(self) -> float | None:
        """Of a running run, at the pace of its present attempt."""
        if self.state != "running" or not self.run.steps or not self.attempts:
            return None
        attempt = self.attempts[-1]
        gained = attempt.step - attempt.pace[0][1] if attempt.pace else 0
        if gained <= 0:
            return None
        return max(0, self.last_step - attempt.step) * attempt.seconds / self.share / gained

    @property
    def share(self) -> float:
        """Of its process's time."""
        return 1 / max(1, len(self.attempts[-1].seeds)) if self.attempts else 1

    @property
    def log(self) -> Path | None:
        """The latest attempt's log, relative to the study folder."""
        count = self.result.attempts if self.result else len(self.attempts)
        culprit = self.attempts[-1].culprit if self.attempts else None
        return self.folder.log(count, culprit).relative_to(self.folder.root) if count else None

    @property
    def made_progress(self) -> bool:
        """Whether the latest attempt got further than any before, and the next can build on it."""
        if not self.attempts or self.run.trainer["resume"] != "continue":
            return False
        *earlier, latest = self.attempts
        start = latest.pace[0][1] if latest.pace else 0
        return latest.step > max([start, *(attempt.step for attempt in earlier)])


def read_status(run: Run, folder: RunFolder, job: Job | None = None) -> Status:
    """`job` is newer news than job.json. Only `rlgrid.backends.survey` can tell what is queued."""
    if usual := glance.finished(run, folder):
        return Status(run, folder, "finished", usual.result, stored=True, version=usual.version)
    if glance.is_absent(folder):
        return Status(run, folder, "pending")
    if found := scoring.find(run, folder):
        stored = scoring.is_in_place(found, run, folder)
        return Status(run, folder, "finished", found.result, stored)
    folder.refuse_later_format()

    # The lock is read first: a runner that ends meanwhile has written its records by then.
    locked = folder.lock().holder()
    attempts, job = folder.read_attempts(), job or folder.read_job()
    status = Status(run, folder, "pending", attempts=attempts, job=job)
    trained = folder.trained.exists() or folder.result_json.exists()
    was_held = bool(attempts) and attempts[-1].outcome == "held"
    if not locked and (folder.held(run.hold).exists() if run.hold else was_held):
        status.state = "held"
    elif not trained and job and job.ended and job.cause and job.attempts == len(attempts):
        status.state = "failed" if job.verdict in ("failed", "refused") else "interrupted"
        status.error, status.fault, status.verdict = job.cause, job.fault, job.verdict
    elif locked:
        status.state = "running"
    elif trained:
        try:
            return Status(run, folder, "finished", scoring.score(run, folder)[0], job=job)
        except (MetricsError, scoring.FellShort) as error:
            status.state, status.error = "failed", str(error)
            # With unreadable metrics, or once finished, only the study's settings can be at fault.
            mendable = isinstance(error, scoring.FellShort | BeganAgain)
            status.trainable = mendable and not folder.was_scored()
            if not status.trainable:
                status.error = f"{str(error).rstrip('.')}. {SCORE_OR_RESET}"
    elif attempts and not was_held:
        latest = attempts[-1]
        status.state = "failed" if latest.outcome in ("failed", "rejected") else "interrupted"
        status.error = latest.error or "it was killed without warning"
        status.fault = "killed" if latest.was_killed else latest.fault
        if not latest.error and faults.disk_failed(folder.log(latest.number)):
            status.error = "its disk is full or failing, so its end could not be recorded"
    return status


def still_to_train(statuses: list[Status]) -> list[Status]:
    """Of a study's runs, in which each parent comes ahead of its children."""
    wanted: set[str | None] = set()
    for status in reversed(statuses):  # children first: only they make a parent wanted
        run = status.run
        if not status.is_done and status.trainable and (run.id in wanted or run.is_asked_for):
            wanted |= {run.id, run.parent_id}
    return [s for s in statuses if s.run.id in wanted and not s.is_done]


def doubt_short_runs(statuses: Collection[Status]) -> None:
    """A run that counts frames passes its `steps` when half done. Only its fellow seeds tell."""
    factors: dict[tuple[str, str], float] = defaultdict(lambda: 1)
    for status in statuses:
        if (result := status.result) and result.factor > 1 and result.factor % 1 == 0:
            cell = status.run.env, status.run.label
            factors[cell] = max(factors[cell], result.factor)
    for status, result in [(s, s.result) for s in statuses if s.result] if factors else ():
        run, factor = status.run, factors[status.run.env, status.run.label]
        due = factor * (run.steps or 0)
        if factor > 1 and result.score is not None and result.steps < run.min_progress * due:
            status.state, status.result, status.trainable = "failed", None, False
            status.attempts = status.folder.read_attempts()
            status.error = (
                f"the trainer exited 0 at step {result.steps:,}, where other seeds reach "
                f"{due:,.0f}, or {factor:g} times their `steps` (see `metrics.scale`). If it "
                "stops early on purpose, lower `min_progress`; or `rlgrid reset` it to train again."
            )
