"""The program of a Batch job: the runner, with its folders pulled from S3 and pushed back."""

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
from pathlib import Path
from typing import TypeVar

from rlgrid import UserError
from rlgrid.backends.batch import archives, reasons
from rlgrid.backends.batch.aws import Store, client, reaching_aws
from rlgrid.backends.batch.manifest import LEASE_SECONDS, LeaseLost
from rlgrid.backends.batch.mirror import S3Mirror
from rlgrid.backends.batch.packs import S3Pack
from rlgrid.backends.queues import Refused, Unreachable
from rlgrid.files import remove_tree
from rlgrid.runner import job
from rlgrid.runner.devices.allocation import ResourceRequest
from rlgrid.runner.pack import ForwardingStop, PackRunner
from rlgrid.runner.stopping import Stop, Stopped
from rlgrid.runner.training import OnRunEnded
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.requests import stop_requests

# At its start, a job waits for S3 for the shorter of these, and then gives its instance back.
PATIENCE_SECONDS = 600
PATIENCE_SHARE = 0.1  # of the job's time
STOPPED = "Stopped before the trainer started."

T = TypeVar("T")


class LeasedFolder:
    """A folder that this job has leased and pulled, and pushes in the background until `finish`."""

    def __init__(self, mirror: S3Mirror, needs: list[str], stop: Stop, patience: float) -> None:
        self._mirror = mirror
        self._lease_lost = False
        self._job_id = os.environ["AWS_BATCH_JOB_ID"]
        _keep_trying(lambda: mirror.manifest.try_lease(self._job_id), stop, patience)
        self._stop_renewing = self._repeat(LEASE_SECONDS / 6, mirror.manifest.update)
        _keep_trying(lambda: _pull_with_needs(mirror, needs), stop, patience)
        stop.takeover_checks.append(lambda: self._lease_lost)
        pause = min(max(mirror.folder.saves_every / 10, 1), 30)
        self._stop_pushing = self._repeat(pause, mirror.push)
        self._stop_listening = self._repeat(pause, self._forward_stop_request)

    def finish(self) -> bool:
        """Push for the last time and give up the lease. Return whether S3 has everything."""
        self._stop_listening()
        self._stop_pushing()
        # The last push may hold days of work, so it is tried for as long as the job may live.
        while not (pushed := self._try(self._mirror.push)) and not self._lease_lost:
            signal.signal(signal.SIGTERM, lambda *_: os._exit(reasons.EXIT_OUTAGE))
            time.sleep(2)
        self._stop_renewing()
        self._try(lambda: self._mirror.manifest.update(holder=None))
        return pushed

    def _forward_stop_request(self) -> None:
        """Turn a request to stop in S3 into the local file that the runner looks for."""
        if self._mirror.asked_to_stop(self._job_id):
            folder = self._mirror.folder
            stop_requests(folder.root).add(folder.id)

    def _repeat(self, seconds: float, step: Callable[[], None]) -> Callable[[], None]:
        """Try the step every so many seconds, on a thread. Return a function that ends that."""
        done = threading.Event()

        def loop() -> None:
            while not done.wait(seconds) and not self._lease_lost:
                self._try(step)

        def end() -> None:
            done.set()
            thread.join()

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        return end

    def _try(self, step: Callable[[], None]) -> bool:
        """Call the step, and return whether it worked. An outage must not end the training."""
        try:
            with reaching_aws():
                step()
            return True
        except LeaseLost:
            self._lease_lost = True
        except (UserError, OSError) as error:
            print(error, file=sys.stderr)
        return False


@dataclass
class BatchRunner:
    """`run_job`, for folders whose copies lie in S3."""

    store: Store
    request: ResourceRequest
    patience: float
    copies: dict[str, list[str]]  # by id: the folder's own, and that of each folder that it needs

    def work(
        self, folders: list[JobFolder], stop: Stop, on_run_ended: OnRunEnded = lambda _: None
    ) -> int:
        leased: dict[JobFolder, LeasedFolder] = {}
        for folder in sorted(folders, key=lambda folder: folder.id):  # one order: no deadlocks
            copy, *needs = self.copies[folder.id]
            mirror = S3Mirror(self.store, folder, copy)
            leased[folder] = LeasedFolder(mirror, needs, stop, self.patience)
        pushed = []

        def finish(folder: RunFolder) -> None:
            pushed.append(leased.pop(folder).finish())
            on_run_ended(folder)

        exit_code = job.run_job(folders, self.request, stop, finish)
        pushed += [rest.finish() for rest in leased.values()]
        return exit_code if all(pushed) else 1

    def work_in_pack(self, folders: list[JobFolder], stop: Stop, on_run_ended: OnRunEnded) -> int:
        """Call `work` in a fork of a pack's process, and then delete the local folders."""
        self.store.s3.close()  # drop the connections that the fork shares with its parent
        try:
            exit_code = self.work(folders, stop, on_run_ended)
        except (UserError, Stopped) as error:
            print(f"{folders[0].id}: {str(error) or STOPPED}", file=sys.stderr)
            return 1
        for folder in folders:  # the instance's disk need not hold all of the pack's runs
            with suppress(OSError):
                remove_tree(folder.path)
        return exit_code


def main() -> int:
    parser = job.build_parser()
    parser.add_argument("--store", required=True)
    parser.add_argument("--region", required=True)
    parser.add_argument("--copy", help="the name of the folder's copy in S3")
    parser.add_argument("--needs", action="append", default=[], help="each needed folder's copy")
    parser.add_argument("--data", help="the archive of data")
    parser.add_argument("--snapshot", action="append", default=[], help="an archive of code")
    parser.add_argument("--secret")
    parser.add_argument("--stop-after", type=int, required=True, help="seconds")
    options = parser.parse_args()

    stop = ForwardingStop()
    signal.alarm(options.stop_after)
    store = Store(options.store, options.region)
    patience = min(PATIENCE_SECONDS, PATIENCE_SHARE * options.stop_after)
    if options.secret:
        _keep_trying(lambda: _read_secret(options), stop, patience, reasons.EXIT_NO_SECRET)
    _keep_trying(lambda: _unpack(store, options), stop, patience)

    request = job.request_of(options)
    if not options.pack:
        copies = {options.folder.id: [options.copy, *options.needs]}
        return BatchRunner(store, request, patience, copies).work([options.folder], stop)
    pack = S3Pack(store, options.pack, if_refused=Refused)
    plan = _keep_trying(pack.read_plan, stop, patience)
    runner = BatchRunner(store, request, patience, plan["copies"])
    try:
        return PackRunner(plan, pack, runner.work_in_pack, stop, patience).run()
    except Unreachable:
        return reasons.EXIT_OUTAGE
    except Refused:
        return reasons.EXIT_NO_BUCKET


def _keep_trying(
    step: Callable[[], T], stop: Stop, patience: float, if_refused: int = reasons.EXIT_NO_BUCKET
) -> T:
    """Repeat the step until it returns a true value, and return that.

    Exit, with a code for the driver, if AWS refuses or is out of reach for `patience` seconds.
    """
    last_answer = time.monotonic()
    pause = 0.1
    out_of_reach = False
    while not stop.reason and time.monotonic() < last_answer + patience:
        try:
            with reaching_aws():
                if outcome := step():
                    return outcome
            last_answer = time.monotonic()
            out_of_reach = False
        except Refused as refusal:
            print(refusal, file=sys.stderr)
            sys.exit(if_refused)
        except Unreachable as problem:
            print(problem, file=sys.stderr)
            out_of_reach = True
        pause = min(2 * pause, 10, patience / 2)
        time.sleep(pause)
    if out_of_reach:
        sys.exit(reasons.EXIT_OUTAGE)
    raise Stopped


# Steps for `_keep_trying`, which is why they return True.


def _read_secret(options: argparse.Namespace) -> bool:
    secret = client("secretsmanager", options.region).get_secret_value(SecretId=options.secret)
    with suppress(LookupError, ValueError, TypeError):
        os.environ |= json.loads(secret["SecretString"])
        return True
    raise Refused(f"The secret {options.secret} is not a JSON object of strings.")


def _unpack(store: Store, options: argparse.Namespace) -> bool:
    archives.unpack(store, options.data, options.snapshot, Path.cwd())
    return True


def _pull_with_needs(mirror: S3Mirror, needs: list[str]) -> bool:
    """Download the job's folder, and the finished ones that it reads from their copies, `needs`."""
    store, folder = mirror.store, mirror.folder
    S3Mirror(store, folder, mirror.copy).pull()  # a new mirror, as a thread writes `mirror`'s lease
    mirror.fetch_settings()
    mirror.drop_unpublished()
    for needed, copy in zip(folder.needs(), needs, strict=True):
        with needed.lock().held("a download from S3"):  # others of a pack may need it too
            needed_mirror = S3Mirror(store, needed, copy)
            needed_mirror.pull()
            needed_mirror.fetch_settings()
    return True


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (UserError, Stopped) as error:
        sys.exit(str(error) or STOPPED)
