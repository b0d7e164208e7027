"""Setting up an attempt of a trainer that calls W&B's or MLflow's client itself."""

import os
from collections.abc import Callable
from pathlib import Path

from rlgrid.credentials import is_public
from rlgrid.files import write_text
from rlgrid.tracking.projects import SQLITE
from rlgrid.tracking.tracked_run import TrackedRun


def begin_wandb_log(tracked: TrackedRun) -> None:
    """Prepare the W&B files on which the run is scored for a new attempt.

    If the attempt starts over, the earlier files no longer count, and the run gets a new id.
    """
    from rlgrid.metrics.formats.wandb_files import AWAITED, FETCHED, SUPERSEDED

    folder, trainer = tracked.folder, tracked.run.trainer
    (folder.work / FETCHED).unlink(missing_ok=True)
    if trainer["environ"].get("WANDB_RESUME") == "must":
        write_text(tracked.tracking_dir / AWAITED, "")
    set_aside = folder.interrupted / f"attempt-{len(folder.read_attempts())}"
    if trainer["resume"] == "restart" or set_aside.exists():
        for part in tracked.tracking_dir.glob("wandb/*run-*/run-*.wandb"):
            Path(f"{part}{SUPERSEDED}").touch()
        if not tracked.fixed_id:  # W&B drops the steps that a run repeats
            tracked.state.start_new_run()


def variables_for(tracked: TrackedRun, tracker_answers: Callable[[], bool]) -> dict[str, str]:
    """Return the variables that point the trainer's client at its run in the tracker.

    If the tracker does not answer, the client logs to files instead, or the trainer would crash.
    """
    if tracked.project.tracker == "mlflow":
        return _mlflow_variables(tracked, tracker_answers)
    return _wandb_variables(tracked, tracker_answers)


def _wandb_variables(tracked: TrackedRun, tracker_answers: Callable[[], bool]) -> dict[str, str]:
    if tracked.fixed_id:  # never offline, where it could not find the run that it has to resume
        return {"WANDB_DIR": str(tracked.tracking_dir)}
    # While offline parts are unsent, logging online would put the history out of order.
    offline = tracked.project.offline or tracked.offline_parts() or not tracker_answers()
    variables = {
        "WANDB_RUN_ID": tracked.id,
        "WANDB_RESUME": "allow",
        "WANDB_MODE": "offline" if offline else "online",
        "WANDB_DIR": str(tracked.tracking_dir),
        "WANDB__TRANSACTION_LOG_FLUSH_INTERVAL": "1",  # the seconds of rows that a kill may take
        "WANDB_PROJECT": tracked.project.name,
        "WANDB_ENTITY": tracked.project.entity,
        "WANDB_NAME": tracked.title,
        "WANDB_RUN_GROUP": tracked.group,
        "WANDB_TAGS": ",".join(tag.replace(",", " ") for tag in tracked.tags),
    }
    return {name: value for name, value in variables.items() if value}


def _mlflow_variables(tracked: TrackedRun, tracker_answers: Callable[[], bool]) -> dict[str, str]:
    direct = not tracked.is_scored_on_tracker_log and tracker_answers()
    # pydreamer and DreamerV3 look for the run whose tag `resume_id` has this value.
    variables = {"MLFLOW_RESUME_ID": tracked.id, "MLFLOW_RUN_NAME": tracked.title}
    if direct:
        # These may end up in a container's command. An address with a password is inherited.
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
