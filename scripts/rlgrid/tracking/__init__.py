"""Copies of runs in W&B and MLflow. The run folder is the truth, so their outage fails nothing.

During an attempt a side process sends a run, and later `snakemake sync` sends what is missing.
The runner imports this once per job, so all else is loaded only when a tracker is on.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run

if TYPE_CHECKING:  # the runner lies above us, so it hands in this `guard` of the side processes
    from rlgrid.runner.processes.tree import GuardedTree


@contextmanager
def following(
    seeds: Sequence[tuple[Run, RunFolder]], guard: "type[GuardedTree]"
) -> Iterator[dict[str, str]]:
    """Send a run or seed group to its trackers in an attempt. Yield the trainer's variables."""
    variables: dict[str, str] = {}
    with ExitStack() as stack:
        run = seeds[0][0]
        if run.tracking or run.trainer["metrics"]["format"] == "wandb":
            from rlgrid.tracking.projects import TRACKERS
            from rlgrid.tracking.side_process import side_process
            from rlgrid.tracking.tracked_run import tracked_runs

            copies = [tracked for seed in seeds for tracked in tracked_runs(*seed, training=True)]
            for tracker in reversed(TRACKERS):  # the last to be entered ends first
                runs = [tracked for tracked in copies if tracked.project.tracker == tracker]
                if runs:
                    variables |= stack.enter_context(side_process(runs, guard))
        yield variables


def links(folder: RunFolder) -> dict[str, str]:
    """Return the run's stored web address by tracker. Of several projects, the last used wins."""
    from rlgrid.tracking.sync_state import SyncState

    paths = sorted(folder.tracking.glob("*-*.json"), key=lambda path: path.stat().st_mtime)
    return {path.name.split("-")[0]: url for path in paths if (url := SyncState.read(path).url)}
