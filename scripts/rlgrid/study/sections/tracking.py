import re
from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool

from rlgrid.credentials import has_password
from rlgrid.study.sections.values import Name, Seconds, Section


def _wandb_name(name: str) -> str:
    if len(name) > 128 or re.search(r"[/\\#?%:]", name):
        raise ValueError(r"W&B takes at most 128 characters, and none of / \ # ? % :")
    return name


def _without_password(uri: str) -> str:
    if has_password(uri):
        raise ValueError(
            "a password here would be copied into every run folder. "
            "Leave `uri` out, and set MLFLOW_TRACKING_URI in the environment"
        )
    return uri


WandbName = Annotated[Name, AfterValidator(_wandb_name)]


class Tracker(Section):
    timeout: Annotated[Seconds, Field(le=3600)] = 60.0
    """The longest that a job waits for the tracker. `snakemake sync` sends what is left."""


class Wandb(Tracker):
    project: WandbName | None = None
    """It defaults to the study's name."""
    entity: WandbName | None = None
    """A user or team. It defaults to that of the login."""
    offline: StrictBool = False
    """For nodes without internet: nothing is sent until `snakemake sync`."""


class Mlflow(Tracker):
    uri: Annotated[Name, AfterValidator(_without_password)] | None = None
    """It defaults to MLFLOW_TRACKING_URI, or else to the SQLite file results/mlflow.db."""
    experiment: Name | None = None
    """It defaults to the study's name."""


class Tracking(Section):
    wandb: Wandb | None = None
    """Weights & Biases. `wandb: {}` turns it on."""
    mlflow: Mlflow | None = None
    """MLflow, which needs the extra `mlflow`. `mlflow: {}` turns it on."""
