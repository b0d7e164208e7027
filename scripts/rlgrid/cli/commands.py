"""`rlgrid commands`: print what a call would run, as lines for a shell."""

import json
import os
import shlex
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from rlgrid import UserError
from rlgrid.cli.by_hand import launches
from rlgrid.cli.common import statuses_of, wanted_runs
from rlgrid.cli.selection import select_all
from rlgrid.runner.attempts.preparing import can_resume
from rlgrid.runner.processes.launch import Launch
from rlgrid.runner.software import conda
from rlgrid.runs.command import used_placeholders
from rlgrid.runs.status import LIVE, Status, still_to_train
from rlgrid.terminal import errors


def main(options: Namespace) -> None:
    """Print the commands of the runs still to train. A finished run's would spoil its files."""
    runs, root = wanted_runs(options).current.all_runs, Path.cwd()
    asked = {run.id for run in select_all(options.runs, runs, root) or runs}
    to_train = still_to_train(statuses_of(runs))
    statuses = [s for s in to_train if s.run.id in asked and s.state not in LIVE]
    warnings = []
    for status in statuses:
        if status.run.shorter and not can_resume(status.run, status.folder, status.attempts):
            warnings.append(
                "Extensions that have not begun are left out: each needs a copy of its shorter "
                "run's files. `rlgrid debug RUN` makes one."
            )
            continue
        try:
            conda_variables = conda.variables(status.run.trainer, root, status.attempts)
        except UserError as problem:
            conda_variables = {}
            warnings.append(f"{problem}\nSo its commands here lack that environment.")
        for line in _shell_lines(status, conda_variables):
            print(line)
    if left_out := len(asked) - len(statuses):
        count = f"{left_out:,} of the {len(asked):,} runs"
        warnings.append(f"{count} would not start: see `rlgrid status`.")
    errors.print_each(dict.fromkeys(warnings), style="yellow")


def _shell_lines(status: Status, conda_variables: dict[str, str]) -> Iterator[str]:
    """Yield a line for each process of a run, which makes the run's folder and starts it."""
    run, folder = status.run, status.folder
    prepare = _join(["mkdir", "-p", str(folder.work)])
    if "run_json" in used_placeholders(run.trainer) and not folder.run_json.exists():
        settings = _quote(json.dumps(folder.as_stored(run), separators=(",", ":")))
        prepare += f" && printf %s {settings} > {_quote(str(folder.run_json))}"
    resumed = can_resume(run, folder, status.attempts)
    for _, launch in launches(run, folder, status.attempts, resumed, conda_variables, "by-hand"):
        start = " ".join(["env", *_assignments(launch), _join(launch.command)])
        yield f"({prepare} && cd {_quote(str(launch.cwd))} && {start})"


def _assignments(launch: Launch) -> Iterator[str]:
    """Yield NAME=VALUE where it differs from the shell's, so that no secret of that is shown."""
    for name, value in launch.environ.items():
        in_shell = os.environ.get(name)
        if name == "PATH" and in_shell and value.endswith(f":{in_shell}"):
            yield _quote(f"PATH={value.removesuffix(in_shell)}") + '"$PATH"'
        elif value != in_shell:
            yield _quote(f"{name}={value}")


def _join(words: list[str]) -> str:
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    """Quote a word for bash and zsh, escaping line breaks so that a command stays on one line."""
    return shlex.quote(word).replace("\n", "'$'\\n''").replace("\r", "'$'\\r''")
