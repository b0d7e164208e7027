"""Settings that would train without an error, but not on the task that papers mean by its name.

They are refused rather than put right: the same settings must always mean the same run.
"""

import re

from gymnasium.wrappers import MaxAndSkipObservation
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv

from .envs import dressed, make_registered, shows_mission
from .errors import SettingsError
from .settings import Run
from .wrappers import Env, layers

USUAL_ATARI = "params: {env_kwargs: {frameskip: 1}, wrappers: [AtariWrapper], frame_stack: 4}"
# Elsewhere in MiniGrid, the view alone shows what to do.
TOLD_WHAT_TO_DO = r"BabyAI-(?!GoToRedBall)|MiniGrid-(Fetch|GoToDoor|GoToObject|LockedRoom|PutNear)"


def refuse_oversights(run: Run, env: Env) -> None:
    """`env` is one of the run's training envs."""
    names = [run.env, *run.params.more_envs]
    if not (hasattr(env.unwrapped, "ale") or any(re.search(TOLD_WHAT_TO_DO, n) for n in names)):
        return
    for name in names:
        bare = make_registered(name, run.params.env_kwargs)
        with dressed(bare, run) as wrapped:
            if hasattr(bare.unwrapped, "ale"):
                _check_atari(name, bare, wrapped, run)
            elif re.search(TOLD_WHAT_TO_DO, name) and shows_mission(wrapped):
                raise SettingsError(
                    f"{name} says what to do in a mission text, which the agent would not see. "
                    "Add `params: {wrappers: [FlatObsWrapper]}`, or end the wrappers with "
                    "ImgObsWrapper to leave it out on purpose"
                )


def _check_atari(name: str, bare: Env, wrapped: Env, run: Run) -> None:
    asked = run.params.env_kwargs
    if wrapped.observation_space.shape == bare.observation_space.shape and "obs_type" not in asked:
        raise SettingsError(
            f"{name} would be played from the raw screen. For the usual preprocessing, add "
            f"`{USUAL_ATARI}`; for the raw screen, `env_kwargs: {{obs_type: rgb}}`"
        )
    skips = bare.spec.kwargs.get("frameskip", 4) if bare.spec else 1
    again = any(
        isinstance(layer, MaxAndSkipEnv | MaxAndSkipObservation) for layer in layers(wrapped)
    )
    if skips != 1 and again and "frameskip" not in asked:
        raise SettingsError(
            f"{name} skips frames, and its wrappers would skip them again. "
            "Add `params: {env_kwargs: {frameskip: 1}}`"
        )
