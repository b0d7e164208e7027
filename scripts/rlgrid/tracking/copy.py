"""One run in one tracker: where it goes, who sends it, and what it is called there."""

import os
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from rlgrid.nested import flatten
from rlgrid.runs.command import fill, param_values, placeholders
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run, canonical
from rlgrid.tracking.places import Place, places
from rlgrid.tracking.record import Record, digest, tracking_folder

HEADER_BYTES = 7  # all that a kill may leave of an offline part, which the client then rejects


@dataclass(frozen=True)
class Copy:
    run: Run
    folder: RunFolder
    place: Place
    given_id: str | None = None  # from the trainer's `environ`, as that of an adopted run

    @cached_property
    def record(self) -> Record:
        return Record.read(self.place.record_in(self.files))

    @property
    def id(self) -> str:
        return self.given_id or self.record.id

    @property
    def files(self) -> Path:
        return tracking_folder(self.folder)

    @property
    def holds_the_metrics(self) -> bool:
        """Whether the run is scored on what the trainer logs with this tracker's client."""
        return bool(self.run.trainer["metrics"]["format"] == self.place.tracker)

    @property
    def trainer_logs(self) -> bool:
        by_itself = self.place.tracker in self.run.trainer["logs_to"]
        return by_itself or self.holds_the_metrics or bool(self.given_id)

    @property
    def mirrored(self) -> bool:
        """MLflow's client raises in an outage, so metrics that are scored stay in work/."""
        if self.place.tracker == "mlflow" and (self.holds_the_metrics or self.record.mirrored):
            return True
        return not self.trainer_logs

    @property
    def group(self) -> str:
        return f"{self.run.env}/{self.run.label}"[:128]

    @property
    def title(self) -> str:
        return f"{self.group[:100]}/{self.run.seed}"

    @property
    def tags(self) -> list[str]:
        return list(dict.fromkeys(tag[:64] for tag in self.run.tags))

    @property
    def names(self) -> dict[str, str]:
        """These can change while the run stays the same."""
        run = self.run
        return {"study": run.study, "model": run.label, "group": self.group, "run": run.id}

    @property
    def settings(self) -> dict[str, Any]:
        """These cannot. The trainer's command and `environ` stay out: they may hold secrets."""
        run = self.run
        main = {"env": run.env, "algo": run.algo, "seed": run.seed, "steps": run.steps}
        return main | flatten(canonical(run.params), "params.")

    def offline_parts(self) -> list[Path]:
        """What the trainer's W&B client has logged offline and not yet sent, oldest first."""
        return [
            part
            for part in sorted(self.files.glob("wandb/offline-run-*/run-*.wandb"))
            if part.stat().st_size > HEADER_BYTES and not Path(f"{part}.synced").exists()
        ]

    def state(self) -> str:
        """Changes whenever the tracker has something new to learn."""
        attempts = [(attempt.token, attempt.outcome) for attempt in self.folder.read_attempts()]
        scoring = self.run.trainer["metrics"], self.run.min_progress
        return digest(attempts, scoring, self.tags, self.names, self.place.store(self.folder.root))


def copies(run: Run, folder: RunFolder, training: bool = False) -> list[Copy]:
    """While `training`, a trainer that is scored on its W&B log keeps one, even for no server."""
    found = {p.tracker: Copy(run, folder, p) for p in places(run.tracking, run.study)}
    id, entity, project = (_environ(run, f"WANDB_{key}") for key in ("RUN_ID", "ENTITY", "PROJECT"))
    scored_there = run.trainer["metrics"]["format"] == "wandb"
    if (id or project) and ("wandb" in found or (scored_there and project)):
        own = {key: value for key, value in [("entity", entity), ("project", project)] if value}
        (place,) = places({"wandb": run.tracking.get("wandb", {}) | own}, run.study)
        found["wandb"] = Copy(run, folder, place, id)
    if os.environ.get("WANDB_MODE") == "disabled":
        found.pop("wandb", None)
    if training and scored_there and "wandb" not in found:
        found["wandb"] = Copy(run, folder, *places({"wandb": {"offline": True}}, run.study))
    return [found[name] for name in ("wandb", "mlflow") if name in found]


def client_for(place: Place) -> Any:
    """The tracker's module. Both have `Connection`, `prepare` and `upload_report`."""
    return import_module(f"{__package__}.{place.tracker}_client")


def _environ(run: Run, name: str) -> str | None:
    template = run.trainer["environ"].get(name, "")
    values = param_values(run.params) | vars(run) | {"run_id": run.hash}
    if template and set(placeholders(template)) <= set(values):
        return fill(template, values)
    return None
