"""What the driver asks of the place where jobs run."""

import shlex
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import ClassVar

from rlgrid.backends.patches import Execution
from rlgrid.backends.resources import Resources
from rlgrid.runner.forking import RUNNER_COMMAND
from rlgrid.runs.run import Run

BACKENDS = {
    "local": "rlgrid.backends.local.Local",
    "slurm": "rlgrid.backends.slurm.executor.Slurm",
    "aws-batch": "rlgrid.backends.batch.executor.Batch",
}
ANY_OTHER = "rlgrid.backends.generic.Generic"
RUNNER = shlex.join(RUNNER_COMMAND)


@dataclass
class Backend(ABC):
    shares_files: ClassVar[bool] = True  # whether jobs find the files and programs that are here

    root: Path
    execution: Execution
    resources: Resources
    cores_are_ours: bool  # nobody gave --cores or --jobs
    sits_out_outages: bool = True  # `rlgrid doctor` reports them

    @property
    def name(self) -> str:
        return str(self.execution.plugin.name)

    @abstractmethod
    def executor(self) -> type:
        """Takes the place of the plugin's own."""

    @abstractmethod
    def prepare(self, to_train: list[Run], to_evaluate: list[Run]) -> str:
        """Refuse what cannot work, before anything starts. Returns the runner's command."""

    def try_requests(self, runs: list[Run]) -> None:  # noqa: B027
        """Raise a UserError if the scheduler says, without a job, that one could never start."""


def backend_named(executor: str) -> type[Backend]:
    module, _, name = BACKENDS.get(executor, ANY_OTHER).rpartition(".")
    backend: type[Backend] = getattr(import_module(module), name)
    return backend
