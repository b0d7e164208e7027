"""The `rlgrid` command: everything that is not training."""

import argparse
import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.live import Live

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.backends.queues import seconds_between_surveys, survey
from rlgrid.cli import adopt, details, scaffold
from rlgrid.cli.reset import reset
from rlgrid.cli.selection import select_all, select_one
from rlgrid.files import explain
from rlgrid.gc_paused import gc_paused
from rlgrid.runs import checkups
from rlgrid.runs.run import Run
from rlgrid.runs.scale import Scales
from rlgrid.runs.status import Status
from rlgrid.study import DEFAULT_FILE, Study, evaluations, load_study
from rlgrid.terminal import console, decisions, errors, live, tables, warn_unreachable
from rlgrid.terminal.evaluations import failures, tally
from rlgrid.terminal.text import outdated

RUN_HELP = "a run's folder, its hash, or ENV/MODEL/SEED or a part of that"


def main() -> int:
    options = build_parser().parse_args()
    try:
        options.command(options)
    except BrokenPipeError:
        sys.stdout = None  # as after `| head`; flushing at exit would fail again
    except (UserError, OSError) as error:
        errors.print(f"Error: {explain(error)}", style="red")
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
    form.add_argument("--watch", action="store_true", help="in a terminal, redraw until Ctrl-C")
    add(_show, study).add_argument("run", metavar="RUN", help=RUN_HELP)
    add(_best, study)
    add(_reset, study).add_argument(
        "runs", nargs="+", metavar="RUN", help=f"{RUN_HELP}; * is allowed"
    )
    logs = add(_logs, study)
    logs.add_argument("run", metavar="RUN", help=RUN_HELP)
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the run ends")
    logs.add_argument("--attempt", type=int, metavar="N", help="default: the latest")
    logs.add_argument("--process", metavar="ROLE-RANK", help="default: all")
    add(_stop, study).add_argument("runs", nargs="*", metavar="RUN", help="default: the study")
    add(_retry, study).add_argument("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    add(_commands, study).add_argument("runs", nargs="*", metavar="RUN", help="default: all")
    debug = add(_debug, study)
    debug.add_argument("run", metavar="RUN", help=RUN_HELP)
    debug.add_argument("--fresh", action="store_true", help="do not go on from its checkpoint")
    debug.add_argument("--process", metavar="ROLE-RANK", help="the one that reads the keyboard")
    results = argparse.ArgumentParser(add_help=False)
    results.add_argument("--all", action="store_true", help="a row for each folder")
    results.add_argument(
        "--ignore",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="a file that is no study, or a study that is no longer wanted",
    )
    add(_ls, results).add_argument("--json", action="store_true", help="one object per folder")
    add(_gc, results).add_argument("-y", "--yes", action="store_true", help="do not ask")
    add(_diff, study).add_argument("runs", nargs="*", metavar="RUN", help="none, one or two")
    keep = add(_keep, study)
    keep.add_argument("runs", nargs="*", metavar="RUN", help="default: the study's")
    keep.add_argument("--undo", action="store_true", help="take their latest keep back")
    doctor = add(_doctor, study)
    doctor.add_argument("--profile", help="as snakemake's; default: this machine")
    doctor.add_argument(
        "--timeout",
        type=float,
        default=checkups.MINUTES,
        metavar="MINUTES",
        help="for its jobs, their wait in the queue included; default: %(default)s",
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
    study = _study(options)
    runs, scales = study.all_runs, study.scale
    if options.json:
        with gc_paused():
            print(json.dumps([_as_json(status, study) for status in _survey(runs)], indent=1))
    elif options.watch and console.is_terminal:
        _watch(runs, scales)
    else:
        with gc_paused():
            statuses = _survey(runs)
            played = evaluations.survey(study, statuses)
        console.print(tables.overview(statuses, scales, options.all), soft_wrap=False, crop=False)
        for line in decisions.overview(study):
            console.print(line)
        if played:
            console.print(f"\n{tally(played)}")
            if failed := failures(played, None if options.all else tables.MOST_ERRORS):
                console.print(failed)
        if changes := outdated(study.outdated, study.outdated_evaluations):
            console.print(f"{changes} See `rlgrid diff`.", style="yellow")


def _watch(runs: list[Run], scales: Scales) -> None:
    due = 0.0

    def draw() -> RenderableType:
        nonlocal due
        time.sleep(max(0, due - time.monotonic()))
        statuses = _survey(runs)
        due = time.monotonic() + seconds_between_surveys(statuses)
        return live.screenful(statuses, scales)

    with Live(console=console, auto_refresh=False) as screen:
        live.redraw(screen, draw, threading.Event())


def _show(options: argparse.Namespace) -> None:
    """Show a run's settings, exact command, attempts and log tail."""
    details.show(_survey([_one_run(options)])[0])


def _best(options: argparse.Namespace) -> None:
    """Print the tuned params, as YAML to paste. Pasted, they train nothing anew."""
    from rlgrid.cli.best import print_best

    print_best(_study(options))


def _one_run(options: argparse.Namespace) -> Run:
    return select_one(options.run, _runs(options), Path.cwd())


def _reset(options: argparse.Namespace) -> None:
    """Set runs and their children aside, so that they train again."""
    root = Path.cwd()
    moved = reset(_chosen(options, _runs(options)), root)
    for run, aside in moved:
        console.print(f"{run} now lies in {aside.relative_to(root)}")
    console.print("The next `snakemake` trains again." if moved else "Nothing has trained yet.")


def _logs(options: argparse.Namespace) -> None:
    """Print a run's output."""
    from rlgrid.cli import logs

    logs.show(_one_run(options), Path.cwd(), options.follow, options.attempt, options.process)


def _stop(options: argparse.Namespace) -> None:
    """Have runs, or the whole study and its driver, save and stop."""
    from rlgrid.cli import stop

    if options.runs:
        stop.stop(_chosen(options, _runs(options)), Path.cwd())
    else:
        stop.stop_study(_runs(options), Path.cwd())


def _retry(options: argparse.Namespace) -> None:
    """Give failed or stopped runs back to the live driver."""
    from rlgrid.cli import retry

    runs = _runs(options)
    retry.retry(_chosen(options, runs), runs, Path.cwd(), options.configfile, options.config)


def _commands(options: argparse.Namespace) -> None:
    """Print the commands that `snakemake` would run, for pasting into a shell."""
    from rlgrid.cli.command_lines import print_commands

    print_commands(load_study(options.configfile, options.config), options.runs, Path.cwd())


def _debug(options: argparse.Namespace) -> None:
    """Run a run's command in the foreground, with today's code, on a copy of its folder."""
    from rlgrid.cli.debug import debug

    sys.exit(debug(_one_run(options), Path.cwd(), options.fresh, options.process))


def _ls(options: argparse.Namespace) -> None:
    """List all that lies in results/, its size, and which study file wants it."""
    from rlgrid.cli.listing import ls

    ls(options.all, options.json, options.ignore)


def _gc(options: argparse.Namespace) -> None:
    """Remove from results/ what no study file wants, after showing it and asking."""
    from rlgrid.cli.gc import gc

    gc(options.yes, options.all, options.ignore)


def _chosen(options: argparse.Namespace, runs: list[Run]) -> list[Run]:
    return select_all(options.runs, runs, Path.cwd())


def _diff(options: argparse.Namespace) -> None:
    """Show how the files that runs read differ from today's, or two runs' settings and code."""
    from rlgrid.cli import code

    root, wanted = Path.cwd(), _wanted(options)
    study = wanted.standing
    if len(options.runs) > 2:
        raise UserError(f"Name two runs to compare, not {len(options.runs):,}.")
    if len(options.runs) == 2:
        first, second = (select_one(name, study.all_runs, root) for name in options.runs)
        code.diff_between(wanted, first, second)
    else:
        runs = select_all(options.runs, study.all_runs, root) or study.all_runs
        code.diff_from_today(wanted, runs)


def _keep(options: argparse.Namespace) -> None:
    """Record that the edits since the runs began change no result, so that they stand."""
    from rlgrid.cli import code

    runs = (wanted := _wanted(options)).standing.all_runs
    (code.undo_keep if options.undo else code.keep)(wanted, _chosen(options, runs) or runs)


def _doctor(options: argparse.Namespace) -> None:
    """Check with a short job that the study can train here, or where a profile sends it."""
    load_study(options.configfile, options.config)
    if not Path("Snakefile").exists():
        raise UserError("This folder has no Snakefile. `rlgrid init .` makes it a study folder.")
    words = ["rlgrid_doctor", "--configfile", options.configfile]
    if profile := options.profile:
        words += ["--profile", found if (found := Path("profiles", profile)).is_dir() else profile]
    words += ["--config", *options.config] * bool(options.config)
    os.environ[checkups.TIMEOUT] = str(options.timeout)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "snakemake", *words])


def _runs(options: argparse.Namespace) -> list[Run]:
    return _study(options).all_runs


@gc_paused()
def _study(options: argparse.Namespace) -> Study:
    study = (wanted := _wanted(options)).standing
    wanted.worktree.versions.save()
    return study


def _wanted(options: argparse.Namespace) -> WantedRuns:
    return WantedRuns(load_study(options.configfile, options.config), Path.cwd())


def _survey(runs: list[Run]) -> list[Status]:
    return survey(runs, Path.cwd(), warn_unreachable)


def _as_json(status: Status, study: Study) -> dict[str, Any]:
    run = status.run
    return {
        "env": run.env,
        "model": run.label,
        "seed": run.seed,
        "state": status.state,
        "outdated": run.id in study.outdated,
        "path": str(status.folder.relative),
        "is_parent": run.purpose == "parent",
        "trial": run.trial and run.trial.number,
        "step": status.step,
        "steps": run.steps,
        "seconds_left": status.seconds_left,
        "score": status.result and status.result.score,
        "attempts": status.result.attempts if status.result else len(status.attempts),
        "job": status.job and status.job.id,
        "waits": status.waits,
        "error": status.error,
        "log": status.log and str(status.log),
    }
