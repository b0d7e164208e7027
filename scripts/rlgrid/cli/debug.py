"""`rlgrid debug`: a run's command in the foreground, on a copy of its folder."""

import mmap
import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rlgrid import UserError, suggest
from rlgrid.backends.queues import survey
from rlgrid.cli.by_hand import launches
from rlgrid.files import remove_tree
from rlgrid.runner import conda, containers
from rlgrid.runner.beginning import can_resume, require_parent
from rlgrid.runner.inheriting import inherit
from rlgrid.runner.launch import Launch
from rlgrid.runner.processes import GuardedTree
from rlgrid.runs.copying import copy_tree
from rlgrid.runs.folder import DebugFolder, RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.roles import Member, members
from rlgrid.runs.run import Run
from rlgrid.terminal import errors, warn_unreachable
from rlgrid.watch.binding import can_bind
from rlgrid.watch.watch import Watch

LARGEST_TEXT = 2**24


def debug(run: Run, root: Path, fresh: bool, process: str | None) -> int:
    """Returns the trainer's exit code."""
    if run.purpose == "placeholder":
        raise UserError(f"{run} has no params until its tuning has ended. Name one of its trials.")
    (status,) = survey([run], root, warn_unreachable)
    folder, copy = status.folder, DebugFolder(root, run.id)
    attempts, in_front = folder.read_attempts(), _in_front(run, process)
    require_parent(run, folder)
    software = conda.variables(run.trainer, root, attempts)
    lock = copy.lock()
    if not lock.try_acquire("rlgrid debug"):
        raise UserError(f"{copy.relative} is in use by {lock.holder()}")
    try:
        resumed = not fresh and can_resume(run, folder, attempts)
        run = _for_terminal(_untracked(replace(run, code=None)))
        _make_copy(run, folder, copy, attempts, with_work=resumed)
        how = "goes on from a copy of its files" if resumed else "starts from the beginning"
        hint = " It has finished; --fresh starts it anew." * bool(resumed and status.result)
        if run.shorter and not resumed:
            inherit(run, copy, attempts)
            how, resumed = f"goes on from a copy of its run of {run.extend_from:,} steps", True
        watch = _guard(run, copy, folder if resumed else None)
        errors.print(f"{run} {how}, with today's code, in {copy.relative}.{hint}", style="bold")
        token = os.urandom(8).hex()
        started = launches(run, copy, attempts, resumed, software, token, watch)
        return _run(run, started, in_front, token)
    finally:
        lock.release()


def _guard(run: Run, copy: DebugFolder, real: RunFolder | None) -> Watch | None:
    """A checkpoint may record its own folder, in which the trainer would then go on."""
    if not real:
        return None
    old, new, binary = os.fsencode(real.path), os.fsencode(copy.path), None
    for file in (file for file in copy.work.rglob("*") if _mentions(file, old)):
        if file.stat().st_size <= LARGEST_TEXT and b"\0" not in (text := file.read_bytes()):
            with suppress(UnicodeDecodeError):
                dates = file.stat()
                file.write_text(text.replace(old, new).decode(), "utf-8", newline="")
                os.utime(file, ns=(dates.st_atime_ns, dates.st_mtime_ns))
                continue
        binary = file
    if not binary:  # but a compressed one may name it too
        return Watch(run, [copy], protected=real.path)
    if not (run.trainer["container"] or can_bind()):
        raise UserError(
            f"{binary.relative_to(copy.path)} names the run's own folder, so the trainer might "
            "write there, and this machine has no user namespaces to prevent that. Add --fresh."
        )
    watch = Watch(run, [copy])
    watch.binds[real.path] = copy.path
    return watch


def _mentions(file: Path, text: bytes) -> bool:
    if file.is_symlink() or not file.is_file() or not file.stat().st_size:
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(text) >= 0


def _in_front(run: Run, process: str | None) -> Member:
    """The process that reads the keyboard."""
    named = {f"{member.role}-{member.rank}": member for member in members(run)}
    if process is None:
        return next(member for member in named.values() if not member.is_service)
    if process not in named:
        raise UserError(f"--process: {run} has no {process!r}. {suggest(process, named)}")
    return named[process]


def _untracked(run: Run) -> Run:
    """Also if the study itself names a tracker's run, as that of `rlgrid adopt` does."""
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


def _for_terminal(run: Run) -> Run:
    """Docker and Podman pass on the keyboard only when asked."""
    container, engine = run.trainer["container"], containers.engine_of(run)
    if not container or not containers.is_client(engine):
        return run
    alone_on_terminal = len(members(run)) == 1 and os.isatty(0) and os.isatty(1)
    args = [*(container["args"] or []), "--interactive", *["--tty"] * alone_on_terminal]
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
    for part in [folder.logs, *[folder.work] * with_work]:
        if part.is_dir():
            copy_tree(part, copy.path / part.name, folder.path)


def _run(run: Run, everyone: list[tuple[Member, Launch]], in_front: Member, token: str) -> int:
    # Ctrl-C is for the trainer, or its debugger.
    usual = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with GuardedTree(token, [], containers.engine_of(run)) as tree:
            started = {}
            for member, launch in everyone:
                stdin = None if member.global_rank == in_front.global_rank else subprocess.DEVNULL
                with tree.marking():
                    started[member.global_rank] = subprocess.Popen(
                        launch.command, cwd=launch.cwd, env=launch.environ, stdin=stdin
                    )
            code = 0
            for member in [in_front, *(m for m, _ in everyone if not m.is_service)]:
                code = code or started[member.global_rank].wait()
    finally:
        signal.signal(signal.SIGINT, usual)
    return code if code >= 0 else 128 - code
