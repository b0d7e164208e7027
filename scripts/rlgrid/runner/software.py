"""Where a trainer's programs come from: rlgrid's own environment, another Python, or conda."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rlgrid.runs.command import fill
from rlgrid.runs.trainer import TrainerSpec


def interpreter(trainer: TrainerSpec, root: Path) -> Path:
    """What `python` means in the trainer's command, whether or not any venv is activated."""
    if trainer["python"]:
        # Not resolved: a venv's python is a link, and only its own path makes it that venv's.
        return root / Path(fill(trainer["python"], {"root": str(root)})).expanduser()
    if trainer["conda"]:  # Snakemake has activated it around the runner
        return Path(os.environ.get("CONDA_PREFIX", ""), "bin", "python")
    return Path(sys.executable)


def search_path(python: Path) -> str:
    return os.pathsep.join([str(python.parent), *os.get_exec_path()])


def packages(python: Path) -> dict[str, str]:
    """The folder names say it all; importlib.metadata would parse a file for each package."""
    if python == Path(sys.executable):
        folders = [Path(entry) for entry in reversed(sys.path)]
    else:
        folders = list(python.parents[1].glob("lib/python*/site-packages"))
    versions = installed_in(folders)
    if python == Path(sys.executable):
        versions["python"] = sys.version.split()[0]
    return dict(sorted(versions.items()))


def installed_in(folders: Iterable[Path]) -> dict[str, str]:
    stems = (stem for folder in folders for stem in _dist_infos(folder))
    return dict(stem.rsplit("-", 1) for stem in stems if "-" in stem)


def _dist_infos(folder: Path) -> list[str]:
    with suppress(OSError):
        names = os.listdir(folder)  # noqa: PTH208 - a Path for each takes ten times as long
        return [name.removesuffix(".dist-info") for name in names if name.endswith(".dist-info")]
    return []
