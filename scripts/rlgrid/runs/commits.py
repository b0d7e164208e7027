"""What git says of the study folder, if it is in a repository."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TypedDict


class Commit(TypedDict):
    commit: str | None
    dirty: bool | None  # whether any tracked file differs from it


def code_version(root: Path) -> Commit:
    lines = _git(root, "status", "--porcelain=v2", "--branch", "-uno") or ["# branch.oid (initial)"]
    if (commit := lines[0].removeprefix("# branch.oid ")) == "(initial)":
        return Commit(commit=None, dirty=None)
    return Commit(commit=commit, dirty=any(not line.startswith("#") for line in lines))


def changed_between(root: Path, first: str, second: str) -> list[str] | None:
    """None if git does not know them."""
    return _git(root, "diff", "--name-only", "--relative", "--end-of-options", first, second, "--")


def last_change(root: Path, commit: str, files: list[str]) -> str | None:
    """The latest commit to have changed the files, if they differ from those of `commit`."""
    if not _git(root, "diff", "--name-only", "--end-of-options", commit, "HEAD", "--", *files):
        return None
    return next(iter(_git(root, "log", "-1", "--format=%H", "--", *files) or []), None)


def branch(root: Path) -> str | None:
    return next(iter(_git(root, "symbolic-ref", "--quiet", "--short", "HEAD") or []), None)


def branches(root: Path) -> list[str]:
    return _git(root, "for-each-ref", "--format=%(refname:short)", "refs/heads") or []


def files_around(root: Path) -> list[str]:
    """Those of its repository that lie outside it, as far as git does not ignore them."""
    names = _git(root, "ls-files", "-zco", "--exclude-standard", "--", ":/", ":!.", end="\0") or []
    return [os.path.normpath(root / name) for name in names if not name.endswith("/")]


def ignored(folder: Path, paths: list[str]) -> set[str]:
    """Of absolute paths in a folder. None outside a repository, or if git ignores all of it."""
    listed = _git(folder, "ls-files", "-zco", "--exclude-standard", ".", ":!results", end="\0")
    # It lists a submodule or a link, and not the files in it.
    holders = {str(folder / name) for name in listed or []}
    unlisted = (path for path in paths if listed and path not in holders)
    return {path for path in unlisted if holders.isdisjoint(map(str, Path(path).parents))}


def _git(root: Path, *arguments: str, end: str = "\n") -> list[str] | None:
    if not any((folder / ".git").exists() for folder in [root, *root.parents]):
        return None
    command = ["git", "--no-optional-locks", *arguments]
    with suppress(OSError, subprocess.CalledProcessError):
        said = subprocess.check_output(command, cwd=root, stderr=subprocess.DEVNULL)
        return os.fsdecode(said).split(end)[:-1]
    return None
