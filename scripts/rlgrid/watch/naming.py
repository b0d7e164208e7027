"""The files and folders that a command or a trainer's `code` names."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

SEPARATOR = r"""[\s:,;='"@<>|&()\[\]{}]"""
LONGEST_WORD = 2000


def named_paths(words: Iterable[str], cwd: Path) -> Iterator[Path]:
    """Those that exist, whether as a word of their own or as a part of one."""
    for word in (word for word in words if len(word) < LONGEST_WORD):
        ends = [found.start() for found in re.finditer(f"{SEPARATOR}|$", word)]
        done = 0
        for start in [0, *(end + 1 for end in ends)]:
            # A path may hold spaces, so the longest is taken.
            for end in [end for end in ends if end > start >= done][7::-1]:
                path = os.path.normpath(os.path.join(cwd, word[start:end]))  # noqa: PTH118
                if os.path.exists(path):  # noqa: PTH110 (it also answers for any other text)
                    yield Path(path)
                    done = end
                    break


def declared_paths(pattern: str, root: Path) -> list[Path]:
    """What an entry of `code` matches."""
    path = Path(os.path.normpath(root / pattern))
    if path.exists():
        return [path]
    start = Path("/") if pattern.startswith("/") else root
    return sorted(Path(os.path.normpath(found)) for found in start.glob(pattern.lstrip("/")))
