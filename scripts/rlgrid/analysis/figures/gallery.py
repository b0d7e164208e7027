"""The report's figures/ folder. A costly figure whose numbers are the same is not drawn again."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import matplotlib as mpl

from rlgrid import analysis
from rlgrid.analysis.figures.canvas import DPI, WIDTH, Canvas
from rlgrid.files import fingerprint, source_digest, writing

CACHE = ".figures"  # Snakemake deletes figures/ before each job
KINDS = ("png", "pdf")


@dataclass(frozen=True)
class Picture:
    name: str
    png: bytes
    caption: str

    @property
    def share(self) -> float:
        """Of the full width. A PNG's header gives its own."""
        return int.from_bytes(self.png[16:20]) / (WIDTH * DPI)


class Gallery:
    def __init__(self, report: Path) -> None:
        self._folder, self._cache = report / "figures", report / CACHE
        self._folder.mkdir(parents=True, exist_ok=True)
        self._used: set[Path] = set()

    def add(self, name: str, caption: str, canvas: Canvas) -> Picture:
        return self._hang(name, caption, canvas.render())

    def add_lazily(
        self, name: str, caption: str, shows: object, draw: Callable[[], Canvas]
    ) -> Picture:
        """`shows` is all that the drawing depends on, and tells it by its `repr`."""
        key = fingerprint(name, shows, source_digest(analysis), mpl.__version__)[:20]
        files = [self._cache / f"{key}.{kind}" for kind in KINDS]
        if not all(map(Path.exists, files)):
            for path, content in zip(files, draw().render(), strict=True):
                with writing(path) as file:
                    file.write(content)
        self._used.update(files)
        return self._hang(name, caption, list(map(Path.read_bytes, files)))

    def drop_unused(self) -> None:
        for path in set(self._cache.glob("*")) - self._used:
            path.unlink()

    def _hang(self, name: str, caption: str, contents: list[bytes]) -> Picture:
        (self._folder / name).parent.mkdir(exist_ok=True)
        for kind, content in zip(KINDS, contents, strict=True):
            (self._folder / f"{name}.{kind}").write_bytes(content)
        return Picture(name, contents[0], caption)
