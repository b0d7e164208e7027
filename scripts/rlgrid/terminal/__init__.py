"""What the driver and the `rlgrid` command print, and the consoles that they print it on."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.text import Text

from rlgrid import UserError
from rlgrid.files import explain
from rlgrid.terminal.text import describe, names

__all__ = ["console", "describe", "errors", "names", "plain_errors", "warn_unreachable"]


class Terminal(Console):
    """A console that ignores a closed pipe or a full disk, since neither must end a study."""

    def __init__(self, stderr: bool = False) -> None:
        # Names such as ppo[lr=0.1] are not markup, and a path must stay on one line to be copied.
        super().__init__(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=stderr)

    def print(self, *objects: Any, **options: Any) -> None:
        with suppress(OSError):
            super().print(*objects, **options)

    def print_each(self, lines: Iterable[str | Text], style: str | None = None) -> None:
        for line in lines:
            self.print(line, style=style)

    def on_broken_pipe(self) -> None:
        with suppress(SystemExit):
            super().on_broken_pipe()


console = Terminal()
errors = Terminal(stderr=True)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit without a traceback on Ctrl-C, and on an error that the user can fix."""
    try:
        yield
    except (UserError, OSError) as error:
        errors.print(f"Error: {explain(error)}", style="red")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def warn_unreachable(problem: Exception | str) -> None:
    errors.print(f"{problem} Runs with jobs there may be further along.", style="yellow")
