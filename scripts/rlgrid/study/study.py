"""A loaded study: its file, its runs, and how its metrics are ranked and scaled."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rlgrid.runs.curve_scores import Score
from rlgrid.runs.run import Run, folder_name
from rlgrid.runs.scale import RETURN, Scale
from rlgrid.study.measures import evaluation_behind
from rlgrid.study.planning.grid import Grid
from rlgrid.study.reading.source import Source
from rlgrid.study.sections.study_file import StudyFile
from rlgrid.study.tunings import Tuning


@dataclass(frozen=True)
class Study:
    """What a study file asks for. It never changes; `ResolvedStudy` adds what results decide."""

    source: Source
    file: StudyFile
    runs: list[Run]  # those that are compared
    parents: dict[str, Run]  # by id
    suites: dict[str, list[str]]  # the envs of each suite that `envs` lists
    normalize: dict[str, tuple[float, float]]
    config: dict[str, Any]  # the file as resolved, for a user's rules
    grid: Grid | None = None  # which made its runs
    tunings: list[Tuning] = field(default_factory=list)
    least_seeds: int | None = None  # of `seeds: {min, max}`; `runs` has the seeds of `max`

    @cached_property
    def all_runs(self) -> list[Run]:
        """The compared runs, with each parent ahead of its first child."""
        return self.with_parents(self.runs)

    @property
    def tuned_models(self) -> set[str]:
        """The models that get their params from a tuning, their own or another's."""
        takers = self.grid.winner_taken_from if self.grid else {}
        return {tuning.model for tuning in self.tunings} | {model for _, model in takers}

    def with_parents(self, runs: list[Run]) -> list[Run]:
        """Return these runs and their ancestors, each parent ahead of its first child."""
        ordered: dict[str, Run] = {}

        def add(run: Run) -> None:
            if run.parent_id in self.parents and run.parent_id not in ordered:
                add(self.parents[run.parent_id])
            ordered[run.id] = run

        for run in runs:
            add(run)
        return list(ordered.values())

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
        played = evaluation_behind(self.file, self.rank_by)
        return played[0] if played else None

    @property
    def ranking_source(self) -> str:
        """The metric behind `rank_by`: `cost` for a score `{area, of: cost}`, or else itself."""
        return score.of if (score := self.file.scores.get(self.rank_by)) else self.rank_by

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
