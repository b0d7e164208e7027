"""Loading the model that a run starts from."""

import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from .. import files
from ..errors import ARGUMENT_ERRORS, SettingsError, as_settings_error
from ..settings import Params, read_settings

TRAINER_MODULE = "rlgrid.trainers.sb3"
UNREADABLE = (*ARGUMENT_ERRORS, ImportError, RuntimeError, EOFError, pickle.UnpicklingError)


@dataclass(frozen=True)
class ParentModel:
    model: SimpleNamespace  # The saved attributes.
    weights: dict[str, Tensor]
    log_ent_coef: Tensor | None  # SAC's temperature.
    statistics: Any  # The observations' mean and variance, if it normalised them.
    params: Params | None  # Known only for a run of this trainer, in its own folder.

    def copy_weights(self, policy: nn.Module) -> None:
        """Load the parent's weights into a policy, whose layers must have the same shapes."""
        theirs, ours = _shapes(self.weights), _shapes(policy.state_dict())
        for name in ours | theirs:
            if theirs.get(name) != ours.get(name):
                raise SettingsError(
                    f"init_from: {name} is {theirs.get(name, 'absent')} in the parent and "
                    f"{ours.get(name, 'absent')} here; they need the same kind of policy and "
                    "the same policy_kwargs"
                )
        policy.load_state_dict(self.weights)


def read_parent(source: Path) -> ParentModel:
    """Load a model file, or a folder that holds model.zip and perhaps its statistics."""
    path = source / files.MODEL if source.is_dir() else source
    if not path.is_file():
        raise SettingsError(f"init_from: the parent's model {path} does not exist")
    with as_settings_error(
        f"init_from: cannot load {path} as a Stable-Baselines3 model", UNREADABLE
    ):
        attributes, parameters, variables = load_from_zip_file(path, device="cpu")
        if not attributes or "policy" not in parameters:
            raise ValueError("it holds no policy")
        if not {"policy_class", "policy_kwargs"} <= set(attributes):
            raise ValueError("its policy needs a class that cannot be imported here")
    statistics = None
    normalizer = path.with_name(files.NORMALIZER)
    if normalizer.is_file():
        with as_settings_error(f"init_from: cannot load {normalizer}", UNREADABLE):
            statistics = observation_statistics(pickle.loads(normalizer.read_bytes()))
    if statistics and path == source:  # Only what `init_from` names is hashed, and sent with a job.
        raise SettingsError(
            f"init_from: {path} needs the statistics in the {files.NORMALIZER} beside it; "
            f"name a folder that holds that file, and the model as {files.MODEL}"
        )
    weights: Any = parameters["policy"]
    temperature = (variables or {}).get("log_ent_coef")
    return ParentModel(
        SimpleNamespace(**attributes), weights, temperature, statistics, _params(path)
    )


def _params(model: Path) -> Params | None:
    """Return the params that trained a model, or None unless it lies in a run of this trainer."""
    run_json = model.parent.parent / "run.json"
    if model.parent.name != "work" or not run_json.is_file():
        return None
    with as_settings_error(f"init_from: cannot read {run_json}"):
        command = json.loads(run_json.read_bytes())["trainer"]["command"]
    return read_settings(run_json).params if TRAINER_MODULE in (command or ()) else None


def observation_statistics(normalizer: VecNormalize | None) -> Any:
    return normalizer.obs_rms if normalizer and normalizer.norm_obs else None


def _shapes(weights: dict[str, Tensor]) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in weights.items()}
