"""What in a folder may be code. Data, environments and outputs are never looked into."""

import os
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import rlgrid
from rlgrid.runs.snapshot import PROGRAMS, SETTINGS

MOST_ENTRIES = 2000  # a folder with more holds data
LARGEST_SETTINGS = 2**20  # and a larger file is data
HARMLESS = {"", ".md", ".rst", ".txt", ".typed", ".pyi", ".pyc", ".ipynb", ".so", ".png", ".svg"}
OUTPUT_FOLDERS = {
    *("runs", "logs", "outputs", "output", "out", "multirun", "results", "checkpoints"),
    *("wandb", "mlruns", "tensorboard", "videos", "node_modules", "__pycache__"),
}
OUR_PACKAGE = Path(rlgrid.__file__).parent


class Listing(NamedTuple):
    files: dict[Path, str]  # each with the word that names it
    folders: list[Path]
    holds_data: bool
    size: int  # in entries


def listing(folder: Path, most: int | None = MOST_ENTRIES) -> Listing:
    entries: list[os.DirEntry[str]] = []
    with suppress(OSError), os.scandir(folder) as found:
        entries = list(islice(found, most))
    is_environment = any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries)
    if most and (is_environment or len(entries) == most or folder == OUR_PACKAGE):
        return Listing({}, [], True, len(entries))
    files, folders, holds_data = {}, [], False
    for entry in (entry for entry in entries if not entry.name.startswith(".")):
        suffix = os.path.splitext(entry.name)[1]  # noqa: PTH122 (a Path for each is slow)
        if entry.is_dir():
            folders.append(Path(entry))
        elif (suffix in PROGRAMS or suffix in SETTINGS) and is_code(Path(entry)):
            files[Path(entry)] = folder.name if entry.name == "__init__.py" else stem(entry.name)
        else:
            holds_data |= suffix not in HARMLESS
    return Listing(files, folders, holds_data, len(entries))


def stem(name: str) -> str:
    return name.partition(".")[0]


def is_code(path: Path) -> bool:
    with suppress(OSError):
        is_settings = path.suffix in SETTINGS and path.stat().st_size <= LARGEST_SETTINGS
        if path.is_file() and not path.suffix:
            with path.open("rb") as file:
                return file.read(2) == b"#!"
        return path.is_file() and (is_settings or path.suffix in PROGRAMS)
    return False


@lru_cache(maxsize=4096)
def is_installed(path: Path) -> bool:
    """As part of the system or of a Python environment, which may lie in the study folder."""
    prefixes = (f.parent for f in path.parents if f.name in ("bin", "lib", "lib64", "share"))
    marks = (prefix / mark for prefix in prefixes for mark in ("pyvenv.cfg", "conda-meta"))
    is_system = path.parts[1:2] in (("usr",), ("bin",), ("etc",)) and path.parts[2:3] != ("src",)
    return is_system or path.is_relative_to(OUR_PACKAGE) or any(map(Path.exists, marks))
