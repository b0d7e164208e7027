"""One run in one tracker: where it goes, who sends it, and what it is called there."""

import os
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.credentials import Secrets, hide_obvious_secrets, masked
from rlgrid.nested import flatten
from rlgrid.runs.command import fill, param_values, placeholders
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run, canonical
from rlgrid.tracking.projects import TRACKERS, Project, projects
from rlgrid.tracking.sync_state import SyncState, short_hash

HEADER_BYTES = 7  # all that a kill may leave of an offline part, which the client then rejects


@dataclass(frozen=True)
class TrackedRun:
    run: Run
    folder: RunFolder
    project: Project
    fixed_id: str | None = None  # WANDB_RUN_ID in the trainer's `environ`, as for adopted runs

    @cached_property
    def state(self) -> SyncState:
        return SyncState.read(self.project.state_path(self.folder.tracking))

    @property
    def id(self) -> str:
        return self.fixed_id or self.state.id

    @property
    def is_scored_on_tracker_log(self) -> bool:
        """Whether the run is scored on what the trainer logs with this tracker's client."""
        return bool(self.run.trainer["metrics"]["format"] == self.project.tracker)

    @property
    def trainer_logs_itself(self) -> bool:
        declared = self.project.tracker in self.run.trainer["logs_to"]
        return declared or self.is_scored_on_tracker_log or bool(self.fixed_id)

    @property
    def mirrored(self) -> bool:
        """Whether rlgrid sends the rows, rather than the trainer's own client.

        It does if the trainer does not log to this tracker, or logs to an MLflow store in work/.
        """
        is_mlflow = self.project.tracker == "mlflow"
        logs_locally = is_mlflow and (self.is_scored_on_tracker_log or self.state.mirrored)
        return logs_locally or not self.trainer_logs_itself

    @property
    def group(self) -> str:
        return f"{self.run.env}/{hide_obvious_secrets(self.run.label)}"[:128]

    @property
    def title(self) -> str:
        return f"{self.group[:100]}/{self.run.seed}"

    @property
    def tags(self) -> list[str]:
        return list(dict.fromkeys(tag[:64] for tag in self.run.tags))

    @property
    def names(self) -> dict[str, str]:
        """The run's study, model, group and id, which can change while the run stays the same."""
        model = hide_obvious_secrets(self.run.label)
        return {"study": self.run.study, "model": model, "group": self.group, "run": self.run.id}

    @property
    def settings(self) -> dict[str, Any]:
        """The run's fixed settings, without its command, its `environ` and any secret params."""
        run = self.run
        main = {"env": run.env, "algo": run.algo, "seed": run.seed, "steps": run.steps}
        params = canonical(run.params)
        hide = Secrets().hide
        shown = flatten(masked(params), "params.")
        return main | {
            name: value
            for name, value in flatten(params, "params.").items()
            if str(value) == hide(str(shown[name]))  # hiding secrets has changed nothing
        }

    def offline_parts(self) -> list[Path]:
        """Return the unsent files that the trainer's W&B client wrote offline, oldest first."""
        return [
            part
            for part in sorted(self.folder.tracking.glob("wandb/offline-run-*/run-*.wandb"))
            if part.stat().st_size > HEADER_BYTES and not Path(f"{part}.synced").exists()
        ]

    def fingerprint(self) -> str:
        """Return a hash that changes whenever there is something new to send."""
        attempts = [(attempt.token, attempt.outcome) for attempt in self.folder.read_attempts()]
        scoring = self.run.trainer["metrics"], self.run.min_progress
        store_uri = self.project.store_uri(self.folder.root)
        return short_hash(attempts, scoring, self.tags, self.names, store_uri)


def tracked_runs(run: Run, folder: RunFolder, training: bool = False) -> list[TrackedRun]:
    """Return a TrackedRun for each tracker to which the run goes.

    With `training`, a run that is scored on its W&B log gets an offline one even if W&B is off.
    """
    found = {p.tracker: TrackedRun(run, folder, p) for p in projects(run.tracking, run.study)}
    id = _trainer_variable(run, "WANDB_RUN_ID")
    entity = _trainer_variable(run, "WANDB_ENTITY")
    name = _trainer_variable(run, "WANDB_PROJECT")
    scored_on_wandb = run.trainer["metrics"]["format"] == "wandb"
    uses_wandb = "wandb" in found or (scored_on_wandb and name)
    if uses_wandb and (id or name):  # the trainer's `environ` wins over `tracking.wandb`
        own = {key: value for key, value in [("entity", entity), ("project", name)] if value}
        (project,) = projects({"wandb": run.tracking.get("wandb", {}) | own}, run.study)
        found["wandb"] = TrackedRun(run, folder, project, id)
    if os.environ.get("WANDB_MODE") == "disabled":
        found.pop("wandb", None)
    if training and scored_on_wandb and "wandb" not in found:
        (project,) = projects({"wandb": {"offline": True}}, run.study)
        found["wandb"] = TrackedRun(run, folder, project)
    return [found[tracker] for tracker in TRACKERS if tracker in found]


def client_for(project: Project) -> Any:
    """Return the tracker's module, with `Connection`, `prepare`, `probe` and `upload_report`."""
    require_client(project)
    return import_module(f"{__package__}.{project.tracker}_client")


def require_client(project: Project) -> None:
    if not find_spec(project.tracker):
        how = "with its extra `mlflow`" if project.tracker == "mlflow" else "again"
        raise UserError(f"{project} is not installed: install rlgrid {how}.")


def _trainer_variable(run: Run, name: str) -> str | None:
    """Fill in a variable of the trainer's `environ`. None if unset, or only a job could fill it."""
    template = run.trainer["environ"].get(name, "")
    values = param_values(run.params) | vars(run) | {"run_id": run.hash}
    if template and set(placeholders(template)) <= set(values):
        return fill(template, values)
    return None
