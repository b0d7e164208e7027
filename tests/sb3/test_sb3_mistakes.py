"""A mistake in the settings is one line and exit code 78; a crash is neither."""

import os
import sys
from functools import partial

import pytest
from sb3_harness import Folder, assert_refused, refusal

MISTAKES = [
    ({"env": "CartPol-v1"}, "did you mean 'CartPole-v1'?"),
    ({"env": "CartPole-v9"}, "CartPole-v1"),
    ({"env": "MiniGrid-DorKey-5x5-v0"}, "did you mean 'MiniGrid-DoorKey-5x5-v0'?"),
    ({"env": "no_such_module:Env-v0"}, "No module named 'no_such_module'"),
    ({"env": "two words"}, "two words"),
    ({"algo": "pp0"}, "did you mean 'ppo'?"),
    ({"algo": "rainbow"}, "choose from a2c, dqn, ppo, sac, td3"),
    ({"algo": "sac"}, "sac cannot act in CartPole-v1, whose actions are Discrete; a2c, dqn, ppo"),
    ({"algo": "dqn", "env": "Pendulum-v1"}, "dqn cannot act in Pendulum-v1"),
    ({"gama": 0.9}, "did you mean 'gamma'?"),
    ({"steps": None}, "steps must be set"),
    ({"seed": -1}, "seed: Input should be greater than or equal to 0"),
    ({"nenvs": 2}, "did you mean 'n_envs'?"),
    ({"n_envs": 0}, "params.n_envs: Input should be greater than 0, not 0"),
    ({"gamma": "high"}, "params.gamma: Input should be a valid number"),
    ({"gamma": 99}, "params.gamma: Input should be less than or equal to 1"),
    ({"n_epochs": 0}, "params.n_epochs: Input should be greater than 0"),
    ({"n_steps": 2.5}, "params.n_steps: Input should be a valid integer"),
    ({"batch_size": 1}, "`batch_size` must be greater than 1"),
    ({"learning_rate": "print(1)"}, "expected a number, {linear: [START, END]} or lin_START"),
    ({"learning_rate": {"linear": [1e-3]}}, "params.learning_rate"),
    ({"use_sde": True}, "continuous actions"),
    ({"policy": "MLPolicy"}, "did you mean 'MlpPolicy'?"),
    ({"policy": "CnnPolicy"}, "only with images"),
    ({"policy_kwargs": "dict(net_arch=[8])"}, "params.policy_kwargs: Input should be a valid dict"),
    ({"policy_kwargs": {"netarch": [8]}}, "did you mean 'net_arch'?"),
    ({"policy_kwargs": {"net_arch": [-8]}}, "negative dimension"),
    ({"policy_kwargs": {"activation_fn": "Tannh"}}, "did you mean 'Tanh'?"),
    ({"policy_kwargs": {"activation_fn": "nn.ReLU"}}, "did you mean 'ReLU'?"),
    ({"env_kwargs": {"gravty": 1}}, "unexpected keyword argument 'gravty'"),
    ({"wrappers": ["ClipRewrd"]}, "did you mean 'ClipReward'?"),
    ({"wrappers": ["sb3_envs.Nothing"]}, "no attribute 'Nothing'"),
    ({"wrappers": [{"ClipReward": {"max_rewrd": 1}}]}, "did you mean 'max_reward'?"),
    ({"wrappers": ["TimeLimit"]}, "max_episode_steps"),
    ({"wrappers": ["NormalizeObservation"]}, "use `normalize: observations` instead"),
    ({"wrappers": ["gymnasium.wrappers.vector.NormalizeReward"]}, "use `normalize`"),
    ({"wrappers": ["stable_baselines3.common.vec_env.VecNormalize"]}, "use `normalize`"),
    ({"env": "BabyAI-GoToLocal-v0"}, "wrappers: [FlatObsWrapper]"),
    ({"env": "FrozenLake-v1", "frame_stack": 2}, "params.frame_stack"),
    ({"algo": "td3", "env": "Pendulum-v1", "action_noise": {"norml": 1}}, "did you mean 'normal'?"),
    ({"algo": "dqn", "n_envs": 2, "train_freq": [1, "episode"]}, "needs n_envs: 1"),
    ({"device": "gpu"}, "params.device"),
    ({"bonus": "curiousity"}, "did you mean 'curiosity'?"),
    ({"bonus_only": True}, "there is no bonus to train on"),
    ({"transfer": "frozen"}, "params.transfer: Input should be 'warm_start' or 'explorer'"),
    ({"more_envs": ["Acrobot-v1"]}, "Acrobot-v1's observations are Box(6,), but this run's are"),
    (
        {"algo": "dqn", "env": "sb3_envs:Bits-v0", "bonus": "count", "buffer_size": 9}
        | {"replay_buffer_class": "HerReplayBuffer"},
        "HerReplayBuffer computes its rewards anew",
    ),
]


@pytest.mark.parametrize(("settings", "message"), MISTAKES, ids=[str(s) for s, _ in MISTAKES])
def test_a_mistake(tmp_path, settings, message):
    assert message in refusal(Folder(tmp_path, **{"env": "CartPole-v1", "algo": "ppo"} | settings))


def test_a_mistake_hides_the_warnings_before_it(tmp_path):
    assert_refused(Folder(tmp_path, "CartPole-v0", "ppo", gama=0.9), "did you mean 'gamma'?")


def uninstall(package):
    for name in list(sys.modules):
        if name.startswith(("rlgrid.trainers.sb3.training", f"{package}.")):
            del sys.modules[name]
    sys.modules[package] = None


@pytest.mark.parametrize(
    ("package", "env", "message"),
    [
        ("torch", "CartPole-v1", "pip install '.[sb3]'"),
        ("stable_baselines3", "CartPole-v1", "pip install '.[sb3]'"),
        ("ale_py", "ALE/Pong-v5", "pip install ale-py"),
        ("dm_control", "dm_control/dog-run-v0", "shimmy[dm-control]"),
        ("mujoco", "Hopper-v5", "gymnasium[mujoco]"),
    ],
)
def test_a_missing_package(tmp_path, package, env, message):
    assert_refused(Folder(tmp_path, env, "ppo"), message, partial(uninstall, package))


def assign_an_absent_gpu(variable):
    del os.environ["CUDA_VISIBLE_DEVICES"]
    os.environ[variable] = "999"


@pytest.mark.parametrize(
    ("variable", "kind"),
    [
        ("CUDA_VISIBLE_DEVICES", "cuda"),
        ("ROCR_VISIBLE_DEVICES", "cuda"),
        ("ZE_AFFINITY_MASK", "xpu"),
    ],
)
def test_a_gpu_run_never_falls_back_to_the_cpu_unasked(tmp_path, variable, kind):
    message, fault = f"meant for {kind} ({variable}='999')", partial(assign_an_absent_gpu, variable)
    assert_refused(Folder(tmp_path, "CartPole-v1", "a2c"), message, fault)


def test_the_cpu_is_for_runs_that_ask_for_it_or_were_given_no_gpu(tmp_path):
    asked = Folder(tmp_path / "a", "CartPole-v1", "a2c", 5, device="cpu")
    assert "(cpu)" in asked.finish(partial(assign_an_absent_gpu, "ROCR_VISIBLE_DEVICES")).out
    without = Folder(tmp_path / "b", "CartPole-v1", "a2c", 5)
    without.environ["ROCR_VISIBLE_DEVICES"] = "0,1"  # the machine's, which other runs take
    assert "(cpu)" in without.finish().out


def test_a_crash_keeps_its_traceback(tmp_path):
    attempt = Folder(tmp_path, "sb3_envs:Buggy-v0", "a2c").attempt()
    assert attempt.code == 1
    assert "Traceback" in attempt.err
    assert "a bug in the env" in attempt.err
