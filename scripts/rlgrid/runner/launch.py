"""The exact command, folder and environment with which each of a trainer's processes starts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlgrid.runner import containers, gpus, software
from rlgrid.runner.allocation import Allocation
from rlgrid.runs import hydra
from rlgrid.runs.checkpoints import lacks_checkpoint, newest_checkpoint
from rlgrid.runs.command import PLURALS, Each, fill, param_values, placeholders
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.roles import Member
from rlgrid.runs.run import Run, canonical
from rlgrid.runs.trainer import ContainerSpec
from rlgrid.watch.binding import can_bind, with_binds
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


@dataclass(frozen=True)
class AttemptSetup:
    """What every machine of a run is told about an attempt."""

    run: str
    attempt: int
    token: str
    resumed: bool
    variables: dict[str, str]  # from the trackers
    nodes: int
    chief_and_workers: bool
    address: str  # of the first machine
    port: int  # free there, for the trainer's own use
    role_ports: dict[str, int]  # the same, for each role's torch.distributed


@dataclass(frozen=True)
class Launch:
    command: list[str]
    cwd: Path
    environ: dict[str, str]
    hydra: bool | None = None  # whether it was taken for Hydra's, if that guess shaped the command


def member_launch(
    run: Run,
    folder: RunFolder,
    allocation: Allocation,
    member: Member,
    setup: AttemptSetup,
    others: Sequence[tuple[Run, RunFolder]] = (),
    watch: Watch | None = None,
) -> Launch:
    """`allocation` is the member's own share. `others` are the further seeds that it trains."""
    place = {
        "role": member.role,
        "rank": member.rank,
        "local_rank": member.local_rank,
        "world_size": member.world_size,
        "address": setup.address,
        "port": setup.port,
    }
    variables = {f"RLGRID_{name.upper()}": str(value) for name, value in place.items()}
    variables |= {"RLGRID_GLOBAL_RANK": str(member.global_rank), containers.MARKER: setup.token}
    if run.trainer["roles"] or setup.nodes > 1:
        variables |= {
            name: variables[f"RLGRID_{name}"] for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")
        }
        variables |= {
            "MASTER_ADDR": setup.address,
            "MASTER_PORT": str(setup.role_ports[member.role]),
        }
    if setup.nodes > 1 and not setup.chief_and_workers:
        # Each node is a step of its own, which Slurm would describe as the first node of one.
        count = str(setup.nodes)
        variables |= {
            "SLURM_NODEID": str(member.node),
            "SLURM_NNODES": count,
            "SLURM_JOB_NUM_NODES": count,
        }
    command, everyone = member.spec["command"] + run.parent_args, [(run, folder), *others]
    own = [_own_values(*each) for each in everyone]
    # A machine without the run's disk has no checkpoint, even if the attempt goes on from one.
    if setup.resumed and not lacks_checkpoint(run, folder.work):
        command += run.trainer["resume_args"] or []
        for its_values, (_, its_folder) in zip(own, everyone, strict=True):
            its_values["checkpoint"] = str(newest_checkpoint(run, its_folder.work))
    values = place | _with_plurals(own)
    environ = run.trainer["environ"] | member.spec.get("environ", {})
    run = replace(run, trainer=run.trainer | {"environ": environ})
    return _launch(run, folder, allocation, watch, command, values, variables | setup.variables)


def side_launch(
    run: Run,
    folder: RunFolder,
    watch: Watch | None,
    command: list[str],
    extra_values: Mapping[str, Any],
    token: str,
    allocation: Allocation | None = None,
) -> Launch:
    """For a trained run's other commands, such as `evaluate`, in the same software."""
    place = {
        "role": "trainer",
        "rank": 0,
        "local_rank": 0,
        "world_size": 1,
        "address": "",
        "port": 0,
    }
    values, variables = {**place, **extra_values}, {containers.MARKER: token}
    return _launch(run, folder, allocation or Allocation(), watch, command, values, variables)


def _launch(
    run: Run,
    folder: RunFolder,
    allocation: Allocation,
    watch: Watch | None,
    template: list[str],
    more_values: Mapping[str, Any],
    more_variables: Mapping[str, str],
) -> Launch:
    trainer, container, threads = run.trainer, run.trainer["container"], allocation.request.threads
    devices = (
        containers.devices_inside(container, allocation.gpus) if container else allocation.gpus
    )
    values = {**_values(run, folder), "gpu": ",".join(devices), "threads": threads, **more_values}
    variables = {
        "PYTHONUNBUFFERED": "1",  # output is a sign of life, and must survive a kill
        "RLGRID_ROOT": values["root"],
        "RLGRID_CODE": values["root"],
        "RLGRID_PARENT": "" if "seeds_per_process" in trainer else values["parent"],
        **dict.fromkeys(THREAD_POOLS, str(threads)),
        **gpus.environ(devices),
        **more_variables,
        **{name: fill(text, values) for name, text in trainer["environ"].items()},
    }
    cwd = folder.work / fill(trainer["cwd"] or ".", values)
    scripts = [cwd / fill(word, values) for word in template if word.endswith(".py")]
    command, guess = hydra.command_for(
        template, trainer, values, map(watch.original, scripts) if watch else scripts
    )
    if watch:
        command = watch.starting(command, cwd)
    if container:
        image = containers.image_address(
            container, fill(container["image"], values), cwd, folder.root
        )
        if (file := containers.image_file(container, image, folder.root)) and file.exists():
            image = str(file)
        inside = Launch(command, cwd, variables)
        mounts = _mounts(folder, values["parents"])
        wrapped = _in_container(inside, container | {"image": image}, mounts, allocation, watch)
        return replace(wrapped, hydra=guess)
    python = software.interpreter(trainer, folder.root)
    if trainer["python"] and command[0] in ("python", "python3"):
        command = [str(python), *command[1:]]
    environ = os.environ | {"PATH": software.search_path(python)} | variables
    if watch:
        environ |= watch.variables(environ.get("PYTHONPATH", ""))
        copies = watch.script_copies(command, cwd, always=False)
        if (copies or watch.binds) and can_bind():
            command = with_binds(command, watch.mounted(copies) | watch.binds)
    return Launch(command, cwd, environ, guess)


def _in_container(
    inside: Launch,
    container: ContainerSpec,
    folders: list[Path],
    allocation: Allocation,
    watch: Watch | None,
) -> Launch:
    command, cwd, variables = inside.command, inside.cwd, inside.environ
    mounts = {folder: folder for folder in folders}
    if watch:
        for path, source in (mounts | containers.own_mounts(container)).items():
            watch.note("mount", source, path)
        own_path = variables.get("PYTHONPATH") or containers.python_path(container)
        variables = variables | watch.variables(own_path)
        copies = watch.script_copies(command, cwd, always=True)
        shared = {p: c for p, c in copies.items() if any(map(p.is_relative_to, folders))}
        mounts |= {SITE: SITE} | watch.mounted(shared) | watch.binds
    command = containers.wrap(container, command, cwd, variables, mounts, allocation)
    return Launch(command, cwd, containers.engine_environ(container, variables))


def image_of(run: Run, container: ContainerSpec, root: Path) -> str | None:
    """Its address, unless that depends on the machine or the process."""
    folder = RunFolder(root, run.id)
    values, texts = _values(run, folder), [container["image"], run.trainer["cwd"] or "."]
    if any(name not in values for text in texts for name in placeholders(text)):
        return None
    image, cwd = (fill(text, values) for text in texts)
    return containers.image_address(container, image, folder.work / cwd, root)


def _values(run: Run, folder: RunFolder) -> dict[str, Any]:
    return param_values(run.params) | {
        **_with_plurals([_own_values(run, folder)]),
        "env": run.env,
        "model": run.model,
        "algo": run.algo,
        "steps": run.steps,
        "params": run.params,
        "checkpoint_every": canonical(run.checkpoint_every),
        "root": str(folder.root),
        "run_id": folder.id.rpartition("-")[2],
        "run_json": str(folder.run_json),
        "nodes": run.nodes,
    }


def _own_values(run: Run, folder: RunFolder) -> dict[str, Any]:
    parent = str(folder.root / run.parent["path"]) if run.parent else ""
    return {"seed": run.seed, "work_dir": str(folder.work), "parent": parent}


def _with_plurals(own: list[dict[str, Any]]) -> dict[str, Any]:
    return own[0] | {PLURALS[name]: Each(values[name] for values in own) for name in own[0]}


def _mounts(folder: RunFolder, parents: list[str]) -> list[Path]:
    """results/ may be a link to another disk, and a parent's files may lie anywhere."""
    others = {(folder.root / path).resolve() for path in [RESULTS, *map(Path, parents)]}
    return [folder.root, *sorted(path for path in others if not path.is_relative_to(folder.root))]
