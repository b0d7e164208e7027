"""A study as its results so far leave it. `rlgrid.adaptive.wanted` works that out."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

from rlgrid.runs.run import Run
from rlgrid.study.seed_rounds import SeedRounds
from rlgrid.study.study import Study
from rlgrid.study.tunings import TuningState


@dataclass(frozen=True)
class ResolvedStudy(Study):
    """Its `runs` are in their editions, with the winners and only the seeds that are wanted."""

    tuned: list[TuningState] = field(default_factory=list)
    seed_rounds: SeedRounds | None = None
    spare_seeds: list[Run] = field(default_factory=list)  # the runs of the seeds not yet asked for
    outdated: dict[str, list[str]] = field(default_factory=dict)  # the changed files, by run
    outdated_evaluations: dict[str, list[str]] = field(default_factory=dict)  # likewise

    @classmethod
    def of(cls, study: Study, **decided: Any) -> Self:
        """Return the study with these fields set, and all others as it was loaded."""
        return cls(**{each.name: getattr(study, each.name) for each in fields(Study)} | decided)

    @cached_property
    def all_runs(self) -> list[Run]:
        """The trials, then the compared runs, with each parent ahead of its first child."""
        trials = [entry.run for state in self.tuned for entry in state.runs]
        return self.with_parents(trials + self.runs)

    @property
    def possible_runs(self) -> list[Run]:
        """All runs, and the spare seeds with their parents."""
        return self.all_runs + self.with_parents(self.spare_seeds)

    @property
    def is_settled(self) -> bool:
        """Whether all of the study's runs are known: no tuning or round of seeds is open."""
        rounds = self.seed_rounds
        return all(state.has_winner for state in self.tuned) and (not rounds or rounds.settled)

    @property
    def runs_to_come(self) -> list[Run]:
        """The placeholders and spare seeds, which results may yet turn into runs to train."""
        placeholders = [run for run in self.runs if run.purpose == "placeholder"]
        return [] if self.is_settled else placeholders + self.spare_seeds
