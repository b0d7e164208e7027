"""Each bonus against values worked out from its formula."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_harness import Folder
from torch import nn

from rlgrid.trainers.sb3 import bonuses
from rlgrid.trainers.sb3.settings import RunSettings
from rlgrid.trainers.sb3.training.model import make_model, make_training_envs

LEFT, RIGHT, FORWARD = range(3)
TENS = "sb3_envs:Tens-v0"  # It shows 0, then 1, 2 and 3.


def make(name, n_envs=1, pretraining=False, actions=None, **networks):
    torch.manual_seed(0)
    np.random.seed(0)
    task = bonuses.Task(2, actions or spaces.Discrete(2), n_envs, pretraining)
    bonus = bonuses.BONUSES[name](task)
    if networks:
        bonus.networks.update(networks)
    return bonus


def steps(before, after, actions=None):
    before, after = np.float32(before), np.float32(after)
    actions = np.float32(actions or [[1, 0]] * len(after))
    return bonuses.Steps(before, actions, after, list(after - before))


def linear(*rows):
    layer = nn.Linear(len(rows[0]), len(rows), bias=False)
    layer.weight.data = torch.tensor(rows, dtype=torch.float32)
    return layer


def dynamics():
    """φ doubles a state, the forward model adds the action to it, and the inverse knows nothing."""
    return {
        "embedding": linear([2, 0], [0, 2]),
        "forward_model": linear([1, 0, 1, 0], [0, 1, 0, 1]),
        "inverse_model": linear([0] * 4, [0] * 4),
    }


def loss(bonus, batch):
    return bonus.loss(*map(torch.tensor, (batch.before, batch.actions, batch.after))).item()


def test_count_is_shared_by_envs_and_episodes():
    count = make("count", n_envs=3)
    batch = steps([[0, 0]] * 3, [[1, 0], [0, 1], [1, 0]])
    assert count(batch) == pytest.approx([1, 1, 1 / math.sqrt(2)])
    count.end_episode(0)
    assert count(batch) == pytest.approx([1 / math.sqrt(3), 1 / math.sqrt(2), 1 / 2])


def test_cbet_counts_states_and_changes():
    cbet = make("cbet")
    path = [[0, 0], [1, 0], [2, 0], [1, 0], [2, 0]]
    expected = [1 / (1 + 1), 1 / (1 + 2), 1 / (2 + 1), 1 / (2 + 3)]
    assert cbet(steps(path[:-1], path[1:])) == pytest.approx(expected)


def test_cbet_clears_each_table_by_itself_and_only_in_pretraining():
    same = steps([[0, 0]] * 40_000, [[0, 0]] * 40_000)
    assert make("cbet")(same) == pytest.approx(1 / (2 * np.arange(1, 40_001)))
    sums = (1 / make("cbet", pretraining=True)(same)).round()
    assert (np.diff(sums) != 2).sum() == pytest.approx(2 * 0.001 * 40_000, rel=0.3)
    assert (sums == 2).sum() < 5  # Both at once is a coincidence.


def test_rnd():
    rnd = make("rnd", predictor=linear([4, 0], [0, 3]), fixed=linear([1, 0], [0, 1]))
    batch = steps([[9, 9]], [[1, 2]])  # (4, 6) − (1, 2) = (3, 4)
    assert rnd(batch) == pytest.approx([5])
    assert loss(rnd, batch) == pytest.approx(0.1 * (9 + 16) / 2)


def test_curiosity():
    curiosity = make("curiosity", **dynamics())
    batch = steps([[2, 3]], [[1, 1]])  # (4, 6) + (1, 0) − (2, 2) = (3, 4)
    assert curiosity(batch) == pytest.approx([5])
    assert curiosity(steps([[2, 3]], [[1, 1]], [[0, 1]])) == pytest.approx([math.hypot(2, 5)])
    assert loss(curiosity, batch) == pytest.approx(10 * 12.5 + 0.1 * math.log(2))
    continuous = make("curiosity", actions=spaces.Box(-1, 1, (2,)), **dynamics())
    assert loss(continuous, batch) == pytest.approx(10 * 12.5 + 0.1 * (1 + 0) / 2)


def test_ride_counts_within_each_envs_episode():
    ride = make("ride", n_envs=2, **dynamics())
    batch = steps([[0, 0], [3, 3]], [[3, 4], [3, 4]])  # φ moves by (6, 8) and by (0, 2).
    assert ride(batch) == pytest.approx([10, 2])
    assert ride(batch) == pytest.approx([10 / math.sqrt(2), 2 / math.sqrt(2)])
    ride.end_episode(1)
    assert ride(batch) == pytest.approx([10 / math.sqrt(3), 2])


@pytest.mark.parametrize(
    ("name", "trained"),
    [("rnd", {"predictor"}), ("curiosity", {"embedding", "forward_model", "inverse_model"})],
)
def test_what_has_been_seen_often_pays_less(name, trained):
    bonus = make(name, n_envs=256)
    initial = {key: tensor.clone() for key, tensor in bonus.networks.state_dict().items()}
    batch = steps([[0, 1]] * 256, [[1, 0]] * 256)
    first, *_, last = (bonus(batch)[0] for _ in range(30))
    assert last < 0.8 * first
    now = bonus.networks.state_dict()
    assert {key.split(".")[0] for key in now if not now[key].equal(initial[key])} == trained


def training_env(env, **params):
    run = RunSettings(env=env, algo="a2c", seed=0, steps=1, params=params)
    vector = make_model(run, make_training_envs(run)).env
    vector.reset()
    return vector


def rewards(vector, actions):
    return [vector.step(np.array([action]))[1][0] for action in actions]


NOVELTY = np.array([1, 1, 1, 1 / math.sqrt(2)])


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, [1] * 4),
        ({"bonus_clip": None}, 10 + 0.005 * NOVELTY),
        ({"bonus_only": True}, 0.005 * NOVELTY),
        ({"bonus_only": True, "bonus_coef": -1.2}, [-1, -1, -1, -1.2 * NOVELTY[3]]),
        ({"bonus_only": True, "normalize": "observations"}, 0.005 * NOVELTY),
        ({"bonus_only": True, "bonus": "cbet"}, 0.005 / np.array([2, 3, 4, 6])),
    ],
)
def test_the_reward_that_training_sees(params, expected):
    vector = training_env(TENS, **{"bonus": "count"} | params)
    assert rewards(vector, [0] * 4) == pytest.approx(expected)


def test_an_episodes_last_step_leads_to_its_last_state_and_then_clears_rides_counts():
    vector = training_env(TENS, bonus="ride", bonus_only=True)
    vector.bonus.networks["embedding"] = linear([2])
    assert rewards(vector, [0] * 6) == pytest.approx([0.1 * 2] * 6)


def test_turning_is_no_change_in_minigrid():
    vector = training_env("MiniGrid-Empty-8x8-v0", bonus="cbet", bonus_only=True, bonus_coef=1)
    expected = [1 / (1 + 1), 1 / (1 + 2), 1 / (2 + 3), 1 / (2 + 4), 1 / (1 + 1)]
    assert rewards(vector, [RIGHT, LEFT, RIGHT, LEFT, FORWARD]) == pytest.approx(expected)
    assert tuple(vector.get_attr("unwrapped")[0].agent_pos) == (2, 1)


@pytest.mark.parametrize("env", ["sb3_envs:Pictures-v0", "sb3_envs:Bits-v0", "FrozenLake-v1"])
def test_every_kind_of_observation_has_a_bonus(env):
    vector = training_env(env, bonus="rnd", bonus_only=True)
    assert all(0 < reward < 1 for reward in rewards(vector, [1] * 8))


def test_envs_take_turns_by_the_episode():
    vector = training_env(TENS, more_envs=["sb3_envs:Ones-v0"], n_envs=2)
    paid = np.array([vector.step(np.array([0, 0]))[1] for _ in range(7)])
    assert paid.T.tolist() == [[10, 10, 10, 1, 1, 1, 10], [1, 1, 1, 10, 10, 10, 1]]


@pytest.mark.parametrize("params", [{}, {"bonus_only": True, "more_envs": "sb3_envs:Ones-v0"}])
def test_reported_returns_are_the_runs_own_envs_without_the_bonus(tmp_path, params):
    folder = Folder(tmp_path, TENS, "a2c", 5, bonus="count", **params)
    folder.finish()
    assert folder.curve() == {0: 30, 5: 30}


def test_the_papers_largest_multiroom_has_twelve_rooms():
    [world] = training_env("MiniGrid-MultiRoom-N12-S10-v0").get_attr("unwrapped")
    assert len(world.rooms) == 12
