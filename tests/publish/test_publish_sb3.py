"""The built-in trainer's models, as someone without rlgrid gets them."""

import re
import subprocess
import sys
import zipfile

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from huggingface_hub import ModelCard
from publish_harness import hub  # noqa: F401

from rlgrid.trainers.sb3.play import card_code, video
from rlgrid.trainers.sb3.randomness import evaluation_seed
from rlgrid.trainers.sb3.settings import RunSettings
from rlgrid.trainers.sb3.training import evaluation
from rlgrid.trainers.sb3.training.loop import TrainingLoop

# ruff: noqa: F811

TINY = {"policy_kwargs": {"net_arch": [8]}, "eval_episodes": 2, "eval_every": 10**6}
PPO = TINY | {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
OFF_POLICY = TINY | {"learning_starts": 56, "batch_size": 8, "buffer_size": 100}
WITHOUT_RLGRID = "import sys; sys.modules['rlgrid'] = None\n"


def frames(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    facts = next(reader)
    width, height = facts["size"]
    return facts, [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]


@pytest.mark.slow
def test_a_downloaded_model_scores_what_its_card_says(study, hub, tmp_path):
    params = PPO | {"normalize": True, "frame_stack": 2, "eval_deterministic": False}
    params["tensorboard_log"] = str(tmp_path / "boards")
    settings = {"envs": ["CartPole-v1"], "models": ["ppo"], "steps": 128, "params": params}
    study.write(trainer="sb3", publish={"hub": {}, "episodes": 3}, **settings)
    study.snakemake("publish_all")

    files = hub.repos["ada/toy-ppo-CartPole-v1"].files
    card = ModelCard(files["README.md"].decode())
    code = re.search(r"```python\n(.*?)```", card.text, re.S)[1]
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_RLGRID + code], cwd=tmp_path)
    assert printed.decode().strip() == card.data.eval_results[0].metric_value
    assert card.data.library_name == "stable-baselines3"

    folder = study.root / "results/publish/toy/toy-ppo-CartPole-v1"
    [trained] = study.root.glob("results/runs/*/*/*/work/model.zip")
    assert str(tmp_path).encode() in zipfile.ZipFile(trained).read("data")
    assert not any(str(tmp_path).encode() in content for content in files.values())
    facts, pictures = frames(folder / "replay.mp4")
    assert (facts["codec"], facts["pix_fmt"][:7]) == ("h264", "yuv420p")
    assert (pictures[0] < 50).any() and (pictures[0] != pictures[8]).any()  # a cart that moves


def trained(tmp_path, env, algo, params):
    run = RunSettings(env=env, algo=algo, seed=0, steps=64, params=params)
    training = TrainingLoop(run, tmp_path, STOP)
    training.train_and_save()
    return run, training.model


STOP = type("Never", (), {"requested": False, "requested_longer_than": lambda *_: False})()
SHORT = {"env_kwargs": {"max_episode_steps": 30}}
CASES = {
    "normalised stack": ("Pendulum-v1", "ppo", PPO | SHORT | {"normalize": True, "frame_stack": 3}),
    "wrappers": (
        "Pendulum-v1",
        "td3",
        OFF_POLICY
        | {
            "wrappers": [
                {"clipreward": {"min_reward": -0.1, "max_reward": 0}},
                {"ReshapeObservation": {"shape": [3, 1]}},
                {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 20}},
            ]
        },
    ),
    "gsde": ("Pendulum-v1", "sac", OFF_POLICY | SHORT | {"use_sde": True, "normalize": "rewards"}),
    "tuples": ("Blackjack-v1", "dqn", OFF_POLICY | {"eval_episodes": 10}),
    "minigrid": (
        "MiniGrid-Dynamic-Obstacles-5x5-v0",
        "ppo",
        PPO | {"wrappers": "ActionBonus", "frame_stack": 2, "normalize": True},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cards_code_plays_as_the_trainer_does(tmp_path, case):
    run, model = trained(tmp_path, *CASES[case])
    seen, predict = {"trainer": [], "card": []}, type(model.policy).predict

    def watch(policy, name):
        def watched(observation, **arguments):
            seen[name] += [row.tobytes() for row in observation]
            return predict(policy, observation, **arguments)

        policy.predict = watched

    code = card_code.generate(run)
    names = card_code.execute(code, tmp_path)
    watch(model.policy, "trainer")
    watch(names["model"].policy, "card")
    expected = evaluation.evaluate(model, run, lambda: None)["return"]
    seeds = [evaluation_seed(0, episode) for episode in range(run.params.eval_episodes)]
    assert np.mean(list(map(names["play"], seeds))) == pytest.approx(expected, rel=1e-4)
    # An untrained agent may score the same whatever it sees. Later steps may round differently.
    assert len(seen["card"]) == len(seen["trainer"]) and seen["card"][0] == seen["trainer"][0]
    assert "rlgrid" not in code


def test_an_evaluation_has_the_successes_of_an_env_that_reports_them(tmp_path):
    (tmp_path / "bits").mkdir()
    bits = "stable_baselines3.common.envs:BitFlippingEnv"
    gym.register("TwoBits-v0", bits, max_episode_steps=2, kwargs={"n_bits": 2})
    run, _ = trained(tmp_path / "bits", "TwoBits-v0", "ppo", PPO)
    lists = card_code.play(card_code.generate(run), tmp_path / "bits", range(12))
    # Each step that does not end at the goal costs 1.
    assert lists["success"] == [float(total > -2) for total in lists["returns"]]
    assert set(lists["success"]) == {0, 1}

    run, _ = trained(tmp_path, "CartPole-v1", "ppo", PPO)
    assert list(card_code.play(card_code.generate(run), tmp_path, range(1))) == ["returns"]


def test_a_video_of_short_episodes_is_long_enough_to_watch(tmp_path):
    run, _ = trained(
        tmp_path, "MiniGrid-Empty-5x5-v0", "ppo", PPO | {"env_kwargs": {"max_steps": 9}}
    )
    video.record(run, tmp_path, range(100), tmp_path / "replay.mp4")
    facts, pictures = frames(tmp_path / "replay.mp4")
    assert 5 <= facts["duration"] < 7 and facts["size"] == (320, 320)
    red, green, _ = pictures[0].astype(int).transpose(2, 0, 1)
    assert (red - green > 150).any()  # the agent
