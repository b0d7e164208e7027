"""The projects to which a study's `tracking` sends its runs."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlgrid.credentials import cause
from rlgrid.runs.job_folder import RESULTS
from rlgrid.tracking.sync_state import short_hash

# Each tracker's title, by its key under `tracking`. Its client is the module KEY_client.py.
# They finish sending a run in this order, since MLflow may need rows that are fetched from W&B.
TRACKERS = {"wandb": "W&B", "mlflow": "MLflow"}
SQLITE = "sqlite:///"
SERVERS = ("http:", "https:", "databricks", "postgresql", "mysql", "mssql")


@dataclass(frozen=True)
class Project:
    """A place in one tracker to which runs are sent, and the settings for reaching it."""

    tracker: str
    name: str  # MLflow calls it an experiment
    entity: str | None
    uri: str | None
    offline: bool
    timeout: float

    def __str__(self) -> str:
        return TRACKERS[self.tracker]

    def state_path(self, folder: Path) -> Path:
        """Return this project's SyncState file. Studies may send one run to different projects."""
        return folder / f"{self.tracker}-{short_hash(self.name, self.entity, self.uri)[:8]}.json"

    def store_uri(self, root: Path) -> str:
        """Return MLflow's address, with paths made absolute. It may hold a password."""
        if self.tracker != "mlflow":
            return ""
        uri = self.uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{RESULTS}/mlflow.db"
        if uri.startswith(SQLITE):
            return f"{SQLITE}{root / uri.removeprefix(SQLITE)}"
        # An address with a scheme stays as it is. A bare path, or `file:RELATIVE`, starts at root.
        path = re.sub(r"^file:(?!/)", "", uri)
        return uri if re.match(r"[\w+.-]+:|databricks$", path) else (root / path).as_uri()


def projects(tracking: Mapping[str, Mapping[str, Any]], study: str) -> list[Project]:
    """Return a project for each tracker in `tracking`. Its name defaults to the study's."""
    offline = os.environ.get("WANDB_MODE") in ("offline", "dryrun")
    default = re.sub(r"[/\\#?%:]", "-", study)[:128]
    return [
        Project(
            tracker,
            name=given.get("project") or given.get("experiment") or default,
            entity=given.get("entity"),
            uri=given.get("uri"),
            offline=tracker == "wandb" and (offline or given.get("offline", False)),
            timeout=given.get("timeout", 60.0),
        )
        for tracker, given in tracking.items()
    ]


def unreachable_message(address: str, error: Any, alternative: str) -> str:
    problem = f"{address} is out of reach from this machine ({cause(error)[:120]})"
    return f"{problem}: check the address and any proxy, or {alternative}."
