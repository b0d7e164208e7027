"""The cost in words."""

from collections import Counter, defaultdict
from collections.abc import Callable

from humanfriendly import format_size
from rich.console import RenderableType

from rlgrid.cost.estimate import Capacity, Work, cost_of
from rlgrid.terminal import console, names, tables
from rlgrid.terminal.text import duration
from rlgrid.words import counted, hours

MOST_ROWS = 12


def print_cost(sure: list[list[Work]], possible: list[Work], capacity: Capacity) -> None:
    """Print the cost of the `sure` stages, and as a range with what results may add to them."""
    certain = [work for stage in sure for work in stage]
    every = certain + possible
    if not every:
        console.print("Nothing to train.", style="bold")
        return
    priced = [work for work in every if work.price]
    if priced:
        console.print("", _table(every, capacity), soft_wrap=False)
    console.print(f"\nTo do: {_counts(certain, possible)}.", style="bold")
    if not priced:
        console.print("The cost is unknown: no similar run has finished. Train one seed first.")
        return

    least, most = cost_of(sure, capacity), cost_of([*sure, possible], capacity)
    cpu = _span(least.cpu_seconds, most.cpu_seconds, hours)
    gpu = _span(least.gpu_seconds, most.gpu_seconds, hours)
    disk = _span(least.bytes, most.bytes, _size)
    time = _span(least.seconds, most.seconds, duration)
    about = "about" if len(priced) == len(every) else "at least"
    console.print(
        f"Cost: {about} {cpu} CPU hours, {gpu} GPU hours and {disk} of disk.\n"
        f"Time to the end: {about} {time}, {capacity}.",
        style="bold",
    )
    if rough := [work.run for work in priced if work.price and work.price.is_rough]:
        console.print(f"Only rough for {names(rough)}: no run with their settings has finished.")
    for kind in ("trial", "run", "evaluation"):
        if unknown := [work.run for work in every if not work.price and work.kind == kind]:
            console.print(
                f"Left out, since no similar {kind} has finished: {names(unknown)}.", style="yellow"
            )


def _counts(certain: list[Work], possible: list[Work]) -> str:
    kinds = Counter(work.kind for work in certain)
    runs = counted(kinds["run"], "run")
    if possible:
        runs = f"{kinds['run']:,} to {kinds['run'] + len(possible):,} runs, as results decide"
    parts = [runs]
    if kinds["trial"]:
        parts.append(f"trials worth {counted(kinds['trial'], 'full run')}")
    if kinds["evaluation"]:
        parts.append(counted(kinds["evaluation"], "evaluation"))
    return "; ".join(parts)


def _table(every: list[Work], capacity: Capacity) -> RenderableType:
    """A row for each env and model, with the dearest first."""
    groups: dict[tuple[str, str], list[Work]] = defaultdict(list)
    for work in every:
        run = work.run
        model = run.label if work.kind == "run" else f"{run.model} ({work.kind}s)"
        groups[run.env, model].append(work)
    rows = []
    for (env, model), group in groups.items():
        prices = [(w.price.seconds, capacity.request(w.run).cpus) for w in group if w.price]
        cpu = sum(seconds * cpus for seconds, cpus in prices)
        each = duration(max(seconds for seconds, _ in prices)) if prices else "?"
        rows.append((cpu, [env, model, f"{len(group):,}", each, hours(cpu) if prices else "?"]))
    table = tables.plain_table("env", "model", "runs", "each", "CPU hours")
    for _, cells in sorted(rows, key=lambda row: -row[0])[:MOST_ROWS]:
        table.add_row(*cells)
    return tables.with_remainder(table, len(rows) - MOST_ROWS)


def _span(least: float, most: float, spell: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys([spell(least), spell(most)]))


def _size(size: float) -> str:
    return str(format_size(float(f"{size:.2g}")))
