"""The runner's part. All that talks to a tracker runs in a side process, under a time limit."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.files import write_text
from rlgrid.runner.processes import GuardedTree
from rlgrid.tracking.copy import Copy
from rlgrid.tracking.places import SQLITE
from rlgrid.tracking.record import Record
from rlgrid.tracking.secrets import without_secrets

# In seconds: before a trainer that logs by itself starts, and after an attempt that did not finish.
LONGEST_START, LONGEST_STOP = 30, 15


def end_signal(copy: Copy) -> Path:
    return copy.files / f".{copy.place.tracker}-may-end"


@contextmanager
def beside_trainer(copy: Copy) -> Iterator[dict[str, str]]:
    variables, follower = {}, None
    with ExitStack() as stack:
        try:
            tree = stack.enter_context(GuardedTree(os.urandom(8).hex(), []))
            stack.callback(tree.kill)
            _begin(copy)
            variables = _variables(copy, tree) if copy.trainer_logs else {}
            if not copy.place.offline:
                follower = _start(copy, tree, "follow")
        except (OSError, UserError) as error:
            print(f"{copy.run}: not tracked in {copy.place}: {error}", file=sys.stderr)
        yield {k: v for k, v in variables.items() if k not in copy.run.trainer["environ"]}
        if follower:
            with suppress(OSError):
                end_signal(copy).touch()
            limit = copy.place.timeout if copy.folder.trained.exists() else LONGEST_STOP
            if not _succeeds(follower, min(limit, copy.place.timeout)):
                advice = "`snakemake sync` sends the rest."
                print(f"{copy.run}: {copy.place} is behind. {advice}", file=sys.stderr)


def _begin(copy: Copy) -> None:
    record = copy.record
    if copy.place.tracker == "wandb" and copy.holds_the_metrics:
        _begin_wandb_log(copy)
    record.save(done=None)
    end_signal(copy).unlink(missing_ok=True)


def _begin_wandb_log(copy: Copy) -> None:
    from rlgrid.metrics.wandb_files import AWAITED, FETCHED, SUPERSEDED

    folder, trainer = copy.folder, copy.run.trainer
    (folder.work / FETCHED).unlink(missing_ok=True)
    if trainer["environ"].get("WANDB_RESUME") == "must":
        write_text(copy.files / AWAITED, "")
    set_aside = folder.interrupted / f"attempt-{len(folder.read_attempts())}"
    if trainer["resume"] == "restart" or set_aside.exists():
        for part in copy.files.glob("wandb/*run-*/run-*.wandb"):
            Path(f"{part}{SUPERSEDED}").touch()
        if not copy.given_id:  # W&B drops the steps that a run repeats
            copy.record.start_anew()


def _variables(copy: Copy, tree: GuardedTree) -> dict[str, str]:
    if copy.place.tracker == "mlflow":
        return _for_mlflow(copy, direct=not copy.holds_the_metrics and _prepare(copy, tree))
    if copy.given_id:  # never offline, where it could not find the run that it has to resume
        return {"WANDB_DIR": str(copy.files)}
    # Behind offline parts that are still to be sent, or the history would be out of order.
    online = not (copy.place.offline or copy.offline_parts()) and _prepare(copy, tree)
    variables = {
        "WANDB_RUN_ID": copy.id,
        "WANDB_RESUME": "allow",
        "WANDB_MODE": "online" if online else "offline",
        "WANDB_DIR": str(copy.files),
        "WANDB__TRANSACTION_LOG_FLUSH_INTERVAL": "1",  # the seconds of rows that a kill may take
        "WANDB_PROJECT": copy.place.project,
        "WANDB_ENTITY": copy.place.entity,
        "WANDB_NAME": copy.title,
        "WANDB_RUN_GROUP": copy.group,
        "WANDB_TAGS": ",".join(tag.replace(",", " ") for tag in copy.tags),
    }
    return {name: value for name, value in variables.items() if value}


def _for_mlflow(copy: Copy, direct: bool) -> dict[str, str]:
    # pydreamer and DreamerV3 look for the run whose tag `resume_id` has this value.
    variables = {"MLFLOW_RESUME_ID": copy.id, "MLFLOW_RUN_NAME": copy.title}
    if direct:
        # These may end up in a container's command. One with a password is inherited anyway.
        if (uri := copy.place.store(copy.folder.root)) == without_secrets(uri):
            variables["MLFLOW_TRACKING_URI"] = uri
        return variables | {
            "MLFLOW_EXPERIMENT_NAME": copy.place.project,
            "MLFLOW_RUN_ID": str(copy.record.seen),
        }
    copy.record.save(mirrored=True)
    if "MLFLOW_TRACKING_URI" in os.environ:  # without it, the trainer's own default is local
        variables["MLFLOW_TRACKING_URI"] = f"{SQLITE}{copy.folder.work}/mlflow.db"
    return variables


def _prepare(copy: Copy, tree: GuardedTree) -> bool:
    """Whether the tracker answers. A trainer that logs by itself would die if it did not."""
    answered = _succeeds(_start(copy, tree, "prepare"), min(copy.place.timeout, LONGEST_START))
    tree.kill()
    vars(copy.record).update(vars(Record.read(copy.record.path)))
    return answered


def _start(copy: Copy, tree: GuardedTree, task: str) -> subprocess.Popen[bytes]:
    tracker = copy.place.tracker
    command = [sys.executable, "-P", "-m", "rlgrid.tracking", task, tracker, copy.folder.id]
    environ = {**os.environ, "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
    return tree.start(command, copy.folder.root, environ, copy.files / f"{tracker}.log")


def _succeeds(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        return process.wait(seconds) == 0
    return False
