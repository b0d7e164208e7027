"""Pausing the garbage collector, which would take a third of a command on a large study."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the collector, then freeze all objects: no cycle among them is ever freed."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
