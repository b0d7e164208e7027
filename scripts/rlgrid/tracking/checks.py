"""Mistakes that would otherwise show only after training. None of this uses the network."""

from importlib.util import find_spec
from pathlib import Path

from rlgrid import UserError
from rlgrid.runs.folder import RunFolder
from rlgrid.study import Study
from rlgrid.terminal import errors
from rlgrid.tracking.copy import client_for, copies
from rlgrid.tracking.places import SQLITE, Place
from rlgrid.tracking.secrets import cause


def check_study(study: Study) -> None:
    root, places = Path.cwd(), dict[str, Place]()
    for run in {run.trainer["name"]: run for run in study.runs}.values():
        places |= {copy.place.tracker: copy.place for copy in copies(run, RunFolder(root, run.id))}
    if (place := places.get("wandb")) and not place.offline:
        try:
            client_for(place).require_login()
        except Exception as error:  # no refusal: Batch jobs get their key elsewhere
            errors.print(f"On this machine, {cause(error)}", style="yellow")
    if place := places.get("mlflow"):
        try:
            _check_mlflow(place, root)
        except Exception as error:
            raise study.source.error(["tracking", "mlflow"], cause(error)) from None


def _check_mlflow(place: Place, root: Path) -> None:
    if not find_spec("mlflow"):
        raise UserError("MLflow is not installed. Install rlgrid with its extra `mlflow`.")
    uri = place.store(root)
    if uri.startswith(SQLITE) and not Path(uri.removeprefix(SQLITE)).exists():
        client_for(place).open_experiment(place, root)  # jobs would race to create its tables
