"""Reading and checking run.json. Params that `Params` lacks go to Stable-Baselines3."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from .errors import SettingsError, as_settings_error

_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_WITH_ARGUMENTS = BeforeValidator(lambda value: {value: {}} if isinstance(value, str) else value)
# One entry of `wrappers`: {name: arguments}.
Wrapper = Annotated[dict[str, dict[str, Any]], Field(min_length=1, max_length=1), _WITH_ARGUMENTS]


class Params(BaseModel):
    """The trainer's own params. A changed default would change results under an unchanged hash."""

    model_config = ConfigDict(extra="allow", frozen=True)

    policy: str | None = None
    device: str | None = None
    n_envs: PositiveInt = 1
    env_kwargs: dict[str, Any] = {}
    wrappers: Annotated[list[Wrapper], _AS_LIST] = []
    frame_stack: PositiveInt = 1
    normalize: Literal[False, True, "observations", "rewards"] = False
    eval_every: PositiveInt | None = None
    eval_episodes: PositiveInt = 10
    eval_deterministic: bool = True
    eval_max_steps: PositiveInt = 30_000
    more_envs: Annotated[list[str], _AS_LIST] = []
    bonus: str | None = None
    bonus_coef: FiniteFloat | None = None
    bonus_clip: PositiveFloat | None = 1
    bonus_only: bool = False
    bonus_after_transfer: bool = True
    transfer: Literal["warm_start", "explorer"] = "warm_start"
    transfer_across_wrappers: bool = False


class RunSettings(BaseModel):
    """The part of run.json that the trainer uses."""

    model_config = ConfigDict(frozen=True)

    env: str
    algo: str
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    steps: PositiveInt
    params: Params = Params()
    checkpoint_every: NonNegativeFloat = 300
    keep_checkpoint: bool | None = None
    shorter: dict[str, Any] | None = None  # the run that this one extends

    def with_params(self, **changes: Any) -> "RunSettings":
        return self.model_copy(update={"params": self.params.model_copy(update=changes)})

    @property
    def eval_every(self) -> int:
        return self.params.eval_every or max(self.steps // 20, 1)

    @property
    def parent_path(self) -> Path | None:
        """The folder or file that `init_from` names, as the runner passes it on."""
        given = os.environ.get("RLGRID_PARENT")
        return Path(given) if given else None

    @property
    def uses_bonus(self) -> bool:
        """Whether a bonus is set, and `bonus_after_transfer: false` does not drop it here."""
        params = self.params
        applies = params.bonus_only or params.bonus_after_transfer or not self.parent_path
        return params.bonus is not None and applies


def read_settings(path: Path) -> RunSettings:
    with as_settings_error("cannot read the run's settings", (FileNotFoundError,)):
        text = path.read_bytes()
    try:
        return RunSettings.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or path.name
        if first["type"] == "missing" or first["input"] is None:
            raise SettingsError(f"{where} must be set for this trainer") from error
        raise SettingsError(f"{where}: {first['msg']}, not {first['input']!r:.80}") from error
