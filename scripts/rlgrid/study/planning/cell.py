"""One env × model of a study, with its merged settings."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rlgrid.study.sections.sweeps import size_of

Layer = dict[str, Any]  # some of the run settings, with the keys of `Settings`


@dataclass(frozen=True)
class GridCell:
    """One env × model, and the seeds that share its settings."""

    env: str
    model: str
    seeds: list[int]
    settings: Layer

    @property
    def init_from_choices(self) -> list[Layer | None]:
        """Each `init_from` that the cell asks for. None means from scratch."""
        given = self.settings.get("init_from") or None
        return given if isinstance(given, list) else [given]

    @property
    def extend_from(self) -> int | None:
        return self.settings.get("extend_from")

    @cached_property
    def space(self) -> dict[str, Any]:
        """The params to tune, each with its range or choices. Empty if the cell is not tuned."""
        given = (self.settings.get("tune") or {}).get("space", {})
        return {key: values for key, values in given.items() if values is not None}

    @property
    def run_count(self) -> int:
        return len(self.seeds) * len(self.init_from_choices) * size_of(self.settings["sweep"])
