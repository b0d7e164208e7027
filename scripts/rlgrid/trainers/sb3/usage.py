"""The code that a model card shows: it plays a run's model without anything of rlgrid's.

Publishing scores the model by running this very code, so the card cannot disagree with it.
"""

import inspect
import keyword
import math
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from . import envs, files
from .agent import ALGORITHMS
from .evaluation import success_so_far
from .explorer import PolicyWithExplorer
from .names import resolve
from .settings import Run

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


def source(run: Run) -> str:
    """Python that expects `folder` and `seeds`, and defines `play(seed)`."""
    params, algorithm = run.params, ALGORITHMS[run.algo.lower()][0].__name__
    imports = {
        "import gymnasium as gym",
        "import numpy as np",
        f"from stable_baselines3 import {algorithm}",
        "from stable_baselines3.common.monitor import Monitor",
        "from stable_baselines3.common.utils import set_random_seed",
        *(f"import {module}" for modules, _ in _families(run) for module in modules),
    }
    layers = []
    for wrapper, arguments in _wrappers(run):
        name = wrapper.__name__
        if getattr(gym.wrappers, name, None) is wrapper:
            name = f"gym.wrappers.{name}"
        else:
            imports.add(f"import {wrapper.__module__}")
            name = f"{wrapper.__module__}.{wrapper.__qualname__}"
        layers.append(f"env = {name}({_arguments('env', arguments)})")

    layers.append("env = DummyVecEnv([lambda: env])")
    vector = ["DummyVecEnv"]
    if params.frame_stack > 1:
        vector.append("VecFrameStack")
        layers.append(f"env = VecFrameStack(env, {params.frame_stack})")
    if params.normalize in (True, "observations"):
        vector.append("VecNormalize")
        layers.append(f'env = VecNormalize.load(f"{{folder}}/{files.NORMALIZER}", env)')
        layers.append("env.training = False")
    imports.add(f"from stable_baselines3.common.vec_env import {', '.join(vector)}")

    extra = params.model_extra or {}
    load: dict[str, Any] = {}
    if algorithm not in ("A2C", "PPO"):  # Playing needs no replay buffer, and HER's wants an env.
        load = {"buffer_size": 1, "replay_buffer_class": None, "replay_buffer_kwargs": {}}
    load_arguments = _arguments('device="cpu"', {"custom_objects": load} if load else {})
    policy = ""
    if params.transfer == "explorer" and run.parent_path:
        # The saved model names a class of ours, which the card must therefore bring along.
        imports.add("from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy")
        imports.add("from typing import Any")
        policy = f"\n\n{inspect.getsource(PolicyWithExplorer)}\n"
        load_arguments += f', custom_objects={{"policy_class": {PolicyWithExplorer.__name__}}}'
    env_id, env_kwargs = envs.registered_as(run.env, params.env_kwargs)
    noisy = "actor" if algorithm == "SAC" else "policy"
    return TEMPLATE.format(
        imports="\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line))),
        algorithm=algorithm,
        model=files.MODEL,
        policy=policy,
        load_arguments=load_arguments,
        make_arguments=_arguments(repr(env_id), env_kwargs),
        layers="\n".join(f"    {line}" for line in layers),
        noise=f"\n    model.{noisy}.reset_noise()" if extra.get("use_sde") else "",
        max_steps=params.eval_max_steps,
        deterministic=params.eval_deterministic,
    )


def packages(run: Run) -> list[str]:
    """What to install. The two that decide the score are pinned."""
    pinned = [f"{name}=={version(name)}" for name in ("stable-baselines3", "gymnasium")]
    spec = gym.registry.get(run.env)
    if spec and (extra := re.match(r"gymnasium\.envs\.(mujoco|box2d)", str(spec.entry_point))):
        pinned[1] = pinned[1].replace("==", f"[{extra[1]}]==")
    return [*pinned, *(package.strip("'") for _, package in _families(run))]


def execute(code: str, folder: Path) -> dict[str, Any]:
    """The names that `source`'s code defines. Settings stand in it only as `repr` writes them."""
    names = {"__name__": "card", "folder": str(folder)}
    exec(compile(code, "<model card>", "exec"), names)
    return names


def play(code: str, folder: Path, seeds: Iterable[int]) -> dict[str, list[float]]:
    """Each episode's return by that code, and its success if the env reports any."""
    names, played = execute(code, folder), list[_Watched]()
    make_env = names["make_env"]

    def make_watched_env() -> tuple[VecEnv, Any]:
        env, game = make_env()
        played.append(_Watched(env))
        return played[-1], game

    names["make_env"] = make_watched_env
    lists = {"returns": list(map(names["play"], seeds))}
    if any(env.success is not None for env in played):
        lists["success"] = [env.success or 0.0 for env in played]
    return lists


class _Watched(VecEnvWrapper):
    """Notes the success of the one episode that it plays."""

    success: float | None = None

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        *_, infos = outcome = self.venv.step_wait()
        self.success = success_so_far(infos[0], self.success)
        return outcome


def _families(run: Run) -> list[tuple[list[str], str]]:
    return [(modules, name) for ids, modules, name in envs.FAMILIES if re.search(ids, run.env)]


def _wrappers(run: Run) -> Iterator[tuple[Any, dict[str, Any]]]:
    """From the inside out: those of the settings, then those that the trainer adds by itself."""
    env = envs.make_registered(run.env, run.params.env_kwargs)
    for entry in run.params.wrappers:
        [(name, arguments)] = entry.items()
        env = envs.wrap(env, name, arguments)
        tuples = {key: tuple(v) if isinstance(v, list) else v for key, v in arguments.items()}
        yield resolve("wrapper", name, {type(env).__name__: type(env)}), tuples
    added: list[type] = []
    layer: Any = envs.readable(env, run)
    while layer is not env:
        added.insert(0, type(layer))
        layer = layer.env
    env.close()
    yield from ((wrapper, {}) for wrapper in added)


def _arguments(first: str, keywords: dict[str, Any]) -> str:
    words = (
        f"{key}={_literal(value)}" if _is_name(key) else f"**{_literal({key: value})}"
        for key, value in keywords.items()
    )
    return ", ".join([first, *words])


def _is_name(key: str) -> bool:
    return key.isidentifier() and not keyword.iskeyword(key)


def _literal(value: Any) -> str:
    match value:
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case dict():
            return f"{{{', '.join(f'{k!r}: {_literal(v)}' for k, v in value.items())}}}"
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case tuple():
            return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    return repr(value)
