"""Finding a project's files: those below a folder, and those that a command or `code` names."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import rlgrid
from rlgrid.runs.file_kinds import PROGRAMS, PROSE
from rlgrid.watch.site.rlgrid_hook.journal import NOT_SYSTEM, SYSTEM

MOST_FILES = 2000  # a folder with more is one entry; so is a tree of twice as many and no program
PACKAGE = Path(rlgrid.__file__).parent
OUR_PACKAGES = {str(PACKAGE), str(PACKAGE.with_name("snakemake_executor_plugin_aws-batch"))}
ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}  # or of a cache
SKIPPED_FOLDERS = {".git", ".snakemake", "__pycache__", "node_modules", "site-packages"}
SKIPPED_FOLDERS |= {".idea", ".vscode", ".ipynb_checkpoints", ".hypothesis"}
OUTPUT_NAMES = {"runs", "logs", "outputs", "multirun", "results", "wandb", "mlruns", "tensorboard"}
SEPARATOR = r"""[\s:,;='"@<>|&()\[\]{}]"""
LONGEST_WORD, LONGEST_TEXT = 2000, 2**20
SYSTEM_PATH = re.compile(rf"/({SYSTEM.replace(' ', '|')})/")
PYTHON = re.compile(r"(.*/)?(python|pypy)[\d.]*")


def files_below(top: Path) -> list[str]:
    """List files below `top`, but no prose, environments or outputs. A huge folder is `name/`."""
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
        is_skipped = entry.name in SKIPPED_FOLDERS or entry.name.endswith(".egg-info")
        if entry.is_dir() and not is_skipped:
            below = _walk(entry.path, seen | {real})
            found += below
            count += sum(MOST_FILES if path.endswith("/") else 1 for path in below)
            holds_code = holds_code or any(path.endswith(PROGRAMS) for path in below)
            if count > 2 * MOST_FILES and not holds_code:
                return [f"{folder}/"]  # a large tree of data is one entry
    return found


def named_paths(words: Iterable[str], cwd: Path) -> Iterator[Path]:
    """Yield the existing paths in a command's `words`, also within one, as in `--cfg=a.yaml`."""
    for word in (word for word in words if len(word) < LONGEST_WORD):
        ends = [found.start() for found in re.finditer(f"{SEPARATOR}|$", word)]
        done = 0
        for start in [0, *(end + 1 for end in ends)]:
            # A path may hold spaces, so the longest of up to eight parts is taken.
            for end in [end for end in ends if end > start >= done][7::-1]:
                path = os.path.normpath(os.path.join(cwd, word[start:end]))  # noqa: PTH118
                if os.path.exists(path):  # noqa: PTH110 (unlike Path's, it never raises)
                    yield Path(path)
                    done = end
                    break


def is_installed(path: Path, root: Path) -> bool:
    """Return whether a path belongs to the system, or to an environment wherever that lies."""
    if SYSTEM_PATH.match(f"{path}/") and not f"{path}/".startswith((f"{root}/", *NOT_SYSTEM)):
        return True
    prefixes = (above.parent for above in [path, *path.parents] if above.name in ("bin", "lib"))
    is_in_environment = any(
        os.access(top / mark, os.F_OK) for top in prefixes for mark in ENVIRONMENT_MARKERS
    )
    return is_in_environment or "-packages/" in f"{path}/"


def text_of(path: str) -> str:
    with suppress(OSError), Path(path).open(errors="replace") as file:
        return file.read(LONGEST_TEXT)
    return ""


def declared(patterns: list[str], root: Path) -> tuple[set[str], set[str]]:
    """Return the files that a trainer's `code` adds, and globs that would show new ones."""
    files: set[str] = set()
    listings: set[str] = set()
    for pattern in (pattern for pattern in patterns if not pattern.startswith("!")):
        for path in declared_paths(pattern, root):
            below = files_below(path) if path.is_dir() else [str(path)]
            files.update(below)
            if path.is_dir():
                listings.update(f"{Path(file).parent}/*" for file in below)
            elif "*" in Path(pattern).name:
                listings.add(f"{path.parent}/{Path(pattern).name}")
    return files, listings


def declared_paths(pattern: str, root: Path) -> list[Path]:
    path = Path(os.path.normpath(root / pattern))
    if path.exists():
        return [path]
    start = Path("/") if pattern.startswith("/") else root
    return sorted(Path(os.path.normpath(found)) for found in start.glob(pattern.lstrip("/")))
