"""The study's lock, and the records of its calls, by which `--rerun-incomplete` repeats one."""

import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.files import write_json
from rlgrid.runner.devices import gpus
from rlgrid.runs import commits
from rlgrid.runs.call_records import CallRecord
from rlgrid.runs.codec import read_if_whole
from rlgrid.runs.folder import DRIVERS, RunFolder, driver_lock
from rlgrid.runs.lock import Lock
from rlgrid.runs.run import starting_paths
from rlgrid.study import ResolvedStudy, Study

REAL_CALL, SIDE_CALL = "call.json", "side-call.json"
RERUN_FLAGS = ("--rerun-incomplete", "--ri")
# The only variables that are recorded: they choose where a call trains, and are no secrets.
PLACE_VARIABLES = ("SNAKEMAKE_PROFILE", gpus.NVIDIA, gpus.AMD, gpus.INTEL)


@dataclass(frozen=True)
class Call:
    """A command line of `snakemake`, and whether it came to its end."""

    arguments: list[str]
    variables: dict[str, str]
    time: float
    ended: bool


def repeat_interrupted_call(root: Path) -> None:
    """For a bare `--rerun-incomplete`, exec the latest interrupted call, or else the latest."""
    if len(sys.argv) != 2 or sys.argv[1] not in RERUN_FLAGS:
        return
    calls = []
    for path in (root / DRIVERS).glob("*/*.json"):
        if not (call := read_if_whole(Call, path)):
            raise UserError(f"{path} is damaged. Type the interrupted call again.")
        interrupted = not call.ended and not Lock(path.parent).holder()
        calls.append(((interrupted, call.time), call))
    if calls:
        (interrupted, _), call = max(calls, key=lambda entry: entry[0])
        variables = {k: v for k, v in call.variables.items() if k not in os.environ}
        words = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        shown = " ".join([*words, _command(call.arguments)])
        print(f"Repeating the {'interrupted' if interrupted else 'last'} call: {shown}", flush=True)
        command = [sys.executable, "-P", "-m", "snakemake", *RERUN_FLAGS, *call.arguments]
        os.execve(sys.executable, command, os.environ | variables)


def carries_on(root: Path, study: Study) -> bool:
    """Whether this call is to finish an interrupted one, and so takes that one's code."""
    paths = driver_lock(root, study.name).folder.glob("*.json")
    calls = filter(None, (read_if_whole(Call, path) for path in paths))
    return any(flag in sys.argv for flag in RERUN_FLAGS) and not all(call.ended for call in calls)


@contextmanager
def driving(root: Path, study: Study, whole: bool) -> Iterator[Path]:
    """Hold the study's lock; yield `record_call`'s path. `whole`: the call asks for all runs."""
    lock = driver_lock(root, study.name)
    while not lock.try_acquire(_command(sys.argv[1:])):
        if holder := lock.holder():  # without one, it was released meanwhile, so try again
            raise UserError(
                f"The study {study.name!r} already has a driver: {holder}\n"
                "`rlgrid status` and `snakemake report` work beside it."
            )
    try:
        # A call with --config or a single target is recorded apart, so the real one is not lost.
        is_real = whole and study.output_name == study.name
        yield lock.folder / (REAL_CALL if is_real else SIDE_CALL)
    finally:
        lock.release()


def record_wanted(wanted: WantedRuns, study: ResolvedStudy, trains: bool) -> None:
    """Record the call's runs so far, for `status`, `gc` and later calls. Needs the study's lock."""
    root = wanted.worktree.root
    runs = study.possible_runs
    ids, branch = [run.id for run in runs], commits.branch(root)
    before = CallRecord.all(root, study.folder_name)[-1:]
    earlier = {id for call in before for id in [*call.runs, *call.earlier]}.difference(ids)
    CallRecord(
        driver=str(driver_lock(root, study.name).holder()),
        file=str(study.source.path),
        output=study.folder_name,
        runs=ids,
        paths=sorted(starting_paths(runs)),
        branch=branch,
        has_config=bool(study.source.changes),
        earlier=sorted(id for id in earlier if RunFolder(root, id).has_result()),
        code=wanted.resolver.editions.code if trains else None,
        replaces=wanted.replaces,
        time=time.time(),
    ).write(root)


def record_call(path: Path, ended: bool) -> None:
    """Store this call's command line, so that a bare `--rerun-incomplete` can repeat it."""
    arguments = [word for word in sys.argv[1:] if word not in RERUN_FLAGS]
    variables = {name: os.environ[name] for name in PLACE_VARIABLES if name in os.environ}
    write_json(path, vars(Call(arguments, variables, time.time(), ended)))
    if path.name == REAL_CALL:
        path.with_name(SIDE_CALL).unlink(missing_ok=True)


def _command(arguments: list[str]) -> str:
    return shlex.join(["snakemake", *arguments])
