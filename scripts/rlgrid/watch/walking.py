"""Listing a project's files, without its environments, its outputs and its masses of data."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

import rlgrid
from rlgrid.runs.file_kinds import PROGRAMS, PROSE

MOST_FILES = 2000  # a folder with more is one entry; so is a tree of twice as many and no program
PACKAGE = Path(rlgrid.__file__).parent
OURS = {str(PACKAGE), str(PACKAGE.with_name("snakemake_executor_plugin_aws-batch"))}
SOFTWARE = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}  # what such a folder holds
NEVER = {".git", ".snakemake", "__pycache__", "node_modules", "site-packages"}
NEVER |= {".idea", ".vscode", ".ipynb_checkpoints", ".hypothesis"}
OUTPUTS = {"runs", "logs", "outputs", "multirun", "results", "wandb", "mlruns", "tensorboard"}


def files_below(top: Path) -> list[str]:
    """Absolute paths. That of a folder with too many files ends in a slash."""
    seen = {str(above) for above in top.resolve().parents}
    return _walk(str(top), seen, is_top=True)


def is_prose(path: str) -> bool:
    """`a.out` is none."""
    return path.endswith(PROSE) and not (path.endswith(".out") and os.access(path, os.X_OK))


def _walk(folder: str, seen: set[str], is_top: bool = False) -> list[str]:
    entries: list[os.DirEntry[str]] = []
    with suppress(OSError), os.scandir(folder) as listing:
        entries = sorted(islice(listing, None if is_top else MOST_FILES + 1), key=os.fspath)
    names, real = {entry.name for entry in entries}, os.path.realpath(folder)
    is_output = folder.rpartition("/")[2] in OUTPUTS and "__init__.py" not in names
    if real in seen or real in OURS or (not is_top and (names & SOFTWARE or is_output)):
        return []
    if not is_top and len(entries) > MOST_FILES:
        return [f"{folder}/"]
    found = [entry.path for entry in entries if entry.is_file() and not is_prose(entry.path)]
    holds_code, count = is_top or any(path.endswith(PROGRAMS) for path in found), len(entries)
    for entry in entries:
        if entry.is_dir() and entry.name not in NEVER and not entry.name.endswith(".egg-info"):
            found += (below := _walk(entry.path, seen | {real}))
            count += sum(MOST_FILES if path.endswith("/") else 1 for path in below)
            holds_code = holds_code or any(path.endswith(PROGRAMS) for path in below)
            if count > 2 * MOST_FILES and not holds_code:
                return [f"{folder}/"]
    return found
