"""A trainer's command inside Docker, Podman or Apptainer."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from rlgrid import UserError
from rlgrid.files import fingerprint, last_lines, replacing
from rlgrid.runner.devices import gpus
from rlgrid.runner.devices.allocation import Allocation
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run
from rlgrid.runs.trainer import ContainerSpec

APPTAINERS = ("apptainer", "singularity")
UNDER_SLURM = (*APPTAINERS, "podman")  # Slurm cannot limit or stop what Docker's daemon starts
LABEL = "rlgrid.attempt"
MARKER = "RLGRID_ATTEMPT"  # the variable that holds an attempt's token
IMAGE_FILE = re.compile(r"[./~].*|.*\.(sif|simg|img|sqsh|sqfs)")
IMAGE_URL = re.compile(r"[\w-]+://|(docker-daemon|docker-archive|oci|oci-archive):")
# The flags in a container's `args` that also apply to a pull. Options take a value.
PULL_OPTIONS = ("--authfile", "--cert-dir", "--creds", "--platform")
PULL_SWITCHES = ("--disable-cache", "--no-https", "--tls-verify")
USER_MAPS = ("--userns", "--uidmap")
# Passed into containers: the image may have no name for our user id, and W&B would otherwise
# log to its public server.
INHERITED = ("USER", "WANDB_BASE_URL")
MOUNT = re.compile(r"(?:^|[=,])(/[^:,]*)(?:(?::|,(?:target|dst|destination)=)(/[^:,]*))?")


def engine(container: ContainerSpec, order: Sequence[str] = ()) -> list[str]:
    """Return a command such as ["docker"]: the study's `engine`, or `order`'s first installed."""
    if container["engine"]:
        return list(container["engine"])
    if not order:
        order = UNDER_SLURM if "SLURM_JOB_ID" in os.environ else ("docker", "podman", *APPTAINERS)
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
    mounts: Mapping[Path, Path],
    allocation: Allocation,
) -> list[str]:
    """Return `command` as run in the container. `mounts` maps paths inside to those outside."""
    words = engine(container)
    kind = Path(words[0]).name
    if kind in APPTAINERS:  # it shares our environment, processes and devices
        words += ["exec", "--pwd", str(cwd), *_gpu_flags(kind, allocation.gpus)]
        words += (f"--bind={source}:{path}" for path, source in mounts.items())
        return [*words, *(container["args"] or []), container["image"], *command]

    words += ["run", "--rm", "--init", "--network=host", "--ipc=host"]
    words.append(f"--label={LABEL}={variables[MARKER]}")
    words += [f"--workdir={cwd}", *(f"--volume={source}:{path}" for path, source in mounts.items())]
    is_rootless = _is_rootless(container)
    # By default, systemd does not let a user's own containers set their cores.
    if allocation.cores and not is_rootless:
        words.append(f"--cpuset-cpus={','.join(allocation.cores)}")
    # Run as our user, who alone can write to the run's folder. In a rootless engine that is root.
    maps_users = any(word.startswith(USER_MAPS) for word in container["args"] or [])
    if kind == "docker" or (kind == "podman" and not maps_users):
        user = "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}"
        words += ["--userns=host", f"--user={user}"]
    words += _gpu_flags(kind, allocation.gpus)
    words += (f"--env={name}={value}" for name, value in variables.items())
    inherited = [name for name in INHERITED if name in os.environ and name not in variables]
    words += (f"--env={name}" for name in [*inherited, *container["secrets"]])
    return [*words, *(container["args"] or []), container["image"], *command]


def own_mounts(container: ContainerSpec) -> dict[Path, Path]:
    """Return the mounts that `args` or the engine add, from the path inside to its source."""
    found = {Path.home(): Path.home()} if _is_apptainer(container) else {}
    for word in container["args"] or []:
        for source, path in MOUNT.findall(word):
            found[Path(path or source)] = Path(source)
    return found


def python_path(container: ContainerSpec) -> str:
    """Return the image's own PYTHONPATH, which ours would otherwise replace."""
    words, image = engine(container), container["image"]
    if _is_apptainer(container):
        return _output([*words, "exec", image, "/bin/sh", "-c", 'printf %s "$PYTHONPATH"'])
    inspect = [*words, "image", "inspect", "--format={{json .Config.Env}}", image]
    answer = _output(inspect)
    if not answer and "--pull=never" not in (container["args"] or []):
        _output([*words, "pull", *_pull_flags(container), image])
        answer = _output(inspect)
    lines = json.loads(answer or "null") or []
    return str(dict(line.partition("=")[::2] for line in lines).get("PYTHONPATH", ""))


def _output(command: list[str]) -> str:
    """Return the command's output, or "" if it fails. The trainer's start will then say why."""
    with suppress(OSError, subprocess.SubprocessError):
        nothing = subprocess.DEVNULL
        return subprocess.check_output(command, text=True, stdin=nothing, stderr=nothing)
    return ""


def pull(container: ContainerSpec, address: str, file: Path) -> None:
    """Have Apptainer pull the image at `address` into `file`, which `image_file` has named."""
    with replacing(file) as draft:
        command = [*engine(container), "pull", *_pull_flags(container), str(draft), address]
        answer = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if answer.returncode:
            error = " ".join(answer.stderr.rpartition("FATAL:")[2].split())
            raise UserError(error or f"it exited with code {answer.returncode}")


def last_output(log: Path, count: int) -> list[str]:
    """Return the last lines of a command's log, without Docker's pointer to its help."""
    lines = last_lines(log, count + 1)
    return [line for line in lines if "'docker run --help'" not in line][-count:]


def _pull_flags(container: ContainerSpec) -> list[str]:
    return [
        word
        for before, word in pairwise(["", *(container["args"] or [])])
        if before in PULL_OPTIONS or word.partition("=")[0] in PULL_OPTIONS + PULL_SWITCHES
    ]


def image_file(container: ContainerSpec, address: str, root: Path) -> Path | None:
    """Return the file that spares each Apptainer job the pull of a remote image, or None."""
    if not _is_apptainer(container) or not re.match(r"[\w-]+://", address):
        return None
    name = re.split("[:@]", address.rpartition("/")[2])[0]
    return root / RESULTS / "images" / f"{name}-{fingerprint(address)[:12]}.sif"


def image_address(container: ContainerSpec, image: str, cwd: Path, root: Path) -> str:
    """Return `image` as the engine needs it: for Apptainer, `ubuntu` is `docker://ubuntu`.

    Its image files are sought in `cwd`, where the trainer starts, then in the study folder `root`.
    """
    if not _is_apptainer(container) or IMAGE_URL.match(image):
        return image
    if (cwd / image).exists():
        return str(cwd / image)
    if IMAGE_FILE.fullmatch(image) or (root / image / ".singularity.d").exists():
        return str(root / Path(image).expanduser())
    return f"docker://{image}"


def engine_environ(container: ContainerSpec, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the environment in which the engine's command starts.

    Apptainer takes `variables` from there. They override the image's only with its prefix, and
    reach the trainer unexpanded only with NO_EVAL.
    """
    if (kind := _kind(container)) not in APPTAINERS:
        return dict(os.environ)
    prefix = kind.upper()
    forced = {f"{prefix}ENV_{k}": v for k, v in variables.items() if not k.startswith(prefix)}
    return {**os.environ, f"{prefix}_NO_EVAL": "1", **forced, **variables}


def devices_inside(container: ContainerSpec, devices: list[str]) -> list[str]:
    """Return the devices' names in the container. Docker and Podman number NVIDIA's from 0."""
    if _is_apptainer(container) or gpus.device_variable() != gpus.NVIDIA:
        return devices
    return [str(index) for index in range(len(devices))]


def is_client(engine: Sequence[str]) -> bool:
    """Return whether the engine's containers outlive its command, as with Docker and Podman."""
    return bool(engine) and Path(engine[0]).name not in APPTAINERS


def remove_all(engine: Sequence[str], token: str) -> None:
    """Remove an attempt's Docker or Podman containers, which killing the client does not end."""
    if not is_client(engine):
        return
    with suppress(OSError, subprocess.SubprocessError):
        listing = [*engine, "ps", "--all", "--quiet", f"--filter=label={LABEL}={token}"]
        if found := subprocess.check_output(listing, text=True, timeout=60).split():
            subprocess.run([*engine, "rm", "--force", *found], capture_output=True, timeout=60)


def _kind(container: ContainerSpec) -> str:
    return Path(engine(container)[0]).name


def _is_apptainer(container: ContainerSpec) -> bool:
    return _kind(container) in APPTAINERS


def _is_rootless(container: ContainerSpec) -> bool:
    if os.getuid() == 0:
        return False
    if (kind := _kind(container)) != "docker":
        return kind == "podman"
    # The second pattern is for Podman, which some systems install under Docker's name.
    info = _output([*engine(container), "info", "--format={{json .}}"])
    return bool(re.search(r'"name=rootless"|"rootless": *true', info))


def _gpu_flags(kind: str, devices: list[str]) -> list[str]:
    if not devices:
        return []
    make = gpus.device_variable()
    if kind in APPTAINERS:
        return {gpus.NVIDIA: ["--nv"], gpus.AMD: ["--rocm"], gpus.INTEL: []}[make]
    if make == gpus.AMD:
        return ["--device=/dev/dri", "--device=/dev/kfd"]
    if make == gpus.INTEL:
        return ["--device=/dev/dri"]
    # A job's cgroup numbers its GPUs from 0, whereas Docker and Podman use the host's numbers.
    uuids = [gpu.uuid for gpu in gpus.identify(devices)]
    if kind == "docker":
        return [f'--gpus="device={",".join(uuids)}"']
    return [f"--device=nvidia.com/gpu={uuid}" for uuid in uuids]
