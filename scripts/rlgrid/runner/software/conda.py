"""A trainer's conda environment, for a command that Snakemake does not start."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from rlgrid import UserError
from rlgrid.runs.records import Attempt
from rlgrid.runs.trainer import TrainerSpec

# As Snakemake activates it.
ACTIVATE = 'source "$(conda info --base)/bin/activate" "$1" >&2 && exec "$2" -I -c "$3"'
PRINT_VARIABLES = "import json, os; print(json.dumps(dict(os.environ)))"


def conda_spec(trainer: TrainerSpec, root: Path) -> str | None:
    """Return the environment's name or absolute path. Snakemake misplaces a relative one."""
    spec: str | None = trainer["conda"]
    if spec and (spec.endswith((".yaml", ".yml")) or "/" in spec):
        return str(root / spec.replace("{root}", "."))
    return spec


def variables(trainer: TrainerSpec, root: Path, attempts: Iterable[Attempt]) -> dict[str, str]:
    """Return the variables of the activated environment, or {} for a trainer without `conda`.

    The interpreters of earlier `attempts` show where a `--conda-prefix` has put it.
    """
    if not (spec := conda_spec(trainer, root)):
        return {}
    if not shutil.which("conda"):
        raise UserError(f"trainers.{trainer['name']}.conda: this machine has no conda on its PATH")
    if spec.endswith((".yaml", ".yml")):
        prefixes = [root / os.environ.get("SNAKEMAKE_CONDA_PREFIX", ".snakemake/conda")]
        pythons = filter(None, (attempt.provenance.get("interpreter") for attempt in attempts))
        prefixes += (Path(python).parent.parent.parent for python in pythons)
        spec = str(_find_built(Path(spec), tuple(prefixes)))
    return _activated_variables(spec)


@cache
def _find_built(file: Path, prefixes: tuple[Path, ...]) -> Path:
    """Return the environment that Snakemake built from `file`, by the copy it keeps beside it."""
    for prefix in prefixes:
        for mark in prefix.glob("*.env_setup_done"):
            copy = mark.with_suffix(".yaml")
            if copy.is_file() and copy.read_bytes() == file.read_bytes():
                return mark.with_suffix("")
    raise UserError(
        f"The conda environment of {file} is not built. `snakemake --conda-create-envs-only` "
        "builds it. If you use a --conda-prefix, set SNAKEMAKE_CONDA_PREFIX to it."
    )


@cache
def _activated_variables(address: str) -> dict[str, str]:
    command = ["bash", "-c", ACTIVATE, "bash", address, sys.executable, PRINT_VARIABLES]
    answer = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if answer.returncode:
        raise UserError(f"conda cannot activate {address}: {answer.stderr.strip()}")
    found: dict[str, str] = json.loads(answer.stdout)
    return {name: value for name, value in found.items() if name not in ("_", "SHLVL", "PWD")}
