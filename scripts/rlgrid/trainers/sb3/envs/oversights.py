"""Refusing settings that would train, but not on the task that papers mean by the env's name.

They are not corrected, since the same settings must always mean the same run.
"""

import re

from gymnasium.wrappers import MaxAndSkipObservation
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv

from ..errors import SettingsError
from ..settings import RunSettings
from ..wrappers import Env, layers
from .building import apply_wrappers, has_mission_text, make_registered

USUAL_ATARI = "params: {env_kwargs: {frameskip: 1}, wrappers: [AtariWrapper], frame_stack: 4}"
# In MiniGrid's other envs, the view alone shows what to do.
NEEDS_MISSION = r"BabyAI-(?!GoToRedBall)|MiniGrid-(Fetch|GoToDoor|GoToObject|LockedRoom|PutNear)"


def refuse_oversights(run: RunSettings, training_env: Env) -> None:
    """Refuse Atari without its preprocessing, and MiniGrid without a mission that it needs."""
    names = [run.env, *run.params.more_envs]
    needs_mission = any(re.search(NEEDS_MISSION, name) for name in names)
    if not needs_mission and not hasattr(training_env.unwrapped, "ale"):
        return
    for name in names:
        bare = make_registered(name, run.params.env_kwargs)
        with apply_wrappers(bare, run) as wrapped:
            if hasattr(bare.unwrapped, "ale"):
                _check_atari(name, bare, wrapped, run)
            elif re.search(NEEDS_MISSION, name) and has_mission_text(wrapped):
                raise SettingsError(
                    f"{name} says what to do in a mission text, which the agent would not see. "
                    "Add `params: {wrappers: [FlatObsWrapper]}`, or end the wrappers with "
                    "ImgObsWrapper to leave it out on purpose"
                )


def _check_atari(name: str, bare: Env, wrapped: Env, run: RunSettings) -> None:
    """Refuse the raw screen, and skipping frames twice, unless `env_kwargs` asks for them."""
    asked = run.params.env_kwargs
    if wrapped.observation_space.shape == bare.observation_space.shape and "obs_type" not in asked:
        raise SettingsError(
            f"{name} would be played from the raw screen. For the usual preprocessing, add "
            f"`{USUAL_ATARI}`; for the raw screen, `env_kwargs: {{obs_type: rgb}}`"
        )
    skips = bare.spec.kwargs.get("frameskip", 4) if bare.spec else 1
    wrapper_skips = any(
        isinstance(layer, MaxAndSkipEnv | MaxAndSkipObservation) for layer in layers(wrapped)
    )
    if skips != 1 and wrapper_skips and "frameskip" not in asked:
        raise SettingsError(
            f"{name} skips frames, and its wrappers would skip them again. "
            "Add `params: {env_kwargs: {frameskip: 1}}`"
        )
