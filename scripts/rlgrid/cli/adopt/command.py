"""The steps of `rlgrid adopt`."""

import argparse
import re
import shlex
from pathlib import Path

from rlgrid import UserError
from rlgrid.cli.adopt.document import study_text
from rlgrid.cli.adopt.listing import ForeignRun, list_runs
from rlgrid.cli.adopt.naming import choose_metrics, place_runs
from rlgrid.cli.adopt.programs import command_of, fetch_script, script_of
from rlgrid.credentials import HIDDEN, cause, without_secrets
from rlgrid.files import write_text
from rlgrid.runs.run import folder_name
from rlgrid.study import load_study
from rlgrid.terminal import console


def write_study(options: argparse.Namespace) -> None:
    output: Path = options.output
    if not re.fullmatch(r"[^/\s]+/[^/]+", options.project):
        raise UserError(f"Expected ENTITY/PROJECT, such as my-team/atari, not {options.project!r}.")
    if options.script_url and not options.script_url.startswith(("http://", "https://")):
        raise UserError("--script-url: expected an address that starts with https:// or http://.")
    if output.exists() or output.is_symlink():
        raise UserError(f"{output} exists. Move it, or name another file with --output.")

    notes: list[str] = []
    runs = _usable(options, notes)
    placed = place_runs(runs, options.env_key, options.model_key, notes)
    metrics = choose_metrics(runs, options.score, options.step, notes)
    scripts = Path(f"{folder_name(output.stem)}-scripts" if options.script_url else ".")
    for script in sorted({script for run in runs if (script := script_of(run.metadata))}):
        if options.script_url:
            fetch_script(options.script_url, script, scripts)
        elif not Path(script).exists():
            notes.append(f"{script} is not in this folder. Put it there, or use --script-url.")
    notes += _gaps(runs, scripts)

    write_text(output, without_secrets(study_text(output.stem, placed, metrics, scripts, notes)))
    for note in notes:
        console.print(without_secrets(note), style="yellow")
    load_study(output)
    finished = sum(run.finished for run in runs)
    console.print(
        f"Wrote {output}: {len(runs) - finished} to resume, {finished} finished, scored on "
        f"{metrics['return']} by {metrics['step']}.\n"
        f"Read its commands, then run `snakemake --configfile {shlex.quote(str(output))}`."
    )


def _usable(options: argparse.Namespace, notes: list[str]) -> list[ForeignRun]:
    try:
        runs = list(list_runs(options.project, options.state, options.tags, options.files))
    except Exception as error:  # the client's errors have no common class
        raise UserError(f"Cannot list the runs of {options.project}: {cause(error)}") from None
    if not runs:
        tagged = f" with the tags {', '.join(options.tags)}" if options.tags else ""
        raise UserError(
            f"{options.project} has no {' or '.join(options.state)} run{tagged}. "
            "--state selects other states."
        )
    lost = [run.id for run in runs if not run.finished and not command_of(run.metadata, Path())]
    if lost:
        notes.append(f"Left out, since W&B has no record of their program: {', '.join(lost)}.")
    if len(lost) == len(runs):
        raise UserError(f"No run can be resumed. {notes[-1]}")
    return [run for run in runs if run.id not in lost]


def _gaps(runs: list[ForeignRun], scripts: Path) -> list[str]:
    bare = [run.id for run in runs if run.finished and not run.files]
    keyed = [run.id for run in runs if HIDDEN in " ".join(command_of(run.metadata, scripts) or [])]
    notes = {
        "These have no model file to publish (see --files)": bare,
        f"A key among the arguments of these was replaced by {HIDDEN}, so edit them": keyed,
    }
    return [f"{note}: {', '.join(ids)}." for note, ids in notes.items() if ids]
