"""What a command gains with a parent, or from an earlier attempt."""

import os
from dataclasses import replace

from harness import TOY
from rlgrid.runner.allocation import Allocation
from rlgrid.runner.launch import AttemptSetup, member_launch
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
