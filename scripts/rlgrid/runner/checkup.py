"""A job of `rlgrid doctor`: try what one trainer needs, on a machine where it would train."""

import json
import re
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from humanfriendly import format_size

from rlgrid import UserError
from rlgrid.files import explain, write_json
from rlgrid.runner import checkup_probe
from rlgrid.runner.attempts.preparing import new_attempt
from rlgrid.runner.devices import gpus
from rlgrid.runner.devices.allocation import Allocation, ResourceRequest, allocate
from rlgrid.runner.processes.launch import auxiliary_launch
from rlgrid.runner.processes.tree import GuardedTree
from rlgrid.runner.software.containers import engine_of, last_output
from rlgrid.runner.stopping import Stop, Stopped, wait_for_exit
from rlgrid.runs.checkups import CheckResult, CheckupFolder
from rlgrid.runs.command import commands
from rlgrid.runs.lock import EXPIRY_SECONDS
from rlgrid.runs.run import Run
from rlgrid.tracking.probing import probe_trackers

TIMEOUT_SECONDS = 480  # an image may have to be pulled


def run_checkup(folder: CheckupFolder, request: ResourceRequest, stop: Stop) -> bool:
    """Run all checks, store them as the job's result, and return True even if some failed."""
    run = folder.read_run()
    attempt = new_attempt(run, folder, [])
    attempt.outcome = "exited"
    folder.write_attempts([attempt])
    folder.work.mkdir(exist_ok=True)
    checks = list(_check_folder_and_locks(folder))
    with ExitStack() as held:
        try:
            allocation = held.enter_context(allocate(run, request, stop))
        except UserError as error:
            checks.append(CheckResult("GPU", False, str(error)))
            allocation = Allocation()
        shares_gpus = allocation.gpus and run.resources.get("runs_per_gpu", 1) > 1
        if shares_gpus and (why := gpus.why_unshared(gpus.visible_devices())):
            checks.append(CheckResult("GPU sharing", False, why))
        checks += _SoftwareChecks(run, folder, allocation, attempt.token, stop).all()
    for tracker, problem in probe_trackers(run, folder.root):
        checks.append(CheckResult(tracker, not problem, problem or "it can be reached"))
    write_json(folder.result_json, checks)
    return True


def _check_folder_and_locks(folder: CheckupFolder) -> Iterator[CheckResult]:
    host = socket.gethostname()
    free = format_size(shutil.disk_usage(folder.path).free)
    yield CheckResult("study folder", True, f"{host} can read and write it; {free} are free")
    skew = abs((folder.path / "attempts.json").stat().st_mtime - time.time())
    if folder.doctors_lock().try_acquire("a check of the locks"):  # `rlgrid doctor` holds it
        problem = "took a lock that is held. Put the study on a file system without delayed writes."
        yield CheckResult("locks", False, f"{host} {problem}")
    elif skew > EXPIRY_SECONDS / 2:
        problem = f"is {skew:.0f} s off the file server's. Ask for the clocks to be set."
        yield CheckResult("locks", False, f"the clock of {host} {problem}")
    else:
        yield CheckResult("locks", True, "one that is held here keeps the job out")


@dataclass
class _SoftwareChecks:
    run: Run
    folder: CheckupFolder
    allocation: Allocation
    token: str
    stop: Stop

    @property
    def key(self) -> str:
        return f"trainers.{self.run.trainer['name']}"

    def all(self) -> list[CheckResult]:
        found = []
        if container := self.run.trainer["container"]:
            if problem := self._try(["sh", "-c", ":"])[0]:
                return [CheckResult("container", False, f"{problem} Check `{self.key}.container`.")]
            engine = engine_of(self.run)[0]
            found.append(CheckResult("container", True, f"{engine} runs {container['image']}"))
        for _, command in commands(self.run.trainer):
            is_python = re.fullmatch(r"python[\d.]*", Path(command[0]).name)
            found += self._check_python(command) if is_python else self._check_program(command[0])
        return list(dict.fromkeys(found))

    def _check_program(self, program: str) -> Iterator[CheckResult]:
        problem, lines = self._try(["sh", "-c", 'command -v "$0"', program])
        advice = f"there is no program {program}. Install it there, or correct `{self.key}`."
        yield CheckResult("program", not problem, advice if problem else lines[-1])
        yield from self._check_gpus(None)

    def _check_python(self, command: list[str]) -> Iterator[CheckResult]:
        """Check a Python command by running `checkup_probe.py`, whose text is `{probe}`, in it."""
        entry = _entry_point(command)
        count = str(len(self.allocation.gpus))
        problem, lines = self._try([command[0], "-c", "{probe}", count, *entry])
        found: dict[str, Any] = {}
        for line in lines:
            with suppress(ValueError, TypeError):
                found |= json.loads(line)
        if "python" not in found:
            if any(line.startswith("Traceback") for line in lines):
                yield CheckResult("program", False, f"{problem} Check the command of `{self.key}`.")
            else:
                advice = f"Install Python there, or correct `{self.key}`."
                yield CheckResult("interpreter", False, f"{problem} {advice}")
            return
        yield CheckResult("interpreter", True, found["python"])
        if missing := ", ".join(found["missing"]):
            advice = f"that Python cannot import {missing}. Install it there."
            yield CheckResult("program", False, advice)
        elif entry:
            yield CheckResult("program", True, f"{Path(entry[-1]).name} and its imports are found")
        if problem:
            advice = "Install a build that suits the node's driver."
            yield CheckResult("GPU", False, f"{problem} {advice}")
        else:
            yield from self._check_gpus(found.get("gpus"))

    def _check_gpus(self, probed: tuple[str, int] | None) -> Iterator[CheckResult]:
        """Compare the job's GPUs with `probed`: a framework, and how many it could compute on."""
        given = len(self.allocation.gpus)
        if probed:
            framework, usable = probed
            if usable < given:
                problem = f"the job has {given}, but {framework} can use {usable}."
                advice = "Install a build for those GPUs and their driver."
                yield CheckResult("GPU", False, f"{problem} {advice}")
            else:
                yield CheckResult("GPU", True, f"{framework} computes on {usable}")
        elif given:
            yield CheckResult("GPU", True, f"the job has {given}; there is no torch or JAX to try")

    def _try(self, command: list[str]) -> tuple[str | None, list[str]]:
        """Run a command in the trainer's software. Return its problem or None, and last lines."""
        run, folder, token = self.run, self.folder, self.token
        values = {"probe": Path(checkup_probe.__file__).read_text()}
        log = folder.log(1)
        log.write_text("")
        try:
            launch = auxiliary_launch(run, folder, None, command, values, token, self.allocation)
            with GuardedTree(token, [], engine_of(run)) as tree:
                process = tree.start(launch.command, launch.cwd, launch.environ, log)
                code = wait_for_exit(process, TIMEOUT_SECONDS, self.stop)
                if code is None and self.stop.reason:
                    raise Stopped
        except FileNotFoundError as error:
            return f"{socket.gethostname()} has no {error.filename}.", []
        except (UserError, OSError) as error:
            return f"{explain(error).rstrip('.')}.", []
        lines = last_output(log, 50)
        if code is None:
            return f"it did not start within {TIMEOUT_SECONDS} s.", lines
        if code == 0:
            return None, lines
        error_line = lines[-1].rstrip(".") if lines else f"it exited with code {code}"
        return f"{error_line}.", lines


def _entry_point(command: list[str]) -> list[str]:
    """Return the script, or `-m` and the module, that a Python command runs; [] if neither."""
    for index, word in enumerate(command):
        if word == "-m":
            return command[index : index + 2]
        if word.endswith(".py"):
            return [word]
    return []
