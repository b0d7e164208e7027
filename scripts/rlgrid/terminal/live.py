"""Progress that redraws itself in place."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live

from rlgrid.runs.scale import Scales
from rlgrid.runs.status import Status
from rlgrid.terminal import tables
from rlgrid.terminal.text import console, waits


def progress(statuses: list[Status]) -> RenderableType:
    statuses = tables.without_past_trials(statuses)
    active = tables.active_runs(statuses, most=max(1, min(12, console.height - 8)))
    return Group(tables.headline(statuses), *filter(None, [active, waits(statuses)]))


def screenful(statuses: list[Status], scales: Scales) -> RenderableType:
    """The whole overview if it fits, or else what changes: the active runs and the errors."""
    overview = tables.overview(statuses, scales, everything=False)
    if len(console.render_lines(overview)) < console.height:
        return overview
    return Group(progress(statuses), tables.problems(statuses, most=2))


def redraw(live: Live, draw: Callable[[], RenderableType], done: threading.Event) -> None:
    """Every second, or so rarely that a large study takes 1% of a core."""
    while not done.is_set():
        before = time.thread_time()
        live.update(draw(), refresh=True)
        done.wait(min(max(1, 100 * (time.thread_time() - before)), 30))


@contextmanager
def showing(snapshot: Callable[[], list[Status]]) -> Iterator[None]:
    """Below whatever is printed meanwhile. A log file gets only the printed lines."""
    if not console.is_terminal:
        yield
        return
    done = threading.Event()
    with Live(console=console, auto_refresh=False, transient=True) as live:
        thread = threading.Thread(
            target=redraw, args=[live, lambda: progress(snapshot()), done], daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
