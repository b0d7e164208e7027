"""Where the driver meets the jobs of our rules."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from rlgrid.backends.retries import AskAgain
from rlgrid.files import last_lines
from rlgrid.terminal import errors

CHECKUP = "rlgrid_checkup"  # the rule of `rlgrid doctor`
# Their jobs are the runner's command, on any backend. Each has a folder that is its whole record.
RUNNER_RULES = frozenset({"train", "trial", "evaluate", "video", CHECKUP})
DECIDE = "decide"  # the rule whose inputs grow while the call runs
Feeding = Literal["nothing", "later", "fed"]  # "fed": a rule's queue has new input
Course = Literal["on", "pause", "end"]  # start jobs; start none; end the call as Ctrl-C would


class RuleHooks:
    """What happens around the jobs of some rules. `job` is Snakemake's."""

    def must_run(self, job: Any) -> bool | None:
        """None leaves it to Snakemake. False also withstands -F."""
        return None

    def held_back(self) -> Callable[[str], bool] | None:
        """Which jobs, by id, must not start for now, if any."""
        return None

    def scheduling(self, jobs: list[Any]) -> None:
        """With its jobs that are to run, before the first of them. More may follow."""

    def feed(self, ready: bool, running: bool) -> Feeding:
        """Before each choice of jobs, told whether any can start and any are under way."""
        return "nothing"

    def has_news(self) -> bool:
        """Whether to wake the scheduler for `steer`. Another thread asks, every second."""
        return False

    def steer(self, revive: Callable[[str], None]) -> Course:
        """Before each choice of jobs. `revive` gives a job that failed, by id, all its retries."""
        return "on"

    def starting(self, job: Any) -> None:
        """A UserError fails the job."""

    def succeeded(self, job: Any) -> None: ...

    def failed(self, job: Any, ask_again: AskAgain) -> None:
        """The job is sent again only if this asks for that."""
        errors.print(f"Error: {last_words(job) or f'the rule {job.name} failed'}", style="red")

    def stopping(self) -> None:
        """The user has interrupted the call."""


def trains(job: Any) -> bool:
    return job.name in ("train", "trial")


def job_id(job: Any) -> str:
    """Its folder, below results/runs or results/evaluations."""
    return id_of_output(job.output[0])


def id_of_output(file: str) -> str:
    return "/".join(file.split("/")[2:-1])


def last_words(job: Any) -> str:
    return "".join(last_lines(Path(job.log[0]), 1))
