"""All that explorer.js shows. It computes no statistic of its own."""

import base64
import colorsys
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import orjson

from rlgrid.analysis import text
from rlgrid.analysis.analysis import Analysis, command, step_reached
from rlgrid.analysis.baselines import PublishedRun
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.curves import MAX_POINTS, as_curve, thin
from rlgrid.analysis.evidence import Trace
from rlgrid.analysis.explorer_lines import Lines, points_that_fit
from rlgrid.analysis.paper_tables import in_order
from rlgrid.analysis.style import Style
from rlgrid.analysis.sweeps import find_sweeps
from rlgrid.credentials import Secrets, masked
from rlgrid.runs import log_ends
from rlgrid.runs.outcomes import RETURN
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status

BUNDLES = ("bokeh", "bokeh-api")
ALL_LOG_BYTES = 3_000_000
NO_TRACE = Trace(as_curve([]), [])

Member = Status | PublishedRun
Groups = dict[tuple[str, str], list[Member]]  # by env and model


@dataclass(frozen=True)
class Explorer:
    """The contents of its script elements."""

    data: str
    runs: str  # deflated, since commands and logs repeat themselves
    scripts: list[str]


def build(analysis: Analysis, style: Style, secrets: Secrets, report: Path) -> Explorer | None:
    """None while no run has a score."""
    returns, hide = analysis.evidence[RETURN], secrets.hide
    if not any(cell.finished for cells in returns.cells.values() for cell in cells.values()):
        return None
    groups: Groups = defaultdict(list)
    for status in analysis.statuses:
        groups[status.run.env, status.run.label].append(status)
    for published in analysis.published.runs:
        groups[published.env, published.model].append(published)

    logged = [m for name, m in analysis.measured.items() if m.curves or name == RETURN]
    curves = sum(len(measured.expected) for measured in logged) + len(analysis.published.runs)
    lines = Lines(report, points_that_fit(curves, len(groups) * len(logged), len(returns.envs)))
    models = list(returns.family)
    if len(models) > len(shown := analysis.comparisons[RETURN].shown):
        models = list(dict.fromkeys([*in_order(analysis.main.overall), *models]))
    envs, places = ({name: i for i, name in enumerate(names)} for names in (returns.envs, models))
    suites = {env: [s for s, within in returns.suites.items() if env in within] for env in envs}
    data = {
        "envs": [
            {
                "label": hide(style.label(env)),
                "words": hide(" ".join([env, *suites[env], *map(style.label, suites[env])])),
            }
            for env in envs
        ],
        "models": [
            {
                "label": (label := hide(style.label(model))),
                "short": text.short_label(label),
                "tick": text.short_label(label, 24),
                "words": hide(model),
                "colour": style.colour(model) or spare_colour(model),
                "shown": model in shown,
                "published": model in returns.published,
            }
            for model in models
        ],
        "groups": [
            {"env": envs[env], "model": places[model], "seeds": list(map(_seed, members))}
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
    size = min(log_ends.LONGEST, ALL_LOG_BYTES // len(analysis.statuses))
    runs = orjson.dumps([_runs(members, secrets, size) for members in groups.values()])
    # Its Python side is slow to import, and not needed.
    bokeh = Path(str(distribution("bokeh").locate_file("bokeh/server/static/js")))
    files = [bokeh / f"{name}.min.js" for name in BUNDLES]
    return Explorer(
        orjson.dumps(data).decode().replace("<", r"\u003c"),
        base64.b64encode(zlib.compress(runs, 1)).decode(),
        [file.read_text("utf-8") for file in [*files, Path(__file__).with_suffix(".js")]],
    )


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

    def outcome(member: Member) -> tuple[float | None, Trace]:
        if isinstance(member, PublishedRun):
            return member.score, Trace(thin(as_curve(member.points), MAX_POINTS), [])
        if not member.result or (curve := measured.curves.get(member.run.id)) is None:
            return measured.scores.get(member.run.id), NO_TRACE
        return measured.scores.get(member.run.id), Trace(curve, member.result.pace)

    for (env, model), members in groups.items():
        if not (row := rows.get(env, {}).get(model)):
            cells.append(None)
            continue
        scores, traces = zip(*map(outcome, members), strict=True)
        diverged = [score is not None and not math.isfinite(score) for score in scores]
        traces = tuple(NO_TRACE if s is None else t for s, t in zip(scores, traces, strict=True))
        cells.append(
            {
                "count": list(row.count),
                "mean": list(map(float, row.raw.get("mean", []))),
                "scores": [score and float(f"{score:.6g}") for score in scores],
                "diverged": [seed for seed, lost in enumerate(diverged) if lost],
                "worst": float(evidence.worst[env]),
                "lines": lines.of_cell(
                    comparison, env, model, list(zip(traces, diverged, strict=True))
                ),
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
        values = [
            # With its name, by which a secret is told.
            (hide(f"{sweep.param}={value}").partition("=")[2], [places[m] for m in variants])
            for value, variants in sweep.variants.items()
        ]
        title = f"{style.label(sweep.model)} · {style.label(sweep.param)}"
        sweeps.append({"title": hide(title), "values": values})
    iqm = {
        str(places[model]): [list(map(float, row.normalized["iqm"])), list(row.count)]
        for model, row in overall.rows.items()
        if sweeps and row.normalized
    }
    return {"sweeps": sweeps if iqm else [], "iqm": iqm}


def _runs(members: list[Member], secrets: Secrets, log_size: int) -> dict[str, Any]:
    """What a click on a seed shows: facts that the group shares, and those of each run."""
    first, runs = members[0], [_run(member, secrets, log_size) for member in members]
    if not isinstance(first, Status):
        return {"shared": {}, "runs": runs}
    for member, facts in zip(members, runs, strict=True):
        if isinstance(member, Status) and not _set_alike(member.run, first.run):
            facts |= _settings(member.run, secrets)
    return {"shared": _settings(first.run, secrets), "runs": runs}


def _set_alike(one: Run, other: Run) -> bool:
    return (one.params, one.algo, one.trainer) == (other.params, other.algo, other.trainer)


def _settings(run: Run, secrets: Secrets) -> dict[str, str]:
    return {
        "Trainer": secrets.hide(f"{run.trainer['name']}, algo {run.algo}"),
        "Params": secrets.hide(json.dumps(masked(run.params), ensure_ascii=False)),
    }


def _run(member: Member, secrets: Secrets, log_size: int) -> dict[str, str]:
    if isinstance(member, PublishedRun):
        return {"Published in": secrets.hide(member.path)}
    result, folder = member.result, member.folder
    state = "diverged" if result and result.score is None else member.state
    facts = {
        "State": f"{state} at step {step:,}" if (step := step_reached(member)) else state,
        "Wall time": text.duration(result.seconds) if result else "",
        "Error": secrets.hide(member.error or ""),
        "Command": secrets.hide(command(member)),
        "Folder": secrets.hide(f"{folder.tree}/{member.run.id}"),
    }
    # The log of a run that still trains would make each page differ from the last.
    if result:
        facts["log"] = log_ends.shown(folder, result.attempts, None, log_size, secrets)
    elif member.state == "failed" and member.attempts:
        latest = member.attempts[-1]
        facts["log"] = log_ends.shown(folder, latest.number, latest.culprit, log_size, secrets)
    return {name: fact for name, fact in facts.items() if fact}
