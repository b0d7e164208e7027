"""The code that a trainer's interpreter imports, and that is not installed for good."""

import ast
import os
import re
import site
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlgrid.code.folders import is_installed
from rlgrid.runs.command import fill
from rlgrid.runs.trainer import TrainerSpec


class Editable(NamedTuple):
    folders: list[Path]
    # What a name leads to: a console script's module, or a package's folder of another name.
    aliases: dict[str, list[str]]


def editable(trainer: TrainerSpec, root: Path) -> Editable:
    if trainer["container"]:
        return Editable([], {})
    names, aliases = os.environ.get("PYTHONPATH", "").split(os.pathsep), {}
    for packages in _site_packages(trainer, root):
        for file in packages.glob("*.pth"):
            names += file.read_text(errors="replace").splitlines()
        for name, place in _mapped(packages).items():
            names.append(str(place.parent))
            aliases[name] = [place.stem]
        for origin in packages.glob("*.dist-info/direct_url.json"):
            with suppress(OSError):
                is_editable = re.search(r'"editable":\s*true', origin.read_text())
                points = origin.with_name("entry_points.txt").read_text() if is_editable else ""
                for name, module in re.findall(r"(?m)^(\S+) *= *([\w.]+)", points):
                    aliases.setdefault(name, []).extend(module.split("."))
    paths = dict.fromkeys(Path(os.path.normpath(name)) for name in names if name.startswith("/"))
    return Editable([f for f in paths if f.is_dir() and not is_installed(f / "module")], aliases)


def _mapped(packages: Path) -> dict[str, Path]:
    """Where no folder can be put on the path, setuptools writes a finder."""
    places: dict[str, str] = {}
    for finder in packages.glob("__editable__*_finder.py"):
        with suppress(ValueError, SyntaxError):
            mapping = re.search(r"(?m)^MAPPING.*?= (\{.*\})", finder.read_text())
            places |= ast.literal_eval(mapping[1] if mapping else "{}")
    return {name: Path(place) for name, place in places.items()}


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
