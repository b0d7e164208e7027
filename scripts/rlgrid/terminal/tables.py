"""A study at a glance, whether it has five runs or five thousand."""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from rlgrid.runs.scale import Scales
from rlgrid.runs.status import LIVE, Status
from rlgrid.terminal.text import COLOURS, counts, duration, notes, number, score, waits

MOST_ROWS = 40
MOST_LAID_OUT = 1000  # rich takes a second for every 4,000 rows of a table
MOST_ERRORS = 15


class Column(NamedTuple):
    metric: str
    scores: dict[str, float]  # by run id
    scales: Scales
    reached: Mapping[str, float] = {}  # for a `steps_to`: 0 for each run that never got there


def without_past_trials(statuses: list[Status]) -> list[Status]:
    """A line on their tuning stands for those that have been scored."""
    return [s for s in statuses if not s.run.trial or s.run.hold]


def overview(statuses: list[Status], scales: Scales, everything: bool) -> RenderableType:
    statuses = statuses if everything else without_past_trials(statuses)
    parts: list[RenderableType] = [headline(statuses)]
    if everything or len(statuses) <= MOST_ROWS:
        cells = _grouped(statuses, env=True, model=True).values()
        parts.append(run_table([status for cell in cells for status in cell]))
    else:
        parts.append(cell_table(statuses, scales))
        if active := active_runs(statuses, MOST_ROWS // 4):
            parts += ["", active]
        parts.append(Text("`rlgrid status --all` lists every run.", "dim"))
    if reasons := waits(statuses):
        parts += ["", reasons]
    if remarks := notes(statuses):
        parts += ["", remarks]
    if trouble := problems(statuses, None if everything else MOST_ERRORS):
        parts += ["", trouble]
    return Group(*parts)


def headline(statuses: list[Status]) -> RenderableType:
    done = fmean(status.fraction for status in statuses)
    line = Text.assemble(f"{done:.0%}  ", counts(statuses))
    if (left := _seconds_left(statuses)) is not None:
        line.append(f"; about {duration(left)} left")
    grid = Table.grid(padding=(0, 1))
    grid.add_row(*([_bar(done, 16)] if done < 1 else []), line)
    return grid


def active_runs(statuses: list[Status], most: int) -> RenderableType | None:
    active = [s for state in LIVE for s in statuses if s.state == state]
    return _cut(run_table(active[:most]), len(active) - most) if active else None


def run_table(statuses: list[Status]) -> RenderableType:
    with_jobs = any(status.job for status in statuses)
    headers = ["env", "model", "seed", "state", "progress", "", *["job"] * with_jobs]
    rows = [_row(status)[: len(headers)] for status in statuses]
    if len(rows) > MOST_LAID_OUT:
        return _lines([headers, *rows], ["bold", *(COLOURS[s.state] for s in statuses)])
    table = _table(*headers)
    for status, (env, model, seed, state, steps, *rest) in zip(statuses, rows, strict=True):
        progress = _bar(status.fraction, 12) if state == "running" and status.run.steps else steps
        table.add_row(env, model, seed, Text(state, COLOURS[status.state]), progress, *rest)
    return table


def _row(status: Status) -> list[str]:
    run, left, note = status.run, status.seconds_left, ""
    if status.result:
        note = f"score {score(status.result)}"
    elif status.state == "running" and run.steps:
        note = f"{status.fraction:.0%}" + ("" if left is None else f", {duration(left)} left")
    steps = f"{status.step:,} steps" if status.step or status.result else ""
    job = (status.job and status.job.id) or ""
    return [run.env, run.label, str(run.seed), status.state, steps, note, job]


def _lines(rows: list[list[str]], styles: list[str]) -> Segments:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)
    return Segments(map(Segment, lines, map(Style.parse, styles)))


def cell_table(
    statuses: list[Status], scales: Scales, ranking: Column | None = None
) -> RenderableType:
    """One row per env × model or, if those are too many, per env or per model."""
    cells = _grouped(statuses, env=True, model=True)
    if len(cells) > MOST_ROWS:
        envs, models = (len(set(names)) for names in zip(*cells, strict=True))
        by_env = 1 < envs <= MOST_ROWS or models == 1
        cells = _grouped(statuses, env=by_env, model=not by_env)
    returns = {
        s.run.id: s.result.score for s in statuses if s.result and s.result.score is not None
    }
    columns = [Column("score", returns, scales), *filter(None, [ranking])]
    table = _table("env", "model", "runs", *(f"mean {column.metric}" for column in columns))
    for (env, model), members in list(cells.items())[:MOST_ROWS]:
        # The scores of different envs or models do not average.
        averages = bool(env and model) and not members[0].run.trial
        means = (_mean(column, members, statuses, averages) for column in columns)
        table.add_row(env or "(all)", model or "(all)", counts(members), *means)
    return _cut(table, len(cells) - MOST_ROWS)


def _mean(column: Column, members: list[Status], statuses: list[Status], averages: bool) -> str:
    scores, finished = _finite_scores(column, members), [s for s in members if s.result]
    without = sum(id not in column.scores for id in _sound(finished))
    diverged, mean = len(finished) - without - len(scores), ""
    if scores and averages:
        if diverged:
            env = members[0].run.env
            peers = [s for s in statuses if s.run.env == env and s.run.is_compared]
            scores += [column.scales(env).worst(scores + _finite_scores(column, peers))] * diverged
        mean = number(fmean(scores))
    if diverged:
        mean += f" ({diverged} diverged)"
    if never := sum(column.reached.get(id) == 0 and id in column.scores for id in _sound(finished)):
        mean += f" ({never} never)"
    return mean + f" ({without} without)" * bool(without)


def problems(statuses: list[Status], most: int | None = MOST_ERRORS) -> Text:
    """Each distinct error once, with the runs that it hit and their logs."""
    by_error: dict[str, list[Status]] = defaultdict(list)
    for status in statuses:
        if status.error:
            by_error[status.error].append(status)
    lines = []
    for error, members in list(by_error.items())[:most]:
        lines.append(Text(error, COLOURS[members[0].state]))
        shown = members[: most and max(1, most // len(by_error))]
        lines += [Text(f"  {s.run}: {s.log or s.folder.relative}") for s in shown]
        if len(members) > len(shown):
            lines.append(Text(f"  and {len(members) - len(shown):,} more runs"))
    if most and len(by_error) > most:
        lines.append(Text(f"and {len(by_error) - most:,} more errors: see `rlgrid status --all`"))
    return Text("\n", no_wrap=True, overflow="ignore").join(lines)


def _seconds_left(statuses: list[Status]) -> float | None:
    """If as many run at once as now, and each step takes what steps have taken so far."""
    known = [left for status in statuses if (left := status.seconds_left) is not None]
    if not known:
        return None
    timed = [(s.result.seconds, s.result.steps) for s in statuses if s.result]
    timed += [
        (latest.seconds, latest.step - latest.pace[0][1])
        for s in statuses
        if s.seconds_left is not None and (latest := s.attempts[-1])
    ]
    per_step = sum(seconds for seconds, _ in timed) / max(1, sum(steps for _, steps in timed))
    waiting = [s for s in statuses if not (s.is_done or s.state == "failed" or s.seconds_left)]
    running = [status for status in statuses if status.state == "running"]
    work = sum((status.seconds_left or 0) * status.share for status in running)
    work += per_step * sum(max(0, s.last_step - s.step) for s in waiting)
    return max(*known, work / sum(status.share for status in running))


def _finite_scores(column: Column, statuses: list[Status]) -> list[float]:
    scores = (column.scores.get(id, math.nan) for id in _sound(statuses))
    return list(filter(math.isfinite, scores))


def _sound(statuses: list[Status]) -> list[str]:
    return [s.run.id for s in statuses if s.result and s.result.score is not None]


def _grouped(statuses: list[Status], env: bool, model: bool) -> dict[tuple[str, str], list[Status]]:
    groups = defaultdict(list)
    for status in statuses:
        run = status.run
        label = run.label if not run.trial else f"{run.model} (trials)"
        groups[run.env if env else "", label if model else ""].append(status)
    return groups


def _table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(Text(header), overflow="fold")
    return table


def _bar(fraction: float, width: int) -> ProgressBar:
    return ProgressBar(total=1, completed=fraction, width=width, complete_style="cyan")


def _cut(table: RenderableType, hidden: int) -> RenderableType:
    return Group(table, Text(f"and {hidden:,} more", "dim")) if hidden > 0 else table
