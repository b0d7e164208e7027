"""One env, built from its id and dressed so that Stable-Baselines3 can read it."""

import importlib
import os
import re
import sys
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common import atari_wrappers
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from .errors import REFUSALS, SettingsError, blaming, unknown
from .names import check_keywords, classes_in, resolve
from .settings import Run
from .wrappers import Env, FrameStack, InTurn, Tally

# Ids that exist only once a package is imported: pattern, modules, what to install.
FAMILIES = (
    (r"^(MiniGrid|BabyAI)-", ["minigrid.wrappers"], "minigrid"),
    (r"^ALE/|NoFrameskip-v\d$", ["ale_py"], "ale-py"),
    (r"^dm_control/", ["dm_control", "shimmy"], "'shimmy[dm-control]'"),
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


def make_env(run: Run, first_turn: int | None = None) -> Env:
    """The run's own env. With `first_turn`, one that takes turns with `more_envs`."""
    env = make_registered(run.env, run.params.env_kwargs)
    if first_turn is not None and run.params.more_envs:
        more = [make_registered(name, run.params.env_kwargs) for name in run.params.more_envs]
        env = InTurn([env, *more], first_turn)
    env = readable(dressed(Tally(env), run), run)
    if run.params.frame_stack > 1:
        with blaming("params.frame_stack"):
            env = FrameStack(env, run.params.frame_stack)
    return env


def dressed(env: Env, run: Run) -> Env:
    for wrapper in run.params.wrappers:
        [(name, arguments)] = wrapper.items()
        env = wrap(env, name, arguments)
    return env


def fits_cnn(space: spaces.Space[Any]) -> bool:
    # Of the three sides the channels are the shortest, whether they come first or last.
    return is_image_space(space) and sorted(space.shape or ())[1] >= SMALLEST_CNN_SIDE


def is_minigrid(env: Env) -> bool:
    minigrid = sys.modules.get("minigrid.minigrid_env")
    return minigrid is not None and isinstance(env.unwrapped, minigrid.MiniGridEnv)


def check_more_envs(run: Run) -> None:
    for name in run.params.more_envs:
        with make_env(run) as ours, make_env(run.model_copy(update={"env": name})) as theirs:
            check_alike(f"params.more_envs: {name}", theirs, ours)


def check_alike(who: str, theirs: object, ours: object) -> None:
    """Refuse two envs or models that one network could not serve. Boxes' bounds may differ."""
    for kind in ("observation", "action"):
        their, our = (_outline(getattr(each, f"{kind}_space")) for each in (theirs, ours))
        if their != our:
            raise SettingsError(f"{who}'s {kind}s are {their}, but this run's are {our}")


def _outline(space: spaces.Space[Any]) -> str:
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(f'{key}: {_outline(space[key])}' for key in sorted(space))})"
    if isinstance(space, spaces.Box):
        return f"{'Image' if is_image_space(space) else 'Box'}{space.shape}"
    return str(space)


def registered_as(env_id: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """What to give `gymnasium.make`."""
    name, fixed = ALIASES.get(env_id, (env_id, {}))
    return name, fixed | arguments


def make_registered(env_id: str, arguments: dict[str, Any]) -> Env:
    _import_family(env_id)
    name, all_arguments = registered_as(env_id, arguments)
    # Without arguments of the user's to blame, an error in a constructor is the env's own bug.
    with (
        blaming(f"env {env_id!r}", (gym.error.Error, *MISSING_PACKAGE)),
        blaming(f"params.env_kwargs for {env_id}", REFUSALS if arguments else ()),
    ):
        try:
            return gym.make(name, **all_arguments)
        except gym.error.UnregisteredEnv as error:
            raise unknown("env", env_id.rpartition(":")[2], [*gym.registry, *ALIASES]) from error


def _import_family(env_id: str) -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    for pattern, modules, package in FAMILIES:
        for module in modules if re.search(pattern, env_id) else ():
            try:
                importlib.import_module(module)
            except ModuleNotFoundError as error:
                raise SettingsError(
                    f"env {env_id!r} needs {error.name}: pip install {package}"
                ) from error


def wrap(env: Env, name: str, arguments: dict[str, Any]) -> Env:
    known: dict[str, type] = {}
    for module in (gym.wrappers, atari_wrappers, sys.modules.get("minigrid.wrappers")):
        known |= classes_in(module, gym.Wrapper) if module else {}
    wrapper = resolve("wrapper", name, known)
    if isinstance(wrapper, type) and issubclass(wrapper, gym.vector.VectorEnv | VecEnv):
        raise SettingsError(
            f"params.wrappers: {name} wraps a vector of envs, not a single one; "
            "to normalise or stack frames, use `normalize` or `frame_stack`"
        )
    # YAML has no tuples, and Gymnasium's wrappers insist on them for shapes.
    arguments = {key: tuple(v) if isinstance(v, list) else v for key, v in arguments.items()}
    with blaming(f"wrapper {name}", REFUSALS + MISSING_PACKAGE):
        check_keywords(f"argument of {name}", wrapper, arguments)
        wrapped: Env = wrapper(env, **arguments)
    return wrapped


def readable(env: Env, run: Run) -> Env:
    """Reshape the observations that no policy would take as they are."""
    space = env.observation_space
    if is_minigrid(env):
        return _minigrid_view(env, run.params.policy)
    parts = list(space.values()) if isinstance(space, spaces.Dict) else []
    awkward = (
        isinstance(space, spaces.Tuple)
        or (isinstance(space, spaces.Discrete) and space.start != 0)
        or any(isinstance(part, spaces.Dict | spaces.Tuple) for part in parts)
        or any(isinstance(part, spaces.Box) and not part.shape for part in parts)
    )
    if awkward or (run.env.startswith("dm_control/") and not any(map(fits_cnn, [space, *parts]))):
        return FlattenObservation(env)
    return env


def shows_mission(env: Env) -> bool:
    """Whether a MiniGrid's observations still hold the text, which no policy can read."""
    from minigrid.core.mission import MissionSpace

    space = env.observation_space
    return isinstance(space, spaces.Dict) and isinstance(space.get("mission"), MissionSpace)


def _minigrid_view(env: Env, policy: str | None) -> Env:
    from minigrid.wrappers import ImgObsWrapper

    if shows_mission(env):
        env = ImgObsWrapper(env)
    # A view holds small codes, not pixels: taken for an image, it would be divided by 255.
    view = env.observation_space
    if is_image_space(view) and not fits_cnn(view) and policy in (None, "MlpPolicy"):
        env = FlattenObservation(env)
    return env
