"""The code that a model card shows: it plays a run's model without anything of rlgrid's.

Publishing scores the model by running this very code, so the card cannot disagree with it.
"""

import inspect
import keyword
import math
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from .. import files
from ..envs import building
from ..explorer import PolicyWithExplorer
from ..settings import RunSettings
from ..training.evaluation import success_so_far
from ..training.model import ALGORITHMS

NO_BUFFER = "{'buffer_size': 1, 'replay_buffer_class': None, 'replay_buffer_kwargs': {}}"
TEMPLATE = """\
{imports}
{policy}
model = {algorithm}.load(f"{{folder}}/{model}", {load_arguments})


def make_env():
    env = game = Monitor(gym.make({make_arguments}))
{layers}
    return env, game


def play(seed):
    set_random_seed(seed){noise}
    env, game = make_env()
    env.seed(seed)
    observation = env.reset()
    rewards = game.rewards  # the env's own, beneath any wrapper
    for _ in range({max_steps}):
        action, _ = model.policy.predict(observation, deterministic={deterministic})
        observation, *_ = env.step(action)
        if game.rewards is not rewards:  # the next episode has begun
            break
    env.close()
    return sum(rewards)


if __name__ == "__main__":
    returns = [play(seed) for seed in seeds]
    print(f"{{np.mean(returns):.2f}} +/- {{np.std(returns):.2f}}")
"""


def generate(run: RunSettings) -> str:
    """Return Python source that expects `folder` and `seeds`, and defines `play(seed)`."""
    params = run.params
    algorithm = ALGORITHMS[run.algo.lower()][0].__name__
    imports = {
        "import gymnasium as gym",
        "import numpy as np",
        f"from stable_baselines3 import {algorithm}",
        "from stable_baselines3.common.monitor import Monitor",
        "from stable_baselines3.common.utils import set_random_seed",
    }
    for family in building.families_of(run.env):
        imports.update(f"import {module}" for module in family.modules)
    layers, layer_imports = _wrapping_lines(run)
    imports |= layer_imports

    load_arguments = 'device="cpu"'
    if algorithm not in ("A2C", "PPO"):  # Playing needs no replay buffer, and HER's wants an env.
        load_arguments += f", custom_objects={NO_BUFFER}"
    policy = ""
    if params.transfer == "explorer" and run.parent_path:
        # The saved model names a class of ours, which the card must therefore bring along.
        imports.add("from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy")
        imports.add("from typing import Any")
        policy = f"\n\n{inspect.getsource(PolicyWithExplorer)}\n"
        load_arguments += f', custom_objects={{"policy_class": {PolicyWithExplorer.__name__}}}'
    noise = ""
    if (params.model_extra or {}).get("use_sde"):
        noisy = "actor" if algorithm == "SAC" else "policy"
        noise = f"\n    model.{noisy}.reset_noise()"
    env_id, fixed = building.ALIASES.get(run.env, (run.env, {}))
    return TEMPLATE.format(
        imports="\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line))),
        algorithm=algorithm,
        model=files.MODEL,
        policy=policy,
        load_arguments=load_arguments,
        make_arguments=_arguments(repr(env_id), fixed | params.env_kwargs),
        layers="\n".join(f"    {line}" for line in layers),
        noise=noise,
        max_steps=params.eval_max_steps,
        deterministic=params.eval_deterministic,
    )


def packages(run: RunSettings) -> list[str]:
    """Return the packages that the code needs, with Stable-Baselines3 and Gymnasium pinned."""
    pinned = [f"{name}=={version(name)}" for name in ("stable-baselines3", "gymnasium")]
    spec = gym.registry.get(run.env)
    if spec and (extra := re.match(r"gymnasium\.envs\.(mujoco|box2d)", str(spec.entry_point))):
        pinned[1] = pinned[1].replace("==", f"[{extra[1]}]==")
    return [*pinned, *(family.package for family in building.families_of(run.env))]


def execute(code: str, folder: Path) -> dict[str, Any]:
    """Run the code, and return the names that it defines. Settings are in it only as literals."""
    names = {"__name__": "card", "folder": str(folder)}
    exec(compile(code, "<model card>", "exec"), names)
    return names


def play(code: str, folder: Path, seeds: Iterable[int]) -> dict[str, list[float]]:
    """Play an episode for each seed. Return the `returns`, and `success` if the env reports it."""
    names = execute(code, folder)
    make_env = names["make_env"]
    played: list[_SuccessWatcher] = []

    def make_watched_env() -> tuple[VecEnv, Any]:
        env, game = make_env()
        played.append(_SuccessWatcher(env))
        return played[-1], game

    names["make_env"] = make_watched_env
    lists = {"returns": [names["play"](seed) for seed in seeds]}
    if any(env.success is not None for env in played):
        lists["success"] = [env.success or 0.0 for env in played]
    return lists


class _SuccessWatcher(VecEnvWrapper):
    success: float | None = None

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, ends, infos = self.venv.step_wait()
        self.success = success_so_far(infos[0], self.success)
        return observations, rewards, ends, infos


def _wrapping_lines(run: RunSettings) -> tuple[list[str], set[str]]:
    """Return the lines of code that wrap `env` as in training, and the imports that they need."""
    lines = []
    imports = set()
    for wrapper, arguments in _wrappers(run):
        name = wrapper.__name__
        if getattr(gym.wrappers, name, None) is wrapper:
            name = f"gym.wrappers.{name}"
        else:
            imports.add(f"import {wrapper.__module__}")
            name = f"{wrapper.__module__}.{wrapper.__qualname__}"
        lines.append(f"env = {name}({_arguments('env', arguments)})")

    lines.append("env = DummyVecEnv([lambda: env])")
    vector = ["DummyVecEnv"]
    if run.params.frame_stack > 1:
        vector.append("VecFrameStack")
        lines.append(f"env = VecFrameStack(env, {run.params.frame_stack})")
    if run.params.normalize in (True, "observations"):
        vector.append("VecNormalize")
        lines.append(f'env = VecNormalize.load(f"{{folder}}/{files.NORMALIZER}", env)')
        lines.append("env.training = False")
    imports.add(f"from stable_baselines3.common.vec_env import {', '.join(vector)}")
    return lines, imports


def _wrappers(run: RunSettings) -> list[tuple[Any, dict[str, Any]]]:
    """Return each wrapper and its arguments: those of the settings, then the trainer's own."""
    bare = building.make_registered(run.env, run.params.env_kwargs)
    added: list[tuple[Any, dict[str, Any]]] = []
    with building.apply_wrappers(bare, run) as env:
        layer: Any = building.adapt_observations(env, run)
        while layer is not env:
            added.insert(0, (type(layer), {}))
            layer = layer.env
    return [*map(building.resolve_wrapper, run.params.wrappers), *added]


def _arguments(first: str, keywords: dict[str, Any]) -> str:
    """Return the source of a call's arguments. A key that is no Python name goes in `**{}`."""
    words = [first]
    for key, value in keywords.items():
        is_name = key.isidentifier() and not keyword.iskeyword(key)
        words.append(f"{key}={_literal(value)}" if is_name else f"**{_literal({key: value})}")
    return ", ".join(words)


def _literal(value: Any) -> str:
    """Return the source of a value. Unlike `repr`, it also works for NaN and infinity."""
    match value:
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case dict():
            return f"{{{', '.join(f'{k!r}: {_literal(v)}' for k, v in value.items())}}}"
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case tuple() if len(value) == 1:
            return f"({_literal(value[0])},)"
        case tuple():
            return f"({', '.join(map(_literal, value))})"
    return repr(value)
