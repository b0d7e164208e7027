"""A trainer as run.json holds it. The study's model says what each key means.

It is a plain dict, because it is hashed and stored, and the runner must not load pydantic.
"""

from typing import Any, Literal, NotRequired, TypedDict

Command = list[str]


class RoleSpec(TypedDict):
    command: Command
    count: NotRequired[str]
    service: NotRequired[bool]
    gpus: NotRequired[float]
    place: NotRequired[Literal["chief", "workers"]]
    environ: NotRequired[dict[str, str]]


class ContainerSpec(TypedDict):
    image: str
    engine: Command | None
    args: Command | None
    secrets: list[str]


class TrainerSpec(TypedDict):
    name: str
    command: Command | None
    roles: dict[str, RoleSpec]
    param_style: str
    bool_style: Literal["value", "flag", "negatable"]
    value_style: Literal["text", "python"]
    params_flag: str | None
    environ: dict[str, str]
    cwd: str | None
    metrics: dict[str, Any]
    resume: Literal["restart", "continue"]
    resume_args: Command | None
    python: str | None
    conda: str | None
    container: ContainerSpec | None
    version: int
    files: list[str]
    evaluate: Command | None
    video: Command | None
    logs_to: list[Literal["wandb", "mlflow"]]
    # Format 1 lacks these.
    hydra: NotRequired[bool | None]
    parent_args: NotRequired[Command | None]
    checkpoint: NotRequired[str | None]
    code: NotRequired[list[str]]
    steps_per_iteration: NotRequired[float | str]  # only if its command has {iterations}
    seeds_per_process: NotRequired[int]  # only if its command has {seeds}
