"""Finding mistakes in `tracking` before anything trains. None of this uses the network."""

from pathlib import Path

from rlgrid.credentials import cause
from rlgrid.runs.folder import RunFolder
from rlgrid.study import Study
from rlgrid.terminal import errors
from rlgrid.tracking.projects import SERVERS, SQLITE, Project
from rlgrid.tracking.tracked_run import client_for, require_client, tracked_runs


def check_tracking(study: Study) -> None:
    """Warn if there is no W&B login, and raise a UserError if MLflow's store cannot be used."""
    root = Path.cwd()
    one_run_per_trainer = {run.trainer["name"]: run for run in study.runs}.values()
    projects = {
        tracked.project.tracker: tracked.project
        for run in one_run_per_trainer
        for tracked in tracked_runs(run, RunFolder(root, run.id))
    }
    project = projects.get("wandb")
    if project and not project.offline:
        try:
            client_for(project).require_login()
        except Exception as error:  # only a warning, since Batch jobs get their key elsewhere
            errors.print(f"On this machine, {cause(error)}", style="yellow")
    if project := projects.get("mlflow"):
        try:
            _check_mlflow(project, root)
        except Exception as error:
            raise study.source.error(["tracking", "mlflow"], cause(error)) from None


def _check_mlflow(project: Project, root: Path) -> None:
    require_client(project)
    uri = project.store_uri(root)
    is_new_database = uri.startswith(SQLITE) and not Path(uri.removeprefix(SQLITE)).exists()
    if is_new_database or uri.startswith("file:"):
        # Create it now, or jobs would race to make the tables, or each make its own experiment.
        client_for(project).open_experiment(project, root)
    elif not uri.startswith((SQLITE, *SERVERS)):
        client_for(project).open_client(project, root)  # raises if MLflow knows no such store
