"""The interface between a tuning and its search method.

A search method is one function of the type `SearchMethod`. To add one, write it in a new module,
and import it as `default_method` in `tuner.py`. The tuner does the rest: it makes the runs, holds
and scores them, stores the ledger, and calls the method again whenever a score has come in.

A method must follow these rules:

- It is pure. Its answer depends only on its arguments, and not on the order of the scores.
- It gives each trial in `drawn` those params, since the scores under that number belong to them.
- It asks for a run's checks in rising order, and for a later one only once it has the earlier one.
- It is done only once it has a score for every check that it asks for.
- It keeps `runs_spent` within the budget.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rlgrid.study.tunings import Params, SearchEvidence

END = 100  # the percent of a whole run


@dataclass(frozen=True)
class SearchTask:
    space: Params  # as in the study file; `space.Cube` lays it out for drawing
    budget: float  # in full runs for each env
    envs: int  # how many the trials train on
    resumes: bool  # whether a held run goes on from its checkpoint, or begins again
    own: Params | None = None  # the model's own params, if it can run without the space's
    sampler_seed: int = 0


class TrialCheck(NamedTuple):
    """One run of a trial, to be scored at one percent of its steps. All numbers count from 0."""

    trial: int
    env: int
    seed: int
    percent: int

    @property
    def run_key(self) -> tuple[int, int, int]:
        """What all checks of one run share."""
        return self[:3]


class CheckScore(NamedTuple):
    score: float | None  # higher is better; None if the run crashed or diverged
    percent: float  # how far the run had to train for it; 0 if the trainer refused its params
    late: float = 0  # the percent of the run's first number, if that came only after the check


@dataclass(frozen=True)
class Search:
    """A method's answer: what it has asked for so far, and how the trials rank."""

    params: list[Params]  # by trial
    checks: list[TrialCheck]  # all that it has asked for; those without a score are to be run
    ranking: list[int]  # the trials that have not lost, best first; the first wins once it is done
    merits: dict[int, float]  # from 0 to 1, for those of them that have a score
    done: bool
    evidence: SearchEvidence = field(default_factory=SearchEvidence)
    plan: str = ""  # the method in words, for the terminal; the ledger does not store it


# Takes the search as far as the scores allow. Its last argument, `drawn`, has the params by trial.
SearchMethod = Callable[[SearchTask, Mapping[TrialCheck, CheckScore], Mapping[int, Params]], Search]


def price(trained: float, goal: float, resumes: bool) -> float:
    """Return what it costs, in percents of a run, to take a run from one percent to another."""
    # A run that cannot resume begins again, unless it has already trained to the end.
    return max(0, goal - trained) if resumes or trained == END else goal


def runs_spent(task: SearchTask, stops: Iterable[tuple[TrialCheck, float]]) -> float:
    """Return the budget that these checks have used, given the percent that each trained to."""
    total = 0.0
    trained: dict[tuple[int, int, int], float] = {}
    for check, stop in stops:
        before = trained.get(check.run_key, 0)
        total += price(before, stop, task.resumes)
        trained[check.run_key] = max(before, stop)
    return total / END / task.envs
