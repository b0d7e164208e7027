"""Trainers in Podman and Apptainer, with images that are made here of a few programs."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from harness import StudyFolder, alive, kill, wait_until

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
            for file in {*programs, *needed}:
                tar.add(file)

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

    def write(self, container):
        trainer = {"command": "/bin/sh {root}/train.sh {root}", "environ": {"TEXT": TEXT}}
        trainer |= {"container": container | {"secrets": "MY_KEY"}, "resume": "continue"}
        self.study.write(seeds=2, trainers={"toy": trainer})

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
