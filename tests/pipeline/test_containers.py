"""Trainers in Docker, Podman and Apptainer, with images that are made here of a few programs."""

import json
import os
import pwd
import re
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from harness import Call, StudyFolder, alive, kill, wait_until
from rlgrid.runner.devices.allocation import Allocation
from rlgrid.runner.software import containers
from tracking.loopback_wandb import LoopbackWandb

USER = "rlgrid-test"  # .ci/run adds it
# Its saving needs a program that it has not read yet, and so the image's file system.
TRAINER = """
trap 'sleep 0.5; cp "$0" saved; exit 1' TERM
test -e /usr/bin/env && exit 9
while read -r key value; do [ "$key" = Cpus_allowed_list: ] && cpus=$value; done < /proc/self/status
printf '%s\\n' "$cpus|$MY_KEY|${OTHER_KEY:-unset}|$OMP_NUM_THREADS|$TEXT" >> seen
until [ -e "$1/go" ]; do sleep 0.1; done
echo '{"step": 10, "return": 3}' > metrics.jsonl
"""
TEXT = 'a,b "c" $(echo d) `echo e` \\f'
DEFINITION = """\
Bootstrap: localimage
From: {}
%environment
export OMP_NUM_THREADS=64 TEXT=image
"""
EVALUATE = ["/bin/sh", "-c", """echo '{"returns": [7]}' > "$0" """, "{output}", "{episodes}"]
REGISTRY = """\
version: 0.1
storage: {{filesystem: {{rootdirectory: {}}}}}
http: {{addr: "{}"}}
"""
# It has no network, and its /run and /opt are its own, so it meets no other daemon.
DOCKERD = """
mount -t tmpfs none /run && mount -t tmpfs none /opt && exec dockerd --host=unix://$0/socket \\
--config-file=$0/daemon.json --data-root=$0/data --exec-root=$0/exec --pidfile=$0/pid \\
--storage-driver=vfs --bridge=none --iptables=false --init-path=$(command -v tini-static)
"""
PODMAN_LIMITS = "--pull=never --ulimit nofile=1024:1024 --ulimit nproc=1024:1024"


class Machine:
    """A study and an engine in a folder that any user can reach."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="engine-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.study = StudyFolder(self.folder / "my study")
        self.study.environ |= {"MY_KEY": "hunter2", "OTHER_KEY": "private"}
        (self.study.root / "train.sh").write_text(TRAINER)
        programs = ["/bin/sh", "/bin/sleep", "/bin/cp"]
        needed = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", *programs], text=True))
        with tarfile.open(self.folder / "image.tar", "w", dereference=True) as tar:
            files = {Path(file) for file in [*programs, *needed]}
            for path in sorted(files.union(*(file.parents[:-1] for file in files))):
                tar.add(path, recursive=False)

    def unprivileged(self, program):
        """The program as USER runs it, to whom the folder then belongs. The tests stay root."""
        home = self.folder / "home"
        home.mkdir()
        (wrapper := self.folder / program).write_text(f"""#!/bin/sh
            chown -hR {USER}: {shlex.quote(str(self.study.root))} {home} 2>/dev/null
            export HOME={home} XDG_RUNTIME_DIR={home} TMPDIR={home} USER={USER}
            exec setpriv --reuid={USER} --regid={USER} --clear-groups {program} "$@"
        """)
        wrapper.chmod(0o755)
        return str(wrapper)

    def run(self, *command):
        return subprocess.check_output(command, text=True, cwd=self.folder).split()

    def write(self, container, **settings):
        trainer = {"command": "/bin/sh {root}/train.sh {root}", "environ": {"TEXT": TEXT}}
        trainer |= {"container": container | {"secrets": "MY_KEY"}, "resume": "continue"}
        trainer |= {"files": "seen", "evaluate": EVALUATE}
        self.study.write(**{"seeds": 2, "trainers": {"toy": trainer}} | settings)

    def start(self, attempt):
        """The driver, and what both trainers see."""

        def seen():
            assert driver.process.poll() is None, driver.output
            files = self.study.root.glob("results/runs/*/*/*/work/seen")
            lines = [line.split("|") for file in files for line in file.read_text().splitlines()]
            return len(lines) == 2 * attempt and lines

        driver = self.study.start("--cores", "2")
        return driver, wait_until(seen)

    def pauses(self):
        """The process that holds rootless Podman's namespaces, which no run may take along."""
        files = self.folder.glob("home/libpod/tmp/pause.pid")
        return [psutil.Process(int(file.read_text())) for file in files]

    def processes(self):
        """Those that name our folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if str(self.folder) in " ".join([*process.cmdline(), process.cwd()]):
                    found.append(process)
        return found

    def stop_kill_and_finish(self, driver, is_gone):
        study = self.study
        (study.root / "train.sh").write_text("exit 8")
        driver.signal_group(signal.SIGINT)
        driver.finish(code=1)
        saved = [file.read_text() for file in study.root.glob("results/runs/*/*/*/work/saved")]
        assert saved == [TRAINER] * 2  # they ran their snapshot, which no edit reaches
        assert is_gone()

        (study.root / "train.sh").write_text(TRAINER)
        driver, _ = self.start(attempt=2)
        driver.signal_group(signal.SIGKILL)
        wait_until(is_gone)
        study.open_gate()
        study.snakemake()
        assert study.scores() == [3, 3]
        attempts = json.loads((study.folders()[0] / "attempts.json").read_text())
        assert "hunter2" not in json.dumps(attempts)


@pytest.fixture
def machine(require):
    require(os.geteuid() == 0, "containers need root")
    made = Machine()
    yield made
    made.study.close()
    wait_until(lambda: not made.processes())
    shutil.rmtree(made.folder)


def need_user(require):
    require(not subprocess.call(["id", USER], stdout=subprocess.DEVNULL), f"no user {USER}")


@pytest.fixture(params=["root", pytest.param("rootless", marks=pytest.mark.slow)])
def podman(request, machine, require):
    """The command of a Podman with a store of its own."""
    require(shutil.which("podman"), "podman is not installed")
    if request.param == "root":
        command = ["podman", f"--root={machine.folder}/images", f"--runroot={machine.folder}/run"]
    else:
        need_user(require)
        command = [machine.unprivileged("podman")]
    command += ["--storage-driver=vfs", "--runtime=runc", "--events-backend=none"]
    machine.run(*command, "import", "--quiet", "image.tar", "localhost/tiny")
    # So that a run's own container starts the next.
    kill(*(pauses := machine.pauses()))
    wait_until(lambda: not any(alive(process.pid) for process in pauses))
    yield command
    machine.study.close()
    subprocess.run([*command, "rm", "--all", "--force", "--time=0"], cwd=machine.folder)
    kill(*machine.pauses())


@pytest.fixture
def docker(request, machine, require):
    """The command of a Docker with a daemon of its own."""
    for program in ("docker", "dockerd", "rootlesskit", "tini-static"):
        require(shutil.which(program), f"{program} is not installed")
    need_user(require)
    (folder := machine.folder / "docker").mkdir()
    (folder / "daemon.json").write_text(json.dumps({"deprecated-key-path": f"{folder}/key"}))
    shutil.chown(folder, USER)
    start = ["unshare", "--mount", "--net", "sh", "-c", DOCKERD, str(folder)]
    if request.param == "rootless":
        start.insert(0, machine.unprivileged("rootlesskit"))
    daemon = Call([Path(start[0]), *start[1:]], folder, os.environ, folder / "log")
    try:
        wait_until(lambda: "API listen" in daemon.output or daemon.process.poll() is not None)
        assert daemon.process.poll() is None, daemon.output
        yield ["docker", f"--host=unix://{folder}/socket"]
    finally:
        machine.study.close()
        daemon.kill_tree()


@pytest.fixture
def registry(machine, podman, require):
    """A real one on loopback. It has the image `tiny`."""
    require(shutil.which("docker-registry"), "docker-registry is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (config := machine.folder / "registry.yaml").write_text(
        REGISTRY.format(machine.folder / "registry", address)
    )
    command = [Path("docker-registry"), "serve", config]
    server = Call(command, machine.folder, os.environ, machine.folder / "registry.log")
    server.image = f"{address}/tiny"
    try:
        wait_until(lambda: "listening on" in server.output)
        machine.run(*podman, "push", "-q", "--tls-verify=false", "localhost/tiny", server.image)
        yield server
    finally:
        server.kill_tree()


def test_podman_gives_own_cores_and_named_secrets_and_stops_with_the_run(machine, podman):
    args, rootless = PODMAN_LIMITS, podman[0] != "podman"
    if rootless:  # the runner, being root, takes Podman for root too
        args += " --cpuset-cpus=" + " --ipc=private" * (not Path("/dev/mqueue").exists())
    machine.write({"image": "localhost/tiny", "engine": podman, "args": args})
    driver, (first, second) = machine.start(attempt=1)
    assert first[1:] == second[1:] == ["hunter2", "unset", "1", TEXT]
    if not rootless:
        assert first[0].isdigit()
        assert first[0] != second[0] or len(os.sched_getaffinity(0)) == 1
    pauses = machine.pauses()
    assert len(pauses) == rootless
    machine.stop_kill_and_finish(driver, lambda: not machine.run(*podman, "ps", "--all", "--quiet"))
    assert machine.pauses() == pauses
    assert "mere repeats" in (machine.study.root / "results/reports/toy/index.html").read_text()


@pytest.mark.parametrize("podman", ["root"], indirect=True)
def test_a_python_in_a_container_is_observed_and_keeps_the_images_path(machine, podman):
    study, python = machine.study, Path(sys.executable).resolve()
    machine.run(
        *podman, "import", "-q", "--change=ENV PYTHONPATH=/extra", "image.tar", "localhost/py"
    )
    (machine.folder / "extra").mkdir()
    for name, text in {
        "../extra/lib.py": "V = 3",
        "plot.py": "",
        "train.py": "import json, lib\n"
        "json.dump({'step': 10, 'return': lib.V}, open('metrics.jsonl', 'w'))",
    }.items():
        (study.root / name).write_text(text)
    folders = {Path("/lib"), Path("/usr/lib"), python.parents[1]}
    mounts = [f"--volume={folder}:{folder}:ro" for folder in folders]
    mounts.append(f"--volume={machine.folder}/extra:/extra")
    container = {
        "image": "localhost/py",
        "engine": podman,
        "args": [*PODMAN_LIMITS.split(), *mounts],
    }
    study.write(
        trainers={"toy": {"command": f"{python} {{root}}/train.py", "container": container}}
    )
    study.snakemake()
    assert study.scores() == [3]
    (study.root / "plot.py").write_text("edited")
    assert not study.status()[0]["outdated"]
    (machine.folder / "extra/lib.py").write_text("V = 4")
    assert study.status()[0]["outdated"]


@pytest.mark.slow
def test_apptainer_saves_at_a_stop_and_our_variables_beat_the_images(machine, require):
    require(shutil.which("apptainer"), "apptainer is not installed")
    need_user(require)
    tree = machine.folder / "tree"
    for name in ("proc", "dev", "sys", "tmp", "etc"):
        (tree / name).mkdir(parents=True)
    machine.run("tar", "-xf", "image.tar", "-C", tree)
    (machine.folder / "tiny.def").write_text(DEFINITION.format(tree))
    machine.run("apptainer", "--silent", "build", machine.study.root / "tiny.sif", "tiny.def")

    if Path("/dev/fuse").stat().st_mode & 0o002:
        machine.write({"image": "tiny.sif", "engine": [machine.unprivileged("apptainer")]})
    else:  # only root may use FUSE here, and in a user namespace it mounts the image as users do
        machine.write({"image": "tiny.sif", "engine": ["apptainer"], "args": ["--userns"]})
    driver, (first, second) = machine.start(attempt=1)
    assert first[1:] == second[1:] == ["hunter2", "private", "1", TEXT]
    family = driver.process.children(recursive=True)
    assert sum(process.name().startswith("squashfuse") for process in family) == 2
    machine.stop_kill_and_finish(driver, lambda: not machine.processes())


@pytest.mark.slow
@pytest.mark.parametrize("docker", ["root"], indirect=True)
def test_docker_gives_own_cores_and_named_secrets_and_stops_with_the_run(machine, docker):
    machine.write({"image": "127.0.0.1:9/absent", "engine": docker})
    assert "failed: docker: Error response" in machine.study.snakemake("--retries=0", code=1)
    shutil.rmtree(machine.study.root / "results")

    machine.run(*docker, "import", "image.tar", "tiny")
    machine.write({"image": "tiny", "engine": docker})
    driver, (first, second) = machine.start(attempt=1)
    assert first[1:] == second[1:] == ["hunter2", "unset", "1", TEXT]
    assert first[0].isdigit()
    machine.stop_kill_and_finish(driver, lambda: not machine.run(*docker, "ps", "--all", "--quiet"))


def assert_it_writes_as_the_user(machine, engine, args, monkeypatch):
    """The image has a user of its own. The runner is not root, as far as it can tell."""
    machine.run(*engine, "import", "--change=USER 1234", "image.tar", "localhost/other")
    user, root = pwd.getpwnam(USER), machine.study.root
    shutil.chown(root, USER)
    monkeypatch.setenv("USER", USER)
    monkeypatch.setattr(os, "getuid", lambda: user.pw_uid)
    monkeypatch.setattr(os, "getgid", lambda: user.pw_gid)
    args = [*args, *["--ipc=private"] * (not Path("/dev/mqueue").exists())]
    container = {"image": "localhost/other", "engine": engine, "args": args, "secrets": []}
    command, variables = ["/bin/sh", "-c", "echo $USER > written"], {containers.MARKER: "a"}
    allocation = Allocation(cores=[str(min(os.sched_getaffinity(0)))])
    machine.run(*containers.wrap(container, command, root, variables, {root: root}, allocation))
    assert (root / "written").owner() == (root / "written").read_text().strip() == USER


@pytest.mark.slow
@pytest.mark.parametrize("docker", ["root", "rootless"], indirect=True)
def test_docker_writes_as_the_user(machine, docker, monkeypatch):
    assert_it_writes_as_the_user(machine, docker, [], monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("podman", ["rootless"], indirect=True)
@pytest.mark.parametrize("name", ["podman", "docker"])
def test_podman_writes_as_the_user_under_either_name(machine, podman, name, monkeypatch):
    podman = [shutil.copy(podman[0], f"{machine.study.scratch}/{name}"), *podman[1:]]
    assert_it_writes_as_the_user(machine, podman, PODMAN_LIMITS.split(), monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("podman", ["root"], indirect=True)
def test_apptainers_image_is_pulled_once_for_nodes_without_a_network(
    machine, registry, slurm_cluster, require
):
    require(shutil.which("apptainer"), "apptainer is not installed")
    study, slurm = machine.study, ("--profile", "profiles/slurm")
    slurm_cluster.fill_in(study)  # its nodes have a loopback of their own
    study.environ["APPTAINER_CACHEDIR"] = str(machine.folder / "cache")
    study.open_gate()
    container = {"image": registry.image, "args": "--no-https --userns"}
    machine.write(container | {"image": f"{registry.image}:absent"})
    assert "trainers.toy.container: cannot pull docker://" in study.snakemake(*slurm, code=1)
    assert not [*study.folders(), *study.root.glob("results/images/*")]

    packed = {"resources": {"runs_per_job": 2}}
    machine.write(container, **packed)
    assert "Pulling docker://" in study.rlgrid("doctor", *slurm)
    registry.kill_tree()
    machine.write(container, **packed, evaluations={"again": {"episodes": 1}})
    study.snakemake(*slurm, "--jobs=1")
    assert study.scores() == [3, 3]
    assert list(study.root.glob("results/jobs/packs/*"))
    assert len(list(study.root.glob("results/evaluations/**/result.json"))) == 2

    shutil.rmtree(study.root / "results/images")
    assert not any(run["outdated"] for run in study.status())
    assert "Pulling" not in study.snakemake(*slurm)


@pytest.mark.slow
@pytest.mark.parametrize("podman", ["root"], indirect=True)
def test_a_trainer_logs_to_our_trackers_from_an_image_that_podman_pulls(machine, podman, registry):
    study, tracking = machine.study, Path(__file__).parents[1] / "tracking"
    # Unless it is told of our server, it finds none.
    quiet = [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_", "DO_NOT_"))]
    changes = [f"--change=ENV {name}={os.environ[name]}" for name in quiet]
    machine.run(*podman, "import", "-q", *changes, "image.tar", "localhost/quiet")
    machine.run(*podman, "push", "-q", "--tls-verify=false", "localhost/quiet", registry.image)
    folders = ["/lib", "/usr/lib", sys.prefix, sys.base_prefix]
    args = [*PODMAN_LIMITS.split()[1:], "--tls-verify=false", "--tmpfs=/tmp"]
    args += [f"--volume={folder}:{folder}:ro" for folder in folders]
    container = {"image": registry.image, "engine": podman, "args": args}
    container["secrets"] = "WANDB_API_KEY"
    trainers = {}
    for name in ("wandb", "mlflow"):
        shutil.copy(tracking / f"{name}_script.py", study.root)
        command = f"{sys.executable} {{root}}/{name}_script.py"
        trainers[name] = {"command": command, "container": container, "logs_to": name}
    study.write(
        trainers=trainers,
        trainer="wandb",
        models={"w": {"steps": 100}, "m": {"trainer": "mlflow"}},
        tracking={"wandb": {}, "mlflow": {}},
    )
    with LoopbackWandb() as server:
        study.snakemake("--retries=0", **server.environ, HOME=str(study.scratch))
    (own,) = (run for run in server.runs.values() if run.facts.get("groupName") == "A/w")
    assert own.column("checkpoint")[-1] == 90  # only the script logs that
    with closing(sqlite3.connect(study.root / "results/mlflow.db")) as store:
        logged = "SELECT name FROM runs JOIN metrics USING (run_uuid) WHERE key = 'trainer/return'"
        assert store.execute(logged).fetchall() == [("A/m/0",)]
