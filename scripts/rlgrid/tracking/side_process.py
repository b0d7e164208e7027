"""Starting and ending the side process, which talks to a tracker during an attempt.

A client can hang or crash, so none runs in the runner, and every wait has a time limit.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from rlgrid import UserError
from rlgrid.tracking import trainer_logging
from rlgrid.tracking.sync_state import SyncState
from rlgrid.tracking.tracked_run import TrackedRun

PREPARE_TIMEOUT = 30  # seconds before a trainer that logs by itself starts
INTERRUPTED_TIMEOUT = 15  # seconds for the last rows of an attempt that did not finish


class Processes(Protocol):
    """The part of the runner's process tree that is needed here."""

    def start(
        self, command: list[str], cwd: Path, environ: dict[str, str], log: Path
    ) -> subprocess.Popen[bytes]: ...

    def kill(self) -> None: ...


# Takes a token and locks to hold. Its processes die when the block ends, or the runner dies.
Guard = Callable[[str, list[int]], AbstractContextManager[Processes]]


def end_marker(tracked: TrackedRun) -> Path:
    """Return the file whose creation tells the side process that the attempt is over."""
    return tracked.tracking_dir / f".{tracked.project.tracker}-may-end"


def error_log(tracked: TrackedRun) -> Path:
    return tracked.tracking_dir / f"{tracked.project.tracker}.log"


@contextmanager
def side_process(runs: list[TrackedRun], guard: Guard) -> Iterator[dict[str, str]]:
    """Send the runs to one project during the block. Yield the trainer's variables.

    The runs share a trainer process. If that trainer logs by itself, there is only one.
    """
    first = runs[0]
    variables: dict[str, str] = {}
    follower = None
    with ExitStack() as stack:
        try:
            stack.callback(_remove_leftovers, first)
            tree = stack.enter_context(guard(os.urandom(8).hex(), []))
            for tracked in runs:
                _begin(tracked)
            if first.trainer_logs_itself:
                variables = trainer_logging.variables_for(first, lambda: _prepare(first, tree))
            if not first.project.offline:
                follower = _start(runs, tree, "follow")
        except (OSError, UserError) as error:
            for tracked in runs:
                print(f"{tracked.run}: not tracked in {tracked.project}: {error}", file=sys.stderr)
        yield {k: v for k, v in variables.items() if k not in first.run.trainer["environ"]}
        if follower:
            _await_last_rows(runs, follower)


def _await_last_rows(runs: list[TrackedRun], follower: subprocess.Popen[bytes]) -> None:
    """Tell the side process to finish, wait for it, and name the runs that it did not send."""
    with suppress(OSError):
        end_marker(runs[0]).touch()
    project = runs[0].project
    has_trained = any(each.folder.trained.exists() for each in runs)
    with suppress(subprocess.TimeoutExpired):
        follower.wait(project.timeout if has_trained else min(project.timeout, INTERRUPTED_TIMEOUT))
    for tracked in runs:
        with suppress(OSError, UserError):
            if SyncState.read(tracked.state.path).done:
                continue
        advice = "`snakemake sync` sends the rest."
        print(f"{tracked.run}: {project} is behind. {advice}", file=sys.stderr)


def _remove_leftovers(tracked: TrackedRun) -> None:
    """Delete the end marker and an empty error log, since clusters have quotas of files."""
    with suppress(OSError):
        end_marker(tracked).unlink(missing_ok=True)
        if not error_log(tracked).stat().st_size:
            error_log(tracked).unlink()


def _begin(tracked: TrackedRun) -> None:
    if tracked.project.tracker == "wandb" and tracked.is_scored_on_tracker_log:
        trainer_logging.begin_wandb_log(tracked)
    tracked.state.save(done=None)
    end_marker(tracked).unlink(missing_ok=True)


def _prepare(tracked: TrackedRun, tree: Processes) -> bool:
    """Look the run up in the tracker from a side process, and return whether it answered."""
    process = _start([tracked], tree, "prepare")
    with suppress(subprocess.TimeoutExpired):
        process.wait(min(tracked.project.timeout, PREPARE_TIMEOUT))
    tree.kill()
    vars(tracked.state).update(vars(SyncState.read(tracked.state.path)))
    return process.returncode == 0


def _start(runs: list[TrackedRun], tree: Processes, task: str) -> subprocess.Popen[bytes]:
    first = runs[0]
    ids = [tracked.folder.id for tracked in runs]
    command = [sys.executable, "-P", "-m", "rlgrid.tracking", task, first.project.tracker, *ids]
    environ = {**os.environ, "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
    return tree.start(command, first.folder.root, environ, error_log(first))
