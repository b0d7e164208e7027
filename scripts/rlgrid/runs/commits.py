"""What git says of the study folder, if it is in a repository."""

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


def _git(root: Path, *arguments: str) -> list[str] | None:
    command = ["git", "--no-optional-locks", *arguments]
    with suppress(OSError, subprocess.CalledProcessError):
        said = subprocess.check_output(command, cwd=root, stderr=subprocess.DEVNULL)
        return said.decode(errors="replace").splitlines()
    return None
