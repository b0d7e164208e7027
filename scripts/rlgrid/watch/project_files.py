"""Listing a project's files, without its environments, its outputs and its masses of data."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

import rlgrid
from rlgrid.runs.file_kinds import PROGRAMS, PROSE

MOST_FILES = 2000  # a folder with more is one entry; so is a tree of twice as many and no program
PACKAGE = Path(rlgrid.__file__).parent
OUR_PACKAGES = {str(PACKAGE), str(PACKAGE.with_name("snakemake_executor_plugin_aws-batch"))}
ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}  # or of a cache
SKIPPED_FOLDERS = {".git", ".snakemake", "__pycache__", "node_modules", "site-packages"}
SKIPPED_FOLDERS |= {".idea", ".vscode", ".ipynb_checkpoints", ".hypothesis"}
OUTPUT_NAMES = {"runs", "logs", "outputs", "multirun", "results", "wandb", "mlruns", "tensorboard"}


def files_below(top: Path) -> list[str]:
    """Return absolute paths. A folder with too many files is one path, which ends in a slash."""
    seen = {str(above) for above in top.resolve().parents}
    return _walk(str(top), seen, is_top=True)


def is_within(path: str | Path, folder: str | Path) -> bool:
    """Return whether `path` is `folder` or lies below it. Quicker than `Path.is_relative_to`."""
    return f"{path}/".startswith(f"{folder}/")


def is_prose(path: str) -> bool:
    """Return whether a file is a document or a log, by its name. An executable `a.out` is not."""
    return path.endswith(PROSE) and not (path.endswith(".out") and os.access(path, os.X_OK))


def _walk(folder: str, seen: set[str], is_top: bool = False) -> list[str]:
    """Return the files below `folder`. `seen` holds the real paths above it, to stop at loops."""
    entries: list[os.DirEntry[str]] = []
    with suppress(OSError), os.scandir(folder) as listing:
        entries = sorted(islice(listing, None if is_top else MOST_FILES + 1), key=os.fspath)
    names = {entry.name for entry in entries}
    real = os.path.realpath(folder)
    is_output = folder.rpartition("/")[2] in OUTPUT_NAMES and "__init__.py" not in names
    if real in seen or real in OUR_PACKAGES:
        return []
    if not is_top and (names & ENVIRONMENT_MARKERS or is_output):
        return []
    if not is_top and len(entries) > MOST_FILES:
        return [f"{folder}/"]
    found = [entry.path for entry in entries if entry.is_file() and not is_prose(entry.path)]
    holds_code = is_top or any(path.endswith(PROGRAMS) for path in found)
    count = len(entries)
    for entry in entries:
        if (
            entry.is_dir()
            and entry.name not in SKIPPED_FOLDERS
            and not entry.name.endswith(".egg-info")
        ):
            below = _walk(entry.path, seen | {real})
            found += below
            count += sum(MOST_FILES if path.endswith("/") else 1 for path in below)
            holds_code = holds_code or any(path.endswith(PROGRAMS) for path in below)
            if count > 2 * MOST_FILES and not holds_code:
                return [f"{folder}/"]
    return found
