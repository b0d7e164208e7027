"""What people read in the terminal."""

from rlgrid.terminal.text import console, describe, errors, names, plain_errors, warn_unreachable

__all__ = ["console", "describe", "errors", "names", "plain_errors", "warn_unreachable"]
