"""Starting and ending the side process, which talks to a tracker during an attempt.

A client can hang or crash, so none runs in the runner, and every wait has a time limit.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rlgrid import UserError
from rlgrid.credentials import is_public
from rlgrid.files import write_text
from rlgrid.tracking.projects import SQLITE
from rlgrid.tracking.sync_state import SyncState
from rlgrid.tracking.tracked_run import TrackedRun

if TYPE_CHECKING:
    from rlgrid.runner.processes.tree import GuardedTree

PREPARE_TIMEOUT = 30  # seconds before a trainer that logs by itself starts
INTERRUPTED_TIMEOUT = 15  # seconds for the last rows of an attempt that did not finish


def end_marker(tracked: TrackedRun) -> Path:
    """Return the file whose creation tells the side process that the attempt is over."""
    return tracked.folder.tracking / f".{tracked.project.tracker}-may-end"


def error_log(tracked: TrackedRun) -> Path:
    return tracked.folder.tracking / f"{tracked.project.tracker}.log"


@contextmanager
def side_process(runs: list[TrackedRun], guard: "type[GuardedTree]") -> Iterator[dict[str, str]]:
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
                tracked.state.save(done=None)
                end_marker(tracked).unlink(missing_ok=True)
            if first.trainer_logs_itself:
                is_mlflow = first.project.tracker == "mlflow"
                variables = (_mlflow_variables if is_mlflow else _wandb_variables)(first, tree)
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


def _prepare(tracked: TrackedRun, tree: "GuardedTree") -> bool:
    """Have a side process find the run, or create it in MLflow. Return whether that worked."""
    process = _start([tracked], tree, "prepare")
    with suppress(subprocess.TimeoutExpired):
        process.wait(min(tracked.project.timeout, PREPARE_TIMEOUT))
    tree.kill()
    # The side process may have stored a new id or address, so read the state again.
    vars(tracked.state).update(vars(SyncState.read(tracked.state.path)))
    return process.returncode == 0


def _start(runs: list[TrackedRun], tree: "GuardedTree", task: str) -> subprocess.Popen[bytes]:
    first = runs[0]
    ids = [tracked.folder.id for tracked in runs]
    command = [sys.executable, "-P", "-m", "rlgrid.tracking", task, first.project.tracker, *ids]
    environ = {**os.environ, "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
    return tree.start(command, first.folder.root, environ, error_log(first))


def _begin_wandb_log(tracked: TrackedRun) -> None:
    """Prepare for an attempt that is scored on its W&B files. A restart voids the earlier files."""
    from rlgrid.metrics.formats.wandb_files import AWAITED, FETCHED, SUPERSEDED

    folder, trainer = tracked.folder, tracked.run.trainer
    (folder.work / FETCHED).unlink(missing_ok=True)
    if trainer["environ"].get("WANDB_RESUME") == "must":  # its earlier rows must be fetched
        write_text(folder.tracking / AWAITED, "")
    # This folder exists if the last attempt's work/ was moved away, so that training starts over.
    set_aside = folder.interrupted / f"attempt-{len(folder.read_attempts())}"
    if trainer["resume"] == "restart" or set_aside.exists():
        for part in folder.tracking.glob("wandb/*run-*/run-*.wandb"):
            Path(f"{part}{SUPERSEDED}").touch()
        if not tracked.fixed_id:  # take a new id, since W&B drops steps that a run repeats
            tracked.state.start_new_run()


def _wandb_variables(tracked: TrackedRun, tree: "GuardedTree") -> dict[str, str]:
    """Return variables that make the trainer log to its W&B run, or offline during an outage."""
    if tracked.is_scored_on_tracker_log:
        _begin_wandb_log(tracked)
    if tracked.fixed_id:  # never offline, where it could not find the run that it has to resume
        return {"WANDB_DIR": str(tracked.folder.tracking)}
    # While offline parts are unsent, logging online would put the history out of order.
    offline = tracked.project.offline or tracked.offline_parts() or not _prepare(tracked, tree)
    variables = {
        "WANDB_RUN_ID": tracked.id,
        "WANDB_RESUME": "allow",
        "WANDB_MODE": "offline" if offline else "online",
        "WANDB_DIR": str(tracked.folder.tracking),
        "WANDB__TRANSACTION_LOG_FLUSH_INTERVAL": "1",  # the seconds of rows that a kill may take
        "WANDB_PROJECT": tracked.project.name,
        "WANDB_ENTITY": tracked.project.entity,
        "WANDB_NAME": tracked.title,
        "WANDB_RUN_GROUP": tracked.group,
        "WANDB_TAGS": ",".join(tag.replace(",", " ") for tag in tracked.tags),
    }
    return {name: value for name, value in variables.items() if value}


def _mlflow_variables(tracked: TrackedRun, tree: "GuardedTree") -> dict[str, str]:
    """Return variables that make the trainer log to its MLflow run, or else to a local store."""
    # MLflow's client raises in an outage, so a trainer that is scored on its log never goes direct.
    direct = not tracked.is_scored_on_tracker_log and _prepare(tracked, tree)
    # pydreamer and DreamerV3 look for the run whose tag `resume_id` has this value.
    variables = {"MLFLOW_RESUME_ID": tracked.id, "MLFLOW_RUN_NAME": tracked.title}
    if direct:
        # These may show in a container's command, so an address with a secret is only inherited.
        if is_public(uri := tracked.project.store_uri(tracked.folder.root)):
            variables["MLFLOW_TRACKING_URI"] = uri
        return variables | {
            "MLFLOW_EXPERIMENT_NAME": tracked.project.name,
            "MLFLOW_RUN_ID": str(tracked.state.seen),
        }
    tracked.state.save(mirrored=True)
    if "MLFLOW_TRACKING_URI" in os.environ:  # without it, the trainer's own default is local
        variables["MLFLOW_TRACKING_URI"] = f"{SQLITE}{tracked.folder.work}/mlflow.db"
    return variables
