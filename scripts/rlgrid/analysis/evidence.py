"""One metric of the study's runs and the published ones, grouped by env and model."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

import numpy as np

from rlgrid.analysis.baselines.published import Published, PublishedRun
from rlgrid.analysis.cells import CellRuns, RunCount, Trace
from rlgrid.analysis.curves import as_curve, by_time, collapsed, finite
from rlgrid.analysis.env_scale import RATE, EnvScale
from rlgrid.analysis.measurements import Measured, measure_published
from rlgrid.analysis.stats.estimates import Array
from rlgrid.runs.scale import RETURN, Scale
from rlgrid.runs.status import Status
from rlgrid.study import ResolvedStudy, Study


class Evidence:
    """One metric's scores and curves by env and model, and the scale of each env.

    `score` says how the metric is computed if it is one of the study's `scores`. `published` has
    the names of the baselines.
    """

    def __init__(
        self,
        study: ResolvedStudy,
        runs: list[Status],
        name: str,
        measured: Measured,
        published: Published,
    ) -> None:
        self.name = name
        self.ranks = name == study.rank_by  # whether the models are ranked by this metric
        self.seed_rounds = study.seed_rounds
        self.score = study.file.scores[name].spec() if name in study.file.scores else None
        self._source = self.score.of if self.score else name  # the metric whose curves are scored
        self.cells: dict[str, dict[str, CellRuns]] = defaultdict(lambda: defaultdict(CellRuns))
        # Each model's name without its swept values, in the order of the study.
        self.family: dict[str, str] = {}
        self._add_runs([s for s in runs if s.run.id in measured.expected], measured)
        self._add_published(study, published.of(self._source))
        self.envs = list(self.cells)
        suites = {s: [env for env in envs if env in self.cells] for s, envs in study.suites.items()}
        self.suites = {suite: envs for suite, envs in suites.items() if envs}
        self.scales = self._scales(study, measured)

    def _add_runs(self, statuses: list[Status], measured: Measured) -> None:
        self.logged_as: dict[str, str] = {}  # by env: the return's name in the log
        # By env and kind of return ("train" or "eval"): the models that are scored on it.
        self.kinds: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for status in statuses:
            run, score = status.run, measured.scores.get(status.run.id)
            label, metrics = run.label, run.trainer["metrics"]
            cell = self.cells[run.env][label]
            cell.add(str(run.seed), score, Trace.of(status, measured), measured.details.get(run.id))
            if score is None and (status.state == "failed" or run.id in measured.problems):
                cell.failed.append(str(run.seed))
            self.family[label] = run.model
            self.logged_as[run.env] = metrics["return"]
            if self._source == RETURN:
                self.kinds[run.env][metrics["kind"]].add(run.model)
        self.missing = len(measured.expected - measured.scores.keys())  # runs without a score
        finished = {status.run.id for status in statuses if status.result}
        self.finished_without_score = len(finished - measured.scores.keys())

    def _add_published(self, study: Study, runs: list[PublishedRun]) -> None:
        if self.score:  # it is computed from curves, so leave out baselines that have none
            with_curves = {(run.env, run.model) for run in runs if run.points}
            runs = [r for r in runs if r.env in self.cells and (r.env, r.model) in with_curves]
        # By env, model and seed: the score and the whole curve.
        self.published_runs: dict[tuple[str, str, str], tuple[float | None, Trace]] = {}
        for run in runs:
            score, curve, detail = measure_published(study, self.name, run)
            self.cells[run.env][run.model].add(run.seed, score, Trace(curve, []), detail)
            self.published_runs[run.env, run.model, run.seed] = (
                score,
                Trace(as_curve(run.points), []),
            )
        self.published = list(dict.fromkeys(run.model for run in runs))
        self.family |= {model: model for model in self.published}

    def _scales(self, study: Study, measured: Measured) -> dict[str, EnvScale]:
        counts_steps = bool(self.score and self.score.kind == "steps_to")
        is_rate = bool(RATE.search(self._source)) and not counts_steps
        is_share = is_rate and not any(s < 0 or s > 1 for s in measured.scores.values())
        scales = {}
        for env, cells in self.cells.items():
            given = study.scale(env, self.name)
            if is_share:
                given = Scale.of(given.references or (0, 1), given.sign < 0)
            logged = self.logged_as[env] if self._source == RETURN else self._source
            scales[env] = EnvScale.of(given, list(cells.values()), logged, is_rate, counts_steps)
        return scales

    @property
    def is_adding_seeds(self) -> bool:
        return bool(self.seed_rounds and not self.seed_rounds.settled)

    @property
    def has_costs(self) -> bool:
        """Whether lower is better on any env."""
        return any(scale.sign < 0 for scale in self.scales.values())

    @property
    def all_costs(self) -> bool:
        """Whether lower is better on every env."""
        return self.has_costs and all(scale.sign < 0 for scale in self.scales.values())

    def cell(self, env: str, model: str) -> CellRuns:
        return self.cells[env].get(model) or CellRuns()

    def with_copied_seeds(self, models: Iterable[str], envs: list[str]) -> list[str]:
        return [m for m in models if any(self.cell(env, m).has_copied_seeds for env in envs)]

    def scored_models(self, envs: list[str]) -> set[str]:
        """Return the models with a finished run on at least one of the envs."""
        return {model for env in envs for model, cell in self.cells[env].items() if cell.finished}

    def shared_envs(self, envs: list[str]) -> list[str]:
        """Return the envs that all models have a score on, ignoring models with no score at all."""
        scored = self.scored_models(envs)
        return [env for env in envs if scored and self.scored_models([env]) == scored]

    def normalized_limits(self, envs: list[str]) -> tuple[float, float]:
        """Return the lowest and the highest normalised score that any of the envs allows."""
        scales = [self.scales[env] for env in envs]
        if any(scale.ends[0] == scale.ends[1] for scale in scales):
            return -math.inf, math.inf
        ends = np.array([scale.normalized(scale.limits) for scale in scales])
        return ends.min(), ends.max()

    def outcomes(self, env: str, model: str, with_failed: bool = False) -> Array:
        """Return the raw scores. Diverged runs, and failed ones if asked, count as the worst."""
        cell = self.cell(env, model)
        lost = len(cell.seeds(with_failed)) - len(cell.scores)
        return np.array(cell.scores + [self.scales[env].worst] * lost)

    def scores(self, model: str, envs: list[str], with_failed: bool = False) -> Array:
        """Return the normalised outcomes, as envs × seeds."""
        outcomes = [self.outcomes(env, model, with_failed) for env in envs]
        return self.seed_table(model, envs, outcomes, with_failed)

    def seed_table(
        self, model: str, envs: list[str], by_env: list[Array], with_failed: bool = False
    ) -> Array:
        """Normalise each env's values, as envs × seeds. A seed that an env lacks is NaN there."""
        seeds = [self.cell(env, model).seeds(with_failed) for env in envs]
        columns = {seed: index for index, seed in enumerate(dict.fromkeys(chain(*seeds)))}
        table = np.full((*by_env[0].shape[:-1], len(envs), len(columns)), np.nan)
        for row, (env, own, values) in enumerate(zip(envs, seeds, by_env, strict=True)):
            table[..., row, [columns[seed] for seed in own]] = self.scales[env].normalized(values)
        return table

    def curves(self, env: str, model: str, in_seconds: bool = False) -> list[Array]:
        """Return the runs' curves. A diverged one lasts as long as the rest, at the worst value."""
        cell = self.cell(env, model)
        finite_runs, diverged = (
            [by_time(*trace) if in_seconds else trace.curve for trace in traces]
            for traces in (cell.traces, cell.diverged)
        )
        finite_runs = [curve for curve in finite_runs if len(curve)]
        ends = [curve[-1, 0] for curve in finite_runs + diverged if len(curve)]
        if not ends:
            return []
        if not finite_runs and not in_seconds:  # all diverged: extend them as far as other models
            ends += [other.last_step for other in self.cells[env].values()]
        worse = min if self.scales[env].sign > 0 else max  # diverging never lifts a curve
        return finite_runs + [
            collapsed(curve, worse([self.scales[env].worst, *finite(curve)[:, 1]]), max(ends))
            for curve in diverged
        ]

    def count(self, model: str, used: list[str], planned: list[str]) -> RunCount:
        """Count a model's runs: finished ones on the compared, `used` envs; the rest on `planned`.

        Runs on an env that is left out are still expected, so that they cannot vanish.
        """
        cells = [self.cell(env, model) for env in planned]
        return RunCount(
            sum(self.cell(env, model).finished for env in used),
            sum(cell.expected for cell in cells),
            sum(len(cell.diverged) for cell in cells),
            sum(cell.unreached for cell in cells),
        )

    def scaled_by(self, envs: list[str]) -> str:
        """Return what normalises the scores on the envs: "references", "own range" or "mixed"."""
        kinds = {"own range" if self.scales[env].is_own_range else "references" for env in envs}
        return "mixed" if len(kinds) > 1 else next(iter(kinds), "references")
