"""Sparing the garbage collector a large study's runs, which would take it a third of a command."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """For what is made once in a process of ours. No cycle that exists by then is ever freed."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
