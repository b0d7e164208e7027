"""The `rlgrid` command: everything that is not training."""

import argparse
import json
import sys
import threading
from pathlib import Path
from typing import Any

from rich.live import Live

from rlgrid import UserError, adopt, scaffold
from rlgrid.backends.queues import survey
from rlgrid.reset import reset
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status
from rlgrid.selection import select, short_name
from rlgrid.study import DEFAULT_FILE, load_study
from rlgrid.terminal import console, details, errors, live, tables, warn_unreachable

RUN_HELP = "a run's folder, its hash, or ENV/MODEL/SEED"


def main() -> int:
    options = build_parser().parse_args()
    try:
        options.command(options)
    except BrokenPipeError:
        sys.stdout = None  # as after `| head`; flushing at exit would fail again
    except (UserError, OSError) as error:
        errors.print(f"Error: {error}", style="red")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rlgrid", description="Look after a study. `snakemake` trains it."
    )
    study = argparse.ArgumentParser(add_help=False)
    study.add_argument("--configfile", type=Path, default=DEFAULT_FILE, help="the study file")
    study.add_argument(
        "--config", nargs="+", default=[], metavar="KEY=VALUE", help="as snakemake's"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(function: Any, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        name, about = function.__name__.removeprefix("_"), function.__doc__
        command = commands.add_parser(name, help=about, description=about, parents=parents)
        command.set_defaults(command=function)
        return command

    add(_init).add_argument("folder", type=Path, metavar="DIR")
    add(_refresh)
    status = add(_status, study)
    status.add_argument("--all", action="store_true", help="list every run, however many")
    form = status.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="a list with one object per run")
    form.add_argument("--watch", action="store_true", help="keep it up to date until Ctrl-C")
    add(_show, study).add_argument("run", metavar="RUN", help=RUN_HELP)
    add(_reset, study).add_argument(
        "runs", nargs="+", metavar="RUN", help=f"{RUN_HELP}; * is allowed"
    )
    adopt.add_arguments(add(_adopt))
    add(_schema)
    return parser


def _init(options: argparse.Namespace) -> None:
    """Make a study folder."""
    for name in scaffold.init(options.folder):
        console.print(f"Kept your own {options.folder / name}.")
    console.print(
        f"Made a study in {options.folder}. Edit its config.yaml, then run `snakemake` there."
    )


def _refresh(_: argparse.Namespace) -> None:
    """After an upgrade, renew the schema and profiles/default, and add any new profile."""
    console.print(f"Wrote {', '.join(map(str, scaffold.refresh(Path())))}.")
    if (old := scaffold.DEFAULT_PROFILE.with_suffix(".yaml.old")).exists():
        console.print(f"Any edits of your own are in {old}.")


def _adopt(options: argparse.Namespace) -> None:
    """Write a study file that takes over W&B runs started elsewhere."""
    adopt.adopt(options)


def _schema(_: argparse.Namespace) -> None:
    """Print the study file's JSON Schema, for editors."""
    sys.stdout.write(scaffold.schema())


def _status(options: argparse.Namespace) -> None:
    """Show each run's state, progress, time left and last error."""
    study = load_study(options.configfile, options.config)
    runs, normalize = study.all_runs, study.normalize
    if options.json:
        print(json.dumps([_as_json(status) for status in _survey(runs)], indent=1))
    elif options.watch and console.is_terminal:
        with Live(console=console, auto_refresh=False) as screen:
            live.redraw(screen, lambda: live.screenful(_survey(runs), normalize), threading.Event())
    else:
        overview = tables.overview(_survey(runs), normalize, options.all)
        console.print(overview, soft_wrap=False, crop=False)


def _show(options: argparse.Namespace) -> None:
    """Show a run's settings, exact command, attempts and log tail."""
    found = select(options.run, _runs(options), Path.cwd())
    if len(found) > 1:
        names = ", ".join(map(short_name, found[:5]))
        raise UserError(f"{options.run!r} matches {len(found)} runs, such as {names}. Name one.")
    details.show(_survey(found)[0])


def _reset(options: argparse.Namespace) -> None:
    """Set runs and their children aside, so that they train again."""
    root, runs = Path.cwd(), _runs(options)
    chosen = {run.id: run for name in options.runs for run in select(name, runs, root)}
    moved = reset(list(chosen.values()), root)
    for run, aside in moved:
        console.print(f"{run} now lies in {aside.relative_to(root)}")
    console.print("The next `snakemake` trains again." if moved else "Nothing has trained yet.")


def _runs(options: argparse.Namespace) -> list[Run]:
    return load_study(options.configfile, options.config).all_runs


def _survey(runs: list[Run]) -> list[Status]:
    return survey(runs, Path.cwd(), warn_unreachable)


def _as_json(status: Status) -> dict[str, Any]:
    run = status.run
    return {
        "env": run.env,
        "model": run.label,
        "seed": run.seed,
        "state": status.state,
        "path": str(status.folder.relative),
        "is_parent": run.is_parent,
        "step": status.step,
        "steps": run.steps,
        "seconds_left": status.seconds_left,
        "score": status.result and status.result.score,
        "attempts": status.result.attempts if status.result else len(status.attempts),
        "job": status.job and status.job.id,
        "error": status.error,
        "log": status.log and str(status.log),
    }
