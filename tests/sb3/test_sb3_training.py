"""What an undisturbed run computes and leaves behind."""

import json
import math
import statistics
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from sb3_harness import OWN_PATH, Folder, after_step


def test_a_run_leaves_a_curve_and_a_model(tmp_path):
    folder = Folder(tmp_path, "CartPole-v1", "a2c", 100, n_envs=2, eval_every=25)
    assert folder.finish().err == ""
    assert list(folder.curve()) == [0, 30, 50, 80, 100]
    assert folder.progress() == {"step": 100, "resumed_exactly": True}
    assert {path.name for path in folder.work.iterdir()} == {
        *("metrics.jsonl", "rlgrid.json", "model.zip", "last-checkpoint.zip")
    }


@pytest.mark.parametrize(
    ("key", "values", "rate"),
    [
        ("is_success", [False, False, True], 0.5),
        ("is_success", [False, True, False], 0),
        ("success", [0, 1, 0], 0.5),
        ("success", ["no", [1, 1], None], None),
    ],
)
def test_the_success_rate_is_logged_where_the_env_reports_one(tmp_path, key, values, rate):
    arguments = {"key": key, "values": values}
    folder = Folder(tmp_path, "sb3_envs:Reporting-v0", "a2c", 5, env_kwargs=arguments)
    folder.finish()
    assert [row.get("success") for row in folder.rows()] == [rate, rate]


def test_losses_are_the_means_of_those_since_the_last_evaluation(tmp_path):
    often, seldom = (
        Folder(tmp_path / str(every), "sb3_envs:Tens-v0", "a2c", 20, eval_every=every)
        for every in (5, 10)
    )
    often.finish()
    seldom.finish()
    first, *_, last = seldom.rows()
    assert first == {"step": 0, "return": 30, "length": 3}
    assert last["train_return"] == 30 and last["speed"] > 0
    for name in ("policy_loss", "value_loss", "entropy_loss"):
        each = often.curve(name)
        assert each[15] != each[20] and last[name] == pytest.approx((each[15] + each[20]) / 2)


def test_env_seeds_are_shared_by_no_two_envs_runs_or_evaluations(tmp_path):
    seeds = []
    for seed in (0, 1):
        log = tmp_path / f"{seed}.log"
        params = {"n_envs": 4, "eval_every": 1000, "env_kwargs": {"log": str(log)}}
        Folder(tmp_path / str(seed), "sb3_envs:Tens-v0", "a2c", 20, seed=seed, **params).finish()
        resets = log.read_text().split()
        training, evaluation = resets[:4] + resets[6:-2], resets[4:6]
        assert (len(training), resets[-2:]) == (8, evaluation)
        seeds += training + evaluation
    assert len(set(map(int, seeds))) == len(seeds)


def test_short_episodes_are_not_favoured(tmp_path):
    folder = Folder(tmp_path, "sb3_envs:ShortOrLong-v0", "a2c", 5, eval_episodes=12)
    folder.finish()
    assert folder.curve() == {0: 50.5, 5: 50.5}


def test_returns_are_the_envs_own(tmp_path):
    wrappers = [{"ClipReward": {"min_reward": -1, "max_reward": 1}}, "sb3_envs.Lives"]
    folder = Folder(tmp_path, "sb3_envs:Tens-v0", "a2c", 5, wrappers=wrappers, normalize=True)
    folder.finish()
    assert folder.curve() == {0: 30, 5: 30}


@pytest.mark.parametrize(
    "limit", [{"eval_max_steps": 7}, {"wrappers": {"TimeLimit": {"max_episode_steps": 7}}}]
)
def test_evaluation_ends_in_an_endless_env(tmp_path, limit):
    folder = Folder(tmp_path, "sb3_envs:Endless-v0", "a2c", 5, **limit)
    folder.finish()
    assert folder.curve() == {0: 70, 5: 70}


def test_evaluation_does_not_disturb_training(tmp_path):
    params = {"eval_deterministic": False, "normalize": True, "n_steps": 8, "batch_size": 8}
    often, seldom = (
        Folder(tmp_path / str(every), "sb3_envs:GlobalNoise-v0", "ppo", eval_every=every, **params)
        for every in (8, 1000)
    )
    often.finish()
    seldom.finish()
    assert (len(often.curve()), len(seldom.curve())) == (9, 2)
    assert often.tensors() == seldom.tensors()


def test_seeds_differ_but_share_their_steps_even_when_training_by_the_episode(tmp_path):
    params = {"train_freq": [1, "episode"], "eval_every": 100, "learning_starts": 0}
    params |= {"exploration_final_eps": 1}
    one, other = (
        Folder(tmp_path / str(s), "CartPole-v1", "dqn", 300, seed=s, **params) for s in (0, 1)
    )
    one.finish()
    other.finish()
    assert list(one.curve()) == list(other.curve()) == [0, 100, 200, 300]
    assert one.tensors() != other.tensors()


def test_plain_sb3_loads_the_model_and_scores_the_last_row(tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
    from torch import nn

    from rlgrid.trainers.sb3.randomness import evaluation_seed

    params = {"normalize": True, "frame_stack": 2, "n_steps": 64, "learning_rate": "lin_1e-2"}
    params |= {"policy_kwargs": {"net_arch": [8], "activation_fn": "relu"}}
    folder = Folder(tmp_path, "Pendulum-v1", "ppo", 128, **params)
    folder.finish()

    model = PPO.load(folder.work / "model.zip")
    stacked = VecFrameStack(DummyVecEnv([partial(gym.make, "Pendulum-v1")]), 2)
    env = VecNormalize.load(folder.work / "vecnormalize.pkl", stacked)
    env.training = env.norm_reward = False
    returns = []
    for episode in range(2):
        env.seed(evaluation_seed(0, episode))
        observation, total, done = env.reset(), 0.0, False
        while not done:
            observation, [reward], [done], _ = env.step(
                model.predict(observation, deterministic=True)[0]
            )
            total += float(reward)
        returns.append(total)
    assert statistics.fmean(returns) == pytest.approx(folder.curve()[128], rel=1e-5)
    assert env.obs_rms.count == pytest.approx(1 + 128, abs=0.01)
    assert model.policy.activation_fn is nn.ReLU
    assert model.lr_schedule(0.5) == pytest.approx(5e-3)


@pytest.mark.parametrize(
    ("env", "params", "shape", "extractor"),
    [
        ("MiniGrid-Empty-5x5-v0", {}, (147,), "FlattenExtractor"),
        (
            "MiniGrid-Empty-5x5-v0",
            {"wrappers": "OneHotPartialObsWrapper"},
            (980,),
            "FlattenExtractor",
        ),
        (
            "MiniGrid-Empty-5x5-v0",
            {"wrappers": "RGBImgPartialObsWrapper"},
            (3, 56, 56),
            "NatureCNN",
        ),
        ("sb3_envs:Pictures-v0", {"frame_stack": 2, "normalize": True}, (6, 36, 36), "NatureCNN"),
        ("sb3_envs:Bits-v0", {"normalize": True}, None, "CombinedExtractor"),
        ("Blackjack-v1", {}, (45,), "FlattenExtractor"),
    ],
)
def test_the_policy_suits_the_observations(tmp_path, env, params, shape, extractor):
    from stable_baselines3 import A2C

    folder = Folder(tmp_path, env, "a2c", 5, eval_max_steps=3, **params)
    folder.finish()
    model = A2C.load(folder.work / "model.zip")
    assert model.observation_space.shape == shape
    assert type(model.policy.features_extractor).__name__ == extractor


OFF_POLICY = {"learning_starts": 10, "batch_size": 32, "train_freq": 5}
CONTINUOUS = {"env_kwargs": {"continuous": True}}


@pytest.mark.parametrize(
    ("algo", "params"),
    [
        ("ppo", {"n_steps": 10, "batch_size": 5}),
        ("ppo", {"n_steps": 100, "batch_size": 100}),  # in its last update
        ("a2c", CONTINUOUS),
        ("dqn", OFF_POLICY | OWN_PATH),
        ("dqn", OFF_POLICY),
        ("sac", OFF_POLICY | CONTINUOUS),
        ("td3", OFF_POLICY | CONTINUOUS),
    ],
)
def test_weights_that_turn_nan_end_the_run_as_diverged(tmp_path, algo, params):
    folder = Folder(tmp_path, "sb3_envs:Explosive-v0", algo, 100, eval_every=10, **params)
    assert "Diverged: the policy's weights" in folder.finish().out
    *before, last = folder.curve().values()
    assert set(before) == {30} and math.isnan(last)
    assert math.isnan(folder.rows()[-1]["length"])  # for a study that scores another name


def blow_up_the_logits():
    from stable_baselines3.common.policies import ActorCriticPolicy

    distribution = ActorCriticPolicy._get_action_dist_from_latent
    ActorCriticPolicy._get_action_dist_from_latent = lambda *a: distribution(a[0], a[1] * math.inf)


def test_so_do_outputs_that_overflow(tmp_path):
    folder = Folder(tmp_path, "CartPole-v1", "a2c", 100, eval_every=5, **OWN_PATH)
    attempt = folder.finish(partial(after_step, 7, blow_up_the_logits))
    assert "Diverged: the policy's outputs" in attempt.out
    assert list(folder.curve()) == [0, 5, 7] and math.isnan(folder.curve()[7])


def blow_up_the_fast_outputs():
    from rlgrid.trainers.sb3.fast.learner import FastLearner

    features = FastLearner.features
    # Evaluation plays two episodes at once, and training one.
    FastLearner.features = lambda self, x: features(self, x) * (math.nan if len(x) == 2 else 1)


def test_and_outputs_of_the_fast_path(tmp_path):
    folder = Folder(tmp_path, "CartPole-v1", "a2c", 100, eval_every=5)
    attempt = folder.finish(partial(after_step, 7, blow_up_the_fast_outputs))
    assert "Diverged: the policy's outputs" in attempt.out
    assert list(folder.curve()) == [0, 5, 10] and math.isnan(folder.curve()[10])


def log_signs_of_life():
    from rlgrid.trainers.sb3 import files

    files.PROGRESS_INTERVAL = 0
    replace = Path.replace

    def logging(source, target):
        if target.name == "rlgrid.json":
            print("alive", json.loads(source.read_text())["step"], flush=True)
        return replace(source, target)

    Path.replace = logging


def test_signs_of_life_come_from_evaluation_rollouts_and_updates(tmp_path):
    params = {"n_steps": 4, "batch_size": 4, "n_epochs": 30, "eval_max_steps": 10}
    folder = Folder(tmp_path, "sb3_envs:Endless-v0", "ppo", 4, **params)
    lines = folder.finish(log_signs_of_life).out.splitlines()
    assert lines.count("alive 0") >= 10
    assert lines.count("alive 2") == 1
    assert lines.count("alive 4") >= 30 + 10


def test_modules_in_the_study_folder_are_found_and_hide_nothing(tmp_path):
    folder = Folder(tmp_path, "mine:Mine-v0", "a2c", 5)
    (tmp_path / "mine.py").write_text(
        "import gymnasium, this\ngymnasium.register('Mine-v0', 'sb3_envs:Tens')"
    )
    (tmp_path / "this.py").write_text("raise SystemExit('it hid the standard library')")
    folder.finish()
    assert folder.curve() == {0: 30, 5: 30}
