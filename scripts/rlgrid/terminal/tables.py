"""Tables of a study's progress and scores, which fit on a screen however many runs it has."""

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

from rlgrid.runs.alerts import trend
from rlgrid.runs.scale import Scales
from rlgrid.runs.status import LIVE, Status
from rlgrid.terminal.text import COLOURS, duration, score, state_counts
from rlgrid.words import number

MOST_ROWS = 40
MOST_RICH_ROWS = 1000  # rich takes a second to lay out every 4,000 rows of a table


class ScoreColumn(NamedTuple):
    """A column of means in `cell_table`: the return's, or its `ranking` by `report.rank_by`."""

    metric: str
    scores: dict[str, float]  # by run id
    scales: Scales
    reached: Mapping[str, float] = {}  # for a `steps_to`: 0 for each run that never got there


def without_past_trials(statuses: list[Status]) -> list[Status]:
    """Leave out the trials that have been scored. The lines on their tuning sum them up."""
    return [s for s in statuses if not s.run.trial or s.run.hold]


def group_runs(
    statuses: list[Status], by_env: bool = True, by_model: bool = True
) -> dict[tuple[str, str], list[Status]]:
    """Group runs by (env, model). A part that is not grouped by is empty in the key."""
    groups = defaultdict(list)
    for status in statuses:
        run = status.run
        label = f"{run.model} (trials)" if run.trial else run.label
        groups[run.env if by_env else "", label if by_model else ""].append(status)
    return groups


def headline(statuses: list[Status]) -> RenderableType:
    done = fmean(status.fraction for status in statuses)
    line = Text.assemble(f"{done:.0%}  ", state_counts(statuses))
    if (left := _seconds_left(statuses)) is not None:
        line.append(f"; about {duration(left)} left")
    grid = Table.grid(padding=(0, 1))
    grid.add_row(*([_bar(done, 16), line] if done < 1 else [line]))
    return grid


def _seconds_left(statuses: list[Status]) -> float | None:
    """Estimate the study's time left, if as many run at once as now, and at the same pace."""
    known = [left for status in statuses if (left := status.seconds_left) is not None]
    if not known:
        return None
    waiting = [s for s in statuses if not (s.is_done or s.state == "failed" or s.seconds_left)]
    running = [status for status in statuses if status.state == "running"]
    work = sum((status.seconds_left or 0) * status.share for status in running)
    work += _seconds_per_step(statuses) * sum(max(0, s.last_step - s.step) for s in waiting)
    return max(*known, work / sum(status.share for status in running))


def _seconds_per_step(statuses: list[Status]) -> float:
    seconds, steps = 0.0, 0
    for status in statuses:
        if status.result:
            seconds += status.result.seconds
            steps += status.result.steps
        elif status.seconds_left is not None:
            attempt = status.attempts[-1]
            seconds += attempt.seconds
            steps += attempt.step - attempt.pace[0][1]
    return seconds / max(1, steps)


def active_runs(statuses: list[Status], most: int) -> RenderableType | None:
    active = [s for state in LIVE for s in statuses if s.state == state]
    return with_remainder(run_table(active[:most]), len(active) - most) if active else None


def run_table(statuses: list[Status]) -> RenderableType:
    headers = ["env", "model", "seed", "state", "progress", ""]
    if any(status.job for status in statuses):
        headers.append("job")
    rows = [_run_row(status)[: len(headers)] for status in statuses]
    if len(rows) > MOST_RICH_ROWS:
        rows.insert(0, headers)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)
        styles = ["bold", *(COLOURS[status.state] for status in statuses)]
        return Segments(map(Segment, lines, map(Style.parse, styles)))
    table = plain_table(*headers)
    for status, (env, model, seed, state, steps, *rest) in zip(statuses, rows, strict=True):
        progress = _bar(status.fraction, 12) if state == "running" and status.run.steps else steps
        table.add_row(env, model, seed, Text(state, COLOURS[status.state]), progress, *rest)
    return table


def _run_row(status: Status) -> list[str]:
    run = status.run
    remark = ""
    if status.result:
        remark = f"score {score(status.result)}"
    elif status.state == "running" and run.steps:
        remark = f"{status.fraction:.0%}"
        if status.seconds_left is not None:
            remark += f", {duration(status.seconds_left)} left"
    if returns := status.returns:
        latest = f"return {number(returns[-1][1])} {trend(returns) or ''}".rstrip()
        remark = f"{latest}; {remark}" if remark else latest
    steps = f"{status.step:,} steps" if status.step or status.result else ""
    job = (status.job and status.job.id) or ""
    return [run.env, run.label, str(run.seed), status.state, steps, remark, job]


def cell_table(
    statuses: list[Status], scales: Scales, ranking: ScoreColumn | None = None
) -> RenderableType:
    """A table of mean scores, with a row per env × model or, if too many, per env or per model."""
    groups = group_runs(statuses)
    if len(groups) > MOST_ROWS:
        envs, models = map(set, zip(*groups, strict=True))
        by_env = 1 < len(envs) <= MOST_ROWS or len(models) == 1
        groups = group_runs(statuses, by_env=by_env, by_model=not by_env)
    returns = {
        s.run.id: s.result.score for s in statuses if s.result and s.result.score is not None
    }
    columns = [ScoreColumn("score", returns, scales), *filter(None, [ranking])]
    table = plain_table("env", "model", "runs", *(f"mean {column.metric}" for column in columns))
    for (env, model), group in list(groups.items())[:MOST_ROWS]:
        # The scores of different envs or models do not average.
        can_average = bool(env and model) and not group[0].run.trial
        means = (_mean_text(column, group, statuses, can_average) for column in columns)
        table.add_row(env or "(all)", model or "(all)", state_counts(group), *means)
    return with_remainder(table, len(groups) - MOST_ROWS)


def _mean_text(
    column: ScoreColumn, group: list[Status], all_runs: list[Status], can_average: bool
) -> str:
    """Return a group's mean score, followed by how many of its runs have no proper score.

    A diverged run counts as worse than `all_runs` in its env. "never" counts the runs that missed
    the threshold of a `steps_to`, and "without" those that lack the metric.
    """
    scores = _finite_scores(column, group)
    ids = _ids_with_return(group)
    without = sum(id not in column.scores for id in ids)
    never = sum(id in column.scores and column.reached.get(id) == 0 for id in ids)
    diverged = sum(1 for status in group if status.result) - without - len(scores)
    text = ""
    if scores and can_average:
        if diverged:
            env = group[0].run.env
            peers = [s for s in all_runs if s.run.env == env and s.run.is_compared]
            worst = column.scales(env).worst(scores + _finite_scores(column, peers))
            scores += [worst] * diverged
        text = number(fmean(scores))
    for count, label in [(diverged, "diverged"), (never, "never"), (without, "without")]:
        if count:
            text += f" ({count} {label})"
    return text


def _finite_scores(column: ScoreColumn, statuses: list[Status]) -> list[float]:
    scores = (column.scores.get(id, math.nan) for id in _ids_with_return(statuses))
    return list(filter(math.isfinite, scores))


def _ids_with_return(statuses: list[Status]) -> list[str]:
    """Return the ids of the runs that have finished without diverging."""
    return [s.run.id for s in statuses if s.result and s.result.score is not None]


def plain_table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(Text(header), overflow="fold")
    return table


def _bar(fraction: float, width: int) -> ProgressBar:
    return ProgressBar(total=1, completed=fraction, width=width, complete_style="cyan")


def with_remainder(table: RenderableType, left_out: int) -> RenderableType:
    return Group(table, Text(f"and {left_out:,} more", "dim")) if left_out > 0 else table
