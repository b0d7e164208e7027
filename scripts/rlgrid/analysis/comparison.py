"""Models side by side: overall, per suite and per env."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np

from rlgrid.analysis import calibrated, looks, percentile
from rlgrid.analysis.curves import on_grid, shared_span
from rlgrid.analysis.estimates import Array, Estimate, Scores
from rlgrid.analysis.evidence import Count, Evidence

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

    def scores(self, model: str) -> list[Array]:
        return self.evidence.scores(model, self.overall.envs)

    def difference(self, scope: Scope, model: str, other: str) -> Estimate | None:
        """On one env, of the means in the metric's own units; on several, of the IQMs.

        Where seeds are added in rounds, a calibrated interval holds over all the looks at once.
        """
        if not {model, other} <= set(scope.ranking):
            return None
        seeding = self.evidence.seeding if self.method is calibrated else None
        if scope.kind != "env":
            ours, theirs = (self.evidence.scores(name, scope.envs) for name in (model, other))
            if seeding:
                tail = looks.tail(seeding, len(scope.envs))
                return calibrated.iqm_difference(ours, theirs, tail=tail)
            return Estimate(*self.method.iqm_difference(ours, theirs))
        first, second = (self.evidence.outcomes(scope.name, name) for name in (model, other))
        if seeding:
            return calibrated.mean_difference(first, second, looks.TAIL)
        return Estimate(*self.method.mean_difference(first, second))

    def variants(self, first: str, second: str) -> list[Scores]:
        """The scores of those among which `first` was picked, in its try at beating `second`."""
        tried = looks.tries(first, second, self.overall.ranking, self.evidence.family)
        return list(map(self.scores, tried))

    def lead(self, first: str, second: str) -> Estimate:
        """By calibrated intervals, whichever the report shows: the others see too many leads."""
        seeding, among = self.evidence.seeding, self.variants(first, second)
        tail = looks.tail(seeding, len(self.overall.envs)) if seeding else calibrated.TAIL
        return calibrated.iqm_difference(self.scores(first), self.scores(second), among, tail)

    def lead_with_failures(self, first: str, second: str) -> Estimate:
        """They count as the worst outcome, and an env on which all its runs failed is back."""
        evidence = self.evidence
        envs = [
            env
            for env in evidence.envs
            if env in self.overall.envs
            or (evidence.cell(env, first).failed and evidence.cell(env, second).finished)
        ]
        ours, theirs = evidence.scores(first, envs, with_failed=True), evidence.scores(second, envs)
        return calibrated.iqm_difference(ours, theirs, self.variants(first, second))

    def is_ahead(self, scope: Scope, first: str, second: str) -> bool:
        """What the headline and bold type rest on. `scope` is the whole study, or one env."""
        evidence, seeding = self.evidence, self.evidence.seeding
        if (seeding and not seeding.settled) or not {first, second} <= set(scope.ranking):
            return False
        failed = any(evidence.cell(env, first).failed for env in scope.envs + scope.left_out)
        if scope.kind == "env":
            [theirs] = evidence.scores(second, scope.envs)
            tail = looks.TAIL if seeding else calibrated.TAIL
            counted = (evidence.scores(first, scope.envs, with_failed=f) for f in {False, failed})
            leads = [calibrated.mean_difference(ours, theirs, tail) for [ours] in counted]
        elif seeding and seeding.leader == first:
            return second not in seeding.undecided + seeding.unjudged
        else:
            leads = [self.lead(first, second)]
            leads += [self.lead_with_failures(first, second)] if failed else []
        return all(lead.low >= looks.TINY for lead in leads)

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
        pooled = np.concatenate([env for model in self.ranked for env in self.scores(model)])
        # A few outliers, as Atari has them, must not squeeze all else into a corner.
        low, high = np.quantile(pooled, [0.02, 0.98], method="nearest")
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
        curves = {}
        for model, row in cells.items():
            runs = [[c / (u, 1) for c in seeds] for seeds, u in zip(row, units, strict=True)]
            start, end = shared_span([curve for seeds in runs for curve in seeds])
            if start < end:
                grid = np.linspace(start, end, EFFICIENCY_POINTS)
                values = [
                    evidence.normalized(env, on_grid(seeds, grid)).T
                    for env, seeds in zip(envs, runs, strict=True)
                ]
                estimates = [self.method.iqm(scores) for scores in zip(*values, strict=True)]
                curves[model] = np.column_stack([grid, estimates])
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
            rows[model] = Row(evidence.count(model, common, envs), normalized, raw)
        return Scope(kind, name, common, [env for env in envs if env not in common], rows)

    def _in_returns(
        self, env: str, model: str, normalized: dict[str, Estimate]
    ) -> dict[str, Estimate]:
        returns = np.sort(self.evidence.outcomes(env, model))
        cut = len(returns) // 4
        middle = returns[cut : len(returns) - cut]
        values = {"iqm": middle.mean(), "mean": returns.mean(), "median": np.median(returns)}
        interval = self.evidence.interval_in_returns
        return {
            name: Estimate(value, *interval(env, value, np.array(normalized[name])))
            for name, value in values.items()
        }

    def mean_curve(self, env: str, curves: list[Array], points: int) -> Array:
        """(x, mean, low, high) rows in returns, over the span that all the curves cover."""
        # Between two logged steps, the seeds' lines cross, and a band would seem to narrow.
        grid = curves[0][:, 0]
        if len(grid) > points or not all(np.array_equal(grid, curve[:, 0]) for curve in curves):
            grid = np.unique(np.linspace(*shared_span(curves), points))
        returns = on_grid(curves, grid)
        normalized = self.method.mean_curve(self.evidence.normalized(env, returns))
        means = returns.mean(axis=0)
        band = self.evidence.interval_in_returns(env, means, normalized)
        return np.column_stack([grid, means, band])

    def _choose_shown(self) -> list[str]:
        """All models if they fit; or else the best variant of each first, then the next best."""
        family = self.evidence.family
        scored = (model for scope in [self.overall, *self.envs] for model in scope.ranking)
        by_merit = list(dict.fromkeys([*scored, *family]))
        best = {family[model]: model for model in reversed(by_merit)}
        chosen = sorted(by_merit, key=lambda model: best[family[model]] != model)[:MAX_SHOWN]
        return [model for model in family if model in chosen]
