"""The output of a seed group's process, in the folder of each of its runs."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Self


class SharedLog:
    """Makes all `logs` show what the process writes to the first.

    They are hard links, which survive any kill. Without hard links they are copies.
    """

    def __init__(self, logs: list[Path]) -> None:
        self._written, *others = logs
        self._copies: list[Path] = []
        for log in others:
            self._written.touch()
            try:
                log.hardlink_to(self._written)
            except OSError:
                self._copies.append(log)

    def catch_up(self) -> None:
        """Append the new output to the copies."""
        for path in self._copies:
            with suppress(OSError), self._written.open("rb") as written, path.open("ab") as copy:
                written.seek(copy.tell())
                shutil.copyfileobj(written, copy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.catch_up()
