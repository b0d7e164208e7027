"""All that is known about one run."""

import json
import shlex

from rich.text import Text

from rlgrid.files import last_lines
from rlgrid.runs.command import commands
from rlgrid.runs.records import Attempt
from rlgrid.runs.snapshot import SNAPSHOTS
from rlgrid.runs.status import Status
from rlgrid.terminal.text import COLOURS, console, duration, score


def show(status: Status) -> None:
    run, folder, attempts = status.run, status.folder, status.folder.read_attempts()
    console.print(Text.assemble((f"{run}: ", "bold"), (status.state, COLOURS[status.state])))
    templates = "; ".join(" ".join(words) for _, words in commands(run.trainer))
    code = status.snapshots or [attempt.provenance.get("code") or "" for attempt in attempts]
    facts = {
        "folder": folder.relative,
        "score": status.result and score(status.result),
        "error": status.error,
        "job": status.job and f"{status.job.backend} {status.job.id or ''}",
        "trainer": run.trainer["name"],
        "code": ", ".join(str(SNAPSHOTS / id) for id in dict.fromkeys(code) if id),
        "algo": run.algo,
        "steps": f"{status.step:,}" + (f" of {run.steps:,}" if run.steps else ""),
        "params": json.dumps(run.params, ensure_ascii=False),
        "resources": _resources(run.resources),
        "command": shlex.join(attempts[-1].provenance.get("command", []))
        if attempts
        else f"{templates} (not started yet)",
    }
    for name, value in facts.items():
        if value:
            console.print(Text.assemble((f"{name:<10}", "dim"), str(value)))
    for note in status.notes:
        console.print(Text.assemble((f"{'note':<10}", "dim"), (note, "yellow")))
    if attempts:
        console.print("\nAttempts", style="bold")
    for attempt in attempts:
        alive = attempt is attempts[-1] and status.state == "running"
        console.print(_attempt_line(attempt, alive))
    if status.log:
        console.print(f"\n{status.log}", style="bold")
        for line in last_lines(folder.root / status.log, 20):
            console.print(Text.from_ansi(line))


def _resources(resources: dict[str, float | str]) -> str:
    units = {"mem": "{}MB", "runtime": "{:g}s"}
    return ", ".join(f"{k} {units.get(k, '{}').format(v)}" for k, v in resources.items() if v)


def _attempt_line(attempt: Attempt, alive: bool) -> str:
    made = attempt.provenance
    if not made.keys() >= {"host", "commit", "dirty"}:
        return f"{attempt.number:>2}  {attempt.error or attempt.outcome}"
    ending = {"exited": "exited 0", "running": "running" if alive else "killed without warning"}
    commit = f", commit {made['commit'][:8]}{' (dirty)' * made['dirty']}" if made["commit"] else ""
    return (
        f"{attempt.number:>2}  {attempt.started[:19].replace('T', ' ')} on {made['host']}{commit}, "
        f"{duration(attempt.seconds)}, to step {attempt.step:,}: "
        f"{attempt.error or ending.get(attempt.outcome, attempt.outcome)}"
    )
