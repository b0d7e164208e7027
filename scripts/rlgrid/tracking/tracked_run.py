"""One run in one tracker: where it goes, who sends it, and what it is called there."""

import os
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.credentials import Secrets, masked, without_evident
from rlgrid.nested import flatten
from rlgrid.runs.command import fill, param_values, placeholders
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run, canonical
from rlgrid.tracking.projects import Project, projects
from rlgrid.tracking.sync_state import SyncState, short_hash, tracking_folder

HEADER_BYTES = 7  # all that a kill may leave of an offline part, which the client then rejects


@dataclass(frozen=True)
class TrackedRun:
    run: Run
    folder: RunFolder
    project: Project
    given_id: str | None = None  # from the trainer's `environ`, as that of an adopted run

    @cached_property
    def state(self) -> SyncState:
        return SyncState.read(self.project.state_in(self.files))

    @property
    def id(self) -> str:
        return self.given_id or self.state.id

    @property
    def files(self) -> Path:
        return tracking_folder(self.folder)

    @property
    def holds_the_metrics(self) -> bool:
        """Whether the run is scored on what the trainer logs with this tracker's client."""
        return bool(self.run.trainer["metrics"]["format"] == self.project.tracker)

    @property
    def trainer_logs(self) -> bool:
        by_itself = self.project.tracker in self.run.trainer["logs_to"]
        return by_itself or self.holds_the_metrics or bool(self.given_id)

    @property
    def mirrored(self) -> bool:
        """MLflow's client raises in an outage, so metrics that are scored stay in work/."""
        if self.project.tracker == "mlflow" and (self.holds_the_metrics or self.state.mirrored):
            return True
        return not self.trainer_logs

    @property
    def group(self) -> str:
        return f"{self.run.env}/{without_evident(self.run.label)}"[:128]

    @property
    def title(self) -> str:
        return f"{self.group[:100]}/{self.run.seed}"

    @property
    def tags(self) -> list[str]:
        return list(dict.fromkeys(tag[:64] for tag in self.run.tags))

    @property
    def names(self) -> dict[str, str]:
        """These can change while the run stays the same."""
        run, model = self.run, without_evident(self.run.label)
        return {"study": run.study, "model": model, "group": self.group, "run": run.id}

    @property
    def settings(self) -> dict[str, Any]:
        """These cannot. The trainer's command and `environ` stay out, as do secret params."""
        run = self.run
        main = {"env": run.env, "algo": run.algo, "seed": run.seed, "steps": run.steps}
        params, hide = canonical(run.params), Secrets().hide
        shown = flatten(masked(params), "params.")
        return main | {
            name: value
            for name, value in flatten(params, "params.").items()
            if str(value) == hide(str(shown[name]))
        }

    def offline_parts(self) -> list[Path]:
        """What the trainer's W&B client has logged offline and not yet sent, oldest first."""
        return [
            part
            for part in sorted(self.files.glob("wandb/offline-run-*/run-*.wandb"))
            if part.stat().st_size > HEADER_BYTES and not Path(f"{part}.synced").exists()
        ]

    def fingerprint(self) -> str:
        """Changes whenever the tracker has something new to learn."""
        attempts = [(attempt.token, attempt.outcome) for attempt in self.folder.read_attempts()]
        scoring = self.run.trainer["metrics"], self.run.min_progress
        store = self.project.store(self.folder.root)
        return short_hash(attempts, scoring, self.tags, self.names, store)


def tracked_runs(run: Run, folder: RunFolder, training: bool = False) -> list[TrackedRun]:
    """While `training`, a trainer that is scored on its W&B log keeps one, even for no server."""
    found = {p.tracker: TrackedRun(run, folder, p) for p in projects(run.tracking, run.study)}
    id, entity, name = (_environ(run, f"WANDB_{key}") for key in ("RUN_ID", "ENTITY", "PROJECT"))
    scored_there = run.trainer["metrics"]["format"] == "wandb"
    if (id or name) and ("wandb" in found or (scored_there and name)):
        own = {key: value for key, value in [("entity", entity), ("project", name)] if value}
        (project,) = projects({"wandb": run.tracking.get("wandb", {}) | own}, run.study)
        found["wandb"] = TrackedRun(run, folder, project, id)
    if os.environ.get("WANDB_MODE") == "disabled":
        found.pop("wandb", None)
    if training and scored_there and "wandb" not in found:
        (project,) = projects({"wandb": {"offline": True}}, run.study)
        found["wandb"] = TrackedRun(run, folder, project)
    return [found[name] for name in ("wandb", "mlflow") if name in found]


def client_for(project: Project) -> Any:
    """The tracker's module. Both have `Connection`, `prepare`, `probe` and `upload_report`."""
    require_client(project)
    return import_module(f"{__package__}.{project.tracker}_client")


def require_client(project: Project) -> None:
    if not find_spec(project.tracker):
        extra = " with its extra `mlflow`" if project.tracker == "mlflow" else " again"
        raise UserError(f"{project} is not installed: install rlgrid{extra}.")


def _environ(run: Run, name: str) -> str | None:
    template = run.trainer["environ"].get(name, "")
    values = param_values(run.params) | vars(run) | {"run_id": run.hash}
    if template and set(placeholders(template)) <= set(values):
        return fill(template, values)
    return None
