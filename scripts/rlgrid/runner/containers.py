"""A trainer's command inside Docker, Podman or Apptainer."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.runner.allocation import Allocation
from rlgrid.runs.run import Run
from rlgrid.runs.trainer import ContainerSpec

APPTAINERS = ("apptainer", "singularity")
LABEL = "rlgrid.attempt"
MARKER = "RLGRID_ATTEMPT"  # the variable that holds an attempt's token


def engine(container: ContainerSpec) -> list[str]:
    if container["engine"]:
        return list(container["engine"])
    # Slurm can neither limit nor stop what a Docker daemon starts.
    order = (
        [*APPTAINERS, "podman"]
        if "SLURM_JOB_ID" in os.environ
        else ["docker", "podman", *APPTAINERS]
    )
    if found := next(filter(shutil.which, order), None):
        return [found]
    raise UserError(
        f"the trainer has a `container`, but this machine has none of {', '.join(order)}"
    )


def engine_of(run: Run) -> list[str]:
    return engine(run.trainer["container"]) if run.trainer["container"] else []


def wrap(
    container: ContainerSpec,
    command: list[str],
    cwd: Path,
    variables: Mapping[str, str],
    mounts: Sequence[Path],
    allocation: Allocation,
) -> list[str]:
    """Folders appear under their own paths, so that every placeholder holds inside too."""
    words = engine(container)
    kind, devices = Path(words[0]).name, ",".join(allocation.gpus)
    if kind in APPTAINERS:  # it shares our environment, processes and devices
        words += ["exec", "--pwd", str(cwd), *["--nv"] * bool(devices)]
        words += (f"--bind={mount}" for mount in mounts)
        return [*words, *(container["args"] or []), container["image"], *command]

    words += ["run", "--rm", "--init", "--network=host", "--ipc=host"]
    words.append(f"--label={LABEL}={variables[MARKER]}")
    words += [f"--workdir={cwd}", *(f"--volume={mount}:{mount}" for mount in mounts)]
    if allocation.cores:
        words.append(f"--cpuset-cpus={','.join(allocation.cores)}")
    if kind == "docker":  # or its files would belong to root
        words.append(f"--user={os.getuid()}:{os.getgid()}")
    if devices:
        cdi = [f"--device=nvidia.com/gpu={device}" for device in devices.split(",")]
        words += [f'--gpus="device={devices}"'] if kind == "docker" else cdi
    words += (f"--env={name}={value}" for name, value in variables.items())
    words += (f"--env={name}" for name in container["secrets"])
    return [*words, *(container["args"] or []), container["image"], *command]


def devices_inside(container: ContainerSpec, devices: list[str]) -> list[str]:
    """Docker and Podman number a container's GPUs from 0."""
    shared = Path(engine(container)[0]).name in APPTAINERS
    return devices if shared else [str(index) for index in range(len(devices))]


def remove_all(engine: Sequence[str], token: str) -> None:
    """A daemon's containers are not our descendants, and outlive a killed client."""
    if not engine or Path(engine[0]).name in APPTAINERS:
        return
    with suppress(OSError, subprocess.SubprocessError):
        listing = [*engine, "ps", "--all", "--quiet", f"--filter=label={LABEL}={token}"]
        if found := subprocess.check_output(listing, text=True, timeout=60).split():
            subprocess.run([*engine, "rm", "--force", *found], capture_output=True, timeout=60)
