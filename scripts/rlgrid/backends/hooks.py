"""The hooks by which the scheduler calls the driver, and what we read off Snakemake's jobs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from rlgrid.backends.retries import RequestRetry
from rlgrid.files import last_lines
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.job_kinds import folder_at
from rlgrid.terminal import errors

CHECKUP = "rlgrid_checkup"  # the rule of `rlgrid doctor`
# Their jobs are the runner's command, on any backend. Each has a folder that is its whole record.
RUNNER_RULES = frozenset({"train", "trial", "evaluate", "video", CHECKUP})
DECIDE = "decide"  # the rule whose inputs grow while the call runs
# What `feed` has done: nothing; nothing yet, so ask again in a second; or queued new inputs.
FeedResult = Literal["nothing", "later", "fed"]
# What the scheduler is to do next: start jobs; start none; or end the call as Ctrl-C would.
NextStep = Literal["on", "pause", "end"]


class RuleHooks:
    """What the driver does around the jobs of some rules. Each `job` is Snakemake's."""

    def must_run(self, job: Any) -> bool | None:
        """Return whether the job must run, or None to leave that to Snakemake. False beats -F."""
        return None

    def held_back(self) -> Callable[[str], bool] | None:
        """Return a function that tells by a run's id whether it must wait, or None if none must."""
        return None

    def scheduling(self, jobs: list[Any]) -> None:
        """Note the training jobs that are to run, before any starts. More may follow later."""

    def feed(self, ready: bool, running: bool) -> FeedResult:
        """Add inputs to the queue of the rule `decide`, before each choice of jobs.

        `ready` says whether any job can start, and `running` whether any is under way.
        """
        return "nothing"

    def has_news(self) -> bool:
        """Return whether to wake the scheduler for `steer`. Another thread asks every second."""
        return False

    def steer(self, revive: Callable[[str], None]) -> NextStep:
        """Return whether the scheduler is to go on, before each choice of jobs.

        `revive` takes the id of a run that has failed, and gives it all of its retries again.
        """
        return "on"

    def starting(self, job: Any) -> None:
        """Prepare a job that is about to start. Raising a UserError fails the job."""

    def succeeded(self, job: Any) -> None:
        """Note that the job has made its outputs."""

    def failed(self, job: Any, request_retry: RequestRetry) -> None:
        """Report a job that ended without its outputs, and ask for another if it is to have one."""
        cause = last_log_line(job) or f"the rule {job.name} failed"
        errors.print(f"Error: {cause}", style="red")

    def stopping(self) -> None:
        """Note that the user has interrupted the call."""


def is_training(job: Any) -> bool:
    return job.name in ("train", "trial")


def job_id(job: Any) -> str:
    """Return the id of the job's run or evaluation, from its output results/TREE/ID/FILE."""
    return "/".join(job.output[0].split("/")[2:-1])


def folder_of(job: Any) -> JobFolder:
    return folder_at(job.output[0].rpartition("/")[0])


def last_log_line(job: Any) -> str:
    return "".join(last_lines(Path(job.log[0]), 1))
