"""The exploration bonuses, each as its formula. rewards.py adds them to the envs' rewards.

s and s' are the states before and after a step, a its action, and c the change that it made.
N counts visits, and φ is a learnt embedding. docs/exploration.md lists the bonuses.
Checkpoints pickle these classes, so they stay in this module.
"""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

Array = NDArray[Any]

CLEAR_PROBABILITY = 0.001  # The chance per step that C-BET clears a table in pre-training.
FORWARD_WEIGHT, INVERSE_WEIGHT, RND_WEIGHT = 10, 0.1, 0.1
WIDTH = 128  # The size of hidden layers and embeddings.
BATCH = 256  # Steps between updates of a bonus's networks.
LEARNING_RATE = 1e-4


@dataclass
class Steps:
    """One step of each env. States and actions are rows of floats; discrete ones are one-hot."""

    before: Array
    actions: Array
    after: Array
    changes: list[Array]


@dataclass
class Task:
    """What a bonus is built for."""

    state_size: int
    actions: spaces.Space[Any]
    n_envs: int
    pretraining: bool
    device: str = "cpu"


class Table(Counter[int]):
    def visit(self, thing: Array) -> int:
        # A digest keeps long runs small. Python's own hash differs from process to process.
        key = int.from_bytes(hashlib.blake2b(thing.tobytes(), digest_size=8).digest())
        self[key] += 1
        return self[key]


class Bonus:
    """An exploration bonus. A checkpoint holds the whole object."""

    coefficient: float  # the default of `bonus_coef`

    def __init__(self, task: Task) -> None:
        self.task = task

    def __call__(self, steps: Steps) -> Array:
        """Return the bonus for each env's step, and learn from those steps."""
        raise NotImplementedError

    def end_episode(self, index: int) -> None:
        """Note that the episode of the env with this index has ended."""


class Count(Bonus):
    """1 / √N(s')"""

    coefficient = 0.005

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.states = Table()

    def __call__(self, steps: Steps) -> Array:
        return np.array([self.states.visit(state) ** -0.5 for state in steps.after])


class CBet(Bonus):
    """1 / (N(s') + N(c))"""

    coefficient = 0.005

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.states = Table()
        self.changes = Table()
        self.chance = np.random.default_rng(np.random.randint(2**31))

    def __call__(self, steps: Steps) -> Array:
        bonuses = []
        for state, change in zip(steps.after, steps.changes, strict=True):
            bonuses.append(1 / (self.states.visit(state) + self.changes.visit(change)))
            for table in (self.states, self.changes):
                if self.task.pretraining and self.chance.random() < CLEAR_PROBABILITY:
                    table.clear()
        return np.array(bonuses)


class Learned(Bonus):
    """A bonus that networks compute. They learn from each step once, in batches of BATCH."""

    coefficient = 0.1

    def __init__(self, task: Task, **networks: nn.Module) -> None:
        super().__init__(task)
        self.networks = nn.ModuleDict(networks).to(task.device)
        self.optimizer = torch.optim.Adam(self.networks.parameters(), LEARNING_RATE)
        self.unlearnt: list[Steps] = []

    def difference(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        """Return a vector for each step, whose length is the bonus."""
        raise NotImplementedError

    def loss(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, steps: Steps) -> Array:
        with torch.no_grad():
            distances: Array = self.difference(*self._tensors([steps])).norm(dim=1).cpu().numpy()
        self.unlearnt.append(steps)
        if len(self.unlearnt) * self.task.n_envs >= BATCH:
            self.loss(*self._tensors(self.unlearnt)).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.unlearnt.clear()
        return distances

    def _tensors(self, batch: list[Steps]) -> list[Tensor]:
        """Return the batch as three tensors: states before, actions, and states after."""
        columns = zip(*((steps.before, steps.actions, steps.after) for steps in batch), strict=True)
        device = next(self.networks.parameters()).device
        return [torch.tensor(np.concatenate(column), device=device) for column in columns]


class Rnd(Learned):
    """‖predictor(s') − fixed(s')‖"""

    def __init__(self, task: Task) -> None:
        fixed = _network(task.state_size).requires_grad_(False)
        super().__init__(task, fixed=fixed, predictor=_network(task.state_size))

    def difference(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        error: Tensor = self.networks["predictor"](after) - self.networks["fixed"](after)
        return error

    def loss(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        return RND_WEIGHT * self.difference(before, actions, after).square().mean()


class Curiosity(Learned):
    """‖forward(φ(s), a) − φ(s')‖"""

    def __init__(self, task: Task) -> None:
        action_size = spaces.flatdim(task.actions)
        super().__init__(
            task,
            embedding=_network(task.state_size),
            forward_model=_network(WIDTH + action_size),
            inverse_model=_network(2 * WIDTH, action_size),
        )

    def difference(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        embed = self.networks["embedding"]
        return self._prediction_error(embed(before), actions, embed(after))

    def loss(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        old, new = map(self.networks["embedding"], (before, after))
        guess = self.networks["inverse_model"](torch.cat([old, new], dim=1))
        if isinstance(self.task.actions, spaces.Discrete):
            inverse = functional.cross_entropy(guess, actions)
        else:
            inverse = functional.mse_loss(guess, actions)
        forward = self._prediction_error(old, actions, new).square().mean()
        return FORWARD_WEIGHT * forward + INVERSE_WEIGHT * inverse

    def _prediction_error(self, old: Tensor, actions: Tensor, new: Tensor) -> Tensor:
        expected: Tensor = self.networks["forward_model"](torch.cat([old, actions], dim=1))
        return expected - new


class Ride(Curiosity):
    """‖φ(s') − φ(s)‖ / √N(s'), with N counted per episode and φ trained as for curiosity."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.episodes = [Table() for _ in range(task.n_envs)]

    def difference(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        impact: Tensor = self.networks["embedding"](after) - self.networks["embedding"](before)
        return impact

    def __call__(self, steps: Steps) -> Array:
        visits: Array = np.array(list(map(Table.visit, self.episodes, steps.after)))
        return super().__call__(steps) / np.sqrt(visits)

    def end_episode(self, index: int) -> None:
        self.episodes[index].clear()


BONUSES: dict[str, type[Bonus]] = {
    "count": Count,
    "cbet": CBet,
    "ride": Ride,
    "rnd": Rnd,
    "curiosity": Curiosity,
}


def _network(inputs: int, outputs: int = WIDTH) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ELU(), nn.Linear(WIDTH, outputs))
