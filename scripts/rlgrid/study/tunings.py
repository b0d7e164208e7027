"""A tuning and its state, as the terminal and the report show it. `rlgrid.adaptive` runs it."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from statistics import fmean
from typing import Any, NamedTuple

from rlgrid.nested import assign_all
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run, Trial
from rlgrid.words import counted

Params = dict[str, Any]  # by dotted name

LEDGERS = RESULTS / "tuning"
# Trials' seeds lie far from those that people use and from each other, since many trainers seed
# their envs with the numbers that follow. They are small, since other trainers multiply theirs.
FIRST_SEED, SEED_GAP = 10_101, 100
EDGE_SHARE = 0.1  # the share of a range, at either end, that counts as its edge


@dataclass(frozen=True)
class Tuning:
    """One search for a model's params, which ends with one winner."""

    model: str
    envs: list[str]  # those that get the winner
    name: str  # the model's, with the envs if the model has several tunings
    space: Params
    budget: float
    templates: list[Run]  # a run on each env that it is tuned on, without the space's params
    study_seeds: frozenset[int]
    # The model's own values for the space's params, where all its envs agree. None if its command
    # needs a param that only the space gives.
    own: Params | None

    def trial(self, number: int, params: Params, env_index: int, seed_index: int) -> Run:
        """Return one of a trial's runs. `env_index` points into `templates`."""
        template = self.templates[env_index]
        unused = (seed for seed in count(FIRST_SEED, SEED_GAP) if seed not in self.study_seeds)
        return replace(
            template,
            params=assign_all(template.params, params),
            seed=next(islice(unused, seed_index, None)),
            purpose=Trial(number),
            tags=[*template.tags, "trial"],
        )


class TrialRun(NamedTuple):
    """One run of a trial, at the latest check that the tuning has asked of it."""

    run: Run
    steps: int  # those of that check
    score: float | None  # None until it is known, or if the trial has lost
    lost: bool

    @property
    def trial(self) -> int:
        assert self.run.trial
        return self.run.trial.number


class SearchEvidence(NamedTuple):
    """How far a search's ranking can be trusted. Ledgers store these fields by position."""

    tried_own: bool = False  # whether trial 0 has the model's own params
    wins: int | None = None  # the seeds on which the winner beat trial 0; None if that has lost
    unpredictive: Sequence[int] = ()  # the percents whose scores did not predict the final ones
    tied: int = 0  # trials that the budget could not continue, though their equals went on
    overshot: int = 0  # trials that logged nothing until far past their steps


@dataclass(frozen=True)
class TuningState:
    tuning: Tuning
    metric: str
    params: list[Params]  # by trial
    runs: list[TrialRun]
    scores: dict[tuple[str, int], float | None]  # by run and step; None where a trial has lost
    spent: float  # in full runs for each env, on what has been scored
    plan: str  # the search method in words, until the search is done
    ranking: list[int]  # the trials that have not lost, best first
    merits: dict[int, float]  # by trial; higher is better
    done: bool
    evidence: SearchEvidence = field(default_factory=SearchEvidence)
    unreached: Container[tuple[str, int]] = ()  # the `scores` that missed a `steps_to` threshold
    starts_anew: bool = False  # in place of a search that an earlier release has left

    @property
    def has_winner(self) -> bool:
        return self.done and bool(self.ranking)

    @property
    def winner(self) -> Params | None:
        """The winning params, or None so far. They are empty if the trainer's defaults have won."""
        if self.own_params_won and self.tuning.own is not None:
            return self.tuning.own  # not the stored ones: an env added since may override some
        return self.params[self.ranking[0]] if self.has_winner else None

    @property
    def own_params_won(self) -> bool:
        return self.has_winner and self.evidence.tried_own and self.ranking[0] == 0

    @property
    def lost(self) -> set[int]:
        return {entry.trial for entry in self.runs if entry.lost}

    def edges(self) -> Iterator[str]:
        """Yield a sentence for each of the winner's params that lies at an edge of its range."""
        if self.own_params_won:
            return
        for name, value in (self.winner or {}).items():
            if side := _edge(self.tuning.space[name], value):
                yield f"{name}={value:g} lies at the {side} edge of its range; try a wider one."

    def grounds(self) -> str:
        """Say on how many seeds the winner was chosen, and how it did against the model's own."""
        finals = self._final_runs(self.ranking[0])
        seeds = len({seed for _, seed in finals})
        chosen = f"Chosen on {counted(seeds, 'seed') if seeds else 'no full run'}"
        if not self.evidence.tried_own:
            why = "" if self.tuning.own is None else " by the earlier release that made the search"
            return f"{chosen}. The model's own params were not tried{why}."
        if self.own_params_won:
            why = "no trial beat them on more than one seed" if seeds > 1 else "no trial beat them"
            if len(self.ranking) < 2 or not self._final_runs(self.ranking[1]):
                why = "no other trial got to the end"
            return f"{chosen}. The model's own params stay, as {why}."
        if self.evidence.wins is None:
            return f"{chosen}. The model's own params crashed or diverged."
        beat = f"It beat the model's own params on {self.evidence.wins} of {seeds}"
        if len(self.tuning.templates) == 1:
            owns = [entry for key, entry in self._final_runs(0).items() if key in finals]
            winners = self._mean(list(finals.values()))
            beat += f", with a mean {self.metric} of {winners} against {self._mean(owns)}"
        return f"{chosen}. {beat}."

    def doubts(self) -> Iterator[str]:
        evidence = self.evidence
        if len(self.lost) > len(self.ranking):
            trials = len(self.lost) + len(self.ranking)
            yield f"{len(self.lost):,} of its {trials:,} trials crashed or diverged. Check `space`."
        if len(self.ranking) > 1 and len(set(self.scores.values()) - {None}) == 1:
            yield "All trials scored the same, so the search has learnt nothing."
        if evidence.wins == 1 and not self.own_params_won:
            yield "One seed may be luck; a `budget` of 4 or more asks for a win on two."
        if evidence.unpredictive:
            percents = ", ".join(f"{percent}%" for percent in evidence.unpredictive)
            outcome = "so the search no longer stopped trials there"
            yield f"Scores at {percents} did not predict final ones, {outcome}."
        if evidence.tied:
            yield f"The budget ran out before {evidence.tied:,} of the tied trials could go on."
        if evidence.overshot:
            yield (
                f"{evidence.overshot:,} of the trials logged nothing until far past their `steps`. "
                "They trained longer than the others, so they were not allowed to win."
            )

    def _final_runs(self, trial: int) -> dict[tuple[str, int], TrialRun]:
        """Return a trial's runs that have a score at the end of training, by env and seed."""
        ended = (e for e in self.runs if e.trial == trial and e.steps == e.run.steps)
        return {(e.run.env, e.run.seed): e for e in ended if e.score is not None}

    def _mean(self, runs: list[TrialRun]) -> str:
        """Return the runs' mean score in words, with how many never reached a threshold."""
        mean = fmean(entry.score or 0 for entry in runs)
        never = sum((entry.run.id, entry.steps) in self.unreached for entry in runs)
        return f"{mean:.4g} ({never} never)" if never else f"{mean:.4g}"


def _edge(values: Any, value: Any) -> str | None:
    """Return "low" or "high" if the value is at that edge of a range, or of 3 or more numbers."""
    if isinstance(values, list):
        is_ordered = len(values) > 2 and all(type(choice) in (int, float) for choice in values)
        return {min(values): "low", max(values): "high"}.get(value) if is_ordered else None
    [(kind, ends)] = values.items()
    low, high, at = map(math.log if "log" in kind else float, [*ends, value])
    share = (at - low) / (high - low)
    if share <= EDGE_SHARE:
        return "low"
    return "high" if share >= 1 - EDGE_SHARE else None
