import json
import shutil
import subprocess
from collections import Counter
from itertools import accumulate
from pathlib import Path

import psutil
import pytest

from harness import TOY, alive, kill, wait_until
from rlgrid.backends.resources import machine_memory_mb
from rlgrid.files import write_text

PROFILE = ("--profile", "profiles/local-gpu")
A_PROFILE = ("--default-resources", "gpu=0")  # Snakemake then adds a guess of each job's memory


@pytest.fixture
def nvml(study, require, monkeypatch):
    """Gives the study the GPUs that nvml.c describes, behind NVIDIA's own Python package."""
    require(shutil.which("cc"), "there is no C compiler")
    source, library = Path(__file__).with_name("nvml.c"), study.scratch / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    study.preloaded = False  # only a new process reads LD_LIBRARY_PATH
    study.environ |= {"LD_LIBRARY_PATH": str(study.scratch)}
    study.environ |= {"CUDA_MPS_PIPE_DIRECTORY": str(study.scratch)}
    return lambda letters: study.environ.update(PRETENDED_GPUS=letters)


def most_at_once(study):
    events = map(json.loads, (study.root / "events.jsonl").read_text().splitlines())
    return max(accumulate({"start": 1, "end": -1}[row["event"]] for row in events))


def test_eight_runs_fill_two_gpus_and_a_killed_one_frees_its_slot(study):
    def load():
        return Counter(s["CUDA_VISIBLE_DEVICES"] for s in study.events("start") if alive(s["pid"]))

    study.write(seeds=8, params={"gate": 0})
    limits = ("--resources", "runs_per_gpu=2", "--retries", "0")
    driver = study.start(*PROFILE, *limits, CUDA_VISIBLE_DEVICES="2,3")
    starts = study.wait_for("start", 4)
    assert load() == {"2": 2, "3": 2}

    kill(psutil.Process(starts[0]["pid"]).parent())
    successor = study.wait_for("start", 5)[4]
    assert successor["CUDA_VISIBLE_DEVICES"] == starts[0]["CUDA_VISIBLE_DEVICES"]
    assert load() == {"2": 2, "3": 2}
    study.open_gate()
    driver.finish(code=1)
    assert all(
        s["MUJOCO_EGL_DEVICE_ID"] == s["CUDA_VISIBLE_DEVICES"] for s in study.events("start")
    )
    assert study.states().count("finished") == 7


def test_runs_take_the_least_loaded_and_may_ask_for_several_or_none(study):
    models = {name: {"resources": {"gpus": n}} for name, n in [("two", 2), ("one", 1), ("cpu", 0)]}
    study.write(models=models, params={"gate": 0})
    driver = study.start(*PROFILE, "--resources", "runs_per_gpu=4", CUDA_VISIBLE_DEVICES="4,5,6")
    seen = {s["run"].split("/")[1]: s["CUDA_VISIBLE_DEVICES"] for s in study.wait_for("start", 3)}
    study.open_gate()
    driver.finish()
    assert sorted([*seen["two"].split(","), seen["one"]]) == ["4", "5", "6"]
    assert seen["cpu"] == ""


def test_each_run_takes_the_share_of_a_gpu_that_the_study_gives_it(study):
    frugal = 'TOY="$XLA_PYTHON_CLIENT_PREALLOCATE$TF_FORCE_GPU_ALLOW_GROWTH" exec "$@"'
    trainer = TOY | {"command": ["sh", "-c", frugal, "sh", *TOY["command"].split()]}
    small = {name: {"resources": {"runs_per_gpu": 3}, "params": {"id": name}} for name in "abcd"}
    study.write(models={"big": {}} | small, params={"gate": 0}, trainers={"toy": trainer})
    driver = study.start(*PROFILE, CUDA_VISIBLE_DEVICES="2,3")
    # The big run may have to wait, if the small ones are quicker and spread over both GPUs.
    study.wait_for("start", 3)
    wait_until(lambda: study.states() == ["running"] * 4 + ["pending"])
    study.open_gate()
    driver.finish()
    assert Counter(start["TOY"] for start in study.events("start")) == {"": 1, "falsetrue": 4}
    devices = {}
    for row in map(json.loads, (study.root / "events.jsonl").read_text().splitlines()):
        if row["event"] == "end":
            del devices[row["run"]]
            continue
        devices[row["run"]] = device = row["CUDA_VISIBLE_DEVICES"]
        sharing = [run for run in devices if devices[run] == device]
        assert len(sharing) <= (1 if any("/big/" in run for run in sharing) else 3)


def test_runs_share_the_memory_and_one_that_asks_for_more_trains_alone(study):
    huge = {"mem": f"{2 * machine_memory_mb()}MB"}
    study.write(seeds=2, params={"pause": 0.05}, resources=huge)
    assert "--resources mem_mb=N" in study.snakemake("--cores", "2", *A_PROFILE)
    assert (most_at_once(study), study.scores()) == (1, [10, 11])

    models = {"huge": {"resources": huge}, "silent": {}}
    study.write(seeds=2, params={"gate": 0}, models=models)
    limit = ("--resources", f"mem_mb={5 * machine_memory_mb()}")
    driver = study.start("--cores", "4", *A_PROFILE, *limit)
    study.wait_for("start", 6)
    study.open_gate()
    assert "--resources mem_mb=N" not in driver.finish()


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/job/step", {"job/memory.max": 2**29, "job/step/memory.max": "max"}),
        ("4:memory:/docker/unseen\n0::/", {"memory/memory.limit_in_bytes": 2**29}),
    ],
)
def test_a_cgroup_limits_the_memory(tmp_path, group, files):
    assert machine_memory_mb(tmp_path) == psutil.virtual_memory().total // 2**20
    write_text(tmp_path / "proc/self/cgroup", group)
    for name, limit in files.items():
        write_text(tmp_path / "sys/fs/cgroup" / name, f"{limit}\n")
    assert machine_memory_mb(tmp_path) == 512


def test_asking_for_a_gpu_that_is_not_there_is_an_error(study):
    study.write()
    assert "asks for 1 GPU, but CUDA_VISIBLE_DEVICES='' has none" in study.snakemake(
        *PROFILE, code=1
    )
    study.write(resources={"gpus": 2})
    assert "asks for 2 GPUs" in study.snakemake(code=1, CUDA_VISIBLE_DEVICES="0")
    assert not study.folders()


@pytest.mark.parametrize(
    ("letters", "devices"),
    [
        ("dd", "0 1"),
        ("dpd", "0 2"),
        ("dLdU", "GPU-0 GPU-2"),
        ("md", "MIG-0-0 MIG-0-2 GPU-1"),
    ],
)
def test_mig_devices_count_and_a_dead_gpu_costs_only_itself(study, nvml, letters, devices):
    nvml(letters)
    script = "import rlgrid.runner.devices.gpus as g; print(*g.visible_devices())"
    assert study.start("-c", script, program="python").finish().strip() == devices


def test_an_exclusive_gpu_can_be_shared_through_mps(study, nvml):
    nvml("dx")
    script = "import rlgrid.runner.devices.gpus as g; print(g.why_unshared(['0', '1']))"
    assert "GPU 1 is in exclusive" in study.start("-c", script, program="python").finish()
    (study.scratch / "control").touch()
    assert not study.start("-c", script, program="python").finish().strip()


@pytest.mark.slow
def test_an_exclusive_gpu_takes_one_run_and_the_others_their_share(study, nvml):
    nvml("xLm")
    study.write(seeds=7, params={"gate": 0})
    driver = study.start(*PROFILE, "--resources", "runs_per_gpu=3", "--retries", "0")
    load = Counter(start["CUDA_VISIBLE_DEVICES"] for start in study.wait_for("start", 7))
    assert load == {"GPU-0": 1, "MIG-2-0": 3, "MIG-2-2": 3}
    study.open_gate()
    assert "GPU-0 is in exclusive-process mode" in driver.finish()


@pytest.mark.slow
def test_a_pack_on_an_exclusive_gpu_has_one_lane_and_the_doctor_says_so(study, slurm, nvml):
    nvml("xx")
    # As CUDA does, it refuses a second process.
    alone = ["flock", "--nonblock", "{root}/context", *TOY["command"].split()]
    settings = {"params": {"pause": 0.05}, "trainers": {"toy": TOY | {"command": alone}}}
    study.write(seeds=3, resources={"gpus": 1}, **settings)
    options = ("--profile", "profiles/slurm")
    profile = study.root / "profiles/slurm/config.yaml"
    shared = "default-resources:\n  runs_per_gpu: 3\n"
    profile.write_text(profile.read_text().replace("default-resources:\n", shared))
    study.snakemake(*options, "--retries", "0")
    assert (study.scores(), len(slurm.jobs(study))) == ([10, 11, 12], 1)
    assert "FAILED  GPU sharing" in study.rlgrid("doctor", *options, code=1)
