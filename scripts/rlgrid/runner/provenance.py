"""What code an attempt ran. Never its environment variables: they hold secrets."""

import json
import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlgrid.runner import software
from rlgrid.runs.trainer import TrainerSpec

# A job whose copy of the code has no .git is told `code_version` in this variable.
CODE_VERSION = "RLGRID_CODE_VERSION"


def provenance(trainer: TrainerSpec, root: Path) -> dict[str, Any]:
    container, python = trainer["container"], software.interpreter(trainer, root)
    told = os.environ.get(CODE_VERSION)
    return {
        **(json.loads(told) if told else code_version(root)),
        "host": socket.gethostname(),
        "image": container and container["image"],
        "interpreter": None if container else str(python),
        "packages": {} if container else software.packages(python),
    }


def code_version(root: Path) -> dict[str, Any]:
    """The study folder's commit, and whether any tracked file differs from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    with suppress(OSError, subprocess.CalledProcessError):
        lines = subprocess.check_output(command, cwd=root, stderr=subprocess.DEVNULL).splitlines()
        commit = lines[0].removeprefix(b"# branch.oid ").decode()
        if commit != "(initial)":
            return {"commit": commit, "dirty": any(not line.startswith(b"#") for line in lines)}
    return {"commit": None, "dirty": None}
