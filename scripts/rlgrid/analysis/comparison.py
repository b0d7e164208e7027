"""The statistics of each model by one metric: overall, per suite and per env."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np

from rlgrid.analysis import leads
from rlgrid.analysis.cells import RunCount
from rlgrid.analysis.curves import on_grid, shared_span
from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.stats import calibrated, percentile
from rlgrid.analysis.stats.estimates import Array, Estimate
from rlgrid.analysis.stats.lead import Lead
from rlgrid.analysis.stats.standard_errors import TrimmedMean

MAX_SHOWN = 10  # models in a figure
EFFICIENCY_POINTS = 21
SAME_BUDGET = 0.9  # runs overshoot or fall short of their budget by a rollout or an episode


@dataclass(frozen=True)
class ModelSummary:
    count: RunCount
    normalized: dict[str, Estimate]  # by statistic; empty if the model has no score here
    raw: dict[str, Estimate]  # only for a single env, and without the optimality gap


@dataclass(frozen=True)
class Scope:
    """The models' statistics on one set of envs: the whole study, a suite, or a single env."""

    kind: Literal["all", "suite", "env"]
    name: str
    envs: list[str]  # on which the models are compared: those that they all have
    left_out: list[str]
    rows: dict[str, ModelSummary]

    @cached_property
    def ranking(self) -> list[str]:
        """The models with scores, best IQM first."""
        scored = {model: row.normalized for model, row in self.rows.items() if row.normalized}
        return leads.best_first({model: found["iqm"].value for model, found in scored.items()})

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys([*self.ranking, *self.rows]))

    def average(self, scores: Array) -> TrimmedMean:
        """Return what leads are measured in: the mean on one env, and the IQM on several."""
        return TrimmedMean(scores, 0) if self.kind == "env" else TrimmedMean(scores)


class Efficiency(NamedTuple):
    """Each model's IQM over training, as (x, value, low, high) rows."""

    in_steps: bool  # or else in percent of each env's budget, since the budgets differ
    curves: dict[str, Array]


class Comparison:
    """The models side by side, by one metric.

    `intervals` is the study's `report.intervals`. `shown` has the models for the figures, by
    default the best.
    """

    def __init__(self, evidence: Evidence, intervals: str, shown: list[str] | None = None) -> None:
        self.evidence = evidence
        self.method = percentile if intervals == "percentile" else calibrated
        self.tail = leads.tail(evidence.seed_rounds)
        self._known_standings: dict[tuple[str, str], leads.Standings] = {}
        self.overall = self._summarise("all", "all", evidence.envs)
        self.suites = [self._summarise("suite", *suite) for suite in evidence.suites.items()]
        self.envs = [self._summarise("env", env, [env]) for env in evidence.envs]
        self.shown = [m for m in shown or self._choose_shown() if m in evidence.family]

    @property
    def groups(self) -> list[Scope]:
        """The scopes of the main table: the whole study, and each suite that is less than it."""
        whole = len(self.evidence.envs)
        parts = [scope for scope in self.suites if len(self.evidence.suites[scope.name]) < whole]
        return [self.overall, *parts]

    @property
    def ranked(self) -> list[str]:
        """The models in the figures that have scores, best first."""
        return [model for model in self.overall.ranking if model in self.shown]

    def scores(self, model: str) -> Array:
        return self.evidence.scores(model, self.overall.envs)

    def difference(self, scope: Scope, model: str, other: str, tail: float) -> Estimate | None:
        """Return `model` less `other`, or None unless both have scores.

        On one env, that is of the means in the metric's own units; on several, of the normalised
        IQMs. A percentile interval is at 95%, whatever the `tail`.
        """
        if not {model, other} <= set(scope.ranking):
            return None
        evidence, pair = self.evidence, (model, other)
        ours, theirs = (evidence.scores(name, scope.envs) for name in pair)
        if self.method is calibrated:
            averages = self._standings(scope).averages
            found = calibrated.difference(averages[model], averages[other], tail=tail)
        elif scope.kind == "env":
            found = percentile.mean_difference(ours[0], theirs[0])
        else:
            found = percentile.iqm_difference(ours, theirs)
        found = self.clip_difference(scope, found)
        if scope.kind != "env":
            return found
        gap = np.subtract(*(evidence.outcomes(scope.name, name).mean() for name in pair))
        return Estimate(gap, *evidence.scales[scope.name].raw_interval(gap, np.array(found)))

    def clip_difference(self, scope: Scope, difference: Estimate) -> Estimate:
        """Cut the interval of a normalised difference to what the metric's limits allow."""
        least, most = self.evidence.normalized_limits(scope.envs)
        return difference.within(least - most, most - least)

    def lead(self, scope: Scope, first: str, second: str) -> Lead:
        """Return the lead of `first`. It is always calibrated, as percentiles are too narrow."""
        return self._standings(scope).lead(first, second, self.tail)

    def worst_case_lead(self, scope: Scope, first: str, second: str) -> Lead:
        """Return the lead with `first`'s failed runs as the worst, plus `left_out_but_tried`."""
        envs = scope.envs + self.left_out_but_tried(scope, first, second)
        ours = scope.average(self.evidence.scores(first, envs, with_failed=True))
        return Lead(ours, scope.average(self.evidence.scores(second, envs)), tail=self.tail)

    def is_ahead(self, scope: Scope, first: str, second: str) -> bool:
        """Return whether the lead of `first` is decided, also in the worst case.

        The headline and bold type rest on this. `scope` is the whole study, or one env.
        """
        evidence, seed_rounds = self.evidence, self.evidence.seed_rounds
        if evidence.is_adding_seeds or not {first, second} <= set(scope.ranking):
            return False
        if evidence.with_copied_seeds((first, second), scope.envs):
            return False
        if seed_rounds and evidence.ranks and seed_rounds.leader == first and scope.kind == "all":
            # The last round of seeds has tested this very lead, so its verdict stands.
            is_decided = second not in seed_rounds.undecided + seed_rounds.unjudged
        else:
            averages = self._standings(scope).averages
            is_higher = averages[first].value > averages[second].value
            is_decided = is_higher and self.lead(scope, first, second).is_decided
        failed = any(evidence.cell(env, first).failed for env in scope.envs)
        if is_decided and (failed or self.left_out_but_tried(scope, first, second)):
            return self.worst_case_lead(scope, first, second).is_decided
        return is_decided

    def _standings(self, scope: Scope) -> leads.Standings:
        key = scope.kind, scope.name
        if key not in self._known_standings:
            scores = self.evidence.scores
            averages = {model: scope.average(scores(model, scope.envs)) for model in scope.ranking}
            self._known_standings[key] = leads.Standings(averages, self.evidence.family)
        return self._known_standings[key]

    def left_out_but_tried(self, scope: Scope, first: str, second: str) -> list[str]:
        """Return the left-out envs on which `second` has scores, and `first` scores or failures."""
        cell = self.evidence.cell
        tried = (env for env in scope.left_out if cell(env, first).seeds(with_failed=True))
        return [env for env in tried if cell(env, second).finished]

    @cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """The probability of improvement for each pair of shown models, the better one first."""
        return {
            (first, second): self.method.improvement(self.scores(first), self.scores(second))
            for first, second in combinations(self.ranked, 2)
        }

    @cached_property
    def profiles(self) -> dict[str, Array]:
        """Each shown model's performance profile, as (threshold, share, low, high) rows."""
        if not self.ranked:
            return {}
        pooled = np.concatenate([self.scores(model) for model in self.ranked], axis=None)
        # A few outliers, as Atari has them, must not squeeze all else into a corner.
        low, high = np.nanquantile(pooled, [0.02, 0.98], method="nearest")
        margin = (high - low) / 20 or 0.5
        thresholds = np.linspace(low - margin, high + margin, 101)
        shares = {m: self.method.profile(self.scores(m), thresholds) for m in self.ranked}
        return {model: np.column_stack([thresholds, rows]) for model, rows in shares.items()}

    @cached_property
    def efficiency(self) -> Efficiency:
        """The IQM over training. Each curve spans only the steps that all its runs cover."""
        evidence, envs = self.evidence, self.overall.envs
        cells = {model: [evidence.curves(env, model) for env in envs] for model in self.ranked}
        cells = {  # only the models that have a curve for every finished run
            model: row
            for model, row in cells.items()
            if list(map(len, row)) == [evidence.cell(env, model).finished for env in envs]
        }
        last = [[max(c[-1, 0] for c in seeds) for seeds in row] for row in cells.values()]
        if not cells or not np.max(last, axis=0).all():  # an env's curves all end at step 0
            return Efficiency(True, {})
        budgets = np.max(last, axis=0)
        in_steps = bool(budgets.min() >= SAME_BUDGET * budgets.max())
        units = np.ones(len(envs)) if in_steps else budgets / 100
        limits = evidence.normalized_limits(envs)
        curves = {}
        for model, row in cells.items():
            runs = [[c / (u, 1) for c in seeds] for seeds, u in zip(row, units, strict=True)]
            start, end = shared_span([curve for seeds in runs for curve in seeds])
            if start < end:
                grid = np.linspace(start, end, EFFICIENCY_POINTS)
                by_env = [on_grid(seeds, grid).T for seeds in runs]
                band = self.method.iqm_curve(evidence.seed_table(model, envs, by_env))
                curves[model] = np.column_stack([grid, *band.within(*limits)])
        return Efficiency(in_steps, curves)

    def _summarise(self, kind: Literal["all", "suite", "env"], name: str, envs: list[str]) -> Scope:
        evidence = self.evidence
        planned = {model for env in envs for model in evidence.cells[env]}
        scored, common = evidence.scored_models(envs), evidence.shared_envs(envs)
        rows = {}
        for model in (model for model in evidence.family if model in planned):
            normalized, raw = {}, {}
            if common and model in scored:
                scores = evidence.scores(model, common)
                if kind == "env":
                    normalized = self.method.env_aggregates(scores[0])
                    raw = self._raw_row(name, model, normalized)
                else:
                    normalized = self.method.aggregates(scores)
                least, most = evidence.normalized_limits(common)
                gap = normalized["optimality_gap"].within(0, max(1 - least, 0))
                normalized = {key: found.within(least, most) for key, found in normalized.items()}
                normalized["optimality_gap"] = gap
            rows[model] = ModelSummary(evidence.count(model, common, envs), normalized, raw)
        return Scope(kind, name, common, [env for env in envs if env not in common], rows)

    def _raw_row(self, env: str, model: str, scaled: dict[str, Estimate]) -> dict[str, Estimate]:
        """Return the model's IQM, mean and median on one env, in the metric's own units."""
        outcomes = np.sort(self.evidence.outcomes(env, model))
        cut = len(outcomes) // 4
        middle = outcomes[cut : len(outcomes) - cut]
        values = {"iqm": middle.mean(), "mean": outcomes.mean(), "median": np.median(outcomes)}
        return {key: self._raw_estimate(env, value, scaled[key]) for key, value in values.items()}

    def _raw_estimate(self, env: str, value: Any, normalized: Array | Estimate) -> Estimate:
        """Give a raw `value` the interval of its normalised (value, low, high)."""
        ends = self.evidence.scales[env].raw_interval(value, np.array(normalized))
        return Estimate(value, *ends.T).within(*self.evidence.scales[env].limits)

    def mean_curve(self, env: str, curves: list[Array], points: int) -> Array:
        """Return up to `points` raw (x, mean, low, high) rows, over the span all curves cover."""
        # Prefer the logged steps: between them, the seeds' lines cross and a band seems to narrow.
        grid = curves[0][:, 0]
        if len(grid) > points or not all(np.array_equal(grid, curve[:, 0]) for curve in curves):
            grid = np.unique(np.linspace(*shared_span(curves), points))
        values = on_grid(curves, grid)
        normalized = self.method.mean_curve(self.evidence.scales[env].normalized(values))
        return np.column_stack([grid, *self._raw_estimate(env, values.mean(axis=0), normalized)])

    def _choose_shown(self) -> list[str]:
        """Choose the figures' models: each sweep's best variant first, then the rest by rank."""
        family = self.evidence.family
        scored = (model for scope in [self.overall, *self.envs] for model in scope.ranking)
        by_merit = list(dict.fromkeys([*scored, *family]))
        best = {family[model]: model for model in reversed(by_merit)}
        chosen = sorted(by_merit, key=lambda model: best[family[model]] != model)[:MAX_SHOWN]
        return [model for model in family if model in chosen]
