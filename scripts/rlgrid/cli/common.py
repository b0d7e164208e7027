"""What several subcommands need. They all run in the study folder."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.backends.queues import survey
from rlgrid.cli.selection import select_one
from rlgrid.gc_paused import gc_paused
from rlgrid.runs.lock import Lock
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status
from rlgrid.study import ResolvedStudy, load_study
from rlgrid.terminal import warn_unreachable


def wanted_runs(options: Namespace) -> WantedRuns:
    return WantedRuns(load_study(options.configfile, options.config), Path.cwd())


@gc_paused()
def stored_study(options: Namespace) -> ResolvedStudy:
    """Return the study with the best edition that results/ has of each run, even if outdated."""
    wanted = wanted_runs(options)
    study = wanted.as_stored
    wanted.worktree.versions.save()
    return study


def named_run(options: Namespace) -> Run:
    return select_one(options.run, stored_study(options).all_runs, Path.cwd())


def statuses_of(runs: list[Run]) -> list[Status]:
    return survey(runs, Path.cwd(), warn_unreachable)


@contextmanager
def holding(lock: Lock, holder: str, what: Path | str) -> Iterator[None]:
    """Hold the lock of `what` as `holder`, such as "rlgrid gc". Fail at once if it is taken."""
    if not lock.try_acquire(holder):
        raise UserError(f"{what} is in use by {lock.holder()}")
    try:
        yield
    finally:
        lock.release()
