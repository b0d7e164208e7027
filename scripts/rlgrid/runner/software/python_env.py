"""A trainer's Python and its packages. It is rlgrid's own, unless `python` or `conda` is set."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rlgrid.runs.command import fill
from rlgrid.runs.trainer import TrainerSpec


def interpreter(trainer: TrainerSpec, root: Path) -> Path:
    """Return what `python` means in the trainer's command, whether or not a venv is activated."""
    if trainer["python"]:
        # Not resolved: a venv's python is a link, and only its own path makes it that venv's.
        return root / Path(fill(trainer["python"], {"root": str(root)})).expanduser()
    if trainer["conda"]:  # Snakemake has activated it around the runner
        return Path(os.environ.get("CONDA_PREFIX", ""), "bin", "python")
    return Path(sys.executable)


def search_path(python: Path) -> str:
    """Return the PATH of a trainer's commands: ours, with the folder of its `python` first."""
    return os.pathsep.join([str(python.parent), *os.get_exec_path()])


def packages(python: Path) -> dict[str, str]:
    if python == Path(sys.executable):
        versions = installed_in(Path(entry) for entry in reversed(sys.path))
        versions["python"] = sys.version.split()[0]
    else:
        versions = installed_in(python.parents[1].glob("lib/python*/site-packages"))
    return dict(sorted(versions.items()))


def installed_in(folders: Iterable[Path]) -> dict[str, str]:
    """Return each package's version, a later folder winning. importlib.metadata is slower."""
    names = []
    for folder in folders:
        with suppress(OSError):
            names += os.listdir(folder)  # noqa: PTH208 - a Path for each takes ten times as long
    stems = (name.removesuffix(".dist-info") for name in names if name.endswith(".dist-info"))
    return dict(stem.rsplit("-", 1) for stem in stems if "-" in stem)
