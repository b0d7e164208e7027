"""Building one env from its id, wrapped so that Stable-Baselines3 can use it."""

import importlib
import os
import re
import shlex
import sys
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common import atari_wrappers
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from ..errors import ARGUMENT_ERRORS, SettingsError, as_settings_error, unknown_name
from ..names import check_keywords, classes_in, resolve
from ..settings import RunSettings
from ..wrappers import Env, FrameStack, InTurn, Tally


class EnvFamily(NamedTuple):
    """Envs whose ids are registered only once some modules have been imported."""

    id_pattern: str
    modules: list[str]
    package: str  # what to install


FAMILIES = (
    EnvFamily(r"^(MiniGrid|BabyAI)-", ["minigrid.wrappers"], "minigrid"),
    EnvFamily(r"^ALE/|NoFrameskip-v\d$", ["ale_py"], "ale-py"),
    EnvFamily(r"^dm_control/", ["dm_control", "shimmy"], "shimmy[dm-control]"),
)
# Ids from papers that their package does not register: one that it does, and the arguments.
ALIASES: dict[str, tuple[str, dict[str, Any]]] = {
    "MiniGrid-MultiRoom-N12-S10-v0": (
        "MiniGrid-MultiRoom-N6-v0",
        {"minNumRooms": 12, "maxNumRooms": 12, "maxRoomSize": 10},
    )
}
MISSING_PACKAGE = (gym.error.DependencyNotInstalled, ImportError)
SMALLEST_CNN_SIDE = 36  # What the three convolutions of CnnPolicy need.


def make_env(run: RunSettings, first_turn: int | None = None) -> Env:
    """Return the wrapped env. With `first_turn`, it alternates with `more_envs` from that index."""
    env = make_registered(run.env, run.params.env_kwargs)
    if first_turn is not None and run.params.more_envs:
        more = [make_registered(name, run.params.env_kwargs) for name in run.params.more_envs]
        env = InTurn([env, *more], first_turn)
    env = adapt_observations(apply_wrappers(Tally(env), run), run)
    if run.params.frame_stack > 1:
        with as_settings_error("params.frame_stack"):
            env = FrameStack(env, run.params.frame_stack)
    return env


def apply_wrappers(env: Env, run: RunSettings) -> Env:
    for entry in run.params.wrappers:
        [name] = entry
        wrapper, arguments = resolve_wrapper(entry)
        with as_settings_error(f"wrapper {name}", ARGUMENT_ERRORS + MISSING_PACKAGE):
            check_keywords(f"argument of {name}", wrapper, arguments)
            env = wrapper(env, **arguments)
    return env


def resolve_wrapper(entry: dict[str, dict[str, Any]]) -> tuple[Any, dict[str, Any]]:
    [(name, arguments)] = entry.items()
    known: dict[str, type] = {}
    for module in (gym.wrappers, atari_wrappers, sys.modules.get("minigrid.wrappers")):
        if module:
            known |= classes_in(module, gym.Wrapper)
    wrapper = resolve("wrapper", name, known)
    if isinstance(wrapper, type) and issubclass(wrapper, gym.vector.VectorEnv | VecEnv):
        raise SettingsError(
            f"params.wrappers: {name} wraps a vector of envs, not a single one; "
            "to normalise or stack frames, use `normalize` or `frame_stack`"
        )
    # YAML has no tuples, and Gymnasium's wrappers insist on them for shapes.
    return wrapper, {key: tuple(v) if isinstance(v, list) else v for key, v in arguments.items()}


def fits_cnn(space: spaces.Space[Any]) -> bool:
    # The channels are the smallest dimension, so the middle one is the image's shorter side.
    return is_image_space(space) and sorted(space.shape or ())[1] >= SMALLEST_CNN_SIDE


def is_minigrid(env: Env) -> bool:
    minigrid = sys.modules.get("minigrid.minigrid_env")
    return minigrid is not None and isinstance(env.unwrapped, minigrid.MiniGridEnv)


def check_same_spaces(who: str, theirs: object, ours: object) -> None:
    """Refuse two envs or models that one network could not serve. Boxes' bounds may differ."""
    for kind in ("observation", "action"):
        their, our = (_describe_space(getattr(each, f"{kind}_space")) for each in (theirs, ours))
        if their != our:
            raise SettingsError(f"{who}'s {kind}s are {their}, but this run's are {our}")


def _describe_space(space: spaces.Space[Any]) -> str:
    if isinstance(space, spaces.Dict):
        parts = (f"{key}: {_describe_space(space[key])}" for key in sorted(space))
        return f"Dict({', '.join(parts)})"
    if isinstance(space, spaces.Box):
        return f"{'Image' if is_image_space(space) else 'Box'}{space.shape}"
    return str(space)


def make_registered(env_id: str, arguments: dict[str, Any]) -> Env:
    """Return the env as `gymnasium.make` builds it, without the run's wrappers."""
    _import_family(env_id)
    name, fixed = ALIASES.get(env_id, (env_id, {}))
    # Without arguments of the user's to blame, an error in a constructor is the env's own bug.
    with (
        as_settings_error(f"env {env_id!r}", (gym.error.Error, *MISSING_PACKAGE)),
        as_settings_error(f"params.env_kwargs for {env_id}", ARGUMENT_ERRORS if arguments else ()),
    ):
        try:
            return gym.make(name, **(fixed | arguments))
        except gym.error.UnregisteredEnv as error:
            known = [*gym.registry, *ALIASES]
            raise unknown_name("env", env_id.rpartition(":")[2], known) from error


def families_of(env_id: str) -> list[EnvFamily]:
    return [family for family in FAMILIES if re.search(family.id_pattern, env_id)]


def _import_family(env_id: str) -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    for family in families_of(env_id):
        try:
            for module in family.modules:
                importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise SettingsError(
                f"env {env_id!r} needs {error.name}: pip install {shlex.quote(family.package)}"
            ) from error


def adapt_observations(env: Env, run: RunSettings) -> Env:
    """Flatten unsupported spaces and dm_control's states, and reduce a MiniGrid to its view."""
    space = env.observation_space
    if is_minigrid(env):
        return _minigrid_view(env, run.params.policy)
    parts = list(space.values()) if isinstance(space, spaces.Dict) else []
    is_unsupported = (
        isinstance(space, spaces.Tuple)
        or (isinstance(space, spaces.Discrete) and space.start != 0)
        or any(isinstance(part, spaces.Dict | spaces.Tuple) for part in parts)
        or any(isinstance(part, spaces.Box) and not part.shape for part in parts)
    )
    has_image = any(map(fits_cnn, [space, *parts]))
    if is_unsupported or (run.env.startswith("dm_control/") and not has_image):
        return FlattenObservation(env)
    return env


def has_mission_text(env: Env) -> bool:
    """Return whether a MiniGrid's observations hold the mission text, which no policy can read."""
    from minigrid.core.mission import MissionSpace

    space = env.observation_space
    return isinstance(space, spaces.Dict) and isinstance(space.get("mission"), MissionSpace)


def _minigrid_view(env: Env, policy: str | None) -> Env:
    """Reduce a MiniGrid's observations to the agent's view, flattened for an MLP."""
    from minigrid.wrappers import ImgObsWrapper

    if has_mission_text(env):
        env = ImgObsWrapper(env)
    # A view holds small codes, not pixels: taken for an image, it would be divided by 255.
    view = env.observation_space
    if is_image_space(view) and not fits_cnn(view) and policy in (None, "MlpPolicy"):
        env = FlattenObservation(env)
    return env
