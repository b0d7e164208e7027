"""`rlgrid status`: each run's state, progress, latest return and last error."""

import json
import threading
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from rlgrid.backends.queues import seconds_between_surveys
from rlgrid.cli.common import statuses_of, stored_study
from rlgrid.gc_paused import gc_paused
from rlgrid.runs.alerts import alerts, trend
from rlgrid.runs.folder import driver_lock
from rlgrid.runs.requests import Inbox
from rlgrid.runs.status import LIVE, Status
from rlgrid.study import ResolvedStudy, evaluations
from rlgrid.terminal import console, decisions, errors, live, tables
from rlgrid.terminal.evaluations import evaluation_counts, evaluation_errors
from rlgrid.terminal.text import (
    MOST_ERRORS,
    alert_list,
    notes,
    outdated,
    reasons_to_wait,
    run_errors,
)


def main(options: Namespace) -> None:
    study = stored_study(options)
    if options.json:
        with gc_paused():
            statuses = statuses_of(study.all_runs)
            found = alerts(statuses, study.scale)
            rows = [_as_json(status, study, found.get(status.run.id, [])) for status in statuses]
        errors.print_each(filter(None, [_dead_driver(study, statuses)]))
        print(json.dumps(rows, indent=1))
    elif options.watch and console.is_terminal:
        _watch(study)
    else:
        _print_status(study, options.all)


def _print_status(study: ResolvedStudy, everything: bool) -> None:
    with gc_paused():
        statuses = statuses_of(study.all_runs)
        evaluated = evaluations.survey(study, statuses)
    console.print(_overview(statuses, study, everything), soft_wrap=False, crop=False)
    console.print_each(decisions.overview(study))
    if evaluated:
        console.print(f"\n{evaluation_counts(evaluated)}")
        if failures := evaluation_errors(evaluated, None if everything else MOST_ERRORS):
            console.print(failures)
    if changes := outdated(study.outdated, study.outdated_evaluations):
        console.print(f"{changes} See `rlgrid diff`.", style="yellow")


def _overview(statuses: list[Status], study: ResolvedStudy, everything: bool) -> RenderableType:
    """A row for each run or, in a large study, for each env and model; then what needs a look."""
    if not everything:
        statuses = tables.without_past_trials(statuses)
    parts: list[RenderableType] = [tables.headline(statuses)]
    if everything or len(statuses) <= tables.MOST_ROWS:
        groups = tables.group_runs(statuses).values()
        parts.append(tables.run_table([status for group in groups for status in group]))
    else:
        parts.append(tables.cell_table(statuses, study.scale))
        if active := tables.active_runs(statuses, tables.MOST_ROWS // 4):
            parts += ["", active]
        parts.append(Text("`rlgrid status --all` lists every run.", "dim"))
    most = None if everything else MOST_ERRORS
    paragraphs = [reasons_to_wait(statuses), notes(statuses), run_errors(statuses, most)]
    paragraphs += [alert_list(statuses, study.scale, most), _dead_driver(study, statuses)]
    for paragraph in filter(None, paragraphs):
        parts += ["", paragraph]
    return Group(*parts)


def _dead_driver(study: ResolvedStudy, statuses: list[Status]) -> Text:
    """Return an alert if the study's driver has died, or has left jobs that no driver follows."""
    root = Path.cwd()
    has_jobs = any(status.state in LIVE for status in statuses)
    if dead := driver_lock(root, study.name).dead_holder():
        problem = f"The driver is dead: `{dead.about}`, process {dead.pid} on {dead.host}."
    elif has_jobs and not Inbox.of_live_drivers(root):
        problem = "The driver is dead."
    else:
        return Text()
    advice = "`snakemake --rerun-incomplete` carries on."
    if has_jobs:
        advice = f"Its jobs go on, but none is started or retried. {advice}"
    return Text(f"! {problem} {advice}", "bold red")


def _watch(study: ResolvedStudy) -> None:
    """Redraw the status until Ctrl-C, asking the backends no more often than they allow."""
    runs = study.all_runs
    next_survey = 0.0

    def draw() -> RenderableType:
        nonlocal next_survey
        time.sleep(max(0, next_survey - time.monotonic()))
        statuses = statuses_of(runs)
        next_survey = time.monotonic() + seconds_between_surveys(statuses)
        overview = _overview(statuses, study, everything=False)
        if len(console.render_lines(overview)) < console.height:
            return overview
        problems = [run_errors(statuses, most=2), _dead_driver(study, statuses)]
        return Group(live.progress(statuses, study.scale), *filter(None, problems))

    with Live(console=console, auto_refresh=False) as screen:
        live.redraw(screen, draw, threading.Event())


def _as_json(status: Status, study: ResolvedStudy, alerts: list[str]) -> dict[str, Any]:
    run = status.run
    return {
        "env": run.env,
        "model": run.label,
        "seed": run.seed,
        "state": status.state,
        "outdated": run.id in study.outdated,
        "path": str(status.folder.relative),
        "is_parent": run.purpose == "parent",
        "trial": run.trial and run.trial.number,
        "step": status.step,
        "steps": run.steps,
        "seconds_left": status.seconds_left,
        "score": status.result and status.result.score,
        "return": status.returns[-1][1] if status.returns else None,
        "trend": trend(status.returns),
        "alerts": alerts,
        "attempts": status.attempt_count,
        "job": status.job and status.job.id,
        "waits": status.waits,
        "error": status.error,
        "log": status.log and str(status.log),
    }
