from typing import Annotated, Any, Literal, cast

from pydantic import BeforeValidator, Field, StrictBool

from rlgrid.runs.command import DEFAULT_PARAM_STYLE, used_placeholders
from rlgrid.runs.trainer import TrainerSpec
from rlgrid.study.sections.metrics import Metrics
from rlgrid.study.sections.values import (
    Command,
    Count,
    Name,
    Names,
    OneOrMany,
    Product,
    Seconds,
    Section,
    Word,
)

Variables = dict[Annotated[str, Field(pattern=r"^[^=]+$")], Word]


class Supervision(Section):
    """The run settings for which a trainer may give defaults."""

    stall_timeout: Seconds = 3600.0
    """A trainer that prints nothing and changes no file for this long is stopped and retried."""
    stop_timeout: Seconds = 30.0
    """The time that a trainer has to save, between SIGTERM and SIGKILL."""
    min_progress: Annotated[float, Field(ge=0, le=1)] = 0.9
    """The share of `steps` that a run must log to count as finished."""


class Role(Section):
    command: Command
    count: Word = "1"
    """How many processes in all: a number, {params.KEY} or {nodes}."""
    service: StrictBool = False
    """A service is stopped once the other roles have finished."""
    gpus: Annotated[float, Field(ge=0)] | None = None
    """Each process's share of the run's GPUs, such as 1 or 0.25."""
    place: Literal["chief", "workers"] | None = None
    """On several machines: only on the first, or only on the others."""
    environ: Variables = {}


class Container(Section):
    image: str
    engine: Command | None = None
    """docker, podman or apptainer, with any global flags. By default, the first that is there."""
    args: Command | None = None
    """More flags for `run` or `exec`."""
    secrets: Names = []
    """Variables of your environment that the container gets, passed by name."""


def _image_alone(value: Any) -> Any:
    return {"image": value} if isinstance(value, str) else value


class Trainer(Supervision):
    command: Command | None = None
    """A list, or a string that is split once, before any placeholder is filled in."""
    roles: dict[Annotated[str, Field(pattern=r"^[A-Za-z][\w-]*$")], Role] = {}
    """In place of `command`: several supervised processes that make one run."""
    seeds_per_process: Count = 32
    """The most runs that a command with {seeds} and {work_dirs} is given at once."""
    steps_per_iteration: Product | None = None
    """Gives {iterations}: a number, or a product such as 24 * {params.num_envs}."""
    param_style: str = DEFAULT_PARAM_STYLE
    """How `{params}` writes each param."""
    bool_style: Literal["value", "flag", "negatable"] = "value"
    """value: `--k true`. flag: `--k`, or nothing. negatable: `--k` or `--no-k`."""
    value_style: Literal["text", "python"] = "text"
    """python: each value as a Python literal, and nested params whole instead of dotted."""
    params_flag: str | None = None
    """A word that comes once before the params, if there are any."""
    hydra: StrictBool | None = None
    """Whether `key=value` words are quoted for Hydra. By default, the script or style tells."""
    parent_args: Command | None = None
    """Added to the command only for a run that has `init_from`."""
    environ: Variables = {}
    cwd: str | None = None
    """Where the command starts, if not in the run's work/ folder."""
    metrics: Metrics = Metrics()
    resume: Literal["restart", "continue"] = "restart"
    """restart: begin again in a clean work/. continue: the trainer finds its own checkpoint."""
    resume_args: Command | None = None
    """Added to the command only when it goes on from an earlier attempt."""
    checkpoint: Name | None = None
    """A glob in work/. Its newest match is {checkpoint} in `resume_args`."""
    python: str | None = None
    """The trainer's own interpreter, such as {root}/.venv-zoo/bin/python."""
    conda: str | None = None
    """A conda environment file, relative to the study folder, or the name of an environment."""
    container: Annotated[
        Container | None, BeforeValidator(_image_alone, json_schema_input_type=str | Container)
    ] = None
    version: Count = 1
    """Raise it to train all its runs again."""
    code: Names = []
    """Paths or globs whose edits outdate its runs, read or not. With `!`, their edits never do."""
    files: Names = ["model.zip"]
    """Globs in work/. Only these files are published."""
    evaluate: Command | None = None
    """For publishing: plays episodes with the published files."""
    video: Command | None = None
    """For publishing: records the agent."""
    logs_to: OneOrMany[Literal["wandb", "mlflow"]] = []
    """The trackers to which the trainer logs by itself. It is given the run's id for them."""

    def spec(self, name: str) -> TrainerSpec:
        """Return the trainer as run.json holds it. Roles are hashed, so they omit defaults."""
        keys = self.model_dump(by_alias=True, exclude=set(Supervision.model_fields))
        roles = {key: role.model_dump(exclude_defaults=True) for key, role in self.roles.items()}
        spec = cast(TrainerSpec, {"name": name, **keys, "roles": roles})
        if "seeds" not in used_placeholders(spec):
            del spec["seeds_per_process"]
        if not self.steps_per_iteration:
            del spec["steps_per_iteration"]
        if not self.metrics.pattern:  # or it would change the names of stored scores and ledgers
            del spec["metrics"]["pattern"]
        return spec
