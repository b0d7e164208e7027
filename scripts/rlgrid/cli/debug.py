"""`rlgrid debug`: run a run's command in the foreground, on a copy in results/debug/."""

import mmap
import os
import signal
import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from rlgrid import UserError, suggest
from rlgrid.cli.by_hand import launches
from rlgrid.cli.common import holding, named_run, statuses_of
from rlgrid.files import remove_tree
from rlgrid.runner.attempts.inheriting import inherit
from rlgrid.runner.attempts.preparing import can_resume, require_parent
from rlgrid.runner.processes.launch import Launch
from rlgrid.runner.processes.tree import GuardedTree
from rlgrid.runner.software import conda, containers
from rlgrid.runs.copying import copy_tree
from rlgrid.runs.folder import DebugFolder, RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.roles import Member, members
from rlgrid.runs.run import Run
from rlgrid.terminal import errors
from rlgrid.watch.bind_mounts import can_bind
from rlgrid.watch.watch import Watch

LARGEST_TEXT = 2**24


def main(options: Namespace) -> None:
    run, root = named_run(options), Path.cwd()
    if run.purpose == "placeholder":
        raise UserError(f"{run} has no params until its tuning has ended. Name one of its trials.")
    (status,) = statuses_of([run])
    folder, copy = status.folder, DebugFolder(root, run.id)
    attempts = folder.read_attempts()
    foreground = _foreground_process(run, options.process)
    require_parent(run, folder)
    conda_variables = conda.variables(run.trainer, root, attempts)
    with holding(copy.lock(), "rlgrid debug", copy.relative):
        resumed = not options.fresh and can_resume(run, folder, attempts)
        run = _with_keyboard(without_trackers(replace(run, code=None)))
        _make_copy(run, folder, copy, attempts, with_work=resumed)
        how = "goes on from a copy of its files" if resumed else "starts from the beginning"
        hint = " It has finished; --fresh starts it anew." if resumed and status.result else ""
        if run.shorter and not resumed:
            inherit(run, copy, attempts)
            how = f"goes on from a copy of its run of {run.extend_from:,} steps"
            resumed = True
        watch = _protect_original(run, folder, copy) if resumed else None
        errors.print(f"{run} {how}, with the current code, in {copy.relative}.{hint}", style="bold")
        token = os.urandom(8).hex()
        processes = launches(run, copy, attempts, resumed, conda_variables, token, watch)
        sys.exit(_run_processes(run, processes, foreground, token))


def _foreground_process(run: Run, process: str | None) -> Member:
    """Return the process that reads the keyboard: the named one, or the first non-service."""
    named = {f"{member.role}-{member.rank}": member for member in members(run)}
    if process is None:
        return next(member for member in named.values() if not member.is_service)
    if process not in named:
        raise UserError(f"--process: {run} has no {process!r}. {suggest(process, named)}")
    return named[process]


def without_trackers(run: Run) -> Run:
    """Turn the trackers off, even if the study names a tracker's run, as `rlgrid adopt` does."""
    off = {
        "WANDB_MODE": "disabled",
        "MLFLOW_TRACKING_URI": "sqlite:///{work_dir}/../mlflow.db",
        "MLFLOW_RUN_ID": "",
    }
    trainer = run.trainer.copy()
    trainer["environ"] = trainer["environ"] | off
    trainer["roles"] = {
        name: role | {"environ": role.get("environ", {}) | off}
        for name, role in trainer["roles"].items()
    }
    return replace(run, trainer=trainer, tracking={}, place=run.id)


def _with_keyboard(run: Run) -> Run:
    """Ask Docker or Podman to pass the keyboard on to the run's container, if it has one."""
    container, engine = run.trainer["container"], containers.engine_of(run)
    if not container or not containers.is_client(engine):
        return run
    args = [*(container["args"] or []), "--interactive"]
    if len(members(run)) == 1 and os.isatty(0) and os.isatty(1):
        args.append("--tty")
    return replace(run, trainer=run.trainer | {"container": container | {"args": args}})


def _make_copy(
    run: Run, folder: RunFolder, copy: DebugFolder, attempts: list[Attempt], with_work: bool
) -> None:
    if copy.path.is_symlink():
        raise UserError(f"{copy.relative} is a link. Remove it.")
    if copy.path.exists():
        remove_tree(copy.path)
    copy.write_run(run)
    copy.write_attempts(attempts)
    copy.work.mkdir()
    for part in [folder.logs, folder.work] if with_work else [folder.logs]:
        if part.is_dir():
            copy_tree(part, copy.path / part.name, folder.path)


def _protect_original(run: Run, original: RunFolder, copy: DebugFolder) -> Watch:
    """Keep the trainer out of the run's own folder, whose path a checkpoint may have recorded.

    Text files get the copy's path. If a binary file has the path, the copy is mounted over it.
    """
    old, new = os.fsencode(original.path), os.fsencode(copy.path)
    binary = None
    for file in copy.work.rglob("*"):
        if _contains(file, old) and not _replace_in_text(file, old, new):
            binary = file
    if not binary:  # a compressed file may still have the path, so writes there are refused
        return Watch(run, [copy], protected=original.path)
    if not (run.trainer["container"] or can_bind()):
        raise UserError(
            f"{binary.relative_to(copy.path)} names the run's own folder, so the trainer might "
            "write there, and this machine has no user namespaces to prevent that. Add --fresh."
        )
    watch = Watch(run, [copy])
    watch.binds[original.path] = copy.path
    return watch


def _contains(file: Path, text: bytes) -> bool:
    if file.is_symlink() or not file.is_file() or not file.stat().st_size:
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(text) >= 0


def _replace_in_text(file: Path, old: bytes, new: bytes) -> bool:
    """Replace `old` in a text file, and keep its dates. Return False for any other file."""
    stat = file.stat()
    if stat.st_size > LARGEST_TEXT:
        return False
    content = file.read_bytes()
    if b"\0" in content:
        return False
    try:
        file.write_text(content.replace(old, new).decode(), "utf-8", newline="")
    except UnicodeDecodeError:
        return False
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    return True


def _run_processes(
    run: Run, processes: list[tuple[Member, Launch]], foreground: Member, token: str
) -> int:
    """Start the processes, and wait for all but services. Return the first failure's exit code."""
    # Ctrl-C is for the trainer, or its debugger.
    usual_handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with GuardedTree(token, [], containers.engine_of(run)) as tree:
            started = {}
            for member, launch in processes:
                stdin = None if member.global_rank == foreground.global_rank else subprocess.DEVNULL
                with tree.marking():
                    started[member.global_rank] = subprocess.Popen(
                        launch.command, cwd=launch.cwd, env=launch.environ, stdin=stdin
                    )
            code = 0
            for member in [foreground, *(m for m, _ in processes if not m.is_service)]:
                code = code or started[member.global_rank].wait()
    finally:
        signal.signal(signal.SIGINT, usual_handler)
    return code if code >= 0 else 128 - code  # a signal, as a shell reports it
