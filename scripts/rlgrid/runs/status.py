"""The one reader of a run's state. Reading changes nothing in its folder."""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from rlgrid.files import Damaged, fingerprint, stamp
from rlgrid.metrics import BeganAgain, MetricsError, NoReturn
from rlgrid.runs import codec, faults, formats, scoring
from rlgrid.runs.folder import CURVE, RunFolder
from rlgrid.runs.notes import notes_on
from rlgrid.runs.records import Attempt, Fault, Job, JobEnding, Result
from rlgrid.runs.run import Run

State = Literal["pending", "queued", "running", "interrupted", "failed", "held", "finished"]
LIVE: tuple[State, ...] = ("running", "queued")
SCORE_OR_RESET = "Correct the study to score it as it is, or `rlgrid reset` it to train again."
ADVICE = "\nIt did log:\n"

_decode_result = msgspec.json.Decoder(Result).decode
_previous_values: dict[str, Any] = {}
_advice_by_algo: dict[object, str] = {}


@dataclass(slots=True)
class Status:
    run: Run
    folder: RunFolder
    state: State
    result: Result | None = None  # of a finished run
    stored: bool = False  # False if `scoring.store` has yet to write that result
    attempts: list[Attempt] = field(default_factory=list)  # of an unfinished run
    job: Job | None = None
    error: str | None = None
    fault: Fault | None = None  # behind that error
    verdict: JobEnding | None = None  # of its job, if the error is the job's
    trainable: bool = True  # False when only the study's metric settings need correcting
    version: str | None = None  # changes with a finished run's files, if they were read quickly
    has_folder: bool = True

    @property
    def key(self) -> str:
        """A digest that changes whenever anything that a report says of the run does."""
        if self.result and self.version:
            return fingerprint(self.run.id, self.version, self.snapshots)
        if self.result:
            return fingerprint(
                self.run.id, self.result, self.snapshots, stamp(self.folder.curve_csv)
            )
        latest = self.returns[-1:]
        return fingerprint(self.run.id, self.state, self.step, latest, self.error, self.log)

    @property
    def target(self) -> str:
        if self.run.hold:
            return str(self.folder.held(self.run.hold).relative_to(self.folder.root))
        return self.folder.target

    @property
    def is_done(self) -> bool:
        """Whether the run has finished or, as a trial, has reached its check."""
        return self.state in ("finished", "held")

    @property
    def has_begun(self) -> bool:
        """Whether the run has trained, has tried to, or has a job that is about to."""
        return bool(self.result or self.attempts or self.open_job) or not self.trainable

    @property
    def has_work(self) -> bool:
        """Whether it has a result or a trainer's files, and so would not start from nothing."""
        return bool(self.result) or not self.trainable or self.folder.has_work()

    @property
    def open_job(self) -> Job | None:
        return self.job if self.job and not self.job.ended else None

    @property
    def is_under_way(self) -> bool:
        return self.state in LIVE or bool(self.open_job)

    @property
    def attempt_count(self) -> int:
        return self.result.attempts if self.result else len(self.attempts)

    @property
    def step(self) -> int:
        if self.result:
            return self.result.steps
        return self.attempts[-1].step if self.attempts else 0

    @property
    def seconds(self) -> float:
        return self.result.seconds if self.result else sum(a.seconds for a in self.attempts)

    @property
    def returns(self) -> list[tuple[int, float]]:
        """A running run's curve so far, of which all but the latest points may be averaged."""
        return self.attempts[-1].returns if self.state == "running" and self.attempts else []

    @property
    def snapshots(self) -> list[str]:
        """The ids of the snapshots that a finished run trained with."""
        if not self.result:
            return []
        return self.result.code or ([self.run.code["snapshot"]] if self.run.code else [])

    @property
    def notes(self) -> list[str]:
        return notes_on(self.run, self.folder, self.result) if self.result else []

    @property
    def waits(self) -> str | None:
        """Why its job has not started, in the backend's words."""
        return self.job.waits if self.job and self.state not in ("running", "finished") else None

    @property
    def fraction(self) -> float:
        if self.is_done:
            return 1.0
        return min(1.0, self.step / self.last_step) if self.last_step else 0.0

    @property
    def last_step(self) -> int:
        """The step that the run is to reach, or 0 if only its trainer knows."""
        return self.run.hold or self.run.steps or 0

    @property
    def seconds_left(self) -> float | None:
        """The time that a running run still needs, at the pace of its attempt."""
        if self.state != "running" or not self.run.steps or not self.attempts:
            return None
        attempt = self.attempts[-1]
        gained = attempt.step - attempt.pace[0][1] if attempt.pace else 0
        if gained <= 0:
            return None
        return max(0, self.last_step - attempt.step) * attempt.seconds / self.share / gained

    @property
    def share(self) -> float:
        """The run's share of its seed group's time."""
        return 1 / max(1, len(self.attempts[-1].seeds)) if self.attempts else 1

    @property
    def log(self) -> Path | None:
        """The latest attempt's log, relative to the study folder."""
        count = self.attempt_count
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
    """Read a run's state from its folder.

    `job` replaces job.json, if the caller knows better. Only the backend can tell that a run is
    queued: `rlgrid.backends.queues.survey` adds that.
    """
    if finished := _read_finished(run, folder):
        return finished
    if pending := _read_pending(run, folder):
        return pending
    if found := scoring.find(run, folder):
        return Status(run, folder, "finished", found.result, scoring.is_stored(found, run, folder))
    with suppress(Damaged):
        formats.read_versioned(folder.run_json)  # which refuses a later release's folder
    return _read_unscored(run, folder, job)


def _read_pending(run: Run, folder: RunFolder) -> Status | None:
    """The fast path for a run that has no folder or only its run.json, or else None."""
    try:
        is_new = os.listdir(folder.path_text) == ["run.json"]  # noqa: PTH208
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError)
        return Status(run, folder, "pending", has_folder=False) if is_absent else None
    return Status(run, folder, "pending") if is_new and not folder.lock().holder() else None


def _read_finished(run: Run, folder: RunFolder) -> Status | None:
    """The fast path for a run with a complete result for the study's settings, or else None."""
    path = folder.path_text
    try:
        content = codec.read_start(f"{path}/result.json")
        result = _decode_result(content)
        curve, settings = os.stat(f"{path}/{CURVE}"), os.stat(f"{path}/run.json")  # noqa: PTH116
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    is_whole = result.sizes == {CURVE: curve.st_size, "run.json": settings.st_size}
    has_settings = result.scoring == scoring.scoring_settings(run)
    if not (is_whole and has_settings and formats.has_current_rules(result)):
        return None
    _share(vars(result), "scoring")
    _share(result.provenance, "packages")
    version = f"{hashlib.sha256(content).hexdigest()} {curve.st_mtime_ns}"
    return Status(run, folder, "finished", result, stored=True, version=version)


def _share(values: dict[str, Any], key: str) -> None:
    """Replace a value with the previous run's if they are equal, which halves a result's memory."""
    if key in values:
        if values[key] != _previous_values.get(key):
            _previous_values[key] = values[key]
        values[key] = _previous_values.get(key)


def _read_unscored(run: Run, folder: RunFolder, job: Job | None) -> Status:
    """Read the state of a run that has no stored result for the study's settings."""
    # The lock is read first: a runner that ends meanwhile has written its records by then.
    locked = folder.lock().holder()
    attempts, job = folder.read_attempts(), job or folder.read_job()
    status = Status(run, folder, "pending", attempts=attempts, job=job)
    trained = folder.trained.exists() or folder.has_result()
    was_held = bool(attempts) and attempts[-1].outcome == "held"
    is_held = folder.held(run.hold).exists() if run.hold else was_held

    if is_held and not locked:
        status.state = "held"
    elif not trained and job and job.ended and job.cause and job.attempts == len(attempts):
        # The backend has said why the job ended, and no attempt has been made since.
        status.state = "failed" if job.verdict in ("failed", "refused") else "interrupted"
        status.error, status.fault, status.verdict = job.cause, job.fault, job.verdict
    elif locked:
        status.state = "running"
    elif trained:
        return _score_trained(status)
    elif attempts and not was_held:
        latest = attempts[-1]
        status.state = "failed" if latest.outcome in ("failed", "rejected") else "interrupted"
        status.error = latest.error or _guess_unrecorded_error(folder, latest)
        status.fault = "killed" if latest.was_killed else latest.fault
    return status


def _score_trained(status: Status) -> Status:
    """Return the status of a run whose trainer has ended: finished if its logs give a score."""
    run, folder = status.run, status.folder
    try:
        return Status(run, folder, "finished", scoring.score(run, folder)[0], job=status.job)
    except (MetricsError, scoring.FellShort) as error:
        status.state, status.error = "failed", str(error)
        # Training again may mend these two. After any other, the settings are wrong.
        may_mend = isinstance(error, scoring.FellShort | BeganAgain)
        status.trainable = may_mend and not (folder.was_scored() or _has_new_metrics(run, folder))
        if not status.trainable:
            status.error = f"{str(error).rstrip('.')}. {SCORE_OR_RESET}"
        if isinstance(error, NoReturn):
            status.error += _advice(run, folder)
        return status


def _has_new_metrics(run: Run, folder: RunFolder) -> bool:
    """Whether `metrics` was edited after the training. A mistake there must not train it again."""
    with suppress(Damaged):
        trained = scoring.scoring_settings(folder.read_run())
        return trained | {"min_progress": run.min_progress} != scoring.scoring_settings(run)
    return False


def _advice(run: Run, folder: RunFolder) -> str:
    """Say what a run without a return did log. That is slow, so one run speaks for its algo."""
    from rlgrid.metrics.advice import what_was_logged  # few commands need its libraries

    key = folder.root, run.algo, run.steps, repr(run.trainer)
    if key not in _advice_by_algo:
        _advice_by_algo[key] = what_was_logged(folder.work)
    if logged := _advice_by_algo[key]:
        return f"{ADVICE}{logged}"
    return f" {why_no_logs(run)}"


def why_no_logs(run: Run) -> str:
    if run.is_quick_try:
        return "If it rounds `steps` down to whole iterations, it needs more of them."
    return "If it only prints its returns, use `metrics: {format: text, pattern: ...}`."


def needs_training(run: Run, folder: RunFolder) -> bool:
    """Whether the trainer must run. The runner asks this, as its own lock would say "running"."""
    if folder.was_scored():
        return False
    if not folder.trained.exists():
        return True
    status = _score_trained(Status(run, folder, "pending"))
    return status.trainable and not status.result


def _guess_unrecorded_error(folder: RunFolder, attempt: Attempt) -> str:
    if faults.disk_failed(folder.log(attempt.number)):
        return "its disk is full or failing, so its end could not be recorded"
    return "it was killed without warning"


def still_to_train(statuses: list[Status]) -> list[Status]:
    """Return the unfinished runs asked for, and their parents. `statuses` has parents first."""
    wanted: set[str | None] = set()
    for status in reversed(statuses):  # children first: only they make a parent wanted
        run = status.run
        if not status.is_done and status.trainable and (run.id in wanted or run.is_asked_for):
            wanted |= {run.id, run.parent_id}
    return [s for s in statuses if s.run.id in wanted and not s.is_done]


def mark_early_stops_failed(statuses: Collection[Status]) -> None:
    """Mark as failed each finished run that stopped far short of the other seeds.

    A trainer that counts frames passes its `steps` when it is half done. So if the other seeds log
    400 steps of 100 and one logs 200, only they show that it stopped early.
    """
    factors: dict[tuple[str, str], float] = {}
    for status in statuses:
        if status.result and status.result.factor > 1 and status.result.factor % 1 == 0:
            cell = status.run.env, status.run.label
            factors[cell] = max(factors.get(cell, 1), status.result.factor)
    if not factors:
        return
    for status in statuses:
        run, result = status.run, status.result
        factor = factors.get((run.env, run.label))
        if not (factor and result) or result.score is None:
            continue
        due = factor * (run.steps or 0)
        if result.steps < run.min_progress * due:
            status.state, status.result, status.trainable = "failed", None, False
            status.attempts = status.folder.read_attempts()
            status.error = (
                f"the trainer exited 0 at step {result.steps:,}, where other seeds reach "
                f"{due:,.0f}, or {factor:g} times their `steps` (see `metrics.scale`). If it "
                "stops early on purpose, lower `min_progress`; or `rlgrid reset` it to train again."
            )
