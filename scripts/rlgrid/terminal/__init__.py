"""What the driver prints. The `rlgrid` command prints some of it too."""

from rlgrid.terminal.output import console, errors, plain_errors, warn_unreachable
from rlgrid.terminal.text import describe, names

__all__ = ["console", "describe", "errors", "names", "plain_errors", "warn_unreachable"]
