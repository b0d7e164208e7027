"""A Batch job: the runner, with its folder pulled from S3 before and pushed there all along."""

import argparse
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from rlgrid import UserError
from rlgrid.backends.batch import reasons, sources
from rlgrid.backends.batch.aws import Store, client, reaching_aws
from rlgrid.backends.batch.board import S3Board
from rlgrid.backends.batch.manifest import LEASE_SECONDS, LeaseLost
from rlgrid.backends.batch.mirror import Mirror
from rlgrid.backends.queues import Refused, Unreachable
from rlgrid.files import remove_tree
from rlgrid.runner import job
from rlgrid.runner.allocation import Request
from rlgrid.runner.pack import Pack, Relay
from rlgrid.runner.stopping import Stop, Stopped
from rlgrid.runner.together import LetGo
from rlgrid.runs.evaluations import folder_of_job
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.requests import stop_requests

# At its start, a job waits for S3 so long at most, and then gives its instance back.
PATIENCE_SECONDS, PATIENCE_SHARE = 600, 0.1  # of the job's time
STOPPED = "Stopped before the trainer started."

T = TypeVar("T")


class Background:
    """Chores that repeat until the job ends. An outage of S3 must not end the training."""

    def __init__(self) -> None:
        self.lease_lost = False
        self._threads: list[tuple[threading.Event, threading.Thread]] = []

    def every(self, seconds: float, chore: Callable[[], None]) -> None:
        done = threading.Event()
        thread = threading.Thread(target=self._repeat, args=[done, seconds, chore], daemon=True)
        self._threads.append((done, thread))
        thread.start()

    def end_latest(self) -> None:
        done, thread = self._threads.pop()
        done.set()
        thread.join()

    def try_once(self, chore: Callable[[], None]) -> bool:
        try:
            with reaching_aws():
                chore()
            return True
        except LeaseLost:
            self.lease_lost = True
        except (UserError, OSError) as error:
            print(error, file=sys.stderr)
        return False

    def _repeat(self, done: threading.Event, seconds: float, chore: Callable[[], None]) -> None:
        while not done.wait(seconds) and not self.lease_lost:
            self.try_once(chore)


class Mirrored:
    """A folder that this job has leased and pulled, and goes on pushing."""

    def __init__(self, mirror: Mirror, needs: list[str], stop: Stop, patience: float) -> None:
        self._mirror, self._background = mirror, (background := Background())
        _insist(lambda: mirror.manifest.try_lease(os.environ["AWS_BATCH_JOB_ID"]), stop, patience)
        background.every(LEASE_SECONDS / 6, mirror.manifest.update)
        _insist(lambda: _set_up(mirror, needs), stop, patience)
        stop.fences.append(lambda: background.lease_lost)
        pause = min(max(mirror.folder.saves_every / 10, 1), 30)
        background.every(pause, mirror.push)
        background.every(pause, lambda: _pass_on_stop(mirror))

    def finish(self) -> bool:
        """Returns whether S3 has it all."""
        mirror, background = self._mirror, self._background
        background.end_latest()
        background.end_latest()
        # The last push may hold days of work, so it is tried for as long as the job may live.
        while not (pushed := background.try_once(mirror.push)) and not background.lease_lost:
            signal.signal(signal.SIGTERM, lambda *_: os._exit(reasons.EXIT_OUTAGE))
            time.sleep(2)
        background.end_latest()
        background.try_once(lambda: mirror.manifest.update(holder=None))
        return pushed


@dataclass
class Container:
    store: Store
    request: Request
    patience: float
    copies: dict[str, list[str]]  # by id: the folder's own, and that of each folder that it needs

    def work(self, ids: list[str], stop: Stop, let_go: LetGo = lambda _: None) -> int:
        mirrored: dict[JobFolder, Mirrored] = {}
        for id in sorted(ids):
            folder, (copy, *needs) = folder_of_job(Path.cwd(), id), self.copies[id]
            mirror = Mirror(self.store, folder, copy)
            mirrored[folder] = Mirrored(mirror, needs, stop, self.patience)
        pushed = []

        def finish(folder: RunFolder) -> None:
            pushed.append(mirrored.pop(folder).finish())
            let_go(folder)

        exit_code = job.run_job(ids, self.request, stop, finish)
        pushed += [rest.finish() for rest in mirrored.values()]
        return exit_code if all(pushed) else 1

    def work_in_pack(self, ids: list[str], stop: Stop, let_go: LetGo) -> int:
        self.store.s3.close()  # its connections are the pack's; it opens new ones
        try:
            exit_code = self.work(ids, stop, let_go)
        except (UserError, Stopped) as error:
            print(f"{ids[0]}: {str(error) or STOPPED}", file=sys.stderr)
            return 1
        for id in ids:  # the instance's disk need not hold all of the pack's runs
            with suppress(OSError):
                remove_tree(folder_of_job(Path.cwd(), id).path)
        return exit_code


def main() -> int:
    parser = job.build_parser()
    parser.add_argument("--store", required=True)
    parser.add_argument("--region", required=True)
    parser.add_argument("--copy")
    parser.add_argument("--needs", action="append", default=[], help="each needed folder's copy")
    parser.add_argument("--sources", "--snapshot", action="append", default=[])
    parser.add_argument("--secret")
    parser.add_argument("--stop-after", type=int, required=True, help="seconds")
    options, stop = parser.parse_args(), Relay()
    signal.alarm(options.stop_after)
    store = Store(options.store, options.region)
    patience = min(PATIENCE_SECONDS, PATIENCE_SHARE * options.stop_after)
    if options.secret:
        _insist(lambda: _read_secret(options), stop, patience, reasons.EXIT_NO_SECRET)
    _insist(lambda: _unpack(store, options.sources), stop, patience)

    container = partial(Container, store, job.request_of(options), patience)
    if not options.pack:
        return container({options.id: [options.copy, *options.needs]}).work([options.id], stop)
    board = S3Board(store, options.pack, if_refused=Refused)
    plan = _insist(board.read_plan, stop, patience)
    work = container(plan["copies"]).work_in_pack
    try:
        return Pack(plan["units"], plan["lanes"], board, work, stop, patience).work_through()
    except Unreachable:
        return reasons.EXIT_OUTAGE
    except Refused:
        return reasons.EXIT_NO_BUCKET


def _insist(
    step: Callable[[], T], stop: Stop, patience: float, if_refused: int = reasons.EXIT_NO_BUCKET
) -> T:
    """Repeat the step until it succeeds. If it never may, the exit code tells the driver why."""
    last_answer, pause, out_of_reach = time.monotonic(), 0.1, False
    while not stop.reason and time.monotonic() < last_answer + patience:
        try:
            with reaching_aws():
                if outcome := step():
                    return outcome
            last_answer, out_of_reach = time.monotonic(), False
        except Refused as refusal:
            print(refusal, file=sys.stderr)
            sys.exit(if_refused)
        except Unreachable as problem:
            print(problem, file=sys.stderr)
            out_of_reach = True
        time.sleep(pause := min(2 * pause, 10, patience / 2))
    if out_of_reach:
        sys.exit(reasons.EXIT_OUTAGE)
    raise Stopped


def _read_secret(options: argparse.Namespace) -> bool:
    secret = client("secretsmanager", options.region).get_secret_value(SecretId=options.secret)
    with suppress(LookupError, ValueError, TypeError):
        os.environ |= json.loads(secret["SecretString"])
        return True
    raise Refused(f"The secret {options.secret} is no JSON object of texts.")


def _unpack(store: Store, archives: list[str]) -> bool:
    for archive in archives:
        sources.unpack(store, archive, Path.cwd())
    sources.lay_out(Path.cwd())
    return True


def _set_up(mirror: Mirror, needs: list[str]) -> bool:
    store, folder = mirror.store, mirror.folder
    Mirror(store, folder, mirror.copy).pull()  # `mirror` is busy renewing the lease
    mirror.fetch_settings()
    mirror.drop_unpublished()
    for needed, copy in zip(folder.needs(), needs, strict=True):
        with needed.lock().held("a download from S3"):  # others of a pack may need it too
            Mirror(store, needed, copy).pull()
            Mirror(store, needed, copy).fetch_settings()
    return True


def _pass_on_stop(mirror: Mirror) -> None:
    if mirror.asked_to_stop(os.environ["AWS_BATCH_JOB_ID"]):
        stop_requests(mirror.folder.root).add(mirror.folder.id)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (UserError, Stopped) as error:
        sys.exit(str(error) or STOPPED)
