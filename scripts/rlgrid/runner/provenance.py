"""What code an attempt ran. Never its environment variables: they hold secrets."""

import json
import os
import socket
from pathlib import Path
from typing import Any

from rlgrid.runner import software
from rlgrid.runs.commits import code_version
from rlgrid.runs.run import Run

# A job whose copy of the code has no .git is told `code_version` in this variable.
CODE_VERSION = "RLGRID_CODE_VERSION"


def provenance(run: Run, root: Path) -> dict[str, Any]:
    container, python = run.trainer["container"], software.interpreter(run.trainer, root)
    told, code = os.environ.get(CODE_VERSION), run.code
    commit = code or (json.loads(told) if told else code_version(root))
    return {
        "commit": commit["commit"],
        "dirty": commit["dirty"],
        "code": code and code["snapshot"],
        "host": socket.gethostname(),
        "image": container and container["image"],
        "interpreter": None if container else str(python),
        "packages": {} if container else software.packages(python),
    }
