"""The report's figures/ folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import matplotlib as mpl
import numpy as np

from rlgrid import analysis
from rlgrid.analysis.cache import Cache
from rlgrid.analysis.figures.canvas import DPI, WIDTH, Canvas
from rlgrid.files import fingerprint, source_digest

CACHE = ".figures.npz"  # Snakemake deletes figures/ before each job
FORMATS = ("png", "pdf")


@dataclass(frozen=True)
class Picture:
    """A figure that has been written, for the page to show."""

    name: str
    png: bytes
    caption: str

    @property
    def share(self) -> float:
        """Its width as a share of the full one, read from the PNG's header."""
        return int.from_bytes(self.png[16:20]) / (WIDTH * DPI)


class Gallery:
    """Writes each figure in every format. Call `cache.save()` after the last."""

    def __init__(self, report: Path) -> None:
        self._folder = report / "figures"
        self._folder.mkdir(parents=True, exist_ok=True)
        self.cache = Cache(report / CACHE)

    def add(self, name: str, caption: str, canvas: Canvas) -> Picture:
        return self._write(name, caption, canvas.render())

    def add_cached(
        self, name: str, caption: str, inputs: object, draw: Callable[[], Canvas]
    ) -> Picture:
        """Add a slow figure, drawing it only if the `repr` of its `inputs` has changed."""
        digest = fingerprint(name, inputs, source_digest(analysis), mpl.__version__)
        keys = [f"{digest}.{suffix}" for suffix in FORMATS]
        if not all(key in self.cache for key in keys):
            for key, content in zip(keys, draw().render(), strict=True):
                self.cache[key] = np.frombuffer(content, np.uint8)
        contents = [self.cache[key].tobytes() for key in keys]
        return self._write(name, caption, contents)

    def _write(self, name: str, caption: str, contents: list[bytes]) -> Picture:
        (self._folder / name).parent.mkdir(exist_ok=True)
        for suffix, content in zip(FORMATS, contents, strict=True):
            (self._folder / f"{name}.{suffix}").write_bytes(content)
        return Picture(name, contents[0], caption)
