"""The processes of a run on one machine."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rlgrid.runner.allocation import Allocation
from rlgrid.runner.containers import last_output
from rlgrid.runner.launch import AttemptSetup, member_launch
from rlgrid.runner.processes import GuardedTree
from rlgrid.runs import faults, log_ends, roles
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Fault, Outcome
from rlgrid.runs.run import Run
from rlgrid.watch.watch import Watch


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    error: str | None = None
    culprit: str | None = None  # the name of its log
    by_service: bool = False
    by_signal: bool = False
    fault: Fault | None = None


def first_cause(failures: Iterable[Ending | None]) -> Ending | None:
    """Of deaths seen at the same moment, the one that the others most likely followed."""
    return min(filter(None, failures), key=lambda f: (not f.by_signal, f.by_service), default=None)


class NodeProcesses:
    def __init__(
        self,
        run: Run,
        folder: RunFolder,
        allocation: Allocation,
        setup: AttemptSetup,
        node: int,
        others: Sequence[tuple[Run, RunFolder]] = (),
        watch: Watch | None = None,
    ) -> None:
        """`others` are the further seeds of a command with {seeds}."""
        self._run, self._folder, self._attempt = run, folder, setup.attempt
        everyone = roles.members(run, setup.nodes, setup.chief_and_workers)
        self._first = next(member for member in everyone if not member.is_service)
        self._alone = len(everyone) == 1
        self._members = [member for member in everyone if member.node == node]
        request = replace(
            allocation.request,
            threads=max(1, allocation.request.threads // max(1, len(self._members))),
        )
        self.launches = [
            member_launch(
                run,
                folder,
                replace(allocation, request=request, gpus=share),
                member,
                setup,
                others,
                watch,
            )
            for member, share in zip(
                self._members, roles.share_gpus(self._members, allocation.gpus), strict=True
            )
        ]
        self._started: list[tuple[roles.Member, subprocess.Popen[bytes]]] = []
        self._failure: Ending | None = None

    def start(self, tree: GuardedTree) -> None:
        for member, launch in zip(self._members, self.launches, strict=True):
            log = self._folder.log(self._attempt, self._log_name(member))
            try:
                self._started.append(
                    (member, tree.start(launch.command, launch.cwd, launch.environ, log))
                )
            except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
                problem = f"cannot start the trainer: {error.strerror}: {error.filename}"
                self._failure = Ending("rejected", problem)
                return

    @property
    def done(self) -> bool:
        """Whether all that are no service have exited 0."""
        started = len(self._started) == len(self._members)
        return started and all(p.poll() == 0 for m, p in self._started if not m.is_service)

    @property
    def failure(self) -> Ending | None:
        """The first death."""
        self._failure = self._failure or first_cause(
            self._death(member, code)
            for member, process in self._started
            if (code := process.poll())
        )
        return self._failure

    def wait(self, seconds: float) -> None:
        """Returns early if the only process ends."""
        if self._alone and self._started:
            with suppress(subprocess.TimeoutExpired):
                self._started[0][1].wait(seconds)
        else:
            time.sleep(seconds / 4)

    def _log_name(self, member: roles.Member) -> str | None:
        return None if member == self._first else f"{member.role}-{member.rank}"

    def _death(self, member: roles.Member, code: int) -> Ending:
        log = self._folder.log(self._attempt, name := self._log_name(member))
        said = self._last_words(log, code) if code > 0 else ""
        return Ending(
            "rejected" if code == os.EX_CONFIG else "failed",
            self._error(member, code, said),
            name,
            by_service=member.is_service,
            by_signal=code < 0,
            fault=faults.of_exit(code, said, log),
        )

    def _last_words(self, log: Path, code: int) -> str:
        """The line of the log that names the error, or else its last."""
        hide = log_ends.known_to(self._run).without_known
        tail = last_output(log, 30)
        lines = [hide(log_ends.TERMINAL_CODE.sub("", line)).strip()[:500] for line in tail] or [""]
        # Loggers often print their farewells after the traceback.
        telling = [line for line in lines if re.search(r"(Error|Exception|error|ERROR)\b:", line)]
        return telling[-1] if telling and code != os.EX_CONFIG else lines[-1]

    def _error(self, member: roles.Member, code: int, said: str) -> str:
        who = "the trainer" if self._alone else str(member)
        if code < 0:
            hint = ", as when memory runs out" if code == -signal.SIGKILL else ""
            return f"{who} was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
        if not said:
            return f"{who} exited with code {code}, without any output"
        error = said if self._alone else f"{who}: {said}"
        return error if code == os.EX_CONFIG else f"{error} (exit code {code})"
