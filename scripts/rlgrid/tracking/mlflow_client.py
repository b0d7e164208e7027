"""Writing to MLflow."""

import logging
import os
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from rlgrid import UserError
from rlgrid.credentials import cause, is_public
from rlgrid.metrics import Row
from rlgrid.runs.command import as_text
from rlgrid.runs.records import Result
from rlgrid.tracking.projects import SERVERS, SQLITE, Project, out_of_reach
from rlgrid.tracking.sync_state import SyncState
from rlgrid.tracking.tracked_run import TrackedRun


def open_client(project: Project, root: Path) -> Any:
    """Which stores there are depends on MLflow's release and plugins, so it is asked."""
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    uri = project.store(root)
    try:
        return MlflowClient(uri)
    except Exception as error:
        if uri.startswith((SQLITE, *SERVERS)):
            raise
        key = "tracking.mlflow.uri" if project.uri else "MLFLOW_TRACKING_URI"
        advice = f"Set {key} to {SQLITE}results/mlflow.db, or to a server's http:// address"
        if uri.startswith("file:") and isinstance(error, MlflowException):
            insist = "To keep the folder, set MLFLOW_ALLOW_FILE_STORE=true"
            raise UserError(f"MLflow refuses a folder as its store. {advice}. {insist}.") from None
        raise UserError(f"MLflow cannot open its store ({cause(error)[:120]}). {advice}.") from None


def open_experiment(project: Project, root: Path) -> tuple[Any, str]:
    """A client, and the id of the experiment, which is made if need be."""
    uri, artifacts = project.store(root), None
    if uri.startswith(SQLITE):
        database = Path(uri.removeprefix(SQLITE))
        database.parent.mkdir(parents=True, exist_ok=True)
        artifacts = database.with_name("mlartifacts").as_uri()  # not in each process's own folder
    client = open_client(project, root)
    try:
        return client, _find(client, project) or client.create_experiment(project.name, artifacts)
    except MlflowException:
        if found := _find(client, project):  # another run was faster
            return client, found
        raise


def _find(client: Any, project: Project) -> str | None:
    experiment = client.get_experiment_by_name(project.name)
    if experiment and experiment.lifecycle_stage == "deleted":  # its name stays taken
        advice = "restore it, or name another in tracking.mlflow.experiment"
        raise UserError(f"the experiment {project.name} was deleted: {advice}.")
    return str(experiment.experiment_id) if experiment else None


def probe(project: Project, root: Path) -> None:
    uri = project.store(root)
    if uri.startswith((SQLITE, "file:")) and "AWS_BATCH_JOB_ID" in os.environ:
        raise UserError("a file ends with its Batch job: set tracking.mlflow.uri to a server.")
    if uri.startswith(SQLITE):  # a client would create the store
        return _try_writing(Path(uri.removeprefix(SQLITE)))
    _be_impatient(project)
    try:
        client = open_client(project, root)
        client.search_experiments(max_results=1)  # to the next question, any 404 means "none"
        _find(client, project)
    except MlflowException as error:
        if not uri.startswith("http"):
            raise
        raise UserError(_advice(uri, error)) from None


def _advice(uri: str, error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    if isinstance(error, OSError):
        return out_of_reach(uri, error, "send the runs from another machine with `snakemake sync`")
    keys = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
    return f"{uri} refuses the request ({cause(error)[:120]}): check the address, and set {keys}."


def _try_writing(database: Path) -> None:
    try:
        TemporaryFile(dir=next(filter(Path.exists, database.parents))).close()
        if database.exists():
            with closing(sqlite3.connect(database)) as connection:
                connection.executescript("BEGIN IMMEDIATE; CREATE TABLE probe (x); ROLLBACK")
    except (OSError, sqlite3.Error) as error:
        problem = f"{database} cannot be written ({getattr(error, 'strerror', error)})"
        raise UserError(f"{problem}: set tracking.mlflow.uri to a server or other file.") from None


def prepare(tracked: TrackedRun) -> None:
    Connection(tracked, tracked.project.timeout)


class Connection:
    def __init__(self, tracked: TrackedRun, patience: float) -> None:
        self._client = _open_run(tracked.project, tracked.state, tracked.title, tracked.folder.root)
        self._id = tracked.state.seen
        tags = {f"rlgrid.{key}": value for key, value in tracked.names.items()}
        tags |= {"rlgrid.env": tracked.run.env, "rlgrid.tags": ",".join(tracked.tags)}
        self._client.log_batch(self._id, tags=[RunTag(*tag) for tag in tags.items()])
        # A param cannot be set twice, so ours must not take a name from the trainer's own.
        prefix = "rlgrid." if tracked.trainer_logs else ""
        params = {
            _key(prefix + key): as_text(value)[:6000] for key, value in tracked.settings.items()
        }
        self._client.log_batch(self._id, params=[Param(*param) for param in params.items()])
        self._client.update_run(self._id, status="RUNNING", name=tracked.title)

    def send(self, rows: list[Row]) -> None:
        now = round(1000 * time.time())
        metrics = [Metric(_key(k), v, now, step) for step, row in rows for k, v in row.items()]
        self._client.log_batch(self._id, metrics=metrics)

    def close(self, result: Result | None, failed: bool) -> None:
        if result and result.score is not None:
            self.send([Row(result.steps, {"score": result.score, "train_seconds": result.seconds})])
        status = "FINISHED" if result else "FAILED" if failed else "KILLED"
        # The client's `set_terminated` would print the address, password and all.
        self._client.update_run(self._id, status=status)


def upload_report(
    project: Project, state: SyncState, name: str, files: list[Path], root: Path
) -> None:
    client = _open_run(project, state, name, root)
    for path in files:
        client.log_artifact(state.seen, str(path), "figures" if path.suffix == ".png" else None)
    client.update_run(state.seen, status="FINISHED")


def _open_run(project: Project, state: SyncState, name: str, root: Path) -> Any:
    """MLflow mints its own ids, so ours is a tag: a lost answer then makes no second run."""
    _be_impatient(project)
    state.save()
    client, experiment = open_experiment(project, root)
    found = client.search_runs([experiment], f"tags.resume_id = '{state.id}'", max_results=1)
    run = found[0] if found else client.create_run(experiment, None, {"resume_id": state.id}, name)
    if state.seen != run.info.run_id:  # it is new, or the one before was deleted
        uri, url = project.store(root).rstrip("/"), None
        if uri.startswith("http") and is_public(uri):
            url = f"{uri}/#/experiments/{experiment}/runs/{run.info.run_id}"
        state.ledger.cut(0)
        state.save(seen=run.info.run_id, url=url)
    return client


def _be_impatient(project: Project) -> None:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", str(max(1, round(project.timeout / 3))))
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")


def _key(name: str) -> str:
    """MLflow takes only names that would do as a relative path."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:240].split("/")
    return "/".join(re.sub(r"^\.+", "_", part) or "_" for part in parts)
