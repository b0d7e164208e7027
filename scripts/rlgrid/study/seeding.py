"""How far a study with `seeds: {min, max}` has come in adding seeds."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Seeding:
    least: int
    most: int
    seeds: dict[str, int]  # how many each model gets so far, by its label
    settled: bool  # no further seeds will be asked for

    def describe(self, label: Callable[[str], str] = str) -> str:
        now = max(self.seeds.values())
        if self.settled:
            return f"Seeds were added up to {now}."
        return f"This round goes up to {now} seeds, of {self.most} at most."
