"""Models side by side: overall, per suite and per env."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import Any, Literal

import numpy as np

from rlgrid.analysis import looks
from rlgrid.analysis.curves import on_grid, shared_span
from rlgrid.analysis.evidence import Count, Evidence
from rlgrid.analysis.stats import calibrated, percentile
from rlgrid.analysis.stats.errors import Runs, TrimmedMean, is_shared
from rlgrid.analysis.stats.estimates import Array, Estimate
from rlgrid.analysis.stats.verdict import Lead

MAX_SHOWN = 10  # models in a figure
EFFICIENCY_POINTS = 21
SAME_BUDGET = 0.9  # runs overshoot or fall short of their budget by a rollout or an episode


@dataclass(frozen=True)
class Row:
    count: Count
    normalized: dict[str, Estimate]  # empty if the model has no score here
    raw: dict[str, Estimate]  # only for a single env, and without the optimality gap


@dataclass(frozen=True)
class Scope:
    kind: Literal["all", "suite", "env"]
    name: str
    envs: list[str]  # on which the models are compared: those that they all have
    left_out: list[str]
    rows: dict[str, Row]

    @cached_property
    def ranking(self) -> list[str]:
        """The models with scores, by IQM."""
        scored = [model for model, row in self.rows.items() if row.normalized]
        return sorted(
            scored, key=lambda model: -round(self.rows[model].normalized["iqm"].value, 12)
        )


@dataclass(frozen=True)
class Efficiency:
    """IQM over training, by model: (x, value, low, high) rows."""

    in_steps: bool  # or else in percent of each env's budget, since the budgets differ
    curves: dict[str, Array]


class Comparison:
    def __init__(self, evidence: Evidence, intervals: str, shown: list[str] | None = None) -> None:
        self.evidence = evidence
        self.method = percentile if intervals == "percentile" else calibrated
        self._centre = cache(self._centre_of)
        self.overall = self._scope("all", "all", evidence.envs)
        self.suites = [self._scope("suite", *suite) for suite in evidence.suites.items()]
        self.envs = [self._scope("env", env, [env]) for env in evidence.envs]
        self.shown = [m for m in shown or self._choose_shown() if m in evidence.family]

    @property
    def groups(self) -> list[Scope]:
        """The whole study, and each suite that is less than the whole."""
        whole = len(self.evidence.envs)
        parts = [scope for scope in self.suites if len(self.evidence.suites[scope.name]) < whole]
        return [self.overall, *parts]

    @property
    def ranked(self) -> list[str]:
        """The shown models that have overall scores, best first."""
        return [model for model in self.overall.ranking if model in self.shown]

    def scores(self, model: str) -> Array:
        return self.evidence.scores(model, self.overall.envs)

    def shares_luck(self, scope: Scope, model: str) -> bool:
        """Whether its intervals there count each seed as one sample."""
        is_scored = self.method is calibrated and model in scope.ranking
        return is_scored and bool(is_shared(Runs(self.evidence.scores(model, scope.envs))))

    def difference(self, scope: Scope, model: str, other: str, tail: float) -> Estimate | None:
        """On one env, of the means in the metric's own units; on several, of the IQMs.

        A percentile interval is at 95%, whatever the `tail`.
        """
        if not {model, other} <= set(scope.ranking):
            return None
        evidence, pair = self.evidence, (model, other)
        ours, theirs = (evidence.scores(name, scope.envs) for name in pair)
        if self.method is calibrated:
            found = calibrated.difference(self._of(scope, model), self._of(scope, other), tail=tail)
        elif scope.kind == "env":
            found = percentile.mean_difference(ours[0], theirs[0])
        else:
            found = percentile.iqm_difference(ours, theirs)
        least, most = evidence.normalized_limits(scope.envs)
        found = found.within(least - most, most - least)
        if scope.kind != "env":
            return found
        gap = np.subtract(*(evidence.outcomes(scope.name, name).mean() for name in pair))
        return Estimate(gap, *evidence.in_returns(scope.name, gap, np.array(found)))

    def lead(self, scope: Scope, first: str, second: str, warily: bool = False) -> Lead:
        """By calibrated intervals, whichever the report shows: the others see too many leads.

        `warily` counts the failed runs of `first` as the worst outcome, and brings back the envs
        that were left out although both models ran them.
        """
        evidence = self.evidence
        tried = looks.tries(first, second, scope.ranking, evidence.family)
        ours, theirs = self._of(scope, first), self._of(scope, second)
        among = [self._of(scope, model) for model in tried]
        if warily:
            envs = scope.envs + self.also_run(scope, first, second)
            ours = TrimmedMean(evidence.scores(first, envs, with_failed=True), ours.share)
            theirs, among = TrimmedMean(evidence.scores(second, envs), ours.share), []
        return Lead(ours, theirs, among, looks.tail(evidence.seeding))

    def is_ahead(self, scope: Scope, first: str, second: str) -> bool:
        """What the headline and bold type rest on. `scope` is the whole study, or one env."""
        evidence, seeding = self.evidence, self.evidence.seeding
        if (seeding and not seeding.settled) or not {first, second} <= set(scope.ranking):
            return False
        if evidence.with_copies((first, second), scope.envs):
            return False
        if seeding and evidence.ranks and seeding.leader == first and scope.kind == "all":
            is_clear = second not in seeding.undecided + seeding.unjudged
        else:
            is_higher = self._of(scope, first).value > self._of(scope, second).value
            is_clear = is_higher and self.lead(scope, first, second).is_clear
        failed = any(evidence.cell(env, first).failed for env in scope.envs)
        if is_clear and (failed or self.also_run(scope, first, second)):
            return self.lead(scope, first, second, warily=True).is_clear
        return is_clear

    def also_run(self, scope: Scope, first: str, second: str) -> list[str]:
        """The envs that the scope leaves out, though `first` has scores or failures there."""
        cell = self.evidence.cell
        tried = (env for env in scope.left_out if cell(env, first).seeds(with_failed=True))
        return [env for env in tried if cell(env, second).finished]

    def _of(self, scope: Scope, model: str) -> TrimmedMean:
        return self._centre(model, tuple(scope.envs), scope.kind == "env")

    def _centre_of(self, model: str, envs: tuple[str, ...], is_mean: bool) -> TrimmedMean:
        scores = self.evidence.scores(model, list(envs))
        return TrimmedMean(scores, 0) if is_mean else TrimmedMean(scores)

    @cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        return {
            (first, second): self.method.improvement(self.scores(first), self.scores(second))
            for first, second in combinations(self.ranked, 2)
        }

    @cached_property
    def profiles(self) -> dict[str, Array]:
        """By model: (threshold, value, low, high) rows."""
        if not self.ranked:
            return {}
        pooled = np.concatenate([self.scores(model) for model in self.ranked], axis=None)
        # A few outliers, as Atari has them, must not squeeze all else into a corner.
        low, high = np.nanquantile(pooled, [0.02, 0.98], method="nearest")
        margin = (high - low) / 20 or 0.5
        thresholds = np.linspace(low - margin, high + margin, 101)
        return {
            model: np.column_stack(
                [thresholds, self.method.profile(self.scores(model), thresholds)]
            )
            for model in self.ranked
        }

    @cached_property
    def efficiency(self) -> Efficiency:
        """Each model's curve spans the steps that all its runs cover, so n is the same on it."""
        evidence, envs = self.evidence, self.overall.envs
        cells = {model: [evidence.curves(env, model) for env in envs] for model in self.ranked}
        cells = {
            model: row
            for model, row in cells.items()
            if list(map(len, row)) == [evidence.cell(env, model).finished for env in envs]
        }
        last = [[max(c[-1, 0] for c in seeds) for seeds in row] for row in cells.values()]
        if not cells or not np.max(last, axis=0).all():
            return Efficiency(True, {})
        budgets = np.max(last, axis=0)
        in_steps = bool(budgets.min() >= SAME_BUDGET * budgets.max())
        units = np.ones(len(envs)) if in_steps else budgets / 100
        curves, limits = {}, evidence.normalized_limits(envs)
        for model, row in cells.items():
            runs = [[c / (u, 1) for c in seeds] for seeds, u in zip(row, units, strict=True)]
            start, end = shared_span([curve for seeds in runs for curve in seeds])
            if start < end:
                grid = np.linspace(start, end, EFFICIENCY_POINTS)
                values = evidence.by_seed(model, envs, [on_grid(seeds, grid).T for seeds in runs])
                band = self.method.iqm_curve(values).within(*limits)
                curves[model] = np.column_stack([grid, *band])
        return Efficiency(in_steps, curves)

    def _scope(self, kind: Literal["all", "suite", "env"], name: str, envs: list[str]) -> Scope:
        evidence = self.evidence
        planned = {model for env in envs for model in evidence.cells[env]}
        scored, common = evidence.scored(envs), evidence.shared(envs)
        rows = {}
        for model in filter(planned.__contains__, evidence.family):
            normalized, raw = {}, {}
            if common and model in scored:
                scores = evidence.scores(model, common)
                if kind == "env":
                    normalized = self.method.env_aggregates(scores[0])
                    raw = self._in_returns(name, model, normalized)
                else:
                    normalized = self.method.aggregates(scores)
                normalized = _within(normalized, *evidence.normalized_limits(common))
            rows[model] = Row(evidence.count(model, common, envs), normalized, raw)
        return Scope(kind, name, common, [env for env in envs if env not in common], rows)

    def _in_returns(
        self, env: str, model: str, normalized: dict[str, Estimate]
    ) -> dict[str, Estimate]:
        returns = np.sort(self.evidence.outcomes(env, model))
        cut = len(returns) // 4
        middle = returns[cut : len(returns) - cut]
        values = {"iqm": middle.mean(), "mean": returns.mean(), "median": np.median(returns)}
        return {
            name: self._around(env, value, np.array(normalized[name]))
            for name, value in values.items()
        }

    def _around(self, env: str, value: Any, normalized: Array) -> Estimate:
        ends = self.evidence.in_returns(env, value, normalized)
        return Estimate(value, *ends.T).within(*self.evidence.limits[env])

    def mean_curve(self, env: str, curves: list[Array], points: int) -> Array:
        """(x, mean, low, high) rows in returns, over the span that all the curves cover."""
        # Between two logged steps, the seeds' lines cross, and a band would seem to narrow.
        grid = curves[0][:, 0]
        if len(grid) > points or not all(np.array_equal(grid, curve[:, 0]) for curve in curves):
            grid = np.unique(np.linspace(*shared_span(curves), points))
        returns = on_grid(curves, grid)
        normalized = self.method.mean_curve(self.evidence.normalized(env, returns))
        return np.column_stack([grid, *self._around(env, returns.mean(axis=0), normalized)])

    def _choose_shown(self) -> list[str]:
        """All models if they fit; or else the best variant of each first, then the next best."""
        family = self.evidence.family
        scored = (model for scope in [self.overall, *self.envs] for model in scope.ranking)
        by_merit = list(dict.fromkeys([*scored, *family]))
        best = {family[model]: model for model in reversed(by_merit)}
        chosen = sorted(by_merit, key=lambda model: best[family[model]] != model)[:MAX_SHOWN]
        return [model for model in family if model in chosen]


def _within(found: dict[str, Estimate], least: float, most: float) -> dict[str, Estimate]:
    gap = found["optimality_gap"].within(0, max(1 - least, 0))
    return {name: each.within(least, most) for name, each in found.items()} | {
        "optimality_gap": gap
    }
