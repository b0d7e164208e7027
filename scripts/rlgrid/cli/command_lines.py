"""`rlgrid commands`: what a call would run, as lines for a shell."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.backends.queues import survey
from rlgrid.cli.by_hand import launches
from rlgrid.cli.selection import select_all
from rlgrid.runner import conda
from rlgrid.runner.beginning import can_resume
from rlgrid.runner.launch import Launch
from rlgrid.runs.command import used_placeholders
from rlgrid.runs.status import LIVE, Status, still_to_train
from rlgrid.study import Study
from rlgrid.terminal import errors, warn_unreachable


def print_commands(study: Study, names: list[str], root: Path) -> None:
    """Only they go to stdout. A finished run has none: pasted, it would spoil the run's files."""
    runs = WantedRuns(study, root).current.all_runs
    asked = {run.id for run in (select_all(names, runs, root) if names else runs)}
    to_train = still_to_train(survey(runs, root, warn_unreachable))
    statuses = [s for s in to_train if s.run.id in asked and s.state not in LIVE]
    warnings: dict[str, None] = {}
    for status in statuses:
        if status.run.shorter and not can_resume(status.run, status.folder, status.attempts):
            warnings["An extension starts from a copy, which `rlgrid debug` can make."] = None
            continue
        try:
            software = conda.variables(status.run.trainer, root, status.attempts)
        except UserError as problem:
            software, warnings[f"{problem}\nSo its commands here lack that environment."] = {}, None
        for line in _lines(status, software):
            print(line)
    if others := len(asked) - len(statuses):
        count = f"{others:,} of the {len(asked):,} runs"
        warnings[f"{count} would not start: see `rlgrid status`."] = None
    for warning in warnings:
        errors.print(warning, style="yellow")


def _lines(status: Status, software: dict[str, str]) -> Iterator[str]:
    run, folder = status.run, status.folder
    making = _join(["mkdir", "-p", str(folder.work)])
    if "run_json" in used_placeholders(run.trainer) and not folder.run_json.exists():
        settings = _quote(json.dumps(folder.as_stored(run), separators=(",", ":")))
        making += f" && printf %s {settings} > {_quote(str(folder.run_json))}"
    resumed = can_resume(run, folder, status.attempts)
    for _, launch in launches(run, folder, status.attempts, resumed, software, "by-hand"):
        start = " ".join(["env", *_assignments(launch), _join(launch.command)])
        yield f"({making} && cd {_quote(str(launch.cwd))} && {start})"


def _assignments(launch: Launch) -> Iterator[str]:
    """Only what differs from the shell's own variables, among which are secrets."""
    for name, value in launch.environ.items():
        own = os.environ.get(name)
        if name == "PATH" and own and value.endswith(f":{own}"):
            yield _quote(f"PATH={value.removesuffix(own)}") + '"$PATH"'
        elif value != own:
            yield _quote(f"{name}={value}")


def _join(words: list[str]) -> str:
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    """A line break is spelled as bash and zsh read it, so that each command stays one line."""
    return shlex.quote(word).replace("\n", "'$'\\n''").replace("\r", "'$'\\r''")
