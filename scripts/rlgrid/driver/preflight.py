"""Mistakes in a call's targets, options and trainers, caught before anything is queued."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlgrid import UserError, suggest
from rlgrid.backends.base import Backend
from rlgrid.backends.hooks import RUNNER_RULES
from rlgrid.backends.patches.execution import Execution
from rlgrid.runner.processes import launch
from rlgrid.runner.software import conda, containers, python_env
from rlgrid.runs.command import commands, fill, placeholders
from rlgrid.runs.run import Run
from rlgrid.runs.trainer import TrainerSpec
from rlgrid.study import Study
from rlgrid.study.checks import twins
from rlgrid.terminal import console

SCRIPT = re.compile(r"[^-=\s][^=\s]*\.(py|sh|jl|R)")


def check_targets(workflow: Any, targets: set[str]) -> None:
    """Refuse a target that is neither a rule nor a path, with the nearest rule's name."""
    names = [rule.name for rule in workflow.rules]
    for target in targets.difference(names):
        if "/" not in target and not any(rule.is_producer(target) for rule in workflow.rules):
            raise UserError(f"unknown target {target!r}. {suggest(target, names)}")


def check_options(execution: Execution) -> None:
    """Refuse the options of Snakemake that cannot work with our jobs."""
    workflow, kind = execution.workflow, execution.plugin.common_settings
    if kind.touch_exec:
        raise UserError("--touch cannot finish a run: only its trainer can.")
    if workflow.remote_execution_settings.immediate_submit:
        raise UserError("--immediate-submit cannot work: the call must stay to follow its jobs.")
    if not kind.local_exec and RUNNER_RULES & workflow.group_settings.overwrite_groups.keys():
        raise UserError("--groups is for your own rules: a run must be a job that we can follow.")


def check_scripts(study: Study, runs: list[Run], root: Path, evaluated: Sequence[Run] = ()) -> None:
    """Refuse a missing script or `cwd`, or twin models. For `evaluated` runs, check `evaluate`."""
    _check_twins(study, runs)
    for trainer, key, command in _commands(runs, evaluated):
        cwd = _known(trainer["cwd"] or "{work_dir}", root)
        if cwd and cwd.startswith(str(root)) and not Path(cwd).is_dir():
            raise study.source.error([*key[:2], "cwd"], f"{cwd} is no folder")
        for word, path in _scripts(command, root):
            found = Path(cwd or "", path)
            if not trainer["cwd"] and not found.is_absolute():
                raise study.source.error(
                    key,
                    f"the trainer starts in its run's work/ folder, where there is no {word}. "
                    f"Write {{root}}/{word.removeprefix('./')}.",
                )
            if found.is_relative_to(root) and not found.exists():
                raise study.source.error(key, f"{found} does not exist")


def _scripts(command: list[str], root: Path) -> Iterator[tuple[str, str]]:
    """Yield each word of the command that names a script which must exist, with its path."""
    for index, word in enumerate(command):
        is_script = SCRIPT.fullmatch(word) or (index == 0 and "/" in word)
        if not is_script or not (path := _known(word, root)):
            continue
        # A launcher may change the folder, as `uv run --directory {root}` does.
        may_have_moved = any("{root}" in earlier for earlier in command[1:index])
        # Further along in a command, such a name may be a file that the trainer writes.
        is_input = index < 2 or (root / path).exists()
        if word.startswith("{root}") or (is_input and not may_have_moved):
            yield word, path


def check_programs(
    study: Study, runs: list[Run], root: Path, evaluated: Sequence[Run] = ()
) -> None:
    """Refuse trainers whose program, Python, conda or container engine this machine lacks."""
    for trainer, key, command in _commands(runs, evaluated):
        if missing := _missing(trainer, command[0], root):
            name, problem = missing
            raise study.source.error([*key[:2], name] if name else key, problem)


def pull_images(study: Study, runs: list[Run], root: Path, backend: Backend) -> None:
    """Pull Apptainer's images once and here, since many nodes cannot reach a registry."""
    one_for_each_image = {
        run.id if "{" in spec["image"] else run.trainer["name"]: (run, spec)
        for run in runs
        if (spec := run.trainer["container"])
    }
    for run, spec in one_for_each_image.values():
        container = spec | {"engine": containers.engine(spec, backend.container_engines)}
        if not (address := launch.image_of(run, container, root)):
            continue
        if (file := containers.image_file(container, address, root)) and not file.exists():
            console.print(f"Pulling {address} into {file.relative_to(root)}.")
            try:
                containers.pull(container, address, file)
            except UserError as error:
                advice = "Correct the name, log in, or name a .sif file that you made elsewhere."
                key = ["trainers", run.trainer["name"], "container"]
                raise study.source.error(key, f"cannot pull {address}: {error}. {advice}") from None


def _check_twins(study: Study, runs: list[Run]) -> None:
    """Refuse two models that give their trainer the same command, if either is to train."""
    to_train = {(run.env, run.label) for run in runs}
    for pair in twins.twin_pairs(study.all_runs if runs else [], study.tuned_models):
        if any((run.env, run.label) in to_train for run in pair):
            trainer = pair[1].trainer
            key = ["trainers", trainer["name"], "roles" if trainer["roles"] else "command"]
            raise study.source.error(key, twins.explain(*pair))


def _missing(trainer: TrainerSpec, program: str, root: Path) -> tuple[str, str] | None:
    """Return (key, problem) for what the trainer lacks here, or None. Key "" is its command."""
    if container := trainer["container"]:
        if not shutil.which(engine := containers.engine(container)[0]):
            return "container", f"this machine has no {engine}"
        unset = [name for name in container["secrets"] if name not in os.environ]
        return ("container", f"the secret {unset[0]} is not set here") if unset else None
    if spec := conda.conda_spec(trainer, root):
        if "/" in spec and not Path(spec).exists():
            return "conda", f"{spec} does not exist"
        if not shutil.which("conda"):
            return "conda", "this machine has no conda on its PATH"
        try:
            if not spec.endswith((".yaml", ".yml")):  # so the environment must exist already
                conda.variables(trainer, root, [])  # raises if it cannot be activated
        except UserError as error:
            return "conda", " ".join(str(error).split())
        return None
    python = python_env.interpreter(trainer, root)
    if not shutil.which(python):
        return "python", f"{python} is no program. Install the trainer there"
    known = _known(program, root)
    # Skip a program that differs by run, is the Python checked above, or has a PATH of its own.
    if not known or known in ("python", "python3") or "PATH" in trainer["environ"]:
        return None
    relative = "/" in known and not Path(known).is_absolute()
    if relative or shutil.which(known, path=python_env.search_path(python)):
        return None
    if Path(known).is_file():
        return "", f"{known} is not executable"
    return "", f"there is no program {known}"


def _commands(
    runs: list[Run], evaluated: Sequence[Run]
) -> Iterator[tuple[TrainerSpec, list[str], list[str]]]:
    """Yield each trainer's commands, with the trainer and their key in the study file."""
    for name, trainer in {run.trainer["name"]: run.trainer for run in runs}.items():
        for key, command in commands(trainer):
            yield trainer, ["trainers", name, *key], command
    for name, trainer in {run.trainer["name"]: run.trainer for run in evaluated}.items():
        yield trainer, ["trainers", name, "evaluate"], trainer["evaluate"] or []


def _known(template: str, root: Path) -> str | None:
    """Fill in `{root}`, or return None if the text differs from run to run."""
    return None if set(placeholders(template)) - {"root"} else fill(template, {"root": str(root)})
