"""What git says of the study folder, if it is in a repository."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

USER = r"^user\.(name|email)$"


class Commit(TypedDict):
    commit: str | None
    dirty: bool | None  # whether any tracked file differs from it


def head_commit(root: Path) -> Commit:
    """Return the commit that is checked out. Both fields are None if there is none."""
    lines = _git(root, "status", "--porcelain=v2", "--branch", "-uno") or []
    commit = lines[0].removeprefix("# branch.oid ") if lines else None
    if commit in (None, "(initial)"):
        return Commit(commit=None, dirty=None)
    return Commit(commit=commit, dirty=any(not line.startswith("#") for line in lines))


def changed_between(root: Path, first: str, second: str) -> list[str] | None:
    """Return the files that differ between two commits, or None if git does not know them."""
    return _git(root, "diff", "--name-only", "--relative", "--end-of-options", first, second, "--")


def last_change(root: Path, commit: str, files: list[str]) -> str | None:
    """Return the latest commit that changed the files; None if they are still as in `commit`."""
    if not _git(root, "diff", "--name-only", "--end-of-options", commit, "HEAD", "--", *files):
        return None
    return _first_line(_git(root, "log", "-1", "--format=%H", "--", *files))


def branch(root: Path) -> str | None:
    return _first_line(_git(root, "symbolic-ref", "--quiet", "--short", "HEAD"))


def branches(root: Path) -> list[str]:
    return _git(root, "for-each-ref", "--format=%(refname:short)", "refs/heads") or []


def remotes(root: Path) -> list[str]:
    lines = _git(root, "config", "--get-regexp", r"^remote\..*url$") or []
    return [line.partition(" ")[2] for line in lines]


def people(root: Path, commits: Iterable[str]) -> set[str]:
    """Return the names and e-mail addresses of git's user, and of these commits' authors."""
    user = _run_git(root, "config", "--get-regexp", USER)  # which is set outside a repository too
    found = [line.partition(" ")[2] for line in user or []]
    known = ["--ignore-missing", "--no-walk", "--end-of-options", *sorted(commits), "HEAD"]
    return {*found, *(_git(root, "log", "--format=%an%n%ae", *known) or [])} - {""}


def unknown(root: Path, commits: set[str]) -> set[str]:
    """Return those of the commits that the folder's repository lacks."""
    arguments = ["--ignore-missing", "--no-walk", "--end-of-options", *sorted(commits)]
    return commits - set((commits and _git(root, "rev-list", *arguments)) or [])


def files_around(root: Path) -> list[str]:
    """Return the files of the study folder's repository that lie outside it, unless ignored."""
    names = _git(root, "ls-files", "-zco", "--exclude-standard", "--", ":/", ":!.", end="\0") or []
    return [os.path.normpath(root / name) for name in names if not name.endswith("/")]


def ignored(folder: Path, paths: list[str]) -> set[str]:
    """Return those absolute `paths` that git ignores. If it lists no file here, return none."""
    names = _git(folder, "ls-files", "-zco", "--exclude-standard", ".", ":!results", end="\0")
    if not names:
        return set()
    listed = {str(folder / name) for name in names}
    unlisted = (path for path in paths if path not in listed)
    # Git lists a submodule or a link, and not the files in it.
    return {path for path in unlisted if listed.isdisjoint(map(str, Path(path).parents))}


def would_ignore(folder: Path, names: list[str]) -> list[str]:
    """Return those of the untracked files in `folder` that a rule of git ignores."""
    return _git(folder, "check-ignore", "--", *names) or []


def _first_line(lines: list[str] | None) -> str | None:
    return lines[0] if lines else None


def _git(root: Path, *arguments: str, end: str = "\n") -> list[str] | None:
    """Return the lines that git prints, or None outside a repository or if git fails."""
    if not any((folder / ".git").exists() for folder in [root, *root.parents]):
        return None
    return _run_git(root, *arguments, end=end)


def _run_git(root: Path, *arguments: str, end: str = "\n") -> list[str] | None:
    command = ["git", "--no-optional-locks", *arguments]
    with suppress(OSError, subprocess.CalledProcessError):
        output = subprocess.check_output(command, cwd=root, stderr=subprocess.DEVNULL)
        return os.fsdecode(output).split(end)[:-1]
    return None
