"""Progress that redraws itself in place."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live

from rlgrid.runs.scale import Scales
from rlgrid.runs.status import Status
from rlgrid.terminal import console, tables
from rlgrid.terminal.text import alert_list, reasons_to_wait


def progress(statuses: list[Status], scales: Scales) -> RenderableType:
    statuses = tables.without_past_trials(statuses)
    active = tables.active_runs(statuses, most=max(1, min(12, console.height - 12)))
    parts = [active, alert_list(statuses, scales, most=2), reasons_to_wait(statuses)]
    return Group(tables.headline(statuses), *filter(None, parts))


def redraw(live: Live, draw: Callable[[], RenderableType], done: threading.Event) -> None:
    """Redraw until `done`: every second, or so rarely that a large study takes 1% of a core."""
    while not done.is_set():
        before = time.thread_time()
        live.update(draw(), refresh=True)
        done.wait(min(max(1, 100 * (time.thread_time() - before)), 30))


@contextmanager
def showing(statuses: Callable[[], list[Status]], scales: Scales) -> Iterator[None]:
    """Show live progress below whatever the block prints, if the output is a terminal."""
    if not console.is_terminal:
        yield
        return
    done = threading.Event()
    with Live(console=console, auto_refresh=False, transient=True) as live:
        thread = threading.Thread(
            target=redraw, args=[live, lambda: progress(statuses(), scales), done], daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
