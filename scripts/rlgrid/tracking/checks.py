"""Mistakes that would otherwise show only after training. None of this uses the network."""

from pathlib import Path

from rlgrid.credentials import cause
from rlgrid.runs.folder import RunFolder
from rlgrid.study import Study
from rlgrid.terminal import errors
from rlgrid.tracking.projects import SERVERS, SQLITE, Project
from rlgrid.tracking.tracked_run import client_for, require_client, tracked_runs


def check_study(study: Study) -> None:
    root, projects = Path.cwd(), dict[str, Project]()
    for run in {run.trainer["name"]: run for run in study.runs}.values():
        for tracked in tracked_runs(run, RunFolder(root, run.id)):
            projects[tracked.project.tracker] = tracked.project
    if (project := projects.get("wandb")) and not project.offline:
        try:
            client_for(project).require_login()
        except Exception as error:  # no refusal: Batch jobs get their key elsewhere
            errors.print(f"On this machine, {cause(error)}", style="yellow")
    if project := projects.get("mlflow"):
        try:
            _check_mlflow(project, root)
        except Exception as error:
            raise study.source.error(["tracking", "mlflow"], cause(error)) from None


def _check_mlflow(project: Project, root: Path) -> None:
    require_client(project)
    uri = project.store(root)
    if uri.startswith(SQLITE) and not Path(uri.removeprefix(SQLITE)).exists():
        client_for(project).open_experiment(project, root)  # jobs would race to create its tables
    elif uri.startswith("file:"):
        client_for(project).open_experiment(project, root)  # each job would make one of that name
    elif not uri.startswith((SQLITE, *SERVERS)):
        client_for(project).open_client(project, root)
