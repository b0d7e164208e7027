"""The runner's command line, and its work on a job: lock the folders, then train or evaluate."""

import argparse
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from rlgrid import UserError
from rlgrid.files import explain, read_json, write_text
from rlgrid.runner.devices.allocation import ResourceRequest
from rlgrid.runner.pack import ForwardingStop, PackRunner
from rlgrid.runner.stopping import Stop, Stopped
from rlgrid.runner.training import OnRunEnded, train_runs
from rlgrid.runs.checkups import CheckupFolder
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.job_kinds import folder_at
from rlgrid.runs.lock import Lock
from rlgrid.runs.packs import PackFolder, mark
from rlgrid.runs.requests import stop_requests


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m rlgrid.runner")
    parser.add_argument("folder", type=folder_at, help="the job's, such as results/runs/ID")
    parser.add_argument(
        "--with",
        dest="other_seeds",
        metavar="FOLDER",
        type=folder_at,
        action="append",
        default=[],
        help="another run of its seed group",
    )
    parser.add_argument("--pack", help="work through this pack, in place of the one folder")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument(
        "--runs-per-gpu", type=int, default=0, help="0: a scheduler has chosen the GPUs"
    )
    return parser


def request_of(options: argparse.Namespace) -> ResourceRequest:
    return ResourceRequest(options.threads, options.gpus, options.runs_per_gpu)


def main(argv: list[str]) -> int:
    options = build_parser().parse_args(argv)
    if options.pack:
        return _run_pack(PackFolder(Path.cwd(), options.pack), request_of(options))
    stop = Stop()
    stop.in_scheduled_job = not options.runs_per_gpu  # only the local backend gives that option
    return run_job([options.folder, *options.other_seeds], request_of(options), stop)


def _run_pack(pack: PackFolder, request: ResourceRequest) -> int:
    def work(folders: list[JobFolder], stop: Stop, on_run_ended: OnRunEnded) -> int:
        # The mark "off" says that a driver or `rlgrid stop` has cancelled the run.
        stop.requested = lambda: all(mark("off", folder.id) in pack.marks for folder in folders)
        return run_job(folders, request, stop, on_run_ended)

    stop = ForwardingStop()
    plan = read_json(pack.settings)
    try:
        return PackRunner(plan, pack.marks, work, stop).run()
    except OSError:  # the pack runner has printed it
        return 1


def run_job(
    folders: list[JobFolder],
    request: ResourceRequest,
    stop: Stop,
    on_run_ended: OnRunEnded = lambda _: None,
) -> int:
    """Lock a job's folders, and train, evaluate or do the checkup. Return 0 on success, else 1.

    Only a seed group has several. `on_run_ended` gets each run once it has ended and is unlocked.
    """
    locks: dict[JobFolder, Lock] = {}

    def release(folder: RunFolder) -> None:
        locks.pop(folder).release()
        on_run_ended(folder)

    is_cancelled = stop.requested
    stop.requested = lambda: is_cancelled() or all(f.id in stop_requests(f.root) for f in folders)
    stop.takeover_checks.append(lambda: any(lock.lost for lock in locks.values()))
    try:
        for folder in sorted(folders, key=lambda folder: folder.id):  # one order: no deadlocks
            # The holder may be the orphan of a dead driver. If it finishes, nothing is left to do.
            lock = folder.lock()
            stop.wait_for(partial(lock.try_acquire, f"the runner of {folder.id}"))
            locks[folder] = lock
            folder.runner_log.unlink(missing_ok=True)
        return 0 if _run_by_kind(folders, request, stop, release) else 1
    except Stopped:
        return 1
    except (UserError, OSError) as error:
        print(f"{folders[0].id}: {explain(error)}", file=sys.stderr)
        for folder in folders:
            with suppress(OSError):
                write_text(folder.runner_log, f"{explain(error)}\n", durable=False)
        return 1
    finally:
        for lock in locks.values():
            lock.release()


def _run_by_kind(
    folders: list[JobFolder], request: ResourceRequest, stop: Stop, on_run_ended: OnRunEnded
) -> bool:
    first = folders[0]
    if isinstance(first, CheckupFolder):
        from rlgrid.runner.checkup import run_checkup

        return run_checkup(first, request, stop)
    if isinstance(first, EvaluationFolder):
        from rlgrid.runner.evaluation import evaluate  # a training need not load pydantic

        return evaluate(first, request, stop)
    train_runs([f for f in folders if isinstance(f, RunFolder)], request, stop, on_run_ended)
    return all(folder.goal.exists() for folder in folders)
