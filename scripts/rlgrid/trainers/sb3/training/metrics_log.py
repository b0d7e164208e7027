"""The rows of metrics.jsonl: each evaluation, with how training went since the one before."""

import math
from collections import Counter
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from ..files import MetricsRow

# What Stable-Baselines3 records after an update, by the name that it gets here.
LOSSES = {
    "train/loss": "loss",
    "train/policy_gradient_loss": "policy_loss",
    "train/policy_loss": "policy_loss",
    "train/value_loss": "value_loss",
    "train/entropy_loss": "entropy_loss",
    "train/actor_loss": "actor_loss",
    "train/critic_loss": "critic_loss",
    "train/ent_coef_loss": "ent_coef_loss",
}


class MetricsLog:
    """The rows so far, and sums for the next. Checkpoints store these attributes by name."""

    def __init__(self) -> None:
        self.rows: list[MetricsRow] = []
        self.sums: dict[str, float] = {}  # of each loss since the last row
        self.counts: Counter[str] = Counter()
        self.since = 0  # the step of the last row
        self.seconds = 0.0  # spent training since then

    @property
    def last_step(self) -> int:
        return int(self.rows[-1]["step"])

    def record_losses_of(self, model: BaseAlgorithm) -> None:
        """Hook the model's logger to add up each loss here, where a checkpoint can store it."""
        logger: Any = model.logger
        record = logger.record

        def recording(key: str, value: Any, *args: Any, **kwargs: Any) -> None:
            if name := LOSSES.get(key):
                self.sums[name] = self.sums.get(name, 0.0) + float(value)
                self.counts[name] += 1
            record(key, value, *args, **kwargs)

        logger.record = recording

    def add(self, step: int, evaluation: MetricsRow, model: BaseAlgorithm) -> None:
        """Append a row: the evaluation, and the mean losses and speed since the last row."""
        row = {"step": step, **evaluation}
        if self.rows and "success" in self.rows[-1]:  # Some envs report it only when it is true.
            row.setdefault("success", 0.0)
        training = {name: total / self.counts[name] for name, total in self.sums.items()}
        if episodes := model.ep_info_buffer:
            training["train_return"] = sum(float(each["r"]) for each in episodes) / len(episodes)
        if model.num_timesteps > self.since and self.seconds:
            training["speed"] = (model.num_timesteps - self.since) / self.seconds
        # Values that are not finite are left out, or the runner would take them for divergence.
        self.rows.append(row | {name: v for name, v in training.items() if math.isfinite(v)})
        self.sums = {}
        self.counts = Counter()
        self.since = model.num_timesteps
        self.seconds = 0.0

    def end_with_nan(self, step: int) -> None:
        """End every metric with NaN, so that the run has diverged whichever one is scored."""
        names = ["return", *(name for row in self.rows for name in row)]
        self.rows = [row for row in self.rows if row["step"] < step]
        self.rows.append({"step": step} | {name: math.nan for name in names if name != "step"})
