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
from rlgrid.metrics import LoggedRow
from rlgrid.runs.command import as_text
from rlgrid.runs.records import Result
from rlgrid.tracking.projects import SERVERS, SQLITE, Project, unreachable_message
from rlgrid.tracking.sync_state import SyncState
from rlgrid.tracking.tracked_run import TrackedRun


def open_client(project: Project, root: Path) -> Any:
    """Open the store, or say how to name another. Which kinds work depends on MLflow's plugins."""
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    uri = project.store_uri(root)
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
    """Return a client and the id of the project's experiment, which is created if need be."""
    uri = project.store_uri(root)
    artifacts = None
    if uri.startswith(SQLITE):
        database = Path(uri.removeprefix(SQLITE))
        database.parent.mkdir(parents=True, exist_ok=True)
        artifacts = database.with_name("mlartifacts").as_uri()  # not in each process's own folder
    client = open_client(project, root)
    try:
        found = _find_experiment(client, project)
        return client, found or client.create_experiment(project.name, artifacts)
    except MlflowException:
        if found := _find_experiment(client, project):  # another run was faster
            return client, found
        raise


def _find_experiment(client: Any, project: Project) -> str | None:
    experiment = client.get_experiment_by_name(project.name)
    if experiment and experiment.lifecycle_stage == "deleted":  # its name stays taken
        advice = "restore it, or name another in tracking.mlflow.experiment"
        raise UserError(f"the experiment {project.name} was deleted: {advice}.")
    return str(experiment.experiment_id) if experiment else None


def probe(project: Project, root: Path) -> None:
    """Raise a UserError if a job on this machine could not use the store. Create nothing."""
    uri = project.store_uri(root)
    if uri.startswith((SQLITE, "file:")) and "AWS_BATCH_JOB_ID" in os.environ:
        raise UserError("a file ends with its Batch job: set tracking.mlflow.uri to a server.")
    if uri.startswith(SQLITE):  # a client would create the store
        _check_writable(Path(uri.removeprefix(SQLITE)))
        return
    _shorten_timeouts(project)
    try:
        client = open_client(project, root)
        client.search_experiments(max_results=1)  # fails on a 404, which the next call hides
        _find_experiment(client, project)
    except MlflowException as error:
        if not uri.startswith("http"):
            raise
        raise UserError(_server_error_message(uri, error)) from None


def _server_error_message(uri: str, error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    if isinstance(error, OSError):
        advice = "send the runs from another machine with `snakemake sync`"
        return unreachable_message(uri, error, advice)
    keys = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
    return f"{uri} refuses the request ({cause(error)[:120]}): check the address, and set {keys}."


def _check_writable(database: Path) -> None:
    try:
        TemporaryFile(dir=next(filter(Path.exists, database.parents))).close()
        if database.exists():
            with closing(sqlite3.connect(database)) as connection:
                connection.executescript("BEGIN IMMEDIATE; CREATE TABLE probe (x); ROLLBACK")
    except (OSError, sqlite3.Error) as error:
        problem = f"{database} cannot be written ({getattr(error, 'strerror', error)})"
        raise UserError(f"{problem}: set tracking.mlflow.uri to a server or other file.") from None


def prepare(tracked: TrackedRun) -> None:
    """Create the MLflow run, so that a trainer that logs by itself can be given its id."""
    Connection(tracked, tracked.project.timeout)


class Connection:
    """An open MLflow run. Opening it sends the run's tags and params."""

    def __init__(self, tracked: TrackedRun, upload_timeout: float) -> None:
        self._client = _open_run(tracked.project, tracked.state, tracked.title, tracked.folder.root)
        self._id = tracked.state.seen
        tags = {f"rlgrid.{key}": value for key, value in tracked.names.items()}
        tags |= {"rlgrid.env": tracked.run.env, "rlgrid.tags": ",".join(tracked.tags)}
        self._client.log_batch(self._id, tags=[RunTag(*tag) for tag in tags.items()])
        # A param cannot be set twice, so ours must not take a name from the trainer's own.
        prefix = "rlgrid." if tracked.trainer_logs_itself else ""
        params = {_key(prefix + name): as_text(v)[:6000] for name, v in tracked.settings.items()}
        self._client.log_batch(self._id, params=[Param(*param) for param in params.items()])
        self._client.update_run(self._id, status="RUNNING", name=tracked.title)

    def send(self, rows: list[LoggedRow]) -> None:
        now = round(1000 * time.time())
        metrics = [Metric(_key(k), v, now, step) for step, row in rows for k, v in row.items()]
        self._client.log_batch(self._id, metrics=metrics)

    def close(self, result: Result | None, failed: bool) -> None:
        if result and result.score is not None:
            scores = {"score": result.score, "train_seconds": result.seconds}
            self.send([LoggedRow(result.steps, scores)])
        unfinished = "FAILED" if failed else "KILLED"
        # The client's `set_terminated` would print the address, password and all.
        self._client.update_run(self._id, status="FINISHED" if result else unfinished)


def upload_report(
    project: Project, state: SyncState, name: str, files: list[Path], root: Path
) -> None:
    client = _open_run(project, state, name, root)
    for path in files:
        client.log_artifact(state.seen, str(path), "figures" if path.suffix == ".png" else None)
    client.update_run(state.seen, status="FINISHED")


def _open_run(project: Project, state: SyncState, name: str, root: Path) -> Any:
    """Find or create the MLflow run, store its id in `state.seen`, and return a client."""
    _shorten_timeouts(project)
    state.save()
    client, experiment = open_experiment(project, root)
    # MLflow picks its own ids, so ours is a tag, by which a retry finds a run whose answer was lost
    found = client.search_runs([experiment], f"tags.resume_id = '{state.id}'", max_results=1)
    run = found[0] if found else client.create_run(experiment, None, {"resume_id": state.id}, name)
    if state.seen != run.info.run_id:  # it is new, or the one before was deleted
        uri = project.store_uri(root).rstrip("/")
        url = None
        if uri.startswith("http") and is_public(uri):
            url = f"{uri}/#/experiments/{experiment}/runs/{run.info.run_id}"
        state.set_sent_count(0)
        state.save(seen=run.info.run_id, url=url)
    return client


def _shorten_timeouts(project: Project) -> None:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", str(max(1, round(project.timeout / 3))))
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")


def _key(name: str) -> str:
    """Return a name that MLflow accepts, which is one that would do as a relative path."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:240].split("/")
    return "/".join(re.sub(r"^\.+", "_", part) or "_" for part in parts)
