"""`rlgrid schema`: print the study file's JSON Schema."""

from argparse import Namespace

from rlgrid.cli import scaffold


def main(_: Namespace) -> None:
    print(scaffold.schema(), end="")
