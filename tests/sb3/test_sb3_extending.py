"""An extension ends as a straight run would have."""

import json
import shutil
import signal

import pytest
from sb3_harness import Folder, Send, assert_same_result

PPO = {"eval_max_steps": 25, "n_steps": 16, "batch_size": 16, "n_epochs": 2}
OFF_POLICY = {"eval_max_steps": 25, "learning_starts": 40, "batch_size": 8, "train_freq": 4}
LAST = "last-checkpoint.zip"


def changed(folder, **settings):
    folder.run_json.write_text(json.dumps(json.loads(folder.run_json.read_text()) | settings))
    return folder


def extension(shorter, steps):
    settings = json.loads(shorter.run_json.read_text())
    folder = Folder(shorter.root.with_name(str(steps)), "", "")
    shutil.copytree(shorter.work, folder.work, dirs_exist_ok=True)
    longer = {"steps": steps, "shorter": {"steps": settings["steps"]}, "checkpoint_every": 0}
    return changed(folder, **settings | longer)


@pytest.mark.parametrize(
    ("env", "algo", "params"),
    [
        ("CartPole-v1", "ppo", PPO | {"normalize": True, "n_envs": 2}),
        ("Pendulum-v1", "sac", OFF_POLICY),
    ],
    ids=["ppo", "sac"],
)
def test_a_chain_with_a_kill_changes_no_bit(tmp_path, env, algo, params):
    straight = Folder(tmp_path / "straight", env, algo, 201, eval_every=50, **params)
    straight.finish()
    first = Folder(tmp_path / "first", env, algo, 61, eval_every=50, **params)
    first.finish()
    second = extension(first, 110)
    assert "Resumed from step 64" in second.finish().out
    third = extension(second, 201)
    assert third.attempt(Send(165)).code == -signal.SIGKILL
    third.finish()

    assert third.progress() == straight.progress() | {"schedules": []}
    (third.work / "rlgrid.json").write_text(json.dumps(straight.progress()))
    assert_same_result(straight, third)
    assert third.finish().out == ""
    assert not third.checkpoints()


def test_schedules_are_named(tmp_path):
    params = OFF_POLICY | {"eval_every": 32, "learning_rate": "lin_1e-2"}
    first = Folder(tmp_path / "first", "CartPole-v1", "dqn", **params)
    first.finish()
    (longer := extension(first, 96)).finish()
    assert longer.progress()["schedules"] == ["learning_rate", "exploration_fraction"]


def nothing_is_small():
    from rlgrid.trainers.sb3.resuming import checkpoints

    checkpoints.KEPT_BY_DEFAULT_BYTES = 1000


def test_a_large_checkpoint_is_kept_when_asked_and_none_is_no_fresh_start(tmp_path):
    asked, unasked = (Folder(tmp_path / n, "CartPole-v1", "ppo", 16, **PPO) for n in "ab")
    changed(asked, keep_checkpoint=True).finish(nothing_is_small)
    assert "`keep_checkpoint: true`" in unasked.finish(nothing_is_small).out
    assert [(folder.work / LAST).exists() for folder in (asked, unasked)] == [True, False]

    attempt = extension(unasked, 32).attempt()
    assert attempt.code == 78
    assert "no intact checkpoint" in attempt.err
