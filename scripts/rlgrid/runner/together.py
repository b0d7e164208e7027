"""Bringing runs to their goals, in as few processes as their trainer and their pasts allow."""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress

from rlgrid import UserError
from rlgrid.files import explain, write_text
from rlgrid.metrics import MetricsError
from rlgrid.runner.allocation import Allocation, Request, allocate
from rlgrid.runner.attempt import Mate, attempt_together, hold
from rlgrid.runner.inheriting import inherit_divergence
from rlgrid.runner.stopping import Stop
from rlgrid.runs import scoring
from rlgrid.runs.checkpoints import newest_checkpoint
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.requests import stop_requests
from rlgrid.watch.watch import record_leftovers

LetGo = Callable[[RunFolder], None]


def train_together(
    folders: list[RunFolder], request: Request, stop: Stop, let_go: LetGo = lambda _: None
) -> None:
    """One run of any trainer, or several with the same `together`. The caller holds their locks.

    It may release each when told to `let_go`: `rlgrid stop` of one seed waits for that.
    """
    if waiting := _sort_out(folders, folders, let_go):
        with allocate(waiting[0].read_run(), request, stop) as allocation:
            # Only a run that is discarded, stopped or diverges brings another round, and only once.
            while waiting and not stop.reason:
                waiting = _sort_out(waiting, _train(waiting, allocation, stop), let_go)
        _sort_out(waiting, [], let_go)


def _sort_out(folders: list[RunFolder], open_: list[RunFolder], let_go: LetGo) -> list[RunFolder]:
    """Those of `open_` that are to train. All others are concluded."""
    waiting = []
    for folder in folders:
        with _at_its_own_cost(folder):
            if folder in open_ and _is_to_train(folder):
                waiting.append(folder)
                continue
            _conclude(folder)
        let_go(folder)
    return waiting


def _train(folders: list[RunFolder], allocation: Allocation, stop: Stop) -> list[RunFolder]:
    """One attempt, at the first and all that are like it. Returns those that have more to do."""
    begun = []
    for folder in folders:
        with _at_its_own_cost(folder):
            begun.append(Mate.begun(folder.read_run(), folder))
    starts = [_starting_point(mate) for mate in begun]
    mates = [mate for mate, start in zip(begun, starts, strict=True) if start == starts[0]]
    if mates:
        attempt_together(mates, allocation, stop)
    return [mate.folder for mate in begun if mate not in mates or mate.goes_on]


def _starting_point(mate: Mate) -> Hashable:
    """Seeds train in step, so only those that a process has left in the same state go on as one."""
    run, folder, (*_, attempt) = mate
    if not attempt.resumed:
        return folder.together
    checkpoint = newest_checkpoint(run, folder.work) if run.trainer.get("checkpoint") else None
    return folder.together, attempt.found_state, checkpoint and checkpoint.name


def _is_to_train(folder: RunFolder) -> bool:
    run = folder.read_run()
    is_there = scoring.stored_result(run, folder) or hold(run, folder)
    is_stopped = folder.id in stop_requests(folder.root)
    is_open = not (is_there or is_stopped) and scoring.needs_training(run, folder)
    return is_open and not inherit_divergence(run, folder)


def _conclude(folder: RunFolder) -> None:
    run = folder.read_run()  # a new call may have corrected `metrics`
    is_scored = False
    if folder.trained.exists() or folder.was_scored():
        record_leftovers(run, folder)
        # Whoever looks at the run scores it again, and so sees the same error.
        with suppress(MetricsError, scoring.FellShort):
            scoring.store(run, folder)
            is_scored = True
    if run.hold and (is_scored or hold(run, folder)):
        folder.held(run.hold).touch()


@contextmanager
def _at_its_own_cost(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        print(f"{folder.id}: {explain(error)}", file=sys.stderr)
        with suppress(OSError):
            write_text(folder.runner_log, f"{explain(error)}\n", durable=False)
