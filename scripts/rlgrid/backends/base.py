"""The interface between the driver and a backend."""

import shlex
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import ClassVar

from rlgrid.backends.patches.execution import Execution
from rlgrid.backends.registry import ANY_OTHER, BACKENDS
from rlgrid.backends.resources import RuleResources
from rlgrid.runner.forking import RUNNER_COMMAND
from rlgrid.runs.run import Run

RUNNER = shlex.join(RUNNER_COMMAND)


@dataclass
class Backend(ABC):
    """A place where jobs run, as one call of `snakemake` uses it."""

    shares_files: ClassVar[bool] = True  # whether jobs find the files and programs that are here
    is_remote: ClassVar[bool] = True  # whether jobs run elsewhere, and so get logs of their own
    container_engines: ClassVar[tuple[str, ...]] = ()  # those that its jobs try, if not the usual

    root: Path
    execution: Execution
    resources: RuleResources
    cores_are_ours: bool  # nobody gave --cores or --jobs
    waits_out_outages: bool = True  # False for `rlgrid doctor`, which reports an outage instead

    @property
    def name(self) -> str:
        return str(self.execution.plugin.name)

    @property
    def place(self) -> str:
        """Where its jobs run, for the call's first line, such as "on Slurm" or "through lsf"."""
        return f"through {self.name}"

    @abstractmethod
    def executor(self) -> type:
        """Return the executor class that runs the jobs, in place of the plugin's own."""

    @abstractmethod
    def prepare(self, to_train: list[Run], to_evaluate: list[Run]) -> str:
        """Return the runner's command, or raise a UserError for what cannot work. Called once."""

    def try_requests(self, runs: list[Run]) -> None:  # noqa: B027
        """For `rlgrid doctor`: raise a UserError if a run could never start. Send no job."""


def backend_named(executor: str) -> type[Backend]:
    module, _, name = BACKENDS.get(executor, ANY_OTHER).backend.rpartition(".")
    backend: type[Backend] = getattr(import_module(f"rlgrid.backends.{module}"), name)
    return backend
