"""Which path a run takes, and that its files are the same on both."""

import json
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from sb3_harness import COMMAND, ENVIRON, Folder, Send, assert_same_result, refusal
from stable_baselines3.common.buffers import ReplayBuffer

from rlgrid.trainers.sb3.errors import SettingsError
from rlgrid.trainers.sb3.fast.choice import choose_learner
from rlgrid.trainers.sb3.fast.learner import FastLearner
from rlgrid.trainers.sb3.settings import RunSettings
from rlgrid.trainers.sb3.training.model import make_model, make_training_envs

OFF_POLICY = {"learning_starts": 16, "batch_size": 8, "eval_max_steps": 10}
RUNS = [
    ("CartPole-v1", "ppo", {"n_steps": 16, "batch_size": 8, "normalize": True}),
    ("Pendulum-v1", "a2c", {"eval_max_steps": 10}),
    ("CartPole-v1", "dqn", OFF_POLICY | {"target_update_interval": 20}),
    ("Pendulum-v1", "sac", OFF_POLICY),
    ("Pendulum-v1", "td3", OFF_POLICY),
]


@pytest.mark.parametrize(
    ("env", "params", "reason"),
    [
        ("Pendulum-v1", {"use_sde": True}, "use_sde"),
        ("sb3_envs:Pictures-v0", {}, "NatureCNN"),
        ("sb3_envs:Pictures-v0", {"policy": "MlpPolicy"}, "images"),
        ("CartPole-v1", {"policy_kwargs": {"activation_fn": "GELU"}}, "GELU"),
        ("CartPole-v1", {"policy_kwargs": {"optimizer_class": "SGD"}}, "SGD"),
        ("CartPole-v1", {"policy_kwargs": {"optimizer_kwargs": {"amsgrad": True}}}, "amsgrad"),
        ("MiniGrid-Empty-5x5-v0", {"n_steps": 2**20}, "400 MB"),
        ("MiniGrid-Empty-5x5-v0", {"n_steps": 2**17, "batch_size": 2**17}, "400 MB"),
        ("CartPole-v1", {"policy_kwargs": {"net_arch": [4500] * 2, "ortho_init": False}}, "400 MB"),
    ],
)
def test_settings_that_the_fast_path_lacks_take_sb3s_own(env, params, reason):
    run = RunSettings(env=env, algo="ppo", seed=0, steps=1, params=params)
    learner, words = choose_learner(make_model(run, make_training_envs(run)), lambda: None)
    assert not isinstance(learner, FastLearner)
    assert "own path" in words and reason in words


def take_the_own_path():
    from rlgrid.trainers.sb3.fast import choice

    choice._uncovered = lambda model: iter(["this test's consent"])


def one_draw_at_a_time():
    from rlgrid.trainers.sb3.fast import rollouts

    rollouts.STEPS_DRAWN_AT_ONCE = 1


@pytest.mark.parametrize(("env", "algo", "params"), RUNS)
def test_a_checkpoint_of_the_own_path_goes_on_in_the_fast_one(tmp_path, env, algo, params):
    own, mixed = (Folder(tmp_path / name, env, algo, 64, every=0, **params) for name in "ab")
    assert "own path" in own.finish(take_the_own_path).out
    assert mixed.attempt(take_the_own_path, Send(40)).code == -signal.SIGKILL
    log = mixed.finish(one_draw_at_a_time).out
    assert "Resumed from step" in log and "Taking the fast path" in log
    assert mixed.progress()["resumed_exactly"]
    for ours, theirs in zip(mixed.tensors(), own.tensors(), strict=True):
        ours, theirs = (np.frombuffer(data, np.float32) for data in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


def test_the_model_is_up_to_date_without_any_checkpoint(tmp_path):
    kept, unkept = (Folder(tmp_path / name, "CartPole-v1", "a2c") for name in "ab")
    settings = json.loads(unkept.run_json.read_text())
    unkept.run_json.write_text(json.dumps(settings | {"keep_checkpoint": False}))
    kept.finish()
    unkept.finish()
    assert_same_result(kept, unkept)


class Careless(gym.Env):
    """Changes its one observation and info in place, and gives None for `truncated`."""

    observation_space = gym.spaces.Box(0, 9, (1,))

    def __init__(self, start=0):
        self.action_space = gym.spaces.Discrete(2, start=start)
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 0, self.count[0] == 2, None, {"count": self.count}


class InfoBuffer(ReplayBuffer):
    """Keeps the infos, as HerReplayBuffer can, and takes `env` only by name."""

    def add(self, *transition):
        vars(self).setdefault("infos", []).extend(transition[-1])
        super().add(*transition)

    def sample(self, batch_size, **options):
        return super().sample(batch_size, **options)


gym.register("Careless-v0", Careless, disable_env_checker=True)


def trained_on_careless(**params):
    params |= {"learning_starts": 0, "buffer_size": 10}
    run = RunSettings(env="Careless-v0", algo="dqn", seed=0, steps=4, params=params)
    model = make_model(run, make_training_envs(run))
    choose_learner(model, lambda: None)[0].load()
    return model.learn(4)


def test_an_env_that_reuses_its_arrays_leaves_the_right_steps_in_the_buffer():
    buffer = trained_on_careless().replay_buffer
    assert buffer.observations[:4].ravel().tolist() == [0, 1, 0, 1]
    assert buffer.next_observations[:4].ravel().tolist() == [1, 2, 1, 2]
    buffer = trained_on_careless(replay_buffer_class=f"{__name__}.InfoBuffer").replay_buffer
    assert [info["count"][0] for info in buffer.infos[::2]] == [1, 1]


def test_actions_that_do_not_start_at_0_are_refused():
    with pytest.raises(SettingsError, match=r"start=-1.*ActionWrapper"):
        trained_on_careless(env_kwargs={"start": -1})


GO_ON = """
import pathlib, pickle, sys
sys.modules["rlgrid"] = None
import gymnasium, stable_baselines3
for env, algo, work in zip(*[iter(sys.argv[1:])] * 3):
    for path in pathlib.Path(work).glob("vecnormalize.pkl"):
        print(type(pickle.loads(path.read_bytes())).__name__)
    model = getattr(stable_baselines3, algo.upper()).load(work + "/model.zip", gymnasium.make(env))
    updates = model._n_updates
    assert updates < model.learn(32, reset_num_timesteps=False)._n_updates
"""


def test_plain_sb3_goes_on_training_what_the_fast_path_saved(tmp_path):
    arguments = []
    for env, algo, params in RUNS:
        folder = Folder(tmp_path / algo, env, algo, 64, **params)
        assert "Taking the fast path" in folder.finish().out
        arguments += [env, algo, folder.work]
    done = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", GO_ON, *arguments],
        env=ENVIRON | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.returncode) == ("VecNormalize\n", 0), done.stderr


def test_the_fast_path_never_imports_torchs_compiler(tmp_path):
    folder = Folder(tmp_path, "Pendulum-v1", "sac", 32, **OFF_POLICY)
    environ = ENVIRON | folder.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        [*COMMAND, folder.run_json], cwd=folder.work, env=environ, capture_output=True, check=True
    )
    assert b"torch.optim" in done.stderr and b"torch._dynamo" not in done.stderr


def test_a_normaliser_that_would_crash_sb3_is_refused_and_the_advice_works(tmp_path):
    params = OFF_POLICY | {"normalize": "rewards"}
    assert "FlattenObservation" in refusal(Folder(tmp_path / "a", "FrozenLake-v1", "dqn", **params))
    Folder(tmp_path / "b", "FrozenLake-v1", "dqn", wrappers="FlattenObservation", **params).finish()
