"""The exact command, folder and environment with which each of a trainer's processes starts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlgrid.runner.devices import gpus
from rlgrid.runner.devices.allocation import Allocation
from rlgrid.runner.software import containers, python_env
from rlgrid.runs import hydra
from rlgrid.runs.checkpoints import lacks_checkpoint, newest_checkpoint
from rlgrid.runs.command import PLURALS, PerSeed, fill, param_values, placeholders
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.roles import Member
from rlgrid.runs.run import Run, canonical
from rlgrid.runs.trainer import ContainerSpec, TrainerSpec
from rlgrid.watch.bind_mounts import can_bind, with_binds
from rlgrid.watch.watch import SITE, Watch

THREAD_POOLS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
# The placeholders of a process's position in its run, for a command that runs by itself.
SINGLE_PROCESS = {
    "role": "trainer",
    "rank": 0,
    "local_rank": 0,
    "world_size": 1,
    "address": "",
    "port": 0,
}


@dataclass(frozen=True)
class AttemptSetup:
    """What every machine of a run is told about an attempt."""

    run: str  # its id
    attempt: int  # its number
    token: str
    resumed: bool
    variables: dict[str, str]  # from the trackers
    nodes: int
    chief_and_workers: bool  # whether TF_CONFIG names the machines
    address: str  # of the first machine
    port: int  # free there, for the trainer's own use
    role_ports: dict[str, int]  # the same, for each role's torch.distributed


@dataclass(frozen=True)
class Launch:
    command: list[str]
    cwd: Path
    environ: dict[str, str]
    hydra: bool | None = None  # the guess whether the trainer uses Hydra, if it shaped the command


def member_launch(
    run: Run,
    folder: RunFolder,
    allocation: Allocation,
    member: Member,
    setup: AttemptSetup,
    other_seeds: Sequence[tuple[Run, RunFolder]] = (),
    watch: Watch | None = None,
) -> Launch:
    """Return how `member`, one of a run's training processes, starts with its own `allocation`."""
    position = {
        "role": member.role,
        "rank": member.rank,
        "local_rank": member.local_rank,
        "world_size": member.world_size,
        "address": setup.address,
        "port": setup.port,
    }
    variables = {f"RLGRID_{name.upper()}": str(value) for name, value in position.items()}
    variables |= {"RLGRID_GLOBAL_RANK": str(member.global_rank), containers.MARKER: setup.token}
    variables |= _distributed_variables(run, member, setup) | setup.variables

    command = member.spec["command"] + run.parent_args
    group = [(run, folder), *other_seeds]
    per_seed = [_seed_values(*seed) for seed in group]
    # A machine without the run's disk has no checkpoint, even if the attempt goes on from one.
    if setup.resumed and not lacks_checkpoint(run, folder.work):
        command += run.trainer["resume_args"] or []
        for seed_values, (_, seed_folder) in zip(per_seed, group, strict=True):
            seed_values["checkpoint"] = str(newest_checkpoint(run, seed_folder.work))
    values = position | _with_plurals(per_seed)
    environ = run.trainer["environ"] | member.spec.get("environ", {})
    run = replace(run, trainer=run.trainer | {"environ": environ})
    return _launch(run, folder, allocation, watch, command, values, variables)


def _distributed_variables(run: Run, member: Member, setup: AttemptSetup) -> dict[str, str]:
    """Return the variables of torch.distributed and Slurm, for a run with roles or nodes."""
    if not run.trainer["roles"] and setup.nodes <= 1:
        return {}
    values = {
        "RANK": member.rank,
        "LOCAL_RANK": member.local_rank,
        "WORLD_SIZE": member.world_size,
        "MASTER_ADDR": setup.address,
        "MASTER_PORT": setup.role_ports[member.role],
    }
    if setup.nodes > 1 and not setup.chief_and_workers:
        # Each node is a step of its own, which Slurm would describe as the first node of one.
        values["SLURM_NODEID"] = member.node
        values["SLURM_NNODES"] = values["SLURM_JOB_NUM_NODES"] = setup.nodes
    return {name: str(value) for name, value in values.items()}


def auxiliary_launch(
    run: Run,
    folder: RunFolder,
    watch: Watch | None,
    command: list[str],
    extra_values: Mapping[str, Any],
    token: str,
    allocation: Allocation | None = None,
) -> Launch:
    """Return how `evaluate`, `video` or a checkup's command starts in a trainer's software."""
    values = {**SINGLE_PROCESS, **extra_values}
    variables = {containers.MARKER: token}
    return _launch(run, folder, allocation or Allocation(), watch, command, values, variables)


def _launch(
    run: Run,
    folder: RunFolder,
    allocation: Allocation,
    watch: Watch | None,
    template: list[str],
    extra_values: Mapping[str, Any],
    extra_variables: Mapping[str, str],
) -> Launch:
    """Fill in a command's placeholders, and put it into the trainer's container or Python."""
    trainer = run.trainer
    container = trainer["container"]
    threads = allocation.request.threads
    devices = allocation.gpus
    if container:
        devices = containers.devices_inside(container, devices)
    values = _run_values(run, folder)
    values |= {"gpu": ",".join(devices), "threads": threads, **extra_values}
    variables = {
        "PYTHONUNBUFFERED": "1",  # output is a sign of life, and must survive a kill
        "RLGRID_ROOT": values["root"],
        "RLGRID_CODE": values["root"],
        "RLGRID_PARENT": "" if "seeds_per_process" in trainer else values["parent"],
        **dict.fromkeys(THREAD_POOLS, str(threads)),
        **gpus.environ(devices),
        **extra_variables,
        **{name: fill(text, values) for name, text in trainer["environ"].items()},
    }
    cwd = folder.work / fill(trainer["cwd"] or ".", values)
    scripts = [cwd / fill(word, values) for word in template if word.endswith(".py")]
    command, hydra_guess = hydra.command_for(
        template, trainer, values, map(watch.copy_or_file, scripts) if watch else scripts
    )
    if watch:
        command = watch.prepare_command(command, cwd)
    bare = Launch(command, cwd, variables, hydra_guess)
    if not container:
        return _on_host(bare, trainer, folder.root, watch)
    image = containers.image_address(container, fill(container["image"], values), cwd, folder.root)
    pulled = containers.image_file(container, image, folder.root)
    if pulled and pulled.exists():
        image = str(pulled)
    folders = _folders_to_mount(folder, values["parents"])
    return _in_container(bare, container | {"image": image}, folders, allocation, watch)


def _on_host(bare: Launch, trainer: TrainerSpec, root: Path, watch: Watch | None) -> Launch:
    """Complete a launch without a container: add the trainer's Python and our own variables."""
    command = bare.command
    python = python_env.interpreter(trainer, root)
    if trainer["python"] and command[0] in ("python", "python3"):
        command = [str(python), *command[1:]]
    environ = os.environ | {"PATH": python_env.search_path(python)} | bare.environ
    if watch:
        environ |= watch.variables(environ.get("PYTHONPATH", ""))
        copies = watch.script_copies(command, bare.cwd, always=False)
        if (copies or watch.binds) and can_bind():
            command = with_binds(command, watch.copies_to_mount(copies) | watch.binds)
    return replace(bare, command=command, environ=environ)


def _in_container(
    bare: Launch,
    container: ContainerSpec,
    folders: list[Path],
    allocation: Allocation,
    watch: Watch | None,
) -> Launch:
    """Wrap a launch in the engine's command, with `folders` mounted under their own paths."""
    command, cwd, variables = bare.command, bare.cwd, bare.environ
    mounts = {folder: folder for folder in folders}
    if watch:
        for path, source in (mounts | containers.own_mounts(container)).items():
            watch.note("mount", source, path)
        own_path = variables.get("PYTHONPATH") or containers.python_path(container)
        variables = variables | watch.variables(own_path)
        copies = watch.script_copies(command, cwd, always=True)
        shared = {p: c for p, c in copies.items() if any(map(p.is_relative_to, folders))}
        mounts |= {SITE: SITE} | watch.copies_to_mount(shared) | watch.binds
    command = containers.wrap(container, command, cwd, variables, mounts, allocation)
    return replace(bare, command=command, environ=containers.engine_environ(container, variables))


def image_of(run: Run, container: ContainerSpec, root: Path) -> str | None:
    """Return the image's address, to pull it ahead of the job. None if only the job can tell."""
    folder = RunFolder(root, run.id)
    values = _run_values(run, folder)
    texts = [container["image"], run.trainer["cwd"] or "."]
    if any(name not in values for text in texts for name in placeholders(text)):
        return None
    image, cwd = (fill(text, values) for text in texts)
    return containers.image_address(container, image, folder.work / cwd, root)


def _run_values(run: Run, folder: RunFolder) -> dict[str, Any]:
    """Return the values of the placeholders that are the same for all of a run's processes."""
    return param_values(run.params) | {
        **_with_plurals([_seed_values(run, folder)]),
        "env": run.env,
        "model": run.model,
        "algo": run.algo,
        "steps": run.steps,
        "iterations": run.iterations,
        "params": run.params,
        "checkpoint_every": canonical(run.checkpoint_every),
        "root": str(folder.root),
        "run_id": folder.id.rpartition("-")[2],
        "run_json": str(folder.run_json),
        "nodes": run.nodes,
    }


def _seed_values(run: Run, folder: RunFolder) -> dict[str, Any]:
    """Return the values of the placeholders that differ within a seed group."""
    parent = str(folder.root / run.parent["path"]) if run.parent else ""
    return {"seed": run.seed, "work_dir": str(folder.work), "parent": parent}


def _with_plurals(per_seed: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the first seed's values, with those of all seeds as `{seeds}` and the like."""
    first = per_seed[0]
    return first | {PLURALS[name]: PerSeed(values[name] for values in per_seed) for name in first}


def _folders_to_mount(folder: RunFolder, parents: list[str]) -> list[Path]:
    """Return the study folder, and results/ and the parents' files where they lie outside it."""
    others = {(folder.root / path).resolve() for path in [RESULTS, *map(Path, parents)]}
    return [folder.root, *sorted(path for path in others if not path.is_relative_to(folder.root))]
