"""Whatever interrupts a run, it ends as if nothing had."""

import os
import pkgutil
import random
import re
import resource
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest
from sb3_harness import COMMAND, ENVIRON, OWN_PATH, Folder, Send, after_step, assert_same_result

SHORT = {"eval_max_steps": 25}
ON_POLICY = SHORT | {"n_steps": 16, "batch_size": 16, "n_epochs": 2}
OFF_POLICY = SHORT | {"learning_starts": 100, "batch_size": 8, "train_freq": 4}
CNN = {"net_arch": [], "features_extractor_kwargs": {"features_dim": 8}}
LOSSES = {
    "ppo": ["loss", "policy_loss", "value_loss", "entropy_loss"],
    "a2c": ["policy_loss", "value_loss", "entropy_loss"],
    "dqn": ["loss"],
    "sac": ["actor_loss", "critic_loss", "ent_coef_loss"],
    "td3": ["actor_loss", "critic_loss"],
}
CASES = {
    "ppo-normalised-schedules": (
        *("CartPole-v1", "ppo"),
        ON_POLICY
        | {"n_envs": 2, "normalize": True, "frame_stack": 2}
        | {"learning_rate": "lin_1e-2", "clip_range": {"linear": [0.3, 0.1]}},
    ),
    "ppo-minigrid": ("MiniGrid-Dynamic-Obstacles-5x5-v0", "ppo", ON_POLICY),
    "ppo-mujoco-gsde": (
        *("Hopper-v5", "ppo"),
        ON_POLICY | {"normalize": True, "use_sde": True, "eval_deterministic": False},
    ),
    "ppo-images": ("sb3_envs:Pictures-v0", "ppo", ON_POLICY | {"policy_kwargs": CNN}),
    "a2c-discrete": ("FrozenLake-v1", "a2c", SHORT | {"n_envs": 2, "normalize": True}),
    "a2c-lives": ("CartPole-v1", "a2c", SHORT | {"wrappers": ["sb3_envs.Lives"]}),
    "a2c-learning-wrappers": (
        *("MiniGrid-Empty-5x5-v0", "a2c"),
        SHORT | {"wrappers": ["ActionBonus", "NormalizeReward"], "env_kwargs": {"max_steps": 17}},
    ),
    "dqn-buffer-wraps": (
        *("CartPole-v1", "dqn"),
        OFF_POLICY
        | {"buffer_size": 110, "n_steps": 3, "target_update_interval": 30}
        | {"exploration_fraction": 0.9, "learning_rate": "lin_1e-2"},
    ),
    "dqn-bonus": ("FrozenLake-v1", "dqn", OFF_POLICY | {"bonus": "ride"}),
    "dqn-shared-observations": (
        *("CartPole-v1", "dqn"),
        OFF_POLICY
        | {"optimize_memory_usage": True}
        | {"replay_buffer_kwargs": {"handle_timeout_termination": False}},
    ),
    "dqn-dict-her": (
        *("sb3_envs:Bits-v0", "dqn"),
        OFF_POLICY | {"replay_buffer_class": "HerReplayBuffer", "buffer_size": 1000},
    ),
    "sac-mujoco-normalised": ("Hopper-v5", "sac", OFF_POLICY | {"normalize": True}),
    "sac-wide": (
        *("Pendulum-v1", "sac"),
        OFF_POLICY | {"batch_size": 100, "policy_kwargs": {"net_arch": [128, 128]}},
    ),
    "sac-own-path": ("Pendulum-v1", "sac", OFF_POLICY | OWN_PATH),
    "dqn-own-path": ("CartPole-v1", "dqn", OFF_POLICY | OWN_PATH | {"target_update_interval": 30}),
    "td3-noise": (
        *("Pendulum-v1", "td3"),
        OFF_POLICY | {"n_envs": 2, "action_noise": {"ornstein_uhlenbeck": 0.3}},
    ),
}


def twins(root, env="CartPole-v1", algo="ppo", steps=128, every=0, **params):
    """A finished run that nothing disturbed and that took no checkpoint, and its unstarted twin."""
    params = {"eval_every": steps // 4} | (params or ON_POLICY)
    calm = Folder(root / "calm", env, algo, steps, **params)
    calm.finish()
    return calm, Folder(root / "troubled", env, algo, steps, every=every, **params)


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    return twins(tmp_path_factory.mktemp("calm"))[0]


def twin(root, every=0):
    """The settings of `calm`."""
    return Folder(root, "CartPole-v1", "ppo", 128, every=every, eval_every=32, **ON_POLICY)


def resumed_from(attempt) -> int:
    found = re.search(r"Resumed from step (\d+)", attempt.out)
    return int(found[1]) if found else 0


@pytest.mark.parametrize("case", CASES)
def test_sigkill_at_random_moments_changes_no_bit(tmp_path, case):
    env, algo, params = CASES[case]
    calm, killed = twins(tmp_path, env, algo, 240, **params)
    chance = random.Random(case)
    for earliest in (40, 130):
        kill = Send(earliest + chance.randrange(30), delay=chance.uniform(0.001, 0.015))
        assert killed.attempt(kill).code == -signal.SIGKILL
    assert resumed_from(killed.finish()) >= 110
    assert_same_result(calm, killed)
    assert killed.rows()[-1].keys() >= {"length", "speed", *LOSSES[algo]}
    assert killed.progress()["resumed_exactly"] is True
    assert not list(killed.work.glob("checkpoints"))


GRID = "MiniGrid-Empty-Random-5x5-v0"
# Episodes end and envs change several times, and the bonus's networks learn every 256 steps.
EXPLORING = {"n_envs": 4, "n_steps": 25, "batch_size": 100, "n_epochs": 1, "eval_max_steps": 3}
EXPLORING |= {"env_kwargs": {"max_steps": 17}, "eval_every": 400}
IN_TURN = {"bonus_only": True, "more_envs": ["MiniGrid-DoorKey-5x5-v0", "MiniGrid-Unlock-v0"]}
EXPLORERS = {
    "count": {"bonus": "count"},
    "cbet-pretraining": {"bonus": "cbet", "normalize": "rewards"} | IN_TURN,
    "ride": {"bonus": "ride"},
    "rnd": {"bonus": "rnd", "bonus_clip": None, "normalize": True},  # Clipped, it is always 1.
    "curiosity": {"bonus": "curiosity"},
    "warm-start": {"transfer": "warm_start", "normalize": True},
    "explorer": {"transfer": "explorer"},
}


def clear_counts_often():
    from rlgrid.trainers.sb3 import bonuses

    bonuses.CLEAR_PROBABILITY = 0.02


@pytest.mark.parametrize("case", EXPLORERS)
def test_sigkill_changes_no_bit_with_a_bonus_or_a_parent(tmp_path, case):
    params = EXPLORING | EXPLORERS[case]
    calm = Folder(tmp_path / "calm", GRID, "ppo", 600, **params)
    killed = Folder(tmp_path / "killed", GRID, "ppo", 600, every=0, **params)
    if "transfer" in params:
        parent = Folder(tmp_path / "parent", GRID, "ppo", 100, seed=1, bonus="count", **params)
        parent.finish()
        calm.starting_from(parent.work)
        killed.starting_from(parent.work)
    calm.finish(clear_counts_often)
    assert killed.attempt(clear_counts_often, Send(350)).code == -signal.SIGKILL
    assert resumed_from(killed.finish(clear_counts_often)) == 300
    assert_same_result(calm, killed)


@pytest.mark.slow
def test_the_real_command_resumes_what_another_process_began(tmp_path, calm):
    killed = twin(tmp_path)
    killed.attempt(Send(70))
    done = subprocess.run(
        [*COMMAND, killed.run_json],
        cwd=killed.work,
        env=os.environ | ENVIRON,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "Resumed from step 64" in done.stdout
    assert_same_result(calm, killed)


def test_dqn_schedules_go_on_across_a_kill(tmp_path):
    from stable_baselines3 import DQN

    schedules = {"learning_rate": {"linear": [1e-3, 1e-4]}, "exploration_fraction": 2}
    params = OFF_POLICY | schedules | {"train_freq": 100}
    calm, killed = twins(tmp_path, "CartPole-v1", "dqn", 1000, **params)
    killed.attempt(Send(601))
    assert resumed_from(killed.finish()) == 600
    assert_same_result(calm, killed)
    model = DQN.load(killed.work / "model.zip")
    assert model.num_timesteps == max(killed.curve()) == 1000
    assert model.exploration_rate == pytest.approx((1 + 0.05) / 2)
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(1e-4)


def test_sac_keeps_its_buffer_in_a_small_file_and_warms_up_once(tmp_path):
    from stable_baselines3 import SAC

    calm, killed = twins(tmp_path, "Pendulum-v1", "sac", 200, buffer_size=10**6, **OFF_POLICY)
    killed.attempt(Send(150))
    assert [path.stat().st_size < 200_000 for path in killed.checkpoints()] == [True, True]
    assert resumed_from(killed.finish()) == 148
    assert_same_result(calm, killed)
    assert SAC.load(killed.work / "model.zip")._n_updates == (200 - 100) // 4


def test_a_resumed_run_keeps_out_of_anothers_tensorboard_folder(tmp_path):
    params = ON_POLICY | {"tensorboard_log": str(tmp_path / "shared")}
    first, second = (Folder(tmp_path / n, "CartPole-v1", "ppo", every=0, **params) for n in "ab")
    first.attempt(Send(40))
    second.finish()
    assert resumed_from(first.finish())
    files = {path.name[-4:]: len(list(path.iterdir())) for path in (tmp_path / "shared").iterdir()}
    assert files == {"-a_1": 2, "-b_1": 1}


def test_rows_after_the_checkpoint_appear_once(tmp_path, calm):
    killed = twin(tmp_path, every=300)
    killed.attempt(Send(40, (signal.SIGTERM,)))
    killed.attempt(Send(100))
    assert list(killed.curve()) == [0, 32, 64, 96]
    killed.attempt(Send(50))
    assert list(killed.curve()) == [0, 32]
    assert resumed_from(killed.finish()) == 48
    assert_same_result(calm, killed)


def test_a_checkpoint_that_holds_only_the_returns(tmp_path, calm):
    from rlgrid.trainers.sb3.resuming import checkpoints

    killed = twin(tmp_path)
    killed.attempt(Send(70))
    saved = checkpoints.load_newest(killed.work)
    saved["curve"] = [(row["step"], row["return"]) for row in saved.pop("journal")["rows"]]
    checkpoints.save(killed.work, 64, saved)
    assert resumed_from(killed.finish()) == 64
    assert (killed.curve(), killed.tensors()) == (calm.curve(), calm.tensors())
    assert list(killed.curve("loss")) == [96, 128]


def test_classes_keep_the_names_under_which_they_are_pickled():
    bonuses = ["Count", "CBet", "Ride", "Rnd", "Curiosity", "Steps", "Table", "Task"]
    others = ["explorer.PolicyWithExplorer", "memory.Memory", "replay.Recording"]
    for name in [*(f"bonuses.{bonus}" for bonus in bonuses), *others]:
        stored = f"rlgrid.trainers.sb3.{name}"
        found = pkgutil.resolve_name(stored)
        assert f"{found.__module__}.{found.__name__}" == stored


def cut_short(content: bytes) -> bytes:
    return content[: len(content) // 2]


def flip_a_bit(content: bytes) -> bytes:
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("damage", "count", "step"), [(cut_short, 1, 48), (flip_a_bit, 1, 48), (cut_short, 2, 0)]
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, calm, damage, count, step):
    killed = twin(tmp_path)
    killed.attempt(Send(70))
    for path in killed.checkpoints()[-count:]:
        path.write_bytes(damage(path.read_bytes()))
    attempt = killed.finish()
    assert "000000000064.zip is damaged" in attempt.out
    assert resumed_from(attempt) == step
    assert_same_result(calm, killed)


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))


@pytest.mark.parametrize(("step", "saved"), [(70, 64), (128, 112)], ids=["checkpoint", "model"])
def test_a_full_disk_leaves_no_half_file_and_spares_the_checkpoints(tmp_path, calm, step, saved):
    full = twin(tmp_path)
    attempt = full.attempt(partial(after_step, step, fill_the_disk))
    assert attempt.code == 1
    assert "File too large" in attempt.err
    assert {path.name for path in full.work.rglob("*")} == {
        *("metrics.jsonl", "rlgrid.json", "checkpoints"),
        *(f"{saved - 16:012}.zip", f"{saved:012}.zip"),
    }
    assert resumed_from(full.finish()) == saved
    assert_same_result(calm, full)


@pytest.mark.parametrize("signals", [(signal.SIGTERM, signal.SIGTERM), (signal.SIGINT,)])
@pytest.mark.parametrize(("step", "saved"), [(40, 48), (128, 128)])
def test_a_stop_saves_at_the_end_of_the_rollout(tmp_path, calm, signals, step, saved):
    stopped = twin(tmp_path, every=300)
    attempt = stopped.attempt(Send(step, signals))
    assert (attempt.code, attempt.err) == (143, "")
    assert stopped.progress()["step"] == saved
    assert not (stopped.work / "model.zip").exists()
    assert resumed_from(stopped.finish()) == saved
    assert_same_result(calm, stopped)


def terminate_in_the_next_evaluation():
    from rlgrid.trainers.sb3.training.evaluation import Episode

    step = Episode.step

    def terminating(*args):
        os.kill(os.getpid(), signal.SIGTERM)
        return step(*args)

    Episode.step = terminating


def test_a_stop_does_not_wait_for_an_evaluation(tmp_path, calm):
    stopped = twin(tmp_path, every=300)
    assert stopped.attempt(partial(after_step, 40, terminate_in_the_next_evaluation)).code == 143
    assert list(stopped.curve()) == [0, 32]
    assert resumed_from(stopped.finish()) == 64
    assert_same_result(calm, stopped)


def lose_patience():
    from rlgrid.trainers.sb3.training import loop

    loop.STOP_GRACE_SECONDS = -1


def test_slow_rollouts_are_each_saved_so_that_a_stop_need_not_wait(tmp_path, calm):
    stopped = twin(tmp_path, every=300)
    assert stopped.attempt(lose_patience, Send(40, (signal.SIGTERM,))).code == 143
    assert resumed_from(stopped.finish()) == 32
    assert_same_result(calm, stopped)


def test_a_stop_during_start_up(tmp_path):
    folder = Folder(tmp_path, "sb3_envs:Terminating-v0", "a2c")
    attempt = folder.attempt()
    assert (attempt.code, attempt.err) == (143, "")
    assert not list(folder.work.iterdir())


@pytest.mark.parametrize(("algo", "params"), [("ppo", ON_POLICY), ("dqn", OFF_POLICY)])
def test_an_env_that_cannot_be_replayed_goes_on_and_says_so(tmp_path, algo, params):
    folder = Folder(tmp_path, "sb3_envs:Unrepeatable-v0", algo, 128, every=0, **params)
    folder.attempt(Send(70))
    assert folder.progress()["resumed_exactly"] is True
    assert "did not replay exactly" in folder.attempt(Send(100)).out
    for path in folder.checkpoints():  # Not even starting over clears the mark.
        path.unlink()
    folder.finish()
    assert folder.progress() == {"step": 128, "resumed_exactly": False}


@pytest.mark.parametrize(
    "envs",
    [
        {"env": "sb3_envs:Curriculum-v0"},
        {"env": "sb3_envs:Tens-v0", "more_envs": "sb3_envs:Curriculum-v0"},
    ],
    ids=["under way", "waiting for its turn"],
)
def test_state_that_no_episode_has_shown_yet_is_missed(tmp_path, envs):
    folder = Folder(tmp_path, algo="a2c", steps=30, every=0, **envs)
    folder.attempt(Send(23))
    assert ": Curriculum.levels\n" in folder.finish().out
    assert folder.progress()["resumed_exactly"] is False


def die_while_cleaning_up():
    import shutil

    shutil.rmtree = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)


def test_a_finished_folder_is_only_tidied(tmp_path):
    def results() -> dict[Path, tuple[int, bytes]]:
        paths = filter(Path.is_file, folder.work.iterdir())
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}

    folder = Folder(tmp_path, "CartPole-v1", "a2c", every=0, normalize=True)
    assert folder.attempt(die_while_cleaning_up).code == -signal.SIGKILL
    assert folder.checkpoints()
    before = results()
    assert folder.finish().out == ""
    assert results() == before
    assert not folder.checkpoints()
