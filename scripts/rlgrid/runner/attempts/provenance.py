"""The code, host and software of an attempt. Its variables are left out: they hold secrets."""

import json
import os
import socket
from pathlib import Path
from typing import Any

from rlgrid.runner.software import python_env
from rlgrid.runs.commits import code_version
from rlgrid.runs.run import Run

# The driver passes `code_version` in this variable to a job whose copy of the code has no .git.
CODE_VERSION = "RLGRID_CODE_VERSION"


def provenance(run: Run, root: Path) -> dict[str, Any]:
    container = run.trainer["container"]
    python = python_env.interpreter(run.trainer, root)
    from_driver = os.environ.get(CODE_VERSION)
    commit = run.code or (json.loads(from_driver) if from_driver else code_version(root))
    return {
        "commit": commit["commit"],
        "dirty": commit["dirty"],
        "code": run.code and run.code["snapshot"],
        "host": socket.gethostname(),
        "image": container and container["image"],
        "interpreter": None if container else str(python),
        "packages": {} if container else python_env.packages(python),
    }
