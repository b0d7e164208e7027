"""Rendering index.html: one file that needs no other, and no network."""

import base64
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from rlgrid.analysis import compute, text
from rlgrid.analysis.analysis import Analysis, command_line
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.figures.plotter import Picture
from rlgrid.analysis.page import caveats, explorer, tuning
from rlgrid.analysis.page.answer import answer
from rlgrid.analysis.page.attachments import attachments, deflated
from rlgrid.analysis.page.run_details import RunDetails, step_reached, why_unscored
from rlgrid.analysis.style import Style
from rlgrid.analysis.tables.paper_tables import PaperTable, main_table
from rlgrid.credentials import Secrets, masked
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.words import counted, number

MAX_ROWS = 300  # of any table; the CSV files have every row


@dataclass(frozen=True)
class MetricSection:
    comparison: Comparison
    tables: dict[str, PaperTable]  # by the name of their files
    pictures: dict[str, list[Picture]]  # by place


def render(
    analysis: Analysis,
    style: Style,
    sections: list[MetricSection],
    tunings: list[tuning.TuningSection],
    about_code: list[caveats.Finding],
    report: Path,
) -> str:
    """Return the page. The first of `sections` is of the metric that ranks the models."""
    study, statuses, comparison = analysis.study, analysis.statuses, analysis.main
    secrets = _secrets_of(analysis)
    losers = {entry.run.id for tuned in study.tuned for entry in tuned.runs if entry.lost}
    lost = [
        status
        for status in analysis.trials_and_parents
        if why_unscored(status) in ("failed", "diverged")
        and (status.run.purpose == "parent" or status.run.id in losers)
    ]
    details = RunDetails(analysis, lost, secrets)
    # A trial that failed or diverged is listed as unfinished only if its whole tuning did.
    spared = {entry.run.id for tuned in study.tuned if tuned.ranking for entry in tuned.runs}
    unfinished = [s for s in statuses + lost if why_unscored(s) and s.run.id not in spared]
    data = explorer.build(analysis, style, details.groups, secrets.hide, report)
    return _template(secrets).render(
        study=study,
        sections=sections,
        tunings=tunings,
        untuned=tuning.untuned(study, style),
        style=style,
        explorer=data,
        libraries=explorer.libraries() if data else [],
        runs=deflated(msgspec.json.encode(details.describe(style)), level=1),
        dialog_ids=details.dialog_ids,
        lost={status.run.id: status for status in lost},
        files=attachments(report, secrets),
        why_unscored=why_unscored,
        script=lambda name: Path(__file__).with_name(f"{name}.js").read_text("utf-8"),
        returns=analysis.evidence[RETURN],
        everyone=main_table(comparison, style, comparison.overall.models[:MAX_ROWS]),
        answer=answer(comparison, style.label),
        caveats=[
            *caveats.about_running(analysis, style),
            *caveats.about_divergence(comparison, style),
            *caveats.about_runs(statuses, style, study.tuned_models),
            *caveats.about_comparison(comparison, style),
            *tuning.caveats(study, style),
            *about_code,
            *caveats.about_metrics(analysis, style),
            *caveats.about_settings(analysis, style),
        ],
        finished=sum(status.result is not None for status in statuses),
        unfinished=sorted(unfinished, key=lambda status: not (status.error or status.result)),
        compute=analysis.spent,
        total=compute.total(analysis.spent),
        cells=_settings_by_cell(statuses),
        packages=_packages(statuses),
        text=text,
        counted=counted,
        step_reached=step_reached,
        limit=MAX_ROWS,
    )


def _template(secrets: Secrets) -> Template:
    """Return the page's template, set up to escape every value and to hide its secrets."""
    hidden = cache(secrets.hide)
    jinja = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else hidden(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters |= {
        "trial_score": number,
        "base64": lambda data: Markup(base64.b64encode(data).decode()),
        "json": lambda value: json.dumps(masked(value), ensure_ascii=False),
        "digits": lambda value: f"{value:z.6g}",
        "short_commit": lambda commit: re.sub("^([^-]{10})[^-]*", r"\1", commit),
    }
    return jinja.get_template("page.html")


def _secrets_of(analysis: Analysis) -> Secrets:
    """Collect the secret values in the study's settings, to hide them wherever they appear."""
    runs = analysis.study.all_runs
    # A cell's seeds follow each other, and mostly have the same settings.
    settings = (setting for setting, _ in groupby([run.params, run.trainer] for run in runs))
    distinct = {repr(part): part for setting in settings for part in setting}
    return Secrets([analysis.study.source.changes, *distinct.values()])


def _settings_by_cell(statuses: list[Status]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for status in statuses:
        groups[status.run.env, status.run.label].append(status)
    return [
        {
            "run": group[0].run,
            "statuses": group,
            "command": next(filter(None, map(command_line, group)), ""),
            "code": sorted({id for status in group for id in status.snapshots}),
            "commits": sorted({commit for s in group if s.result for commit in s.result.commits}),
        }
        for group in groups.values()
    ]


def _packages(statuses: list[Status]) -> dict[str, list[str]]:
    versions = defaultdict(set)
    for result in (status.result for status in statuses if status.result):
        for name, version in result.provenance.get("packages", {}).items():
            versions[name].add(version)
    return {name: sorted(versions[name]) for name in sorted(versions)}
