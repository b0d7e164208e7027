"""A loaded study: its file, its runs, and how its metrics are ranked and scaled."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid.runs import scoring
from rlgrid.runs.curve_scores import Score
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run, folder_name
from rlgrid.runs.scale import RETURN, Scale
from rlgrid.study.measures import played_by
from rlgrid.study.planning.grid import Grid
from rlgrid.study.reading.source import Source
from rlgrid.study.sections.study_file import StudyFile
from rlgrid.study.seed_rounds import SeedRounds
from rlgrid.study.tunings import Tuning, TuningState

WILDCARDS = ("env", "model", "seed", "hash")  # by which a user's own rule names runs


class Ranking(NamedTuple):
    """What `rank_by` means on one env."""

    score: Score | None  # None unless it is one of `scores`
    source: str  # the metric whose curve is scored, or else `rank_by` itself
    sign: int  # -1 where less is better


@dataclass(frozen=True)
class Study:
    source: Source
    file: StudyFile
    runs: list[Run]  # those that are compared
    parents: dict[str, Run]  # by id
    suites: dict[str, list[str]]  # the envs of each suite that `envs` lists
    normalize: dict[str, tuple[float, float]]
    config: dict[str, Any]  # the file as resolved, for a user's rules
    outdated: dict[str, list[str]] = field(default_factory=dict)  # the changed files, by run
    outdated_evaluations: dict[str, list[str]] = field(default_factory=dict)  # likewise
    grid: Grid | None = None  # which made its runs
    tunings: list[Tuning] = field(default_factory=list)
    least_seeds: int | None = None  # of `seeds: {min, max}`; as loaded, it has the runs of `max`
    # These three follow from the results so far; see `rlgrid.adaptive`.
    tuned: list[TuningState] = field(default_factory=list)
    seed_rounds: SeedRounds | None = None
    spare_seeds: list[Run] = field(default_factory=list)  # the runs of the seeds not yet asked for

    @cached_property
    def all_runs(self) -> list[Run]:
        """The trials, then the compared runs, with each parent ahead of its first child."""
        trials = [entry.run for state in self.tuned for entry in state.runs]
        return self.with_parents(trials + self.runs)

    def with_parents(self, runs: list[Run]) -> list[Run]:
        """Return these runs and all their ancestors, each parent ahead of its first child."""
        ordered: dict[str, Run] = {}

        def add(run: Run) -> None:
            if run.parent_id and run.parent_id not in ordered:
                add(self.parents[run.parent_id])
            ordered[run.id] = run

        for run in runs:
            add(run)
        return list(ordered.values())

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

    @property
    def name(self) -> str:
        return str(self.file.name)

    @property
    def output_name(self) -> str:
        """The name of the report. A call with `--config` must not replace the real study's."""
        changed = self.source.changes
        return f"{self.name}-scratch" if changed and "name" not in changed else self.name

    @property
    def is_selection(self) -> bool:
        """Whether a preset or `--config` may have left out some of the file's envs or models."""
        return bool(self.file.use or self.source.changes.keys() & {"envs", "models"})

    @property
    def folder_name(self) -> str:
        return folder_name(self.output_name)

    @cached_property
    def metrics(self) -> list[str]:
        """All metrics in use. An evaluation's other lists count only if `rank_by` names one."""
        trainers = {run.trainer["name"]: run.trainer for run in self.runs}.values()
        logged = [name for trainer in trainers for name in trainer["metrics"].get("also", {})]
        scores = [name for name, score in self.file.scores.items() if score.of in (RETURN, *logged)]
        return list(dict.fromkeys([RETURN, *logged, *scores, *self.file.evaluations, self.rank_by]))

    @property
    def rank_by(self) -> str:
        return self.file.report.rank_by

    @cached_property
    def ranking_evaluation(self) -> str | None:
        """The name of the evaluation that `rank_by` needs, or None."""
        played = played_by(self.file, self.rank_by)
        return played[0] if played else None

    def ranking(self, env: str) -> Ranking:
        score = self.score(env, self.rank_by)
        source = score.of if score else self.rank_by
        return Ranking(score, source, self.scale(env, self.rank_by).sign)

    def score(self, env: str, metric: str) -> Score | None:
        """Return how `score_curve` computes one of `scores`, or None for any other metric."""
        if not (score := self.file.scores.get(metric)):
            return None
        # Fewer steps are always better. A threshold is reached in the direction of its curve.
        directed_by = metric if score.steps_to is None else score.of
        return score.spec(self.scale(env, directed_by).sign)

    @cached_property
    def budgets(self) -> dict[str, int]:
        """The largest `steps` on each env, or 0 if no run there has any."""
        return dict(sorted({(run.env, run.steps or 0) for run in self.runs}))

    def scale(self, env: str, metric: str = RETURN) -> Scale:
        """Return a metric's direction and its references for normalising, on one env.

        A score or an evaluation takes both from the metric whose units it has.
        """
        costs = self.file.report.lower_is_better
        if score := self.file.scores.get(metric):
            if score.steps_to is not None:
                budget = self.budgets.get(env)  # taking all steps counts as 0, and taking none as 1
                return Scale((budget, 0) if budget else None, -1)
            source = self.scale(env, score.of)
            return Scale.of(source.references, source.sign < 0 or metric in costs)
        if evaluation := self.file.evaluations.get(metric):
            references = self.normalize.get(evaluation.env.replace("{env}", env))
            # If the evaluation's env has no references, the run's env gives the direction.
            is_cost = RETURN in costs if references else self.scale(env).sign < 0
            return Scale.of(references, is_cost or metric in costs)
        return Scale.of(self.normalize.get(env) if metric == RETURN else None, metric in costs)

    def expand(self, pattern: str) -> list[str]:
        """Return the pattern for each run, with its {env}, {model}, {seed} and {hash} filled in."""
        parts = re.split(rf"\{{({'|'.join(WILDCARDS)})\}}", pattern)
        texts, names = parts[::2], tuple(parts[1::2])
        paths = (zip(texts, (*_values(run, names), ""), strict=True) for run in self.runs)
        return list(dict.fromkeys("".join(map("".join, pairs)) for pairs in paths))

    def results(self, wildcards: Any) -> list[str]:
        """Return the result.json of each run that the wildcards match, as an input function."""
        given = dict(wildcards.items())
        names = tuple(name for name in WILDCARDS if name in given)
        if names not in self._runs_by_wildcards:
            index = self._runs_by_wildcards[names] = defaultdict(list)
            for run in self.runs:
                index[_values(run, names)].append(run)
        values = tuple(given[name] for name in names)
        files = list(map(_result_file, self._runs_by_wildcards[names].get(values, [])))
        # Snakemake reports the missing file, and tries any other rule that could make the output.
        return files or [f"no run of the study is {'/'.join(values)}"]

    @cached_property
    def _runs_by_wildcards(self) -> dict[tuple[str, ...], dict[tuple[str, ...], list[Run]]]:
        return {}  # by the wildcards' names, then by their values


def _result_file(run: Run) -> str:
    """Return the stored result.json that suits this study's `metrics`, or the one to be made."""
    folder = RunFolder(Path(), run.id)
    stored = scoring.find(run, folder)
    return str(stored.place / folder.result_json.name) if stored else folder.target


def _values(run: Run, names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the run's values for these wildcards, spelled as in the path of its folder.

    Without {hash}, {model} is the label, since nothing else would tell a sweep's variants apart.
    """
    env, model, _ = run.id.split("/")
    model = model if "hash" in names else folder_name(run.label)
    values = {"env": env, "model": model, "seed": str(run.seed), "hash": run.hash}
    return tuple(values[name] for name in names)
