"""What a job does: bring its folder to its goal, working only if it has to."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.files import explain, read_json, write_text
from rlgrid.runner.allocation import Request
from rlgrid.runner.pack import Pack, Relay
from rlgrid.runner.stopping import Stop, Stopped
from rlgrid.runner.together import LetGo, train_together
from rlgrid.runs.checkups import CheckupFolder
from rlgrid.runs.evaluations import EvaluationFolder, folder_of_job
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.lock import Lock
from rlgrid.runs.packs import PackFolder, mark
from rlgrid.runs.requests import stop_requests


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m rlgrid.runner")
    parser.add_argument("id", help="the job's folder, below results/runs or results/evaluations")
    parser.add_argument("--mate", action="append", default=[], help="a run in the same process")
    parser.add_argument("--pack", help="in place of the one job, all that this pack lists")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument(
        "--runs-per-gpu", type=int, default=0, help="0: a scheduler has chosen the GPUs"
    )
    return parser


def main(argv: list[str]) -> int:
    if (options := build_parser().parse_args(argv)).pack:
        return _run_pack(PackFolder(Path.cwd(), options.pack), request_of(options))
    stop = Stop()
    stop.has_own_job = not options.runs_per_gpu
    return run_job([options.id, *options.mate], request_of(options), stop)


def _run_pack(folder: PackFolder, request: Request) -> int:
    def work(ids: list[str], stop: Stop, let_go: LetGo) -> int:
        stop.requested = lambda: all(mark("off", id) in folder.board for id in ids)
        return run_job(ids, request, stop, let_go)

    stop, plan = Relay(), read_json(folder.settings)
    try:
        return Pack(plan["units"], plan["lanes"], folder.board, work, stop).work_through()
    except OSError:  # it has said why
        return 1


def request_of(options: argparse.Namespace) -> Request:
    return Request(options.threads, options.gpus, options.runs_per_gpu)


def run_job(ids: list[str], request: Request, stop: Stop, let_go: LetGo = lambda _: None) -> int:
    """Several ids are runs that train together. `let_go` is told as soon as one has ended."""
    folders = [folder_of_job(Path.cwd(), id) for id in ids]
    locks: dict[JobFolder, Lock] = {}

    def release(folder: RunFolder) -> None:
        locks.pop(folder).release()
        let_go(folder)

    def take(folder: JobFolder) -> None:
        lock = folder.lock()
        # The holder may be the orphan of a dead driver. If it finishes, nothing is left to do.
        stop.wait_for(lambda: lock.try_acquire(f"the runner of {folder.id}"))
        locks[folder] = lock

    called_off = stop.requested
    stop.requested = lambda: called_off() or all(f.id in stop_requests(f.root) for f in folders)
    stop.fences.append(lambda: any(lock.lost for lock in locks.values()))
    try:
        for folder in sorted(folders, key=lambda folder: folder.id):  # so that no two deadlock
            take(folder)
            folder.runner_log.unlink(missing_ok=True)
        return 0 if _work(folders, request, stop, release) else 1
    except Stopped:
        return 1
    except (UserError, OSError) as error:
        print(f"{ids[0]}: {explain(error)}", file=sys.stderr)
        for folder in folders:
            with suppress(OSError):
                write_text(folder.runner_log, f"{explain(error)}\n", durable=False)
        return 1
    finally:
        for lock in locks.values():
            lock.release()


def _work(
    folders: list[RunFolder | EvaluationFolder], request: Request, stop: Stop, let_go: LetGo
) -> bool:
    if isinstance(first := folders[0], CheckupFolder):
        from rlgrid.runner.checkup import check_up

        return check_up(first, request, stop)
    if isinstance(first, EvaluationFolder):
        from rlgrid.runner.evaluation import evaluate  # a training need not load pydantic

        return evaluate(first, request, stop)
    train_together([f for f in folders if isinstance(f, RunFolder)], request, stop, let_go)
    return all(folder.goal.exists() for folder in folders)
