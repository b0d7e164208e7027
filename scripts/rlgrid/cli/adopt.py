"""`rlgrid adopt` writes a study file for W&B runs that were started elsewhere. It runs nothing."""

import argparse
from pathlib import Path

STATES = ("crashed", "failed", "killed", "finished")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("project", metavar="ENTITY/PROJECT")
    add("--state", nargs="+", choices=STATES, default=["crashed"], help="default: crashed")
    add("--tags", nargs="+", default=[], metavar="TAG", help="only runs that have all of these")
    add("--output", type=Path, default=Path("adopted.yaml"), help="default: adopted.yaml")
    add("--script-url", metavar="URL", help="fetch each run's script from below this address")
    add("--return", dest="score", metavar="METRIC", help="the metric to plot and score")
    add("--step", metavar="METRIC", help="the metric that counts env steps")
    add("--env-key", metavar="KEY", help="the entry of a run's config that names its env")
    add("--model-key", nargs="+", default=[], metavar="KEY", help="the entries that name its model")
    add(
        "--files",
        nargs="+",
        default=[],
        metavar="GLOB",
        help="the files to take from finished runs (default: model files)",
    )


def main(options: argparse.Namespace) -> None:
    from rlgrid.adopt.command import write_study  # W&B's client takes a second to load

    write_study(options)
