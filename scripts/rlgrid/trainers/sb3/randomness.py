"""The seeds of episodes, and the process's global random generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def training_seed(run_seed: int, env_index: int, episode: int) -> int:
    """Return a training episode's seed. It is even, and so never an evaluation's, which is odd."""
    return derive_seed(run_seed, env_index, episode) & ~1


def evaluation_seed(run_seed: int, episode: int) -> int:
    return derive_seed(run_seed, episode) | 1


def derive_seed(run_seed: int, *key: int) -> int:
    # 32 bits, since envs that seed a legacy NumPy generator take no more.
    return int(np.random.SeedSequence(run_seed, spawn_key=key).generate_state(1)[0])


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def capture_globals() -> dict[str, Any]:
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
        "xpu": torch.xpu.get_rng_state_all() if torch.xpu.is_initialized() else [],
    }


def restore_globals(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
    torch.xpu.set_rng_state_all(state.get("xpu", [])[: torch.xpu.device_count()])


@contextmanager
def temporary_seed(seed: int) -> Iterator[None]:
    """Run a block on freshly seeded global generators, and then put the old ones back."""
    state = capture_globals()
    seed_globals(seed)
    try:
        yield
    finally:
        restore_globals(state)
