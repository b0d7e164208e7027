"""`rlgrid adopt`: write a study file for W&B runs that were started elsewhere. It runs nothing."""

import argparse
import re
import shlex
from pathlib import Path

from rlgrid import UserError
from rlgrid.adopt.document import study_text
from rlgrid.adopt.listing import WandbRun, list_runs
from rlgrid.adopt.naming import choose_metrics, place_runs
from rlgrid.adopt.programs import command_of, fetch_script, script_of
from rlgrid.credentials import HIDDEN, Secrets, cause
from rlgrid.files import write_text
from rlgrid.runs.run import folder_name
from rlgrid.study import load_study
from rlgrid.terminal import console


def main(options: argparse.Namespace) -> None:
    output: Path = options.output
    if not re.fullmatch(r"[^/\s]+/[^/]+", options.project):
        raise UserError(f"Expected ENTITY/PROJECT, such as my-team/atari, not {options.project!r}.")
    if options.script_url and not options.script_url.startswith(("http://", "https://")):
        raise UserError("--script-url: expected an address that starts with https:// or http://.")
    if output.exists() or output.is_symlink():
        raise UserError(f"{output} exists. Move it, or name another file with --output.")

    notes: list[str] = []
    runs = _adoptable_runs(options, notes)
    placed = place_runs(runs, options.env_key, options.model_key, notes)
    metrics = choose_metrics(runs, options.score, options.step, notes)
    scripts = Path(f"{folder_name(output.stem)}-scripts" if options.script_url else ".")
    used_scripts = {script_of(run.metadata) for run in runs}
    for script in sorted(filter(None, used_scripts)):
        if options.script_url:
            fetch_script(options.script_url, script, scripts)
        elif not Path(script).exists():
            notes.append(f"{script} is not in this folder. Put it there, or use --script-url.")
    if ids := ", ".join(run.id for run in runs if run.finished and not run.files):
        notes.append(f"These runs have no model file to publish (see --files): {ids}.")
    commands = {run.id: " ".join(command_of(run.metadata, scripts) or []) for run in runs}
    if ids := ", ".join(id for id, command in commands.items() if HIDDEN in command):
        notes.append(f"Edit the commands of these runs, in which {HIDDEN} replaces a key: {ids}.")

    write_text(output, Secrets().hide(study_text(output.stem, placed, metrics, scripts, notes)))
    for note in notes:
        console.print(Secrets().hide(note), style="yellow")
    load_study(output)  # only to report at once any mistake in the new file
    finished = sum(run.finished for run in runs)
    console.print(
        f"Wrote {output}: {len(runs) - finished} to resume, {finished} finished, scored on "
        f"{metrics['return']} by {metrics['step']}.\n"
        f"Read its commands, then run `snakemake --configfile {shlex.quote(str(output))}`."
    )


def _adoptable_runs(options: argparse.Namespace, notes: list[str]) -> list[WandbRun]:
    """Return the selected runs, without the unfinished ones whose program W&B did not record."""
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
    unknown = [run.id for run in runs if not run.finished and not command_of(run.metadata, Path())]
    if unknown:
        notes.append(f"Left out, since W&B has no record of their program: {', '.join(unknown)}.")
    if len(unknown) == len(runs):
        raise UserError(f"No run can be resumed. {notes[-1]}")
    return [run for run in runs if run.id not in unknown]
