"""The subcommands of `rlgrid`, and their arguments."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from importlib import import_module
from pathlib import Path

from rlgrid.runs import checkups
from rlgrid.study import DEFAULT_FILE
from rlgrid.terminal import plain_errors

SUBCOMMANDS = {
    "init": "Make a study folder.",
    "refresh": "After an upgrade, renew the schema and profiles/default, and add any new profile.",
    "status": "Show each run's state, progress, time left, latest return and last error.",
    "show": "Show a run's settings, exact command, attempts and log tail.",
    "best": "Print the tuned params, as YAML to paste. Pasting them trains nothing again.",
    "reset": "Set runs and their children aside, so that they train again.",
    "logs": "Print a run's output.",
    "stop": "Have runs, or the whole study and its driver, save and stop.",
    "retry": "Give failed or stopped runs back to the live driver.",
    "commands": "Print the commands that `snakemake` would run, for pasting into a shell.",
    "debug": "Run a run's command in the foreground, with current code, on a copy of its folder.",
    "ls": "List all that lies in results/, its size, and which study file wants it.",
    "gc": "Remove from results/ what no study file wants, after showing it and asking.",
    "diff": "Show the edits to the files that runs read, or compare two runs' settings and code.",
    "keep": "Record that the edits since runs began change no result, so that none is outdated.",
    "doctor": "Check with a short job that the study can train here, or where a profile sends it.",
    "merge": "Take in the runs and tunings of another copy of the study, with their code.",
    "archive": "Write a zip from which a reviewer can rebuild the tables and train any run again.",
    "reproduce": "Train a finished run again, with its own code, and compare the scores.",
    "adopt": "Write a study file that takes over W&B runs started elsewhere.",
    "schema": "Print the study file's JSON Schema, for editors.",
}
WITHOUT_STUDY_FILE = {"init", "refresh", "ls", "gc", "adopt", "schema"}
RUN_HELP = "a run's folder, its hash, or ENV/MODEL/SEED or a part of that"


def main() -> None:
    options = build_parser().parse_args()
    with plain_errors():
        try:
            options.command(options)
        except BrokenPipeError:
            sys.stdout = None  # as after `| head`; flushing at exit would fail again


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="rlgrid", description="Look after a study. `snakemake` trains it.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands = {}
    for name, about in SUBCOMMANDS.items():
        command = commands[name] = subparsers.add_parser(name, help=about, description=about)
        command.set_defaults(command=partial(_run_subcommand, name))
        if name not in WITHOUT_STUDY_FILE:
            add = command.add_argument
            add("--configfile", type=Path, default=DEFAULT_FILE, help="the study file")
            add("--config", nargs="+", default=[], metavar="KEY=VALUE", help="as snakemake's")

    add = commands["init"].add_argument
    add("folder", type=Path, nargs="?", default=Path(), metavar="DIR", help="default: this one")
    add("--trainer", metavar="NAME", help="a study for a well-known trainer, in its repository")

    commands["status"].add_argument("--all", action="store_true", help="list every run")
    add = commands["status"].add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="a list with one object per run")
    add("--watch", action="store_true", help="in a terminal, redraw until Ctrl-C")

    commands["show"].add_argument("run", metavar="RUN", help=RUN_HELP)
    commands["reset"].add_argument("runs", nargs="+", metavar="RUN", help=f"{RUN_HELP}; * works")

    add = commands["logs"].add_argument
    add("run", metavar="RUN", help=RUN_HELP)
    add("-f", "--follow", action="store_true", help="go on until the run ends")
    add("--attempt", type=int, metavar="N", help="default: the latest")
    add("--process", metavar="ROLE-RANK", help="default: all")

    commands["stop"].add_argument("runs", nargs="*", metavar="RUN", help="default: the study")
    commands["retry"].add_argument("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    commands["commands"].add_argument("runs", nargs="*", metavar="RUN", help="default: all")

    add = commands["debug"].add_argument
    add("run", metavar="RUN", help=RUN_HELP)
    add("--fresh", action="store_true", help="do not go on from its checkpoint")
    add("--process", metavar="ROLE-RANK", help="the one that reads the keyboard")

    for name in ("ls", "gc"):
        add = commands[name].add_argument
        add("--all", action="store_true", help="a row for each folder")
        about = "a file that is not a study, or a study that is no longer wanted"
        add("--ignore", nargs="+", type=Path, default=[], metavar="FILE", help=about)
    commands["ls"].add_argument("--json", action="store_true", help="one object per folder")
    commands["gc"].add_argument("-y", "--yes", action="store_true", help="do not ask")

    commands["diff"].add_argument("runs", nargs="*", metavar="RUN", help="none, one or two")

    add = commands["keep"].add_argument
    add("runs", nargs="*", metavar="RUN", help="default: the study's")
    add("--undo", action="store_true", help="take their latest keep back")

    add = commands["doctor"].add_argument
    add("--profile", help="as snakemake's; default: this machine")
    about = "for its jobs, their wait in the queue included; default: %(default)s"
    add("--timeout", type=float, default=checkups.MINUTES, metavar="MINUTES", help=about)

    about = "a study folder, or its results/"
    commands["merge"].add_argument("folder", type=Path, metavar="FOLDER", help=about)
    commands["reproduce"].add_argument("run", metavar="RUN", help=RUN_HELP)

    add = commands["archive"].add_argument
    add("file", type=Path, metavar="FILE.zip")
    add("--anonymous", action="store_true", help="without names, hosts, home paths or remotes")
    add("--checkpoints", action="store_true", help="with each run's model files")
    about = "replace this word too, such as your lab's name; can be repeated"
    add("--hide", action="append", default=[], metavar="WORD", help=about)
    about = "leave this word in, although it is also a name, as max is; can be repeated"
    add("--allow", action="append", default=[], metavar="WORD", help=about)

    add = commands["adopt"].add_argument
    add("project", metavar="ENTITY/PROJECT")
    states = ("crashed", "failed", "killed", "finished")
    add("--state", nargs="+", choices=states, default=["crashed"], help="default: crashed")
    add("--tags", nargs="+", default=[], metavar="TAG", help="only runs that have all of these")
    add("--output", type=Path, default=Path("adopted.yaml"), help="default: adopted.yaml")
    add("--script-url", metavar="URL", help="fetch each run's script from below this address")
    add("--return", dest="score", metavar="METRIC", help="the metric to plot and score")
    add("--step", metavar="METRIC", help="the metric that counts env steps")
    add("--env-key", metavar="KEY", help="the entry of a run's config that names its env")
    add("--model-key", nargs="+", default=[], metavar="KEY", help="the entries that name its model")
    about = "the files to take from finished runs (default: model files)"
    add("--files", nargs="+", default=[], metavar="GLOB", help=about)
    return parser


def _run_subcommand(name: str, options: Namespace) -> None:
    """Import a subcommand only now, so that none waits for the libraries of the others."""
    import_module(f"rlgrid.cli.{name}").main(options)
