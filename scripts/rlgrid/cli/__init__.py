"""The `rlgrid` command, which does everything but train.

`parser.py` lists the subcommands. Each is the module of its name, with a `main(options)`.
They share `common.py`, `selection.py`, `scaffold.py`, `by_hand.py` and `inventory/`.
"""

from rlgrid.cli.parser import main

__all__ = ["main"]
