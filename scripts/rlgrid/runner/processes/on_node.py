"""Starting a run's processes on one machine, and noticing when they finish or fail."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from rlgrid.runner.devices.allocation import Allocation
from rlgrid.runner.processes.launch import AttemptSetup, Launch, member_launch
from rlgrid.runner.processes.tree import GuardedTree
from rlgrid.runner.software.containers import last_output
from rlgrid.runs import faults, log_ends, roles
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Fault, Outcome
from rlgrid.runs.run import Run
from rlgrid.watch.watch import Watch

# The second form is an exception with its module, such as gymnasium.error.NameNotFound.
ERROR_LINE = re.compile(r"(Error|Exception|error|ERROR)\b:|^([a-z_]\w*\.)+[A-Z]\w+: ")


@dataclass(frozen=True)
class Ending:
    """How an attempt ended for a run, or how one of its processes failed."""

    outcome: Outcome
    error: str | None = None
    culprit: str | None = None  # the failed process, by the name of its log; None for the main one
    by_service: bool = False  # whether that process is a service
    by_signal: bool = False  # whether a signal killed it
    fault: Fault | None = None


def first_cause(failures: Iterable[Ending | None]) -> Ending | None:
    """Return the failure likeliest to have caused the rest: a signal's first, a service's last."""
    return min(filter(None, failures), key=lambda f: (not f.by_signal, f.by_service), default=None)


class NodeProcesses:
    """The processes of one attempt on the machine numbered `node`, and the launch of each."""

    def __init__(
        self,
        run: Run,
        folder: RunFolder,
        allocation: Allocation,
        setup: AttemptSetup,
        node: int,
        other_seeds: Sequence[tuple[Run, RunFolder]] = (),
        watch: Watch | None = None,
    ) -> None:
        self._run, self._folder, self._attempt = run, folder, setup.attempt
        everyone = roles.members(run, setup.nodes, setup.chief_and_workers)
        self._main = next(member for member in everyone if not member.is_service)
        self._is_single_process = len(everyone) == 1
        self._members = [member for member in everyone if member.node == node]
        threads_each = max(1, allocation.request.threads // max(1, len(self._members)))
        request = replace(allocation.request, threads=threads_each)
        gpu_shares = roles.share_gpus(self._members, allocation.gpus)
        self.launches: list[Launch] = []
        for member, gpus in zip(self._members, gpu_shares, strict=True):
            own = replace(allocation, request=request, gpus=gpus)
            self.launches.append(member_launch(run, folder, own, member, setup, other_seeds, watch))
        self._started: list[tuple[roles.Member, subprocess.Popen[bytes]]] = []
        self._failure: Ending | None = None

    def start(self, tree: GuardedTree) -> None:
        """Start the processes. A program that cannot be started becomes the `failure`."""
        for member, launch in zip(self._members, self.launches, strict=True):
            log = self._folder.log(self._attempt, self._log_name(member))
            try:
                process = tree.start(launch.command, launch.cwd, launch.environ, log)
            except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
                problem = f"cannot start the trainer: {error.strerror}: {error.filename}"
                self._failure = Ending("rejected", problem)
                return
            self._started.append((member, process))

    @property
    def done(self) -> bool:
        """Whether every process that is not a service has exited 0."""
        started = len(self._started) == len(self._members)
        return started and all(p.poll() == 0 for m, p in self._started if not m.is_service)

    @property
    def failure(self) -> Ending | None:
        self._failure = self._failure or first_cause(
            self._describe_failure(member, code)
            for member, process in self._started
            if (code := process.poll())
        )
        return self._failure

    def wait(self, seconds: float) -> None:
        """Sleep for at most `seconds`. If the run has a single process, wake as soon as it ends."""
        if self._is_single_process and self._started:
            with suppress(subprocess.TimeoutExpired):
                self._started[0][1].wait(seconds)
        else:
            time.sleep(seconds / 4)

    def _log_name(self, member: roles.Member) -> str | None:
        return None if member == self._main else f"{member.role}-{member.rank}"

    def _describe_failure(self, member: roles.Member, code: int) -> Ending:
        name = self._log_name(member)
        log = self._folder.log(self._attempt, name)
        error_line = self._error_line(log, code) if code > 0 else ""
        return Ending(
            "rejected" if code == os.EX_CONFIG else "failed",  # EX_CONFIG: it refuses its settings
            self._error_message(member, code, error_line),
            name,
            by_service=member.is_service,
            by_signal=code < 0,
            fault=faults.of_exit(code, error_line, log),
        )

    def _error_line(self, log: Path, code: int) -> str:
        """Return the last line that names an error. Without one, or on EX_CONFIG, the last line."""
        hide = log_ends.known_secrets(self._run).hide_known
        tail = last_output(log, 60)
        lines = [hide(log_ends.TERMINAL_CODE.sub("", line)).strip()[:500] for line in tail] or [""]
        # Loggers often print more lines after the traceback, and so do failing destructors.
        errors, is_ignored = [], False
        for line, following in pairwise([*lines, ""]):
            if line.startswith("Exception ignored"):
                is_ignored = True
            elif ERROR_LINE.search(line):
                whole = f"{line} {following}".strip() if line.endswith(":") else line
                errors += [] if is_ignored else [whole]
                is_ignored = False
        return errors[-1] if errors and code != os.EX_CONFIG else lines[-1]

    def _error_message(self, member: roles.Member, code: int, error_line: str) -> str:
        who = "the trainer" if self._is_single_process else str(member)
        if code < 0:
            hint = ", as when memory runs out" if code == -signal.SIGKILL else ""
            return f"{who} was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
        if not error_line:
            return f"{who} exited with code {code}, without any output"
        error = error_line if self._is_single_process else f"{who}: {error_line}"
        return error if code == os.EX_CONFIG else f"{error} (exit code {code})"
