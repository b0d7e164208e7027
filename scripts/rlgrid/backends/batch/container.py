"""A Batch job: the runner, with its folder pulled from S3 before and pushed there all along."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from rlgrid import UserError
from rlgrid.backends.batch import sources
from rlgrid.backends.batch.aws import Store, client, reaching_aws
from rlgrid.backends.batch.manifest import LEASE_SECONDS, LeaseLost
from rlgrid.backends.batch.mirror import Mirror
from rlgrid.runner import job
from rlgrid.runner.stopping import Stop, Stopped
from rlgrid.runs.evaluations import folder_of_job
from rlgrid.runs.requests import stop_requests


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


def main() -> int:
    parser = job.build_parser()
    parser.add_argument("--store", required=True)
    parser.add_argument("--region", required=True)
    parser.add_argument("--sources")
    parser.add_argument("--snapshot")
    parser.add_argument("--secret")
    parser.add_argument("--stop-after", type=int, required=True, help="seconds")
    options, stop, background = parser.parse_args(), Stop(), Background()
    signal.alarm(options.stop_after)
    store, folder = Store(options.store, options.region), folder_of_job(Path.cwd(), options.id)
    mirror = Mirror(store, folder)

    with reaching_aws():
        stop.wait_for(lambda: mirror.manifest.try_lease(os.environ["AWS_BATCH_JOB_ID"]), 10)
        background.every(LEASE_SECONDS / 6, mirror.manifest.update)
        for archive in filter(None, [options.sources, options.snapshot]):
            sources.unpack(store, archive, folder.root)
        if options.secret:
            secrets = client("secretsmanager", options.region)
            os.environ |= json.loads(
                secrets.get_secret_value(SecretId=options.secret)["SecretString"]
            )
        Mirror(store, folder).pull()
        mirror.fetch_settings()
        mirror.drop_unpublished()
        for needed in folder.needs():
            Mirror(store, needed).pull()
            Mirror(store, needed).fetch_settings()

    stop.fences.append(lambda: background.lease_lost)
    pause = min(max(folder.saves_every / 10, 1), 30)
    background.every(pause, mirror.push)
    background.every(pause, lambda: _pass_on_stop(mirror))
    exit_code = job.run_job(options, stop)
    background.end_latest()
    background.end_latest()
    # The last push may hold days of work, so it is tried for as long as the job may live.
    while not (pushed := background.try_once(mirror.push)) and not background.lease_lost:
        time.sleep(5)
    background.end_latest()
    background.try_once(lambda: mirror.manifest.update(holder=None))
    return exit_code if pushed else 1


def _pass_on_stop(mirror: Mirror) -> None:
    if mirror.asked_to_stop(os.environ["AWS_BATCH_JOB_ID"]):
        stop_requests(mirror.folder.root).add(mirror.folder.id)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (UserError, Stopped) as error:
        sys.exit(str(error) or "Stopped before the trainer started.")
