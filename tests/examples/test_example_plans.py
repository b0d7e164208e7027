"""Examples and templates make the grids that they should, and the commands that trainers take."""

import shlex
import subprocess
import sys
from collections import Counter
from itertools import takewhile
from pathlib import Path

import pytest

from harness import REPOSITORY
from rlgrid.runner.processes.launch import auxiliary_launch
from rlgrid.runs.folder import RunFolder
from rlgrid.study import load_study
from rlgrid.study.checks.twins import twins

EXAMPLES = REPOSITORY / "examples"
TEMPLATES = REPOSITORY / "templates"
RUNS = {
    "hydra": 2 * 2 * 3,
    "mlflow": 2 * 2 * 3,
    "sb3_mujoco": 5 * 2 * 5,
    "sb3_dm_control": 21 * 2 * 3,
    "simbav2": (57 + 9) * 2 * 5,
    "pydreamer": 2 * 2 * 3,
}
# What follows the interpreter, for each template's last env, model and seed.
TEMPLATE_COMMANDS = {
    "cleanrl": (
        "/study/cleanrl/dqn.py --env-id Acrobot-v1 --seed 2 --total-timesteps 100000 "
        "--learning-starts 1000 --save-model"
    ),
    "dreamerv3": (
        "/study/dreamerv3/main.py --logdir WORK --task dmc_reacher_easy --seed 2 --run.steps "
        "100000 --run.save_every 300 --run.log_every 10 --configs dmc_proprio --run.envs 1 "
        "--agent.imag_length 5"
    ),
    "isaac-lab": (
        "/study/scripts/reinforcement_learning/rsl_rl/train.py --headless --task Isaac-Ant-v0 "
        "--seed 2 --max_iterations 204 --logger tensorboard env.scene.num_envs=4096 "
        "agent.num_steps_per_env=24 agent.algorithm.schedule=fixed"
    ),
    "playground": (
        "/study/learning/train_jax_ppo.py --env_name ReacherEasy --seed 2 --num_timesteps "
        "10000000 --use_tb --num_videos 0 --num_envs=1000 --batch_size=250 --num_minibatches=4 "
        "--unroll_length=20 --num_evals=11 --entropy_cost=0"
    ),
    "rl-zoo": (
        "-m rl_zoo3.train --algo ppo --env Acrobot-v1 --seed 2 -n 100000 -f WORK --eval-freq "
        "5000 --eval-episodes 10 --hyperparams " + shlex.quote("policy_kwargs:{'net_arch': [32]}")
    ),
    "rllib": (
        "/study/train.py --algo PPO --env Acrobot-v1 --seed 2 --steps 100000 "
        + shlex.quote(
            '--config={"num_env_runners":0,"train_batch_size_per_learner":2000,'
            '"lr":0.0003,"num_epochs":6}'
        )
    ),
    "sbx": (
        "/study/train.py --algo tqc --env Hopper-v4 --seed 2 -n 50000 -f WORK --eval-freq 5000 "
        "--eval-episodes 10"
    ),
    "skrl": "/study/examples/gymnasium/torch_gymnasium_pendulumnovel_td3.py --headless --seed 2",
    "stoix": (
        "/study/stoix/systems/q_learning/ff_pqn.py env=gymnax/acrobot arch.seed=2 "
        "arch.total_timesteps=500000 'hydra.searchpath=[/study/stoix/configs]' "
        "logger.loggers.tensorboard.enabled=true logger.checkpointing.save_model=true "
        "arch.total_num_envs=16 arch.num_evaluation=5 system.rollout_length=125"
    ),
    "tdmpc2": (
        "/study/tdmpc2/train.py task=cheetah-run seed=2 steps=100000 enable_wandb=false "
        "save_video=false model_size=5 eval_freq=5000 mpc=false"
    ),
    "tianshou": (
        "/study/examples/mujoco/mujoco_sac.py --task Hopper-v5 --seed 2 --epoch 10 "
        "--epoch_num_steps=5000 --num_training_envs=1 --num_test_envs=4 --start_timesteps=1000"
    ),
    "torchrl": (
        "/study/sota-implementations/td3/td3.py env.name=InvertedPendulum-v5 env.seed=2 "
        "collector.total_frames=30000 logger.backend=csv collector.init_random_frames=5000 "
        "collector.env_per_collector=1 logger.eval_iter=5000"
    ),
    "trl": (
        "-m trl.scripts.grpo --dataset_name trl-lib/DeepMath-103K --seed 2 --max_steps 200 "
        "--output_dir model --save_strategy no --report_to tensorboard --model_name_or_path "
        "Qwen/Qwen2.5-0.5B-Instruct --reward_funcs accuracy_reward --logging_steps 1 "
        "--loss_type dr_grpo --scale_rewards none"
    ),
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


def test_every_template_has_its_command_here():
    assert {path.stem for path in TEMPLATES.iterdir()} == set(TEMPLATE_COMMANDS)


@pytest.mark.parametrize("name", TEMPLATE_COMMANDS)
def test_a_template_gives_the_command_that_its_trainer_takes(name):
    study = load_study(TEMPLATES / f"{name}.yaml")
    assert len(study.runs) == (1 if name == "trl" else 2) * 2 * 3
    assert not twins(study.all_runs)
    assert command_line(study.runs[-1]) == f"/study/.venv/bin/python {TEMPLATE_COMMANDS[name]}"
    assert launch(study.runs[-1]).cwd.name == "work"


@pytest.mark.parametrize("name", TEMPLATE_COMMANDS)
def test_a_template_says_how_to_install_its_trainer_and_is_listed(name):
    lines = (TEMPLATES / f"{name}.yaml").read_text().splitlines()
    about = list(takewhile(lambda line: line.startswith("#"), lines))
    assert 2 <= len(about) <= 4
    assert about[-1].startswith("#   "), "the last line is the command"
    assert f"](../templates/{name}.yaml)" in (REPOSITORY / "docs/templates.md").read_text()


@pytest.mark.parametrize("name", ["dreamerv3", "playground"])
def test_the_preset_cpu_asks_for_no_gpu(name):
    def gpus(*assignments):
        runs = load_study(TEMPLATES / f"{name}.yaml", assignments).runs
        return {run.resources["gpus"] for run in runs}

    assert (gpus(), gpus("use=cpu")) == ({1}, {0})


@pytest.mark.parametrize(
    ("name", "variable", "value"),
    [("rllib", "RAY_USAGE_STATS_ENABLED", "0"), ("trl", "HF_HUB_DISABLE_TELEMETRY", "1")],
)
def test_telemetry_is_off(name, variable, value):
    assert launch(load_study(TEMPLATES / f"{name}.yaml").runs[0]).environ[variable] == value


def test_isaac_labs_iterations_are_scaled_to_steps():
    run = load_study(TEMPLATES / "isaac-lab.yaml", ["params={env.scene.num_envs: 100}"]).runs[0]
    assert "--max_iterations 8334 " in command_line(run)
    assert run.metrics["scale"] == 100 * 24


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
