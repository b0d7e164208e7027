"""The `rlgrid` command: everything but training. `parser.py` lists its subcommands."""

from rlgrid.cli.parser import main

__all__ = ["main"]
