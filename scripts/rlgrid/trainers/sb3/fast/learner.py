"""What the training loop asks of either path, and what the fast path's algorithms share."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from .optimizers import OPTIMIZERS, Optimizer
from .weights import Array, Weights


class Learner:
    """Stable-Baselines3's own path, on which the model's torch modules hold the weights."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def load(self) -> None:
        """Take the weights and the optimisers' state from the model."""

    def store(self) -> None:
        """Bring the model up to date, so that it can be saved."""

    def has_finite_weights(self) -> bool:
        with torch.no_grad():
            sums = [weights.sum() for weights in self.model.policy.parameters()]
        return bool(torch.stack(sums).sum().isfinite())


class FastLearner(Learner):
    """Takes over a model's `train` and `predict`. Its modules are stale until `store`."""

    def __init__(self, model: Any, heartbeat: Callable[[], None]) -> None:
        super().__init__(model)
        self.heartbeat = heartbeat
        self._weights: list[Weights] = []
        self._optimizers: list[Optimizer] = []
        self.noted: dict[str, list[float]] = defaultdict(list)
        policy = model.policy
        self._extractor = next(m for m in policy.modules() if isinstance(m, BaseFeaturesExtractor))
        self._is_box = isinstance(model.observation_space, spaces.Box)
        model.train = self._train
        policy.predict = self._predict
        policy.set_training_mode = lambda mode: None  # No layer that is covered has modes.

    def update(self, **arguments: int) -> None:
        """Do what the algorithm's `train` does, once the learning rate is set."""
        raise NotImplementedError

    def act(self, features: Array, deterministic: bool) -> Array:
        """Return the actions for the envs, with a row for each."""
        raise NotImplementedError

    def weights_of(self, owner: nn.Module | torch.Tensor) -> Weights:
        self._weights.append(Weights(owner))
        return self._weights[-1]

    def optimizer_for(self, weights: Weights, original: torch.optim.Optimizer) -> Optimizer:
        self._optimizers.append(OPTIMIZERS[type(original)](original, weights))
        return self._optimizers[-1]

    def load(self) -> None:
        for weights in self._weights:
            weights.load()
        for optimizer in self._optimizers:
            optimizer.load()

    def store(self) -> None:
        for weights in self._weights:
            weights.store()
        for optimizer in self._optimizers:
            optimizer.store()

    def has_finite_weights(self) -> bool:
        # A target network only follows another, which has an optimiser.
        trained = (optimizer.weights.values for optimizer in self._optimizers)
        return all(np.isfinite(values).all() for values in trained)

    def features(self, observations: Any) -> Array:
        """Return a batch of observations as the networks read them."""
        if not self._is_box:
            if isinstance(observations, dict):
                tensors: Any = {key: torch.as_tensor(part) for key, part in observations.items()}
            else:
                tensors = torch.as_tensor(observations)
            observations = self._extractor(preprocess_obs(tensors, self.model.observation_space))
        rows = np.asarray(observations, np.float32)
        return rows.reshape(len(rows), -1).T

    def note(self, name: str, value: float) -> None:
        """Add a value to those whose mean is logged as `train/NAME` when the update ends."""
        self.noted[name].append(value)

    def _predict(
        self, observation: Any, state: Any = None, starts: Any = None, deterministic: bool = False
    ) -> tuple[Array, None]:
        return self.act(self.features(observation), deterministic), None

    def _train(self, **arguments: int) -> None:
        self.model._update_learning_rate([each.original for each in self._optimizers])
        with _set_for_updates():
            self.update(**arguments)
        logger = self.model.logger
        logger.record("train/n_updates", self.model._n_updates, exclude="tensorboard")
        for name, values in self.noted.items():
            logger.record(f"train/{name}", sum(map(float, values)) / len(values))
        self.noted.clear()


@contextmanager
def _set_for_updates() -> Iterator[None]:
    """Change the process's arithmetic and threads for an update. Envs must not see that."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Its idle threads would spin on the cores that NumPy's need.
    # The moments of dead units decay to denormal numbers, on which some CPUs are very slow.
    torch.set_flush_denormal(True)
    try:
        with np.errstate(all="ignore"):  # The loop reports weights that are not finite.
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
