"""The folders from which a trainer's Python imports code that the user may edit."""

import ast
import os
import re
import site
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlgrid.runs.command import commands, fill, placeholders
from rlgrid.runs.trainer import TrainerSpec
from rlgrid.watch.named_files import is_installed
from rlgrid.watch.programs import PYTHON


def import_folders(trainer: TrainerSpec, root: Path) -> list[Path]:
    """Return the folders on a trainer's PYTHONPATH, and those of its editable packages."""
    given = trainer["environ"].get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    names = given.replace("{root}", str(root)).split(os.pathsep)
    if not trainer["container"]:
        for site_packages in _site_packages(trainer, root):
            names += _editable_installs(site_packages)
    paths = dict.fromkeys(Path(os.path.normpath(name)) for name in names if name.startswith("/"))
    return [path for path in paths if path.is_dir() and not is_installed(path, root)]


def _editable_installs(site_packages: Path) -> Iterator[str]:
    """Yield the lines of its .pth files, and the folders that setuptools' finders point to."""
    for file in site_packages.glob("*.pth"):
        yield from file.read_text(errors="replace").splitlines()
    for finder in site_packages.glob("__editable__*_finder.py"):
        with suppress(ValueError, SyntaxError):
            if mapping := re.search(r"(?m)^MAPPING.*?= (\{.*\})", finder.read_text()):
                yield from (str(Path(p).parent) for p in ast.literal_eval(mapping[1]).values())


def _site_packages(trainer: TrainerSpec, root: Path) -> list[Path]:
    """Return the site-packages of each Python that a trainer may use, without starting any."""
    pythons = [words[0] for _, words in commands(trainer) if PYTHON.fullmatch(words[0])]
    known = (p for p in [trainer["python"] or "", *pythons] if set(placeholders(p)) <= {"root"})
    paths = [Path(fill(python, {"root": str(root)})).expanduser() for python in known]
    prefixes = [root / ".venv", *((root / path).parents[1] for path in paths if path.parent.name)]
    if trainer["conda"]:
        prefixes.append(root / trainer["conda"].replace("{root}", "."))
        with suppress(OSError):  # conda lists there all that it has made
            made = map(Path, (Path.home() / ".conda/environments.txt").read_text().splitlines())
            prefixes += (prefix for prefix in made if prefix.name == trainer["conda"])
    folders = [folder for prefix in prefixes for folder in prefix.glob("lib/python*/site-packages")]
    if not (trainer["python"] or trainer["conda"]):  # it runs in our own Python
        folders += map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    return folders
