"""The rows of metrics.jsonl: each evaluation, with how training went since the one before."""

import math
from collections import Counter
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from .files import Row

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


class Journal:
    """All its attributes are plain data, which a checkpoint holds."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.sums: dict[str, float] = {}
        self.counts: Counter[str] = Counter()
        self.since, self.seconds = 0, 0.0  # a step, and the time spent training from there on

    @property
    def last_step(self) -> int:
        return int(self.rows[-1]["step"])

    def listen_to(self, model: BaseAlgorithm) -> None:
        """The logger's own table is emptied at times that a resume would shift."""
        logger: Any = model.logger
        record = logger.record

        def recording(key: str, value: Any, *args: Any, **kwargs: Any) -> None:
            if name := LOSSES.get(key):
                self.sums[name] = self.sums.get(name, 0.0) + float(value)
                self.counts[name] += 1
            record(key, value, *args, **kwargs)

        logger.record = recording

    def add(self, step: int, evaluation: Row, model: BaseAlgorithm) -> None:
        row = {"step": step, **evaluation}
        if self.rows and "success" in self.rows[-1]:  # Some envs report it only when it is true.
            row.setdefault("success", 0.0)
        training = {name: total / self.counts[name] for name, total in self.sums.items()}
        if episodes := model.ep_info_buffer:
            training["train_return"] = sum(float(each["r"]) for each in episodes) / len(episodes)
        if model.num_timesteps > self.since and self.seconds:
            training["speed"] = (model.num_timesteps - self.since) / self.seconds
        # The runner takes a NaN for divergence, which only the weights and the return decide here.
        self.rows.append(row | {name: v for name, v in training.items() if math.isfinite(v)})
        self.sums, self.counts = {}, Counter()
        self.since, self.seconds = model.num_timesteps, 0.0

    def end_in_nan(self, step: int) -> None:
        """Whichever name a study scores, it sees that the run diverged."""
        names = ["return", *(name for row in self.rows for name in row)]
        self.rows = [row for row in self.rows if row["step"] < step]
        self.rows.append({"step": step} | {name: math.nan for name in names if name != "step"})

    def restore(self, checkpoint: dict[str, Any]) -> None:
        if "journal" in checkpoint:
            vars(self).update(checkpoint["journal"])
        else:
            self.rows = [{"step": step, "return": value} for step, value in checkpoint["curve"]]
            self.since = checkpoint["model"]["model"]["num_timesteps"]
