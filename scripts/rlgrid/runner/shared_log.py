"""The output of one process, in the folder of each run that it trains."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Self


class SharedLog:
    """Hard links, which need no upkeep and survive any kill; or else copies that follow it."""

    def __init__(self, logs: list[Path]) -> None:
        """The process writes to the first."""
        self._written, *others = logs
        self._copies: list[Path] = []
        for log in others:
            self._written.touch()
            try:
                log.hardlink_to(self._written)
            except OSError:
                self._copies.append(log)

    def catch_up(self) -> None:
        for path in self._copies:
            with suppress(OSError), self._written.open("rb") as written, path.open("ab") as copy:
                written.seek(copy.tell())
                shutil.copyfileobj(written, copy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.catch_up()
