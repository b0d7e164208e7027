"""All that explorer.js shows. It computes no statistic of its own."""

import colorsys
import math
import zlib
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import orjson

from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.baselines.published import PublishedRun
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.curves import as_curve
from rlgrid.analysis.evidence import Trace
from rlgrid.analysis.figures.paper_tables import in_order
from rlgrid.analysis.figures.short_names import env_titles, told_apart
from rlgrid.analysis.figures.style import MARKERS, Style
from rlgrid.analysis.figures.sweeps import find_sweeps
from rlgrid.analysis.page.explorer_lines import Lines, Seed
from rlgrid.analysis.page.run_details import Groups, Member, fault
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status

SPARE_SIGNS = "○□◇△▽☆"  # for the models that the figures leave out
NO_TRACE = Trace(as_curve([]), [])


def libraries() -> list[str]:
    # Its Python side is slow to import, and not needed.
    bokeh = Path(str(distribution("bokeh").locate_file("bokeh/server/static/js")))
    return [(bokeh / f"{name}.min.js").read_text("utf-8") for name in ("bokeh", "bokeh-api")]


def build(
    analysis: Analysis, style: Style, every: Groups, hide: Callable[[str], str], report: Path
) -> str | None:
    """As JSON for a script element, or None while no run has a score."""
    returns = analysis.evidence[RETURN]
    if not any(cell.finished for cells in returns.cells.values() for cell in cells.values()):
        return None
    groups = {key: members for key, members in every.items() if key[1] in returns.family}
    logged = [m for name, m in analysis.measured.items() if m.curves or name == RETURN]
    curves = sum(len(measured.expected) for measured in logged) + len(analysis.published.runs)
    lines = Lines(report, curves, len(groups) * len(logged), len(returns.envs))
    models = list(returns.family)
    if len(models) > len(shown := analysis.comparisons[RETURN].shown):
        models = list(dict.fromkeys([*in_order(analysis.main.overall), *models]))
    envs, places = ({name: i for i, name in enumerate(names)} for names in (returns.envs, models))
    suites = {env: [s for s, within in returns.suites.items() if env in within] for env in envs}
    titles = env_titles(hide(style.label(env)) for env in envs)
    labels = [hide(style.label(model)) for model in models]
    shorts, ticks = told_apart(labels, 32), told_apart(labels, 24)
    data = {
        "envs": [
            {
                "label": hide(style.label(env)),
                "title": titles[index],
                "words": hide(" ".join([env, *suites[env], *map(style.label, suites[env])])),
            }
            for env, index in envs.items()
        ],
        "models": [
            {
                "label": labels[index],
                "short": shorts[index],
                "tick": ticks[index],
                "words": hide(model),
                "colour": style.colour(model) or spare_colour(model),
                "sign": MARKERS[style.marker(model)]
                if model in style.slots
                else SPARE_SIGNS[index % len(SPARE_SIGNS)],
                "shown": model in shown,
                "published": model in returns.published,
            }
            for model, index in places.items()
        ],
        "groups": [
            {
                "env": envs[env],
                "model": places[model],
                "seeds": list(map(_seed, members)),
                "faults": {str(i): word for i, word in enumerate(map(fault, members)) if word},
            }
            for (env, model), members in groups.items()
        ],
        "metrics": [
            {
                "label": hide(style.label(metric)),
                "axes": [hide(_axis(comparison, style, env)) for env in envs],
                "cost": comparison.evidence.all_costs,
                "cells": _cells(analysis, comparison, groups, lines),
                **_sweeps(analysis, comparison, style, places, hide),
            }
            for metric, comparison in analysis.comparisons.items()
        ],
        "intervals": analysis.main.method.NAME,
    }
    lines.save()
    return orjson.dumps(data).decode().replace("<", r"\u003c")


def spare_colour(model: str) -> str:
    """For a model that the figures leave out. It depends on the name alone."""
    hue, shade, *_ = zlib.crc32(model.encode()).to_bytes(4)
    shares = colorsys.hls_to_rgb(hue / 256, 0.35 + shade / 1024, 0.55)
    return "#" + bytes(round(255 * share) for share in shares).hex()


def _seed(member: Member) -> str:
    return str(member.run.seed if isinstance(member, Status) else member.seed)


def _axis(comparison: Comparison, style: Style, env: str) -> str:
    evidence = comparison.evidence
    return style.of_values(evidence, env) if env in evidence.logged_as else ""


def _cells(analysis: Analysis, comparison: Comparison, groups: Groups, lines: Lines) -> list[Any]:
    """One for each group, or None where it does not have the metric."""
    evidence, cells = comparison.evidence, list[Any]()
    measured = analysis.measured[evidence.name]
    rows = {scope.name: scope.rows for scope in comparison.envs}

    def outcome(member: Member) -> tuple[float | None, Seed]:
        if isinstance(member, PublishedRun):
            score = evidence.published_scores[member.env, member.model, member.seed]
            trace, spikes = Trace(as_curve(member.points), []), None
        else:
            id, pace = member.run.id, member.result.pace if member.result else []
            score, spikes = measured.scores.get(id), measured.spikes.get(id)
            trace = Trace(measured.curves.get(id, NO_TRACE.curve), pace)
        if score is None:
            return None, Seed(NO_TRACE, diverged=False)
        return score, Seed(trace, not math.isfinite(score), spikes)

    for (env, model), members in groups.items():
        if not (row := rows.get(env, {}).get(model)):
            cells.append(None)
            continue
        scores, seeds = zip(*map(outcome, members), strict=True)
        cells.append(
            {
                "count": list(row.count),
                "mean": list(map(float, row.raw.get("mean", []))),
                "scores": [score and float(f"{score:.6g}") for score in scores],
                "diverged": [index for index, seed in enumerate(seeds) if seed.diverged],
                "worst": float(evidence.worst[env]),
                "lines": lines.of_cell(comparison, env, model, list(seeds)),
            }
        )
    return cells


def _sweeps(
    analysis: Analysis,
    comparison: Comparison,
    style: Style,
    places: dict[str, int],
    hide: Callable[[str], str],
) -> dict[str, Any]:
    overall, sweeps = comparison.overall, []
    for sweep in find_sweeps(analysis.study.runs, overall):
        sweeps.append(
            {
                "title": hide(f"{style.label(sweep.model)} · {style.label(sweep.param)}"),
                "ticks": sweep.ticks(hide),
                "best": sweep.best,
                "variants": [[places[m] for m in models] for models in sweep.variants.values()],
            }
        )
    iqm = {
        str(places[model]): [list(map(float, row.normalized["iqm"])), list(row.count)]
        for model, row in overall.rows.items()
        if sweeps and row.normalized
    }
    return {"sweeps": sweeps if iqm else [], "iqm": iqm}
