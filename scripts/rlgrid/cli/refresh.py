"""`rlgrid refresh`: bring a study folder up to date after an upgrade of rlgrid."""

from argparse import Namespace
from pathlib import Path

from rlgrid.cli import scaffold
from rlgrid.terminal import console


def main(_: Namespace) -> None:
    console.print(f"Wrote {', '.join(map(str, scaffold.refresh(Path())))}.")
    if scaffold.OLD_PROFILE.exists():
        console.print(f"Any edits of your own are in {scaffold.OLD_PROFILE}.")
