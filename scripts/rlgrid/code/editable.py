"""The folders from which a trainer's Python imports code that is not installed for good."""

import ast
import os
import re
import site
from contextlib import suppress
from pathlib import Path

from rlgrid.runs.command import commands, fill, placeholders
from rlgrid.runs.trainer import TrainerSpec
from rlgrid.watch.naming import is_installed
from rlgrid.watch.programs import PYTHON


def import_folders(trainer: TrainerSpec, root: Path) -> list[Path]:
    """Those on PYTHONPATH, and those of editable packages."""
    given = trainer["environ"].get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    names = given.replace("{root}", str(root)).split(os.pathsep)
    for packages in [] if trainer["container"] else _site_packages(trainer, root):
        for file in packages.glob("*.pth"):
            names += file.read_text(errors="replace").splitlines()
        for finder in packages.glob("__editable__*_finder.py"):  # setuptools writes those
            with suppress(ValueError, SyntaxError):
                mapping = re.search(r"(?m)^MAPPING.*?= (\{.*\})", finder.read_text())
                places = ast.literal_eval(mapping[1] if mapping else "{}").values()
                names += (str(Path(place).parent) for place in places)
    paths = dict.fromkeys(Path(os.path.normpath(name)) for name in names if name.startswith("/"))
    return [path for path in paths if path.is_dir() and not is_installed(path, root)]


def _site_packages(trainer: TrainerSpec, root: Path) -> list[Path]:
    pythons = [words[0] for _, words in commands(trainer) if PYTHON.fullmatch(words[0])]
    known = (p for p in [trainer["python"] or "", *pythons] if set(placeholders(p)) <= {"root"})
    paths = [Path(fill(python, {"root": str(root)})).expanduser() for python in known]
    prefixes = [root / ".venv", *((root / path).parents[1] for path in paths if path.parent.name)]
    if trainer["conda"]:
        prefixes.append(root / trainer["conda"].replace("{root}", "."))
        with suppress(OSError):  # conda lists there all that it has made
            made = map(Path, (Path.home() / ".conda/environments.txt").read_text().splitlines())
            prefixes += (prefix for prefix in made if prefix.name == trainer["conda"])
    found = [found for prefix in prefixes for found in prefix.glob("lib/python*/site-packages")]
    ours = [*site.getsitepackages(), site.getusersitepackages()]
    return found + [Path(name) for name in ours if not (trainer["python"] or trainer["conda"])]
