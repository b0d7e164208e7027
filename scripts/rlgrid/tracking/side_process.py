"""During an attempt, all that talks to a tracker runs in a side process, under a time limit."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from rlgrid import UserError
from rlgrid.credentials import is_public
from rlgrid.files import write_text
from rlgrid.tracking.projects import SQLITE
from rlgrid.tracking.sync_state import SyncState
from rlgrid.tracking.tracked_run import TrackedRun

# In seconds: before a trainer that logs by itself starts, and after an attempt that did not finish.
LONGEST_START, LONGEST_STOP = 30, 15


class Processes(Protocol):
    def start(
        self, command: list[str], cwd: Path, environ: dict[str, str], log: Path
    ) -> subprocess.Popen[bytes]: ...

    def kill(self) -> None: ...


# From a token and locks to hold, processes that die with their block, or with the runner.
Guard = Callable[[str, list[int]], AbstractContextManager[Processes]]


def end_signal(tracked: TrackedRun) -> Path:
    return tracked.files / f".{tracked.project.tracker}-may-end"


def error_log(tracked: TrackedRun) -> Path:
    return tracked.files / f"{tracked.project.tracker}.log"


@contextmanager
def side_process(runs: list[TrackedRun], guard: Guard) -> Iterator[dict[str, str]]:
    """For the seeds of one trainer's process, in one project. One that logs by itself is alone."""
    first, variables, follower = runs[0], {}, None
    with ExitStack() as stack:
        try:
            stack.callback(_tidy, first)
            tree = stack.enter_context(guard(os.urandom(8).hex(), []))
            for tracked in runs:
                _begin(tracked)
            variables = _variables(first, tree) if first.trainer_logs else {}
            if not first.project.offline:
                follower = _start(runs, tree, "follow")
        except (OSError, UserError) as error:
            for tracked in runs:
                print(f"{tracked.run}: not tracked in {tracked.project}: {error}", file=sys.stderr)
        yield {k: v for k, v in variables.items() if k not in first.run.trainer["environ"]}
        if follower:
            _await_last_rows(runs, follower)


def _await_last_rows(runs: list[TrackedRun], follower: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        end_signal(runs[0]).touch()
    project, has_trained = runs[0].project, any(each.folder.trained.exists() for each in runs)
    with suppress(subprocess.TimeoutExpired):
        follower.wait(project.timeout if has_trained else min(project.timeout, LONGEST_STOP))
    for tracked in runs:
        with suppress(OSError, UserError):
            if SyncState.read(tracked.state.path).done:
                continue
        advice = "`snakemake sync` sends the rest."
        print(f"{tracked.run}: {project} is behind. {advice}", file=sys.stderr)


def _tidy(tracked: TrackedRun) -> None:
    """Clusters have quotas of files."""
    with suppress(OSError):
        end_signal(tracked).unlink(missing_ok=True)
        if not error_log(tracked).stat().st_size:
            error_log(tracked).unlink()


def _begin(tracked: TrackedRun) -> None:
    if tracked.project.tracker == "wandb" and tracked.holds_the_metrics:
        _begin_wandb_log(tracked)
    tracked.state.save(done=None)
    end_signal(tracked).unlink(missing_ok=True)


def _begin_wandb_log(tracked: TrackedRun) -> None:
    from rlgrid.metrics.wandb_files import AWAITED, FETCHED, SUPERSEDED

    folder, trainer = tracked.folder, tracked.run.trainer
    (folder.work / FETCHED).unlink(missing_ok=True)
    if trainer["environ"].get("WANDB_RESUME") == "must":
        write_text(tracked.files / AWAITED, "")
    set_aside = folder.interrupted / f"attempt-{len(folder.read_attempts())}"
    if trainer["resume"] == "restart" or set_aside.exists():
        for part in tracked.files.glob("wandb/*run-*/run-*.wandb"):
            Path(f"{part}{SUPERSEDED}").touch()
        if not tracked.given_id:  # W&B drops the steps that a run repeats
            tracked.state.start_anew()


def _variables(tracked: TrackedRun, tree: Processes) -> dict[str, str]:
    if tracked.project.tracker == "mlflow":
        direct = not tracked.holds_the_metrics and _prepare(tracked, tree)
        return _for_mlflow(tracked, direct)
    if tracked.given_id:  # never offline, where it could not find the run that it has to resume
        return {"WANDB_DIR": str(tracked.files)}
    # Behind offline parts that are still to be sent, or the history would be out of order.
    online = not (tracked.project.offline or tracked.offline_parts()) and _prepare(tracked, tree)
    variables = {
        "WANDB_RUN_ID": tracked.id,
        "WANDB_RESUME": "allow",
        "WANDB_MODE": "online" if online else "offline",
        "WANDB_DIR": str(tracked.files),
        "WANDB__TRANSACTION_LOG_FLUSH_INTERVAL": "1",  # the seconds of rows that a kill may take
        "WANDB_PROJECT": tracked.project.name,
        "WANDB_ENTITY": tracked.project.entity,
        "WANDB_NAME": tracked.title,
        "WANDB_RUN_GROUP": tracked.group,
        "WANDB_TAGS": ",".join(tag.replace(",", " ") for tag in tracked.tags),
    }
    return {name: value for name, value in variables.items() if value}


def _for_mlflow(tracked: TrackedRun, direct: bool) -> dict[str, str]:
    # pydreamer and DreamerV3 look for the run whose tag `resume_id` has this value.
    variables = {"MLFLOW_RESUME_ID": tracked.id, "MLFLOW_RUN_NAME": tracked.title}
    if direct:
        # These may end up in a container's command. One with a password is inherited anyway.
        if is_public(uri := tracked.project.store(tracked.folder.root)):
            variables["MLFLOW_TRACKING_URI"] = uri
        return variables | {
            "MLFLOW_EXPERIMENT_NAME": tracked.project.name,
            "MLFLOW_RUN_ID": str(tracked.state.seen),
        }
    tracked.state.save(mirrored=True)
    if "MLFLOW_TRACKING_URI" in os.environ:  # without it, the trainer's own default is local
        variables["MLFLOW_TRACKING_URI"] = f"{SQLITE}{tracked.folder.work}/mlflow.db"
    return variables


def _prepare(tracked: TrackedRun, tree: Processes) -> bool:
    """Whether the tracker answers. A trainer that logs by itself would die if it did not."""
    process = _start([tracked], tree, "prepare")
    with suppress(subprocess.TimeoutExpired):
        process.wait(min(tracked.project.timeout, LONGEST_START))
    tree.kill()
    vars(tracked.state).update(vars(SyncState.read(tracked.state.path)))
    return process.returncode == 0


def _start(runs: list[TrackedRun], tree: Processes, task: str) -> subprocess.Popen[bytes]:
    first, ids = runs[0], [tracked.folder.id for tracked in runs]
    command = [sys.executable, "-P", "-m", "rlgrid.tracking", task, first.project.tracker, *ids]
    environ = {**os.environ, "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
    return tree.start(command, first.folder.root, environ, error_log(first))
