"""The `rlgrid` command, which does everything but train.

`parser.py` lists the subcommands. Each is the module of its name, with a `main(options)`.
"""

from rlgrid.cli.parser import main

__all__ = ["main"]
