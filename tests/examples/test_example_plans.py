"""Every example makes the grid that it should, and known trainers get the commands they take."""

import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import REPOSITORY
from rlgrid.runner.processes.launch import auxiliary_launch
from rlgrid.runs.folder import RunFolder
from rlgrid.study import load_study
from rlgrid.study.checks.twins import twins

EXAMPLES = REPOSITORY / "examples"
RUNS = {
    "rl_zoo": 2 * 2 * 3,
    "cleanrl_style": 2 * 2 * 3,
    "hydra": 2 * 2 * 3,
    "mlflow": 2 * 2 * 3,
    "sb3_mujoco": 5 * 2 * 5,
    "sb3_dm_control": 21 * 2 * 3,
    "simbav2": (57 + 9) * 2 * 5,
    "pydreamer": 2 * 2 * 3,
}


def launch(run):
    folder = RunFolder(Path("/study"), run.id)
    return auxiliary_launch(run, folder, None, run.trainer["command"], {}, "token")


def command_line(run):
    work = f"/study/results/runs/{run.id}/work"
    return shlex.join(word.replace(work, "WORK") for word in launch(run).command)


def example_run(name, env, model):
    runs = load_study(EXAMPLES / f"{name}.yaml").runs
    return next(run for run in runs if (run.env, run.model) == (env, model))


def only_run(folder, text):
    (folder / "study.yaml").write_text(f"seeds: [7]\ntrainer: t\n{text}")
    (run,) = load_study(folder / "study.yaml").runs
    return run


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_is_planned_and_listed(path):
    study = load_study(path)
    if path.stem in RUNS:
        assert len(study.runs) == RUNS[path.stem]
    assert not twins(study.all_runs)
    for word in study.runs[0].trainer["command"] or []:
        if word.startswith("{root}/examples/"):
            assert Path(word.format(root=REPOSITORY)).exists()
    assert f"]({path.name})" in (EXAMPLES / "README.md").read_text()


def test_cleanrl_gets_tyro_flags():
    assert command_line(example_run("cleanrl_style", "CartPole-v1", "fixed")) == (
        "python /study/examples/trainers/tyro_tensorboard.py --env-id CartPole-v1 --seed 0 "
        "--total-timesteps 20000 --no-adaptive --noise 0.5"
    )


def test_rl_zoo_gets_one_list_of_python_values_or_none():
    start = (
        "python -m rl_zoo3.train --algo ppo --env Acrobot-v1 --seed 0 -n 100000 -f WORK "
        "--eval-freq 5000"
    )
    assert command_line(example_run("rl_zoo", "Acrobot-v1", "ppo")) == start
    assert shlex.split(command_line(example_run("rl_zoo", "Acrobot-v1", "ppo-small"))) == [
        *start.split(),
        *("--hyperparams", "policy_kwargs:{'net_arch': [32]}"),
    ]


def test_rl_zoo_counts_four_atari_frames_as_a_step():
    def scales(*assignments):
        runs = load_study(EXAMPLES / "rl_zoo.yaml", assignments).runs
        return {run.env: run.trainer["metrics"]["scale"] for run in runs}

    assert scales() == {"CartPole-v1": 1, "Acrobot-v1": 1}
    assert scales("use=atari") == {"PongNoFrameskip-v4": 0.25}


def test_simbav2s_save_path_leads_from_its_checkout_into_work(tmp_path):
    pytest.importorskip("hydra")
    script, work = tmp_path / "SimbaV2/run.py", tmp_path / "results/a b~/work"
    script.parent.mkdir()
    work.mkdir(parents=True)
    script.write_text(
        "import os, sys, hydra, omegaconf\n"
        "omegaconf.OmegaConf.register_new_resolver('eval', lambda code: eval(code))\n"
        "hydra.initialize(version_base=None)\n"
        "print(hydra.compose(overrides=sys.argv[1:]).save_path, end='')"
    )
    override = launch(example_run("simbav2", "dog-run", "simbaV2")).command[-1]
    path = subprocess.check_output([sys.executable, script, override], cwd=work, text=True)
    assert Path(f"{script.parent}/{path}").resolve() == work / "models"


def test_simbav2_gets_repeated_overrides_and_each_suites_entry_point():
    run = example_run("simbav2", "dog-run", "wide-actor")
    assert shlex.join(launch(run).command[:-2]) == (
        "/study/SimbaV2/.venv/bin/python /study/SimbaV2/run_online.py --overrides env=dmc "
        "--overrides agent.actor_hidden_dim=256 --overrides env.env_name=dog-run "
        f"--overrides seed=0 --overrides exp_name={run.hash} "
        "--overrides project_name=simbav2 --overrides entity_name=null"
    )
    study = load_study(EXAMPLES / "simbav2.yaml", ["seeds=1", "models=simbaV2"])
    assert Counter(
        (Path(run.trainer["command"][1]).stem, run.params["env"], run.trainer["metrics"]["return"])
        for run in study.runs
    ) == {
        ("run_online", "mujoco", "avg_return"): 5,
        ("run_online", "dmc", "avg_return"): 28,
        ("run_online", "myosuite", "avg_success"): 10,
        ("run_online", "hb_locomotion", "avg_return"): 14,
        ("run_offline", "d4rl", "avg_normalized_return"): 9,
    }
    assert {run.env for run in study.runs} <= set(study.normalize)


def test_rl_algo_impls_gets_no_budget(tmp_path):
    text = """
envs: [CartPole-v1]
models: [ppo]
trainers:
  t:
    command: python {root}/train.py --algo {algo} --env {env} --seed {seed}
    metrics: {format: tensorboard, return: eval/mean, kind: eval}
"""
    assert command_line(only_run(tmp_path, text)) == (
        "python /study/train.py --algo ppo --env CartPole-v1 --seed 7"
    )


def test_cbet_gets_bare_flags_and_envs_with_commas(tmp_path):
    text = """
envs: ["MiniGrid-Unlock-v0,MiniGrid-DoorKey-8x8-v0"]
models: {cbet: {params: {no_reward: true, disable_cuda: false, intrinsic_reward_coef: 5e-3}}}
steps: 5e7
trainers:
  t:
    command: >-
      python {root}/main.py --model {algo} --env {env} --run_id {seed} --total_frames {steps}
      --savedir {work_dir} {params}
    bool_style: flag
    metrics: {format: csv, path: "*/logs.csv", step: frames, return: mean_episode_return}
"""
    assert command_line(only_run(tmp_path, text)) == (
        "python /study/main.py --model cbet --env MiniGrid-Unlock-v0,MiniGrid-DoorKey-8x8-v0 "
        "--run_id 7 --total_frames 50000000 --savedir WORK --no_reward "
        "--intrinsic_reward_coef 0.005"
    )


def test_pydreamer_gets_lists_and_valued_booleans_and_keeps_all_in_work():
    run = example_run("pydreamer", "Atari-Pong", "no-amp")
    assert command_line(run) == (
        "/study/pydreamer/.venv/bin/python launch.py --configs defaults atari --amp false "
        "--env_id Atari-Pong --n_env_steps 10000000"
    )
    assert launch(run).cwd == Path("/study/pydreamer")
    assert launch(run).environ["MLFLOW_RESUME_ID"] == run.hash
    assert launch(run).environ["MLFLOW_TRACKING_URI"] == f"/study/results/runs/{run.id}/work/mlruns"
