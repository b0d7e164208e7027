"""Settings under which a run would train, and its score mean something else than it seems to."""

import re
import sys

import pytest
from ruamel.yaml import YAML
from sb3_harness import Folder, Send

from rlgrid.files import write_text
from rlgrid.runs import scoring
from rlgrid.runs.folder import RunFolder
from rlgrid.study import load_study
from rlgrid.trainers.sb3.envs import probes
from rlgrid.trainers.sb3.envs.building import make_env
from rlgrid.trainers.sb3.envs.oversights import USUAL_ATARI, refuse_oversights
from rlgrid.trainers.sb3.envs.probes import refuse_learning_wrappers
from rlgrid.trainers.sb3.errors import SettingsError
from rlgrid.trainers.sb3.play.__main__ import main as play
from rlgrid.trainers.sb3.settings import RunSettings

PONG, FETCH = "ALE/Pong-v5", "MiniGrid-Fetch-5x5-N2-v0"
CENTRED, NOISY, LIVES = "sb3_envs.Centred", "sb3_envs.Noisy", "sb3_envs.Lives"


def checked(env, **params):
    """The shape of what the agent sees."""
    run = RunSettings(env=env, algo="ppo", seed=0, steps=1, params=params)
    with make_env(run, first_turn=0) as made:
        refuse_learning_wrappers(run, made)
        refuse_oversights(run, made)
        return made.observation_space.shape


@pytest.mark.parametrize(
    ("env", "wrappers", "culprit"),
    [
        ("sb3_envs:Unrepeatable-v0", ["sb3_envs.Renamed"], "Renamed"),
        ("CartPole-v1", [CENTRED], CENTRED),
        ("CartPole-v1", [NOISY, CENTRED, LIVES], CENTRED),
    ],
)
def test_a_wrapper_that_learns_what_to_show_is_refused(env, wrappers, culprit):
    with pytest.raises(SettingsError, match=f": {culprit} changes .* `normalize: observations`"):
        checked(env, wrappers=wrappers)


@pytest.mark.parametrize(
    ("env", "wrappers"),
    [
        ("CartPole-v1", ["NormalizeReward", "RecordEpisodeStatistics", "sb3_envs.Frozen", LIVES]),
        ("CartPole-v1", [NOISY, {NOISY: {"seed": 3}}, "TimeAwareObservation"]),
        ("CartPole-v1", [{"FrameStackObservation": {"stack_size": 2}}]),
        ("sb3_envs:Unrepeatable-v0", [LIVES]),
        ("sb3_envs:Curriculum-v0", ["FlattenObservation"]),
    ],
)
def test_chance_and_other_state_are_not_taken_for_learning(env, wrappers):
    checked(env, wrappers=wrappers)


def test_a_stored_model_without_its_statistics_is_not_evaluated(tmp_path, monkeypatch, capsys):
    folder = Folder(tmp_path, "CartPole-v1", "a2c", wrappers="NormalizeObservation")
    arguments = ["evaluate", folder.run_json, folder.work, 0, 1, tmp_path / "out.json"]
    monkeypatch.setattr(sys, "argv", ["play", *map(str, arguments)])
    assert play() == 78
    assert "its scores cannot be trusted" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("env", "params", "advice"),
    [
        (PONG, {}, USUAL_ATARI),
        ("PongNoFrameskip-v4", {"wrappers": "ClipRewardEnv", "frame_stack": 4}, USUAL_ATARI),
        ("PongNoFrameskip-v4", {"wrappers": "MaxAndSkipEnv"}, USUAL_ATARI),
        ("PongNoFrameskip-v4", {"wrappers": "AtariWrapper", "more_envs": PONG}, "{frameskip: 1}"),
        (FETCH, {"wrappers": "OneHotPartialObsWrapper"}, "[FlatObsWrapper]"),
        ("MiniGrid-Empty-5x5-v0", {"more_envs": FETCH}, "[FlatObsWrapper]"),
    ],
)
def test_an_oversight_is_refused_with_the_line_to_add(env, params, advice):
    run = RunSettings(env=env, algo="ppo", seed=0, steps=1, params=params)
    with make_env(run) as made, pytest.raises(SettingsError, match=re.escape(advice)):
        refuse_oversights(run, made)


@pytest.mark.parametrize(
    ("env", "params", "shape"),
    [
        (PONG, YAML(typ="safe").load(USUAL_ATARI)["params"], (84, 84, 4)),
        (PONG, {"env_kwargs": {"obs_type": "rgb"}}, (210, 160, 3)),
        (PONG, {"env_kwargs": {"obs_type": "ram"}}, (128,)),
        (FETCH, {"wrappers": "FlatObsWrapper"}, (147 + 96 * 28,)),
        (FETCH, {"wrappers": "ImgObsWrapper"}, (147,)),
    ],
)
def test_what_the_refusals_advise_is_accepted(env, params, shape, monkeypatch):
    monkeypatch.setattr(probes, "WARM_UP_STEPS", 20)
    assert checked(env, **params) == shape


def test_a_stored_score_without_its_statistics_says_so(study):
    study.write(trainer="sb3", params={"wrappers": ["gymnasium.wrappers.NormalizeObservation"]})
    (run,) = load_study(study.root / "config.yaml").runs
    folder = RunFolder(study.root, run.id)
    write_text(folder.work / "metrics.jsonl", '{"step": 10, "return": 3}\n')
    result, _ = scoring.score(run, folder)
    assert result.score == 3 and "cannot be trusted" in result.notes[0]


def overlook():
    from rlgrid.trainers.sb3.training import loop

    loop.refuse_oversights = lambda *_: None


def test_a_run_that_began_with_an_oversight_goes_on_as_it_began(tmp_path):
    folder = Folder(tmp_path, FETCH, "a2c", 15, every=0, eval_max_steps=1)
    folder.attempt(overlook, Send(12))
    assert "Resumed from step 10" in folder.finish().out
