"""What in a folder may be code. Data, environments and outputs are never looked into."""

import ast
import os
import re
import site
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import rlgrid
from rlgrid.code.reading import PROGRAMS, SETTINGS
from rlgrid.runs.command import fill
from rlgrid.runs.trainer import TrainerSpec

MOST_ENTRIES = 2000  # a folder with more holds data
LARGEST_SETTINGS = 2**20  # and a larger file is data
HARMLESS = {"", ".md", ".rst", ".txt", ".typed", ".pyi", ".pyc", ".ipynb", ".so", ".png", ".svg"}
OUTPUT_FOLDERS = {
    *("runs", "logs", "outputs", "output", "out", "multirun", "results", "checkpoints"),
    *("wandb", "mlruns", "tensorboard", "videos", "node_modules", "__pycache__"),
}
OUR_PACKAGE = Path(rlgrid.__file__).parent


class Listing(NamedTuple):
    files: list[Path]
    folders: list[Path]
    holds_data: bool


def listing(folder: Path, most: int | None = MOST_ENTRIES) -> Listing:
    entries: list[os.DirEntry[str]] = []
    with suppress(OSError), os.scandir(folder) as found:
        entries = list(islice(found, most))
    is_environment = any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries)
    if most and (is_environment or len(entries) == most or folder == OUR_PACKAGE):
        return Listing([], [], holds_data=True)
    files, folders, holds_data = [], [], False
    for entry in (entry for entry in entries if not entry.name.startswith(".")):
        suffix = os.path.splitext(entry.name)[1]  # noqa: PTH122 (a Path for each is slow)
        if entry.is_dir():
            folders.append(Path(entry))
        elif (suffix in PROGRAMS or suffix in SETTINGS) and is_code(Path(entry)):
            files.append(Path(entry))
        else:
            holds_data |= suffix not in HARMLESS
    return Listing(files, folders, holds_data)


def is_code(path: Path) -> bool:
    with suppress(OSError):
        is_settings = path.suffix in SETTINGS and path.stat().st_size <= LARGEST_SETTINGS
        return path.is_file() and (is_settings or path.suffix in PROGRAMS)
    return False


def is_installed(path: Path) -> bool:
    """As part of the system or of a Python environment, which may lie in the study folder."""
    marks = (folder / mark for folder in path.parents for mark in ("pyvenv.cfg", "conda-meta"))
    is_system = path.parts[1:2] in (("usr",), ("bin",), ("etc",)) and path.parts[2:3] != ("src",)
    return is_system or path.is_relative_to(OUR_PACKAGE) or any(map(Path.exists, marks))


def editable_folders(trainer: TrainerSpec, root: Path) -> list[Path]:
    """From which the trainer's interpreter imports code that is not installed for good."""
    if trainer["container"]:
        return []
    names = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    for packages in _site_packages(trainer, root):
        for file in packages.glob("*.pth"):
            names += file.read_text(errors="replace").splitlines()
        for finder in packages.glob("__editable__*_finder.py"):  # setuptools' other way
            with suppress(ValueError, SyntaxError):
                mapping = re.search(r"(?m)^MAPPING.*?= (\{.*\})", finder.read_text())
                places = ast.literal_eval(mapping[1] if mapping else "{}").values()
                names += (str(Path(place).parent) for place in places)
    folders = (Path(os.path.normpath(name)) for name in names if name.startswith("/"))
    return [f for f in dict.fromkeys(folders) if f.is_dir() and not is_installed(f / "module")]


def _site_packages(trainer: TrainerSpec, root: Path) -> list[Path]:
    if trainer["python"]:
        python = root / Path(fill(trainer["python"], {"root": str(root)})).expanduser()
        prefixes = [python.parents[1]]
    elif trainer["conda"]:
        prefixes = [root / trainer["conda"].replace("{root}", ".")]
        with suppress(OSError):  # conda lists there all that it has made
            known = map(Path, (Path.home() / ".conda/environments.txt").read_text().splitlines())
            prefixes += (prefix for prefix in known if prefix.name == trainer["conda"])
    else:
        return [Path(name) for name in [*site.getsitepackages(), site.getusersitepackages()]]
    return [found for prefix in prefixes for found in prefix.glob("lib/python*/site-packages")]
