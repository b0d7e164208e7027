"""Following each run while Snakemake schedules it, and judging whether a retry is worth it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rlgrid import UserError
from rlgrid.backends.hooks import NextStep, RuleHooks, job_id, last_log_line
from rlgrid.backends.retries import Reason, RequestRetry, describe_retry
from rlgrid.driver.breaker import Breaker
from rlgrid.driver.plan import Plan
from rlgrid.driver.steering import Steering
from rlgrid.runs import scoring, trials
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status, read_status
from rlgrid.terminal import console, describe

MACHINE_FAILED = "That is the machine's fault, so the search waits for this trial"
FEWER_SEEDS = "Its next process takes half as many seeds (`seeds_per_process`)"
BLAME_IS_UNCLEAR = "That may be the machine's fault. The trial loses if a later call fails so too"


class Training(RuleHooks):
    """The hooks of the rules `train` and `trial`."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.steering = Steering(plan)
        self._active: set[str] = set()  # the runs that have a job
        self._ended_as: dict[str, Status] = {}  # each run after its latest job
        self._credited: set[tuple[str, str]] = set()  # attempts whose progress earned a free retry
        self._taken_back: set[str] = set()  # by `rlgrid retry`, which overrules the breaker
        self._taken_back_early: set[str] = set()  # taken back while their job was still active
        self._held_while_active: set[str] = set()  # their jobs may end after the breaker resets
        self._counted: tuple[list[Status], int, int] = [], 0, 0  # a cache for `_count`

        self.breaker = Breaker()
        self.started: set[str] = set()
        self.lost: set[str] = set()  # trials that have failed by their own fault
        self.endings = 0  # of jobs
        self.trained = 0  # runs that this call has finished
        self.interrupted = False

    def status_of(self, run: Run) -> Status:
        """Return the run's status after its latest job, or else as the call found it."""
        if run.id not in self._plan.by_id:
            return read_status(run, RunFolder(self._plan.root, run.id))
        return self._known_status(run.id)

    def _known_status(self, run: str) -> Status:
        """Return the status after the run's latest job, unless it is a trial with a new check."""
        found, ended = self._plan.by_id[run], self._ended_as.get(run)
        return ended if ended and ended.run.hold == found.run.hold else found

    def _count(self) -> str:
        """Return `[finished/all]`, without trials. The total grows with a tuning or a round."""
        if self._counted[0] is not self._plan.statuses:
            runs = [s for s in self._plan.statuses if not s.run.trial]
            self._counted = self._plan.statuses, sum(s.is_done for s in runs), len(runs)
        return f"[{self._counted[1] + self.trained}/{self._counted[2]}]"

    def current_statuses(self) -> list[Status]:
        """Return the status of every run. Only those that have a job are read again."""
        statuses = {s.run.id: self._known_status(s.run.id) for s in self._plan.statuses}
        for run in list(self._active):
            status = statuses[run] = self._read_status(run)
            if status.state not in ("running", "finished") and status.open_job:
                status.state = "queued"
        return list(statuses.values())

    def held_back(self) -> Callable[[str], bool] | None:
        """Return a test of whether a run must wait, by the breaker or a stop; None if none must."""
        if self.breaker.tripped:
            for run in self._active:  # one that has got going meanwhile resets the breaker
                self.breaker.note_life(self._read_status(run))
        if not self.breaker.tripped:
            return self.steering.stopped.__contains__ if self.steering.stopped else None
        return self._must_wait

    def _must_wait(self, run: str) -> bool:
        broken = self.breaker.holds(self._known_status(run).run) and run not in self._taken_back
        if broken and run in self._active:
            self._held_while_active.add(run)
        return broken or run in self.steering.stopped

    # `rlgrid stop` and `rlgrid retry`.

    def scheduling(self, jobs: list[Any]) -> None:
        if self.steering.is_listening:
            self.steering.begin({*map(job_id, jobs), *self._plan.later})

    def has_news(self) -> bool:
        return self.steering.is_listening and self.steering.has_news()

    def steer(self, revive: Callable[[str], None]) -> NextStep:
        """Answer stops and retries. If the study is stopped, pause until its runs have saved."""
        if not self.steering.is_listening:
            return "on"
        self.steering.hear_stops()
        self.steering.hear_retries(lambda run: self._take_back(run, revive))
        if not self.steering.stops_study:
            return "on"
        self.interrupted = True
        # A generic cluster's queued jobs are not awaited: we can neither see nor withdraw them.
        saving = (
            status.state == "running" or (status.open_job and status.open_job.id)
            for status in map(self._read_status, self._active)
        )
        return "pause" if any(saving) else "end"

    def _take_back(self, run: str, revive: Callable[[str], None]) -> None:
        """Give a failed or stopped run new jobs, as `rlgrid retry` has asked."""
        if (status := self._read_status(run)).state == "failed" and not status.run.trial:
            self._plan.renew_code(run)
        self._taken_back.add(run)
        self._taken_back_early |= {run} & self._active
        revive(run)

    # Each job.

    def must_run(self, job: Any) -> bool:
        """Whether the run is to train, or has an error that training cannot mend.

        The latter gets a job that fails at once, so that no rule reads its old result.
        """
        return self._plan.will_train(job_id(job)) or not self._plan.by_id[job_id(job)].trainable

    def starting(self, job: Any) -> None:
        if not self._plan.will_train(run := job_id(job)):
            status = self._plan.by_id[run]
            raise UserError(f"a rule needs {status.run}, which has no result in this call.")
        self.started.add(run)
        self._plan.write_missing_folder(run)
        self._active.add(run)
        self._held_while_active.discard(run)

    def succeeded(self, job: Any) -> None:
        was_done = self._known_status(job_id(job)).is_done
        status = self._note_job_end(job_id(job))
        self.steering.finished(job_id(job))
        if not status.run.trial:  # a trial is announced with its score
            if not was_done:
                self.trained += 1
            console.print(f"{self._count()} {describe(status)}", style="green")

    def failed(self, job: Any, request_retry: RequestRetry) -> None:
        if not self._plan.will_train(run := job_id(job)):
            super().failed(job, request_retry)
            return
        attempts_before = len(self._known_status(run).attempts)
        was_overruled = self._reclaim_trial(self._plan.by_id[run])
        status = self._note_job_end(run)
        tried = len(status.attempts) > attempts_before
        if was_overruled and status.is_done:
            return
        if was_overruled or self._was_called_off(status, tried):
            request_retry("no turn")  # the run is not at fault, so this uses up no retry
            return
        self._taken_back.discard(run)
        status.error = status.error or last_log_line(job) or None
        reason = self._retry_reason(status, tried)
        if status.run.trial:
            reason = self._trial_retry_reason(status, tried, reason)
        wait = request_retry(reason) if reason else None
        if _looks_broken(status, tried, gave_up=wait is None):
            self.breaker.note_failure(status)
        self._announce_failure(status, reason, wait)

    def _announce_failure(self, status: Status, reason: Reason | None, wait: float | None) -> None:
        """Tell the user, and `rlgrid retry`, what becomes of a run whose job has failed."""
        run = status.run.id
        if status.run.trial and (status.is_done or run in self.lost):
            self.steering.finished(run)
        elif reason == "progress":
            console.print(
                f"{describe(status)} It goes on from step {status.step:,}.", style="yellow"
            )
        elif wait is not None and not self.breaker.holds(status.run):
            console.print(f"{describe(status)} {describe_retry(wait)}", style="yellow")
        else:
            self.steering.give_up(run)
            console.print(describe(status), style="red")

    def _was_called_off(self, status: Status, tried: bool) -> bool:
        """Whether `rlgrid stop` or the breaker ended the job, which then uses no retry."""
        self.steering.hear_stops()
        if (run := status.run.id) in self.steering.stopped | self._taken_back_early:
            self._taken_back_early.discard(run)
            return True
        return not tried and status.state == "interrupted" and run in self._held_while_active

    def stopping(self) -> None:
        if not self.interrupted:
            console.print("Stopping...", style="yellow")
        self.interrupted = True

    def _retry_reason(self, status: Status, tried: bool) -> Reason | None:
        """Return why the run should get another job, if it should. `tried`: it made an attempt."""
        latest = status.attempts[-1] if status.attempts else None
        if status.verdict in ("cancelled", "refused") or not status.trainable:
            return None
        if latest and tried:
            # A restart would repeat a whole training, most likely to fall short in the same way.
            fell_short = latest.outcome == "exited" and status.run.trainer["resume"] == "restart"
            if fell_short or latest.outcome == "rejected":
                return None
        # A run may outlast any number of time limits and preemptions, as long as it gets somewhere.
        earned = status.state == "interrupted" and status.made_progress
        if latest and earned and (status.run.id, latest.token) not in self._credited:
            self._credited.add((status.run.id, latest.token))  # seeds may share a token
            return "progress"
        if latest and tried and latest.fault == "killed" and len(latest.seeds) > 1:
            _add_to_error(status, FEWER_SEEDS)
            return "excused"  # it may not be this seed's fault, so a few such retries are free
        return "failure"

    def _reclaim_trial(self, trial: Status) -> bool:
        """Set a shared trial's check back to ours if another study moved it. Return if one did."""
        run, folder = trial.run, trial.folder
        with suppress(UserError, OSError):
            if run.hold and folder.goal != folder.held(run.hold):
                folder.write_run(run)
                if trials.points_up_to_check(run, folder, folder.read_attempts()):
                    folder.held(run.hold).touch()
                return True
        return False

    def _trial_retry_reason(
        self, status: Status, tried: bool, reason: Reason | None
    ) -> Reason | None:
        """Return why a trial should get another job, and note if it has lost.

        Only its own failures make it lose, whatever `--retries` allows. One that fails without
        losing keeps its search open for the next call.
        """
        earlier = self._plan.by_id[status.run.id].attempts
        attempts = status.attempts[len(earlier) :]
        # Without a new attempt that ended by itself, there is nothing to blame the trial for.
        if status.is_done or not (tried and attempts) or attempts[-1].outcome == "stopped":
            return None if status.is_done else reason
        if trials.machine_failed(status):
            _add_to_error(status, MACHINE_FAILED)
            return reason
        if reason and not trials.is_out_of_tries(attempts):
            return "progress" if status.made_progress else "excused"
        if trials.blame_is_unclear(status) and not trials.is_out_of_tries(earlier):
            _add_to_error(status, BLAME_IS_UNCLEAR)
        elif reason or status.state == "failed":
            self.lost.add(status.run.id)
        return None

    def _note_job_end(self, run: str) -> Status:
        self._active.discard(run)
        self._plan.note_change()
        self.endings += 1
        status = self._ended_as[run] = self._read_status(run)
        if status.result and not status.stored:  # its runner had another study's settings
            with suppress(UserError, OSError):
                scoring.store(status.run, status.folder)
        self.breaker.note_life(status)
        return status

    def _read_status(self, run: str) -> Status:
        found = self._plan.by_id[run]
        return read_status(found.run, found.folder)


def _add_to_error(status: Status, sentence: str) -> None:
    status.error = f"{(status.error or '').rstrip('.')}. {sentence}"


def _looks_broken(status: Status, tried: bool, gave_up: bool) -> bool:
    """Whether the failure counts for the breaker.

    A machine's fault counts only once the retries are used up. An interruption, or a job that the
    backend never accepted, does not count.
    """
    if status.verdict and status.fault == "machine":
        return gave_up
    was_sent = tried or not status.job or (status.job.id and status.job.verdict != "refused")
    return bool(was_sent) and status.state != "interrupted"
