"""The data of the page's explorer. Its JavaScript computes no statistic of its own."""

import colorsys
import math
import zlib
from collections.abc import Callable, Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import msgspec

from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.baselines.published import PublishedRun
from rlgrid.analysis.cells import Trace
from rlgrid.analysis.comparison import Comparison, Scope
from rlgrid.analysis.curves import NO_CURVE
from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.figures.sweeps import Sweep, find_sweeps
from rlgrid.analysis.page.explorer_lines import LinePacker, SeedCurve
from rlgrid.analysis.page.run_details import AnyRun, Groups, why_unscored
from rlgrid.analysis.style import MARKERS, Style
from rlgrid.analysis.text import distinct_labels, env_titles, param_ticks
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status

SPARE_SIGNS = "○□◇△▽☆"  # for the models that the figures leave out

Hide = Callable[[str], str]  # takes the secrets out of a text


def libraries() -> list[str]:
    """Return the source of BokehJS, without importing Bokeh, which is slow."""
    bokeh = Path(str(distribution("bokeh").locate_file("bokeh/server/static/js")))
    return [(bokeh / f"{name}.min.js").read_text("utf-8") for name in ("bokeh", "bokeh-api")]


def build(analysis: Analysis, style: Style, groups: Groups, hide: Hide, report: Path) -> str | None:
    """Return the data as JSON, or None while no run has a score. `report` has the cache."""
    returns = analysis.evidence[RETURN]
    if not returns.scored_models(returns.envs):
        return None
    groups = {key: members for key, members in groups.items() if key[1] in returns.family}
    data = _ExplorerData(analysis, style, groups, hide, report).whole()
    return msgspec.json.encode(data).decode().replace("<", r"\u003c")


class _ExplorerData:
    """Builds `data` of page.js. It refers to envs, models and groups by their indices."""

    def __init__(
        self, analysis: Analysis, style: Style, groups: Groups, hide: Hide, report: Path
    ) -> None:
        self._analysis, self._style, self._groups, self._hide = analysis, style, groups, hide
        self._returns = analysis.evidence[RETURN]
        self._shown = analysis.comparisons[RETURN].shown
        models = list(self._returns.family)
        if len(models) > len(self._shown):  # too many to show them all, so list the best first
            models = list(dict.fromkeys([*analysis.main.overall.models, *models]))
        self._model_index = {model: index for index, model in enumerate(models)}
        self._env_index = {env: index for index, env in enumerate(self._returns.envs)}
        logged = [m for name, m in analysis.measured.items() if m.curves or name == RETURN]
        curves = sum(len(measured.expected) for measured in logged) + len(analysis.published.runs)
        self._lines = LinePacker(report, curves, len(groups) * len(logged), len(self._env_index))

    def whole(self) -> dict[str, Any]:
        data = {
            "envs": list(self._envs()),
            "models": list(self._models()),
            "groups": [self._group(*key, members) for key, members in self._groups.items()],
            "metrics": list(map(self._metric, self._analysis.comparisons.values())),
            "intervals": self._analysis.main.method.NAME,
        }
        self._lines.cache.save()
        return data

    def _label(self, name: str) -> str:
        return self._hide(self._style.label(name))

    def _envs(self) -> Iterator[dict[str, str]]:
        envs = self._returns.envs
        for env, title in zip(envs, env_titles(map(self._label, envs)), strict=True):
            suites = [suite for suite, members in self._returns.suites.items() if env in members]
            words = " ".join([env, *suites, *map(self._style.label, suites)])  # for the search
            yield {"label": self._label(env), "title": title, "words": self._hide(words)}

    def _models(self) -> Iterator[dict[str, Any]]:
        style = self._style
        labels = list(map(self._label, self._model_index))
        shorts, ticks = distinct_labels(labels, 32), distinct_labels(labels, 24)
        for model, index in self._model_index.items():
            spare_sign = SPARE_SIGNS[index % len(SPARE_SIGNS)]
            yield {
                "label": labels[index],
                "short": shorts[index],
                "tick": ticks[index],
                "words": self._hide(model),
                "colour": style.colour(model) or _spare_colour(model),
                "sign": MARKERS[style.marker(model)] if model in style.slots else spare_sign,
                "shown": model in self._shown,
                "published": model in self._returns.published,
            }

    def _group(self, env: str, model: str, members: list[AnyRun]) -> dict[str, Any]:
        return {
            "env": self._env_index[env],
            "model": self._model_index[model],
            "seeds": [str(m.run.seed if isinstance(m, Status) else m.seed) for m in members],
            "unscored": {str(i): word for i, word in enumerate(map(why_unscored, members)) if word},
        }

    def _metric(self, comparison: Comparison) -> dict[str, Any]:
        evidence, overall = comparison.evidence, comparison.overall
        axes = {env: self._style.curve_axis(evidence, env) for env in evidence.logged_as}
        index = self._model_index
        scopes = {scope.name: scope for scope in comparison.envs}
        sweeps = find_sweeps(self._analysis.study.runs, overall) if overall.ranking else []
        return {
            "label": self._label(evidence.name),
            "axes": [self._hide(axes.get(env, "")) for env in self._env_index],
            "cost": evidence.all_costs,
            "cells": [self._cell(comparison, scopes.get(env), m) for env, m in self._groups],
            "sweeps": list(map(self._sweep, sweeps)),
            "iqm": {
                str(index[m]): [list(map(float, row.normalized["iqm"])), list(row.count)]
                for m, row in overall.rows.items()
                if sweeps and row.normalized
            },
        }

    def _cell(self, comparison: Comparison, scope: Scope | None, model: str) -> Any:
        if not scope or model not in scope.rows:
            return None
        evidence, env, row = comparison.evidence, scope.name, scope.rows[model]
        outcomes = (self._outcome(evidence, member) for member in self._groups[env, model])
        scores, seeds = zip(*outcomes, strict=True)
        return {
            "count": list(row.count),
            "mean": list(map(float, row.raw.get("mean", []))),
            "scores": [score and float(f"{score:.6g}") for score in scores],
            "diverged": [index for index, seed in enumerate(seeds) if seed.diverged],
            "worst": float(evidence.scales[env].worst),
            "lines": self._lines.pack(comparison, env, model, list(seeds)),
        }

    def _outcome(self, evidence: Evidence, member: AnyRun) -> tuple[float | None, SeedCurve]:
        if isinstance(member, PublishedRun):
            key = member.env, member.model, member.seed
            score, trace = evidence.published_runs.get(key, (None, Trace(NO_CURVE, [])))
            spikes = None
        else:
            measured = self._analysis.measured[evidence.name]
            score = measured.scores.get(member.run.id)
            trace, spikes = Trace.of(member, measured), measured.spikes.get(member.run.id)
        if score is None:
            return None, SeedCurve(Trace(NO_CURVE, []), diverged=False)
        return score, SeedCurve(trace, not math.isfinite(score), spikes)

    def _sweep(self, sweep: Sweep) -> dict[str, Any]:
        label, index = self._style.label, self._model_index
        return {
            "title": self._hide(f"{label(sweep.model)} · {label(sweep.param)}"),
            "ticks": param_ticks(sweep.param, sweep.variants, self._hide),
            "best": sweep.best,
            "variants": [[index[model] for model in models] for models in sweep.variants.values()],
        }


def _spare_colour(model: str) -> str:
    """Return a colour, from its name alone, for a model that is in no figure."""
    hue, shade, *_ = zlib.crc32(model.encode()).to_bytes(4)
    shares = colorsys.hls_to_rgb(hue / 256, 0.35 + shade / 1024, 0.55)
    return "#" + bytes(round(255 * share) for share in shares).hex()
