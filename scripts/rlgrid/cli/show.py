"""`rlgrid show`: all that is known about one run."""

import json
import shlex
from argparse import Namespace

from rich.text import Text

from rlgrid.cli.common import named_run, statuses_of
from rlgrid.files import last_lines
from rlgrid.runs.command import commands
from rlgrid.runs.records import Attempt
from rlgrid.runs.snapshot import SNAPSHOTS
from rlgrid.runs.status import Status
from rlgrid.terminal import console
from rlgrid.terminal.text import COLOURS, duration, score


def main(options: Namespace) -> None:
    show(statuses_of([named_run(options)])[0])


def show(status: Status) -> None:
    attempts = status.folder.read_attempts()
    console.print(Text.assemble((f"{status.run}: ", "bold"), (status.state, COLOURS[status.state])))
    for name, value in _facts(status, attempts).items():
        if value:
            console.print(Text.assemble((f"{name:<10}", "dim"), str(value)))
    for note in status.notes:
        console.print(Text.assemble((f"{'note':<10}", "dim"), (note, "yellow")))
    if attempts:
        console.print("\nAttempts", style="bold")
    for attempt in attempts:
        is_running = attempt is attempts[-1] and status.state == "running"
        console.print(f"{attempt.number:>2}  {_describe_attempt(attempt, is_running)}")
    if status.log:
        console.print(f"\n{status.log}", style="bold")
        for line in last_lines(status.folder.root / status.log, 20):
            console.print(Text.from_ansi(line))


def _facts(status: Status, attempts: list[Attempt]) -> dict[str, object]:
    run = status.run
    snapshots = status.snapshots or [attempt.provenance.get("code") or "" for attempt in attempts]
    units = {"mem": "{}MB", "runtime": "{:g}s"}
    resources = (f"{k} {units.get(k, '{}').format(v)}" for k, v in run.resources.items() if v)
    if attempts:
        command = shlex.join(attempts[-1].provenance.get("command", []))
    else:
        templates = (" ".join(words) for _, words in commands(run.trainer))
        command = f"{'; '.join(templates)} (not started yet)"
    return {
        "folder": status.folder.relative,
        "score": status.result and score(status.result),
        "error": status.error,
        "job": status.job and f"{status.job.backend} {status.job.id or ''}",
        "trainer": run.trainer["name"],
        "code": ", ".join(str(SNAPSHOTS / id) for id in dict.fromkeys(snapshots) if id),
        "algo": run.algo,
        "steps": f"{status.step:,}" + (f" of {run.steps:,}" if run.steps else ""),
        "params": json.dumps(run.params, ensure_ascii=False),
        "resources": ", ".join(resources),
        "command": command,
    }


def _describe_attempt(attempt: Attempt, is_running: bool) -> str:
    provenance = attempt.provenance
    if not provenance.keys() >= {"host", "commit", "dirty"}:  # as when attempts.json is damaged
        return attempt.error or attempt.outcome
    start = f"{attempt.started[:19].replace('T', ' ')} on {provenance['host']}"
    if provenance["commit"]:
        start += f", commit {provenance['commit'][:8]}"
        if provenance["dirty"]:
            start += " (dirty)"
    words = {"exited": "exited 0", "running": "running" if is_running else "killed without warning"}
    ending = attempt.error or words.get(attempt.outcome, attempt.outcome)
    return f"{start}, {duration(attempt.seconds)}, to step {attempt.step:,}: {ending}"
