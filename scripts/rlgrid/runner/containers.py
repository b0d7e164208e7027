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
from rlgrid.runner import gpus
from rlgrid.runner.allocation import Allocation
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run
from rlgrid.runs.trainer import ContainerSpec

APPTAINERS = ("apptainer", "singularity")
LABEL = "rlgrid.attempt"
MARKER = "RLGRID_ATTEMPT"  # the variable that holds an attempt's token
IMAGE_FILE = re.compile(r"[./~].*|.*\.(sif|simg|img|sqsh|sqfs)")
IMAGE_URL = re.compile(r"[\w-]+://|(docker-daemon|docker-archive|oci|oci-archive):")
# Those of a container's `args` that also say how to pull it. The first take a value.
PULL_OPTIONS = ("--authfile", "--cert-dir", "--creds", "--platform")
PULL_SWITCHES = ("--disable-cache", "--no-https", "--tls-verify")
USER_MAPS = ("--userns", "--uidmap")
# The image may have no name for our user id, and W&B would take its public server for ours.
INHERITED = ("USER", "WANDB_BASE_URL")
MOUNT = re.compile(r"(?:^|[=,])(/[^:,]*)(?:(?::|,(?:target|dst|destination)=)(/[^:,]*))?")


def engine(container: ContainerSpec, for_slurm: bool = False) -> list[str]:
    if container["engine"]:
        return list(container["engine"])
    # Slurm can neither limit nor stop what a Docker daemon starts.
    order = (
        [*APPTAINERS, "podman"]
        if for_slurm or "SLURM_JOB_ID" in os.environ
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
    mounts: Mapping[Path, Path],
    allocation: Allocation,
) -> list[str]:
    """`mounts` has what each path is to show inside."""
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
    # Only we can write to the run's folder, and to a rootless engine we are root.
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
    """Those that its `args` add, or its engine, each with the host's folder."""
    found = {Path.home(): Path.home()} if _kind(container) in APPTAINERS else {}
    for source, path in (pair for word in container["args"] or [] for pair in MOUNT.findall(word)):
        found[Path(path or source)] = Path(source)
    return found


def python_path(container: ContainerSpec) -> str:
    """The image's own PYTHONPATH, which ours would otherwise replace."""
    words, image = engine(container), container["image"]
    if _kind(container) in APPTAINERS:
        return _output([*words, "exec", image, "/bin/sh", "-c", 'printf %s "$PYTHONPATH"'])
    read_status = [*words, "image", "inspect", "--format={{json .Config.Env}}", image]
    if not (said := _output(read_status)) and "--pull=never" not in (container["args"] or []):
        _output([*words, "pull", *_pull_flags(container), image])
        said = _output(read_status)
    lines = json.loads(said or "null") or []
    return str(dict(line.partition("=")[::2] for line in lines).get("PYTHONPATH", ""))


def _output(command: list[str]) -> str:
    """Nothing if it fails: the trainer's own start will then say why."""
    with suppress(OSError, subprocess.SubprocessError):
        nothing = subprocess.DEVNULL
        return subprocess.check_output(command, text=True, stdin=nothing, stderr=nothing)
    return ""


def pull(container: ContainerSpec, address: str, file: Path) -> None:
    """Have Apptainer make a file of an image."""
    with replacing(file) as draft:
        command = [*engine(container), "pull", *_pull_flags(container), str(draft), address]
        answer = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if answer.returncode:
            said = answer.stderr.rpartition("FATAL:")[2].split()
            raise UserError(" ".join(said) or f"it exited with code {answer.returncode}")


def last_output(log: Path, count: int) -> list[str]:
    """The last lines of a command's log, without Docker's pointer to its help."""
    lines = last_lines(log, count + 1)
    return [line for line in lines if "'docker run --help'" not in line][-count:]


def _pull_flags(container: ContainerSpec) -> list[str]:
    return [
        word
        for before, word in pairwise(["", *(container["args"] or [])])
        if before in PULL_OPTIONS or word.partition("=")[0] in PULL_OPTIONS + PULL_SWITCHES
    ]


def image_file(container: ContainerSpec, address: str, root: Path) -> Path | None:
    """Where an image from a server is kept, which Apptainer would fetch and convert in each job."""
    if _kind(container) not in APPTAINERS or not re.match(r"[\w-]+://", address):
        return None
    name = re.split("[:@]", address.rpartition("/")[2])[0]
    return root / RESULTS / "images" / f"{name}-{fingerprint(address)[:12]}.sif"


def image_address(container: ContainerSpec, image: str, cwd: Path, root: Path) -> str:
    """Apptainer takes a bare name for a file's."""
    if _kind(container) not in APPTAINERS or IMAGE_URL.match(image):
        return image
    if (cwd / image).exists():
        return str(cwd / image)
    if IMAGE_FILE.fullmatch(image) or (root / image / ".singularity.d").exists():
        return str(root / Path(image).expanduser())
    return f"docker://{image}"


def engine_environ(container: ContainerSpec, variables: Mapping[str, str]) -> dict[str, str]:
    """With Apptainer, only a prefix beats the image's own values, and a shell would read them."""
    if (kind := _kind(container)) not in APPTAINERS:
        return dict(os.environ)
    prefix = kind.upper()
    forced = {f"{prefix}ENV_{k}": v for k, v in variables.items() if not k.startswith(prefix)}
    return {**os.environ, f"{prefix}_NO_EVAL": "1", **forced, **variables}


def devices_inside(container: ContainerSpec, devices: list[str]) -> list[str]:
    """Docker and Podman number a container's NVIDIA GPUs from 0."""
    shared = _kind(container) in APPTAINERS or gpus.variable() != gpus.NVIDIA
    return devices if shared else [str(index) for index in range(len(devices))]


def is_client(engine: Sequence[str]) -> bool:
    """Whether it keeps the containers by itself, as Docker and Podman do."""
    return bool(engine) and Path(engine[0]).name not in APPTAINERS


def remove_all(engine: Sequence[str], token: str) -> None:
    """A daemon's containers are not our descendants, and outlive a killed client."""
    if not is_client(engine):
        return
    with suppress(OSError, subprocess.SubprocessError):
        listing = [*engine, "ps", "--all", "--quiet", f"--filter=label={LABEL}={token}"]
        if found := subprocess.check_output(listing, text=True, timeout=60).split():
            subprocess.run([*engine, "rm", "--force", *found], capture_output=True, timeout=60)


def _kind(container: ContainerSpec) -> str:
    return Path(engine(container)[0]).name


def _is_rootless(container: ContainerSpec) -> bool:
    if os.getuid() == 0:
        return False
    if (kind := _kind(container)) != "docker":
        return kind == "podman"
    # The second is Podman's answer, which some systems install under Docker's name.
    said = _output([*engine(container), "info", "--format={{json .}}"])
    return bool(re.search(r'"name=rootless"|"rootless": *true', said))


def _gpu_flags(kind: str, devices: list[str]) -> list[str]:
    if not devices:
        return []
    make = gpus.variable()
    if kind in APPTAINERS:
        return {gpus.NVIDIA: ["--nv"], gpus.AMD: ["--rocm"], gpus.INTEL: []}[make]
    if make != gpus.NVIDIA:
        return ["--device=/dev/dri", *["--device=/dev/kfd"] * (make == gpus.AMD)]
    # A job's cgroup numbers its GPUs from 0, whereas Docker and Podman use the host's numbers.
    uuids = [gpu.uuid for gpu in gpus.identify(devices)]
    if kind == "docker":
        return [f'--gpus="device={",".join(uuids)}"']
    return [f"--device=nvidia.com/gpu={uuid}" for uuid in uuids]
