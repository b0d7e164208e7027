import pytest

from rlgrid.trainers.sb3.settings import RunSettings
from rlgrid.trainers.sb3.training.model import make_model, make_training_envs


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_integer_observations_are_learned_from_as_normalised(algo):
    params = {"normalize": True, "n_steps": 64}
    run = RunSettings(env="MiniGrid-DoorKey-5x5-v0", algo=algo, seed=0, steps=64, params=params)
    model = make_model(run, make_training_envs(run)).learn(64)
    stored = model.rollout_buffer.observations
    assert -10 <= stored.min() < 0
    assert (stored != stored.round()).any()
