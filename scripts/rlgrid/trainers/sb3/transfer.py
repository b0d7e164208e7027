"""The two ways to start from a parent: with its weights, or with it as a frozen explorer."""

import inspect
import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from . import files
from .envs.building import check_same_spaces
from .envs.probes import same_observations
from .errors import ARGUMENT_ERRORS, SettingsError, as_settings_error
from .explorer import PolicyWithExplorer
from .settings import Params, RunSettings, read_settings

UNREADABLE = (*ARGUMENT_ERRORS, ImportError, RuntimeError, EOFError, pickle.UnpicklingError)
# These only affect how weights are initialised and trained, or else show in the weights' shapes.
POLICY_KWARGS_THAT_MAY_DIFFER = {
    *("optimizer_class", "optimizer_kwargs", "ortho_init", "log_std_init"),
    *("net_arch", "n_critics", "lr_schedule"),
}


@dataclass(frozen=True)
class ParentModel:
    model: SimpleNamespace  # The saved attributes.
    weights: dict[str, Tensor]
    log_ent_coef: Tensor | None  # SAC's temperature.
    statistics: Any  # The observations' mean and variance, if it normalised them.
    params: Params | None  # Known only for a run of this trainer, in its own folder.

    def copy_weights(self, policy: nn.Module) -> None:
        theirs, ours = _shapes(self.weights), _shapes(policy.state_dict())
        for name in ours | theirs:
            if theirs.get(name) != ours.get(name):
                raise SettingsError(
                    f"init_from: {name} is {theirs.get(name, 'absent')} in the parent and "
                    f"{ours.get(name, 'absent')} here; they need the same kind of policy and "
                    "the same policy_kwargs"
                )
        policy.load_state_dict(self.weights)


def start_from(source: Path, model: BaseAlgorithm, run: RunSettings) -> None:
    parent = _read_parent(source)
    check_same_spaces("init_from: the parent", parent.model, model)
    if run.params.transfer == "explorer":
        _add_explorer(model, parent)
    else:
        _warm_start(model, parent)
    if parent.params and not run.params.transfer_across_wrappers:
        _check_wrappers(parent.params, run)


def _read_parent(source: Path) -> ParentModel:
    """Load a model file, or a folder that holds model.zip and perhaps its statistics."""
    path = source / files.MODEL if source.is_dir() else source
    if not path.is_file():
        raise SettingsError(f"init_from: the parent's model {path} does not exist")
    problem = f"init_from: cannot load {path} as a Stable-Baselines3 model"
    with as_settings_error(problem, UNREADABLE):
        attributes, parameters, variables = load_from_zip_file(path, device="cpu")
        if not attributes or "policy" not in parameters:
            raise ValueError("it holds no policy")
        if not {"policy_class", "policy_kwargs"} <= set(attributes):
            raise ValueError("its policy needs a class that cannot be imported here")
    statistics = None
    normalizer = path.with_name(files.NORMALIZER)
    if normalizer.is_file():
        with as_settings_error(f"init_from: cannot load {normalizer}", UNREADABLE):
            statistics = _statistics(pickle.loads(normalizer.read_bytes()))
    # Only what `init_from` names is hashed and sent with a job. A file would lose its statistics.
    if statistics and path == source:
        raise SettingsError(
            f"init_from: {path} needs the statistics in the {files.NORMALIZER} beside it; "
            f"name a folder that holds that file, and the model as {files.MODEL}"
        )
    weights: Any = parameters["policy"]
    temperature = (variables or {}).get("log_ent_coef")
    model = SimpleNamespace(**attributes)
    return ParentModel(model, weights, temperature, statistics, _params(path))


def _params(model: Path) -> Params | None:
    """Return the params that trained a model, or None unless it lies in a run of this trainer."""
    run_json = model.parent.parent / "run.json"
    if model.parent.name != "work" or not run_json.is_file():
        return None
    with as_settings_error(f"init_from: cannot read {run_json}"):
        command = json.loads(run_json.read_bytes())["trainer"]["command"]
    # This package's name is a word of the command only if this trainer ran it.
    return read_settings(run_json).params if __package__ in (command or ()) else None


def _statistics(normalizer: VecNormalize | None) -> Any:
    return normalizer.obs_rms if normalizer and normalizer.norm_obs else None


def _shapes(weights: dict[str, Tensor]) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in weights.items()}


def _warm_start(model: BaseAlgorithm, parent: ParentModel) -> None:
    """Take over what the parent has learnt. Optimisers, schedules and buffers start afresh."""
    parent.copy_weights(model.policy)
    theirs, ours = _policy_settings(parent.model), _policy_settings(model)
    for key in ours | theirs:
        if theirs.get(key) != ours.get(key):
            raise SettingsError(
                f"init_from: {key} is {theirs.get(key)} in the parent and {ours.get(key)} here, "
                "so its weights would mean something else; give both the same"
            )
    if parent.log_ent_coef is not None and getattr(model, "log_ent_coef", None) is not None:
        vars(model)["log_ent_coef"].data.copy_(parent.log_ent_coef)
    normalizer = model.get_vec_normalize_env()
    if (_statistics(normalizer) is None) != (parent.statistics is None):
        raise SettingsError(
            "init_from: the parent and this run must both normalise observations, or neither; "
            f"the parent's statistics are the {files.NORMALIZER} in its folder"
        )
    if normalizer and normalizer.norm_obs:
        normalizer.obs_rms = parent.statistics


def _add_explorer(model: BaseAlgorithm, parent: ParentModel) -> None:
    """Replace the model's policy with a fresh one that acts together with the parent's."""
    if isinstance(model.action_space, spaces.Box):
        raise SettingsError("params.transfer: an explorer adds logits, so actions must be discrete")
    if parent.statistics or _statistics(model.get_vec_normalize_env()):
        raise SettingsError(
            "params.transfer: with an explorer, neither run may normalise observations; "
            "normalize: rewards is allowed"
        )
    explorer = _policy_arguments("the parent", parent.model)
    model.policy_kwargs = _policy_arguments("this run", model) | {"explorer": explorer}
    model.policy_class = PolicyWithExplorer
    model._setup_model()  # As loading does, so the saved model is built the same way.
    parent.copy_weights(model.policy.get_submodule("explorer"))


def _policy_settings(model: Any) -> dict[str, Any]:
    """Return the policy's class, and the arguments that affect its outputs, defaults included."""
    policy = model.policy_class
    arguments = {
        name: parameter.default
        for base in reversed(policy.__mro__)
        if issubclass(base, BasePolicy)
        for name, parameter in inspect.signature(base.__init__).parameters.items()
        if parameter.default is not parameter.empty
    } | model.policy_kwargs
    built_in = policy.__module__.startswith("stable_baselines3.")
    return {"policy": "a built-in one" if built_in else policy.__name__} | {
        key: _comparable(value)
        for key, value in (arguments | {"use_sde": model.use_sde}).items()
        if key not in POLICY_KWARGS_THAT_MAY_DIFFER
    }


def _comparable(value: Any) -> Any:
    """Replace classes by their names, since one from the parent's script is loaded as a copy."""
    if isinstance(value, dict):
        return {key: _comparable(part) for key, part in value.items()} or None
    if isinstance(value, list | tuple):
        return list(map(_comparable, value))
    return getattr(value, "__name__", value)


def _check_wrappers(parent: Params, run: RunSettings) -> None:
    """Refuse wrappers that observe or act unlike the parent's. Rewards and limits may differ."""
    theirs = {"wrappers": parent.wrappers, "frame_stack": parent.frame_stack}
    if all(getattr(run.params, key) == value for key, value in theirs.items()):
        return
    try:
        with as_settings_error("the parent's wrappers"):
            alike = same_observations(run, run.with_params(**theirs))
    except SettingsError:  # The parent's wrappers cannot be applied to this env.
        alike = False
    if not alike:
        raise SettingsError(
            "init_from: the parent had other observations or actions, through the wrappers "
            f"{parent.wrappers} and frame_stack {parent.frame_stack}; give this run the same, "
            "or set `transfer_across_wrappers: true` if that is meant"
        )


def _policy_arguments(whose: str, model: Any) -> dict[str, Any]:
    """Return the arguments that make an ActorCriticPolicy equal to the model's policy."""
    policy = model.policy_class
    if policy not in PPO.policy_aliases.values():
        raise SettingsError(
            "params.transfer: an explorer needs ppo or a2c with a built-in policy, "
            f"but {whose} has a {policy.__name__}"
        )
    # The built-in policies differ only in their default features extractor.
    extractor = inspect.signature(policy).parameters["features_extractor_class"].default
    return {"features_extractor_class": extractor, **model.policy_kwargs}
