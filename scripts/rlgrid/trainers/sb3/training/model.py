"""Building a run's training envs and its Stable-Baselines3 model."""

import importlib.util
import os
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from rlgrid.runner.devices import gpus

from ..bonuses.rewards import with_bonus, with_panorama
from ..envs.building import check_same_spaces, fits_cnn, make_env
from ..envs.vectors import Normalizer, Vector
from ..errors import ARGUMENT_ERRORS, SettingsError, as_settings_error, unknown_name
from ..names import check_keywords, resolve
from ..randomness import seed_globals
from ..replay import Replayable
from ..settings import RunSettings
from ..transfer import start_from
from .hyperparameters import constructor_arguments
from .torch_setup import set_up_torch, speed_up_convolutions

ANY_ACTIONS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Each algorithm's class, and the action spaces that it takes.
ALGORITHMS: dict[str, tuple[Any, tuple[type, ...]]] = {
    "a2c": (A2C, ANY_ACTIONS),
    "dqn": (DQN, (spaces.Discrete,)),
    "ppo": (PPO, ANY_ACTIONS),
    "sac": (SAC, (spaces.Box,)),
    "td3": (TD3, (spaces.Box,)),
}


def make_training_envs(run: RunSettings) -> list[Replayable]:
    for name in run.params.more_envs:
        with make_env(run) as ours, make_env(run.model_copy(update={"env": name})) as theirs:
            check_same_spaces(f"params.more_envs: {name}", theirs, ours)
    seed_globals(run.seed)  # Some envs' constructors draw from the global generators.
    return [
        Replayable(with_panorama(make_env(run, first_turn=index), run), run.seed, index)
        for index in range(run.params.n_envs)
    ]


def make_model(run: RunSettings, envs: list[Replayable]) -> BaseAlgorithm:
    """Return the model, ready to learn. It starts from the run's parent, if there is one."""
    algorithm = _algorithm(run, envs[0].action_space)
    arguments = constructor_arguments(algorithm, run.params, envs[0].action_space)
    policy_name = run.params.policy or _default_policy(envs[0].observation_space)
    policy = resolve("policy", policy_name, algorithm.policy_aliases)
    check_keywords("key in policy_kwargs", policy, arguments.get("policy_kwargs") or ())
    if arguments.get("tensorboard_log") and not importlib.util.find_spec("tensorboard"):
        raise SettingsError("params.tensorboard_log needs tensorboard: pip install tensorboard")
    set_up_torch()

    device = _choose_device(run.params.device)
    # A bad layer size raises RuntimeError. On a GPU, so may a passing fault, which merits a retry.
    mistakes = (*ARGUMENT_ERRORS, RuntimeError) if device.type == "cpu" else ARGUMENT_ERRORS
    with as_settings_error(f"{run.algo} on {run.env}", mistakes):
        # A buffer of another class, such as HerReplayBuffer, may keep the infos.
        kind = DummyVecEnv if arguments.get("replay_buffer_class") else Vector
        vector: VecEnv = kind([lambda env=env: env for env in envs])  # type: ignore[misc]
        vector = _normalized(with_bonus(vector, run, device), run, arguments.get("gamma", 0.99))
        model: BaseAlgorithm = algorithm(policy, vector, seed=run.seed, device=device, **arguments)
    if trains_by_episode(model) and len(envs) > 1:
        raise SettingsError("params.train_freq: training by the episode needs n_envs: 1")
    if run.uses_bonus and isinstance(getattr(model, "replay_buffer", None), HerReplayBuffer):
        raise SettingsError("params.bonus: HerReplayBuffer computes its rewards anew, without it")
    normalizer = model.get_vec_normalize_env()
    is_discrete = isinstance(model.observation_space, spaces.Discrete)
    if normalizer and is_discrete and not isinstance(model, OnPolicyAlgorithm):
        raise SettingsError(
            f"params.normalize: {run.algo} cannot normalise where observations are Discrete; "
            "add `wrappers: [FlattenObservation]`"
        )
    if isinstance(model, OnPolicyAlgorithm) and normalizer and normalizer.norm_obs:
        # The buffer stores observations in the env's type. As uint8, normalised ones are ruined.
        model.rollout_buffer.observation_space = _as_floats(model.observation_space)
    if run.parent_path:
        start_from(run.parent_path, model, run)
    speed_up_convolutions(model.policy)
    if not model.verbose and not model.tensorboard_log:
        model.set_logger(Logger(None, []))  # The default one leaves an empty folder in /tmp.
    return model


def trains_by_episode(model: BaseAlgorithm) -> bool:
    return hasattr(model, "train_freq") and model.train_freq.unit is TrainFrequencyUnit.EPISODE


def _choose_device(asked: str | None) -> torch.device:
    """Return the device asked for, or the run's GPU, or the CPU. An unusable GPU is an error."""
    # The first variable that is set lists the run's GPUs. NVIDIA's is tried first, since it is the
    # only one that is emptied for a run without a GPU.
    name = next((n for n in (gpus.NVIDIA, gpus.AMD, gpus.INTEL) if n in os.environ), gpus.NVIDIA)
    if asked in (None, "auto"):
        asked = _kind_of_gpu(name) if gpus.listed_in(name) else "cpu"
    with as_settings_error("params.device", (RuntimeError,)):
        device = torch.device(str(asked))
    problem = (
        f"this run is meant for {device} ({name}={os.environ.get(name, '')!r}), which torch "
        f"{torch.__version__} cannot use; install a build for that device and its driver, "
        "or change `resources.gpus` or `params.device`"
    )
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingsError(problem)
    with as_settings_error(problem, (RuntimeError, AssertionError, ImportError)):
        torch.empty(0, device=device)
    return device


def _kind_of_gpu(variable: str) -> str:
    # torch calls AMD's GPUs `cuda` too. Slurm may list Intel's in all three vendors' variables.
    is_intel = variable == gpus.INTEL or (gpus.listed_in(gpus.INTEL) and torch.xpu.is_available())
    return "xpu" if is_intel else "cuda"


def _algorithm(run: RunSettings, actions: spaces.Space[Any]) -> Any:
    name = run.algo.lower()
    if name not in ALGORITHMS:
        raise unknown_name("algorithm", run.algo, ALGORITHMS)
    able = [option for option, (_, kinds) in ALGORITHMS.items() if isinstance(actions, kinds)]
    if name not in able:
        others = f"{', '.join(able)} can" if able else "no built-in algorithm can"
        raise SettingsError(
            f"{run.algo} cannot act in {run.env}, whose actions are {type(actions).__name__}; "
            + others
        )
    if np.any(getattr(actions, "start", 0)):
        raise SettingsError(
            f"the actions of {run.env} are {actions}, but Stable-Baselines3 counts them from 0; "
            "add an ActionWrapper that shifts them to `wrappers`"
        )
    return ALGORITHMS[name][0]


def _default_policy(observations: spaces.Space[Any]) -> str:
    if isinstance(observations, spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if fits_cnn(observations) else "MlpPolicy"


def _normalized(vector: VecEnv, run: RunSettings, gamma: float) -> VecEnv:
    normalize = run.params.normalize
    if not normalize:
        return vector
    space = vector.observation_space
    keys = None
    if isinstance(space, spaces.Dict):
        keys = [key for key, part in space.items() if _normalizable(part)]
    kind = (
        VecNormalize if isinstance(space, spaces.Dict) or space.dtype == "float16" else Normalizer
    )
    return kind(
        vector,
        norm_obs=normalize != "rewards" and (bool(keys) or _normalizable(space)),
        norm_obs_keys=keys,
        norm_reward=normalize != "observations",
        gamma=gamma,
    )


def _as_floats(space: spaces.Space[Any]) -> spaces.Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _as_floats(part) for key, part in space.items()})
    if _normalizable(space) and not np.issubdtype(space.dtype, np.floating):
        return spaces.Box(-np.inf, np.inf, space.shape)
    return space


def _normalizable(space: spaces.Space[Any]) -> bool:
    # The policy scales images and one-hot encodes discrete observations by itself.
    return isinstance(space, spaces.Box) and not is_image_space(space)
