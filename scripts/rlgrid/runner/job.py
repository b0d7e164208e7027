"""What a job does: bring one folder to its goal, working only if it has to."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.files import explain, write_text
from rlgrid.metrics import MetricsError
from rlgrid.runner.allocation import Request, allocate
from rlgrid.runner.attempt import hold, make_attempt
from rlgrid.runner.stopping import Stop, Stopped
from rlgrid.runs import scoring
from rlgrid.runs.checkups import CheckupFolder
from rlgrid.runs.evaluations import folder_of_job
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.requests import stop_requests


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m rlgrid.runner")
    parser.add_argument("id", help="the job's folder, below results/runs or results/evaluations")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument(
        "--runs-per-gpu", type=int, default=0, help="0: a scheduler has chosen the GPUs"
    )
    return parser


def main(argv: list[str]) -> int:
    return run_job(build_parser().parse_args(argv), Stop())


def run_job(options: argparse.Namespace, stop: Stop) -> int:
    folder = folder_of_job(Path.cwd(), options.id)
    lock = folder.lock()
    stop.requested = lambda: folder.id in stop_requests(folder.root)
    stop.has_own_job = not options.runs_per_gpu
    try:
        # The holder may be the orphan of a dead driver. If it finishes, nothing is left to do.
        stop.wait_for(lambda: lock.try_acquire(f"the runner of {folder.id}"))
        try:
            stop.fences.append(lambda: lock.lost)
            if isinstance(folder, CheckupFolder):
                from rlgrid.runner.checkup import check_up

                return 0 if check_up(folder, _request(options), stop) else 1
            if isinstance(folder, RunFolder):
                return 0 if _train(folder, options, stop) else 1
            from rlgrid.runner.evaluation import evaluate  # a training need not load pydantic

            return 0 if evaluate(folder, _request(options), stop) else 1
        finally:
            lock.release()
    except Stopped:
        return 1
    except (UserError, OSError) as error:
        print(f"{folder.id}: {explain(error)}", file=sys.stderr)
        with suppress(OSError):
            write_text(folder.runner_log, f"{explain(error)}\n", durable=False)
        return 1


def _request(options: argparse.Namespace) -> Request:
    return Request(options.threads, options.gpus, options.runs_per_gpu)


def _train(folder: RunFolder, options: argparse.Namespace, stop: Stop) -> bool:
    run = folder.read_run()
    is_there = scoring.stored_result(run, folder) or hold(run, folder)
    if not is_there and scoring.needs_training(run, folder):
        with allocate(run, _request(options), stop) as allocation:
            # The attempt after a discarded one resumes nothing, so there are two at most.
            while make_attempt(run, folder, allocation, stop) == "discarded" and not stop.reason:
                pass
    is_done = _score(folder) or hold(run, folder)
    if is_done and run.hold:
        folder.held(run.hold).touch()
    return is_done


def _score(folder: RunFolder) -> bool:
    if folder.trained.exists() or folder.was_scored():
        # Whoever looks at the run scores it again, and so sees the same error.
        with suppress(MetricsError, scoring.FellShort):
            scoring.store(folder.read_run(), folder)  # a new call may have corrected `metrics`
            return True
    return False
