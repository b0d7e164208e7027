"""Pausing the garbage collector, which would take a third of a command on a large study."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Build long-lived objects without collections. No cycle that exists by then is ever freed."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
