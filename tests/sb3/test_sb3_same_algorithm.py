"""The fast path beside Stable-Baselines3's own, from the same seed: they agree to rounding."""

import copy
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, note, settings
from hypothesis import strategies as st
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from rlgrid.trainers.sb3.envs.vectors import Normalizer, Vector
from rlgrid.trainers.sb3.fast import networks, rollouts
from rlgrid.trainers.sb3.fast.choice import choose_learner
from rlgrid.trainers.sb3.fast.learner import FastLearner

OBSERVATIONS = [
    spaces.Box(-2, 2, (3,)),
    spaces.Box(-2, 2, (2, 3), np.float64),
    spaces.Box(0, 3, (4,), np.uint8),
    spaces.Discrete(5),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
    spaces.Dict({"b": spaces.Box(-1, 1, (2,)), "a": spaces.Discrete(3)}),
]
BOXES = [spaces.Box(-1, 1, (1,)), spaces.Box(-0.5, 2, (3,), np.float64), spaces.Box(-1, 1, (2, 2))]
DISCRETES = [spaces.Discrete(2), spaces.Discrete(5)]


class Noise(gym.Env):
    """Random observations, a reward that depends on the action, and episodes with either end."""

    def __init__(self, observation_space, action_space):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = copy.deepcopy(action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert np.shape(action) == self.action_space.shape
        reward = float(np.sin(np.sum(action)) + self.np_random.normal())
        terminated, truncated = self.np_random.random(2) < 0.15
        return self.observation_space.sample(), reward, bool(terminated), bool(truncated), {}


class Unread(KVWriter):
    def write(self, *_):
        pass


def one_of(*values):
    return st.sampled_from(values)


def params(**optional):
    return st.fixed_dictionaries({}, optional=optional)


LAYERS = st.lists(one_of(1, 7, 16), max_size=3)
# Adam turns a gradient near 0 into a whole step, and its rounding error too, unless eps is large.
OPTIMIZERS = one_of(
    (torch.optim.Adam, {"eps": 1e-4}),
    (torch.optim.Adam, {"eps": 1e-4, "betas": (0.5, 0.9), "weight_decay": 0.1}),
    (torch.optim.AdamW, {"eps": 1e-4}),
    (torch.optim.RMSprop, {"eps": 1e-3, "alpha": 0.9}),
)
COMMON = {
    "gamma": one_of(0.0, 0.9, 1.0),
    "learning_rate": one_of(1e-3, 1e-2, LinearSchedule(1e-2, 1e-3, 1.0)),
}
ON_POLICY = COMMON | {
    "gae_lambda": one_of(0.0, 0.8, 1.0),
    "ent_coef": one_of(0.01, 1.0),
    "vf_coef": one_of(0.0, 2.0),
    "max_grad_norm": one_of(0.1, 100.0),
    "normalize_advantage": st.booleans(),
}
OFF_POLICY = COMMON | {
    "tau": one_of(0.3, 1.0),
    "gradient_steps": one_of(-1, 3),
    "n_steps": one_of(3),
    "buffer_size": one_of(12),
}
OFF_POLICY_FIXED = {"learning_starts": 8, "train_freq": 2, "batch_size": 9, "buffer_size": 100}
# For each: its action spaces, the keys of its net_arch, fixed params, and those that may vary.
ALGORITHMS = {
    PPO: (
        [*BOXES, *DISCRETES, spaces.MultiDiscrete([2, 4])],
        ("pi", "vf"),
        {"n_steps": 9, "batch_size": 4, "n_epochs": 2},
        params(
            **ON_POLICY,
            batch_size=one_of(7, 64),
            clip_range=one_of(0.01, LinearSchedule(0.1, 0.01, 1.0)),
            clip_range_vf=one_of(0.01, 0.5),
            target_kl=one_of(1e-4, 1e-2),
        ),
    ),
    A2C: (
        [*BOXES, *DISCRETES, spaces.MultiDiscrete([2, 4])],
        ("pi", "vf"),
        {},
        params(**ON_POLICY, n_steps=one_of(2, 11)),
    ),
    DQN: (
        DISCRETES,
        (),
        OFF_POLICY_FIXED,
        params(
            **OFF_POLICY,
            target_update_interval=one_of(1, 5),
            max_grad_norm=one_of(0.1),
            exploration_fraction=one_of(1.0),
        ),
    ),
    TD3: (
        BOXES,
        ("pi", "qf"),
        OFF_POLICY_FIXED,
        params(
            **OFF_POLICY,
            policy_delay=one_of(1, 3),
            target_policy_noise=one_of(0.0, 2.0),
            target_noise_clip=one_of(0.1, 3.0),
            action_noise=one_of(1.0),
        ),
    ),
    SAC: (
        BOXES,
        ("pi", "qf"),
        OFF_POLICY_FIXED,
        params(
            **OFF_POLICY,
            ent_coef=one_of(0.0, 0.3, "auto_0.1"),
            target_entropy=one_of(0.5),
            target_update_interval=one_of(2),
        ),
    ),
}


@st.composite
def cases(draw, algorithm):
    """Return a function that builds the same model each time."""
    action_spaces, keys, fixed, varied = ALGORITHMS[algorithm]
    observations, actions = draw(one_of(*OBSERVATIONS)), draw(one_of(*action_spaces))
    arguments = fixed | draw(varied) | {"seed": draw(st.integers(0, 99))}
    if "action_noise" in arguments:
        arguments["action_noise"] = NormalActionNoise(np.zeros(actions.shape), 1.0)
    optimizer, options = draw(OPTIMIZERS)
    policy = {
        "net_arch": {key: draw(LAYERS) for key in keys} or draw(LAYERS),
        "activation_fn": draw(one_of(nn.ReLU, nn.ReLU, nn.Tanh, nn.ELU, nn.LeakyReLU)),
        "optimizer_class": optimizer,
        "optimizer_kwargs": options,
    }
    if "qf" in keys:
        policy["n_critics"] = draw(one_of(1, 2, 3))
    elif keys:
        policy |= draw(params(log_std_init=one_of(-1.0), ortho_init=one_of(False)))
    n_envs = draw(one_of(1, 3))
    is_dict = isinstance(observations, spaces.Dict)
    if is_dict and "vf" not in keys:
        arguments.pop("n_steps", None)  # SB3 has no such replay buffer.
    # SB3's off-policy algorithms fail with a normaliser on a Discrete.
    normalize = draw(st.booleans()) and ("vf" in keys or observations.shape != ())
    note((observations, actions, n_envs, normalize, arguments, policy))

    def build(vector, normalizer):
        env = vector([lambda: Noise(observations, actions)] * n_envs)
        if normalize:
            kind = VecNormalize if is_dict else normalizer
            env = kind(env, norm_obs=any(observations is box for box in OBSERVATIONS[:2]))
        name = "MultiInputPolicy" if is_dict else "MlpPolicy"
        model = algorithm(name, env, policy_kwargs=dict(policy), device="cpu", **arguments)
        model.set_logger(Logger(None, [Unread()]))
        return model

    return build


def learnt(model, learner=None):
    """Return all weights, optimisers' moments and logged losses, and then some actions."""
    model.learn(18, log_interval=None)
    found = dict(model.logger.name_to_value)
    for deterministic in (True, False):
        found[f"actions {deterministic}"], _ = model.predict(
            model._last_obs, deterministic=deterministic
        )
    if learner:
        learner.store()
    tensors = (model.get_parameters(), getattr(model, "log_ent_coef", None))
    leaves, _ = torch.utils._pytree.tree_flatten_with_path(tensors)
    return found | {str(path): leaf.detach() for path, leaf in leaves if torch.is_tensor(leaf)}


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.filterwarnings("ignore:The number of environments used is greater")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_both_paths_learn_the_same(algorithm, data):
    build = data.draw(cases(algorithm))
    expected = learnt(build(DummyVecEnv, VecNormalize))

    model = build(Vector, Normalizer)
    learner, _ = choose_learner(model, heartbeat=lambda: None)
    assert isinstance(learner, FastLearner)
    learner.load()
    with (
        mock.patch.object(rollouts, "STEPS_DRAWN_AT_ONCE", 1),  # as SB3 draws them
        mock.patch.object(rollouts, "SAMPLES_AT_ONCE", 5),
        mock.patch.object(networks, "MANY_OUTPUTS", data.draw(one_of(0, networks.MANY_OUTPUTS))),
    ):
        found = learnt(model, learner)

    assert model._n_updates and found.keys() == expected.keys()
    for name, value in expected.items():
        value = np.asarray(value)
        assert np.shape(found[name]) == value.shape, name
        tolerance = 2e-5 + 2e-4 * np.abs(value).max()
        np.testing.assert_allclose(found[name], value, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("observations", OBSERVATIONS[:3])
@pytest.mark.parametrize(("norm_obs", "norm_reward"), [(True, True), (True, False), (False, True)])
def test_our_vector_and_normaliser_change_no_bit(observations, n_envs, norm_obs, norm_reward):
    seen = []
    for vector, normalizer in ((DummyVecEnv, VecNormalize), (Vector, Normalizer)):
        env = vector([lambda: Noise(observations, DISCRETES[0])] * n_envs)
        env = normalizer(env, norm_obs=norm_obs, norm_reward=norm_reward, clip_obs=1, clip_reward=1)
        env.seed(0)
        seen.append([env.reset(), *(env.step(np.zeros(n_envs, int)) for _ in range(50))])
    np.testing.assert_equal(*seen)
    assert [part.dtype for part in seen[0][1][:3]] == [part.dtype for part in seen[1][1][:3]]


@pytest.mark.parametrize("actions", [spaces.Box(-9, 9, (2,)), spaces.MultiDiscrete([2, 3])])
def test_noise_that_is_drawn_ahead_gives_independent_samples_of_the_policy(actions):
    env = Vector([lambda: Noise(spaces.Discrete(1), actions)] * 3)
    model = A2C("MlpPolicy", env, n_steps=1000, learning_rate=0, seed=0, device="cpu")
    with torch.no_grad():
        model.policy.action_net.bias.copy_(torch.linspace(-1, 1, len(model.policy.action_net.bias)))
    learner, _ = choose_learner(model, heartbeat=lambda: None)
    learner.load()
    model.set_logger(Logger(None, []))
    model.learn(1)

    drawn = learner.rollout.actions.reshape(2, 3, 1000)  # by action, env and step
    expected = model.policy(torch.zeros(20_000))[0].detach().numpy()
    np.testing.assert_allclose(drawn.mean((1, 2)), expected.mean(0), atol=0.06)
    np.testing.assert_allclose(drawn.std((1, 2)), expected.std(0), atol=0.06)
    series = drawn.reshape(6, -1)
    lag = rollouts.STEPS_DRAWN_AT_ONCE
    shifted = np.concatenate([series[:, lag:], series[:, lag - 1 : -1], series[:, :-lag]])
    assert np.abs(np.corrcoef(shifted) - np.eye(18)).max() < 0.15
