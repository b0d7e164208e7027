"""The files and folders that a command or a trainer's `code` names."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rlgrid.watch.project_files import ENVIRONMENT_MARKERS, files_below
from rlgrid.watch.site.rlgrid_hook.journal import NOT_SYSTEM, SYSTEM

SEPARATOR = r"""[\s:,;='"@<>|&()\[\]{}]"""
LONGEST_WORD, LONGEST_TEXT = 2000, 2**20
SYSTEM_PATH = re.compile(rf"/({SYSTEM.replace(' ', '|')})/")


def named_paths(words: Iterable[str], cwd: Path) -> Iterator[Path]:
    """Yield the existing paths that `words` name, as a whole word or as a part of one."""
    for word in (word for word in words if len(word) < LONGEST_WORD):
        ends = [found.start() for found in re.finditer(f"{SEPARATOR}|$", word)]
        done = 0
        for start in [0, *(end + 1 for end in ends)]:
            # A path may hold spaces, so the longest of up to eight parts is taken.
            for end in [end for end in ends if end > start >= done][7::-1]:
                path = os.path.normpath(os.path.join(cwd, word[start:end]))  # noqa: PTH118
                if os.path.exists(path):  # noqa: PTH110 (it also answers for any other text)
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
    """Return the start of a file, or "" if it cannot be read."""
    with suppress(OSError), Path(path).open(errors="replace") as file:
        return file.read(LONGEST_TEXT)
    return ""


def declared(patterns: list[str], root: Path) -> tuple[set[str], set[str]]:
    """Return the files that a trainer's `code` adds, and the listings that would show new ones."""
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
    """Return the files and folders that an entry of `code` matches."""
    path = Path(os.path.normpath(root / pattern))
    if path.exists():
        return [path]
    start = Path("/") if pattern.startswith("/") else root
    return sorted(Path(os.path.normpath(found)) for found in start.glob(pattern.lstrip("/")))
