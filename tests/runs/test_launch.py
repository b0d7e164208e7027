"""What a command gains with a parent, from an earlier attempt, and from its GPUs and image."""

import os
from dataclasses import replace

import pytest

from harness import TOY
from rlgrid.runner.devices import gpus
from rlgrid.runner.devices.allocation import Allocation, ResourceRequest, allocate
from rlgrid.runner.processes.launch import AttemptSetup, member_launch
from rlgrid.runner.software import containers
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.roles import members
from rlgrid.study import load_study

RESUMING = "resume: continue, checkpoint: '*/*.pt', resume_args: '--load {checkpoint}'"


def runs_of(root, trainer, text=""):
    path = root / "study.yaml"
    path.write_text(f"envs: A/B\nmodels: m\n{text}\ntrainer: t\ntrainers: {{t: {{{trainer}}}}}")
    return load_study(path).runs


def arguments(root, run, resumed=False):
    setup = AttemptSetup(run.id, 1, "token", resumed, {}, 1, False, "localhost", 0, {})
    folder = RunFolder(root, run.id)
    return member_launch(run, folder, Allocation(), members(run)[0], setup).command[1:]


def in_job(root, trainer, asked=1):
    (run,) = runs_of(root, f"command: x, {trainer}")
    setup = AttemptSetup(run.id, 1, "token", False, {}, 1, False, "localhost", 0, {})
    with allocate(run, ResourceRequest(gpus=asked), stop=None) as allocation:
        return member_launch(run, RunFolder(root, run.id), allocation, members(run)[0], setup)


@pytest.mark.parametrize("asked", [0, 2])  # 0: by a profile's own `gres`
@pytest.mark.parametrize(
    ("name", "engine", "flag"),
    [
        (gpus.AMD, "apptainer", "--rocm"),
        (gpus.AMD, "podman", "--device=/dev/kfd"),
        (gpus.INTEL, "docker", "--device=/dev/dri"),
    ],
)
def test_amd_and_intel_jobs_keep_their_gpus(tmp_path, monkeypatch, asked, name, engine, flag):
    monkeypatch.setattr(gpus, "_found", list)
    monkeypatch.delenv(gpus.NVIDIA)
    monkeypatch.setenv(name, "4,5")
    environ = in_job(tmp_path, "", asked).environ
    assert environ[name] == "4,5"
    assert gpus.NVIDIA not in environ

    launch = in_job(tmp_path, f"container: {{image: i, engine: {engine}}}", asked)
    assert flag in launch.command
    assert engine == "apptainer" or f"--env={name}=4,5" in launch.command


@pytest.mark.parametrize(
    ("engine", "flag"),
    [("docker", '--gpus="device=GPU-b7"'), ("podman", "--device=nvidia.com/gpu=GPU-b7")],
)
def test_a_container_gets_the_gpu_of_its_job_and_not_the_hosts(tmp_path, monkeypatch, engine, flag):
    shown = [gpus.Gpu("0", "GPU-a6", "0", 0), gpus.Gpu("1", "GPU-b7", "1", 0)]  # by the cgroup
    monkeypatch.setattr(gpus, "_found", lambda: shown)
    monkeypatch.setenv(gpus.NVIDIA, "1")
    command = in_job(tmp_path, f"container: {{image: i, engine: {engine}}}").command
    assert {flag, "--env=CUDA_VISIBLE_DEVICES=0"} <= set(command)


@pytest.mark.parametrize("user", [0, 1000])
def test_podman_sets_its_cores_only_for_root(tmp_path, monkeypatch, user):
    monkeypatch.setattr(os, "getuid", lambda: user)
    (run,) = runs_of(tmp_path, "command: x, container: {image: i, engine: podman}")
    marker = {containers.MARKER: "token"}
    words = containers.wrap(
        run.trainer["container"], [], tmp_path, marker, {}, Allocation(cores=["3"])
    )
    assert ("--cpuset-cpus=3" in words) == (user == 0)


@pytest.mark.parametrize(
    ("image", "address"),
    [
        ("pytorch/pytorch:latest", "docker://pytorch/pytorch:latest"),
        ("ubuntu", "docker://ubuntu"),
        ("oras://host/image", "oras://host/image"),
        ("docker-archive:/saved.tar", "docker-archive:/saved.tar"),
        ("envs/mine.sif", "{root}/envs/mine.sif"),
        ("{root}/unpacked", "{root}/unpacked"),
    ],
)
def test_apptainer_is_told_where_an_image_is(tmp_path, image, address):
    launch = in_job(tmp_path, f"container: {{image: '{image}', engine: apptainer}}", asked=0)
    assert launch.command[-2] == address.format(root=tmp_path)


def test_parent_args_reach_and_rename_only_runs_with_a_parent(tmp_path):
    trainer = "command: 'x {env}', parent_args: '--from {parent}/model.tar'"
    origins = "init_from: [null, {env: P}]"
    scratch, child = runs_of(tmp_path, trainer, origins)
    assert arguments(tmp_path, scratch) == ["A/B"]
    model = RunFolder(tmp_path, child.parent_id).work / "model.tar"
    assert arguments(tmp_path, child) == ["A/B", "--from", str(model)]
    assert scratch.id == runs_of(tmp_path, "command: 'x {env}'")[0].id
    assert child.id != runs_of(tmp_path, trainer.replace("--from", "--frozen"), origins)[1].id


def test_a_resumed_attempt_gets_the_newest_whole_checkpoint_or_none(tmp_path):
    (run,) = runs_of(tmp_path, f"command: x, {RESUMING}")
    folder = RunFolder(tmp_path, run.id).work / "saved"
    folder.mkdir(parents=True)

    def save(name, time, content="weights"):
        (folder / name).write_text(content)
        os.utime(folder / name, (time, time))
        return arguments(tmp_path, run, resumed=True)

    assert save("empty.pt", 9, content="") == []
    assert save("9.pt", 1) == ["--load", str(folder / "9.pt")]
    assert save("10.pt", 1) == ["--load", str(folder / "10.pt")]
    assert save("0.pt", 2) == ["--load", str(folder / "0.pt")]
    assert arguments(tmp_path, run) == []


def test_a_stored_trainer_without_the_newer_keys_starts(tmp_path):
    (run,) = runs_of(tmp_path, "command: 'x dir={work_dir}', param_style: '{key}={value}'")
    newer = ("hydra", "parent_args", "checkpoint")
    stored = replace(run, trainer={k: v for k, v in run.trainer.items() if k not in newer})
    assert stored.id == run.id
    assert arguments(tmp_path, stored, True) == [f"dir='{RunFolder(tmp_path, run.id).work}'"]


def test_an_attempt_without_a_checkpoint_begins_clean(study):
    trainer = TOY | {"checkpoint": "check*", "resume_args": "--load {checkpoint}"}
    models = {"early": {"params": {"crash_at": 3}}, "late": {"params": {"crash_at": 7}}}
    study.write(models=models, params={"crashes": 1}, trainers={"toy": trainer})
    study.snakemake("--cores", "2")

    early, late = study.folders()
    loaded = [start["argv"][-1] for start in study.events("start") if "--load" in start["argv"]]
    assert loaded == [str(late / "work/checkpoint")]
    assert [(folder / "interrupted").exists() for folder in (early, late)] == [True, False]
