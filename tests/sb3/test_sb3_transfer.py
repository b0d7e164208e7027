"""Runs that start from a parent."""

import pickle
import sys
import zipfile
from functools import partial

import pytest
import torch
from sb3_harness import Folder, assert_refused, refusal
from stable_baselines3 import A2C, SAC

ENV = "CartPole-v1"


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("parent"), ENV, "a2c", 50, seed=5, learning_rate=0.05)
    folder.finish()
    return folder.work


def weights(work):
    return A2C.load(work / "model.zip").policy.state_dict()


@pytest.mark.parametrize("name", ["", "model.zip"], ids=["folder", "file"])
def test_a_child_starts_from_its_parents_weights_by_default(tmp_path, parent, name):
    child = Folder(tmp_path, ENV, "ppo", 8, n_steps=8, batch_size=8, learning_rate=0)
    child.starting_from(parent / name).finish()
    torch.testing.assert_close(weights(child.work), weights(parent), rtol=0, atol=0)
    assert list(child.curve()) == [0, 8]


def test_a_warm_start_takes_the_statistics_and_sacs_temperature(tmp_path):
    params = {"normalize": True, "eval_max_steps": 2, "eval_every": 100, "batch_size": 4}
    first = Folder(tmp_path / "first", "Pendulum-v1", "sac", 10, learning_starts=5, **params)
    first.finish()
    child = Folder(tmp_path / "child", "Pendulum-v1", "sac", 3, **params)
    child.starting_from(first.work).finish()
    old, new = (SAC.load(each.work / "model.zip", buffer_size=1) for each in (first, child))
    assert new.log_ent_coef.item() == old.log_ent_coef.item() != 0
    statistics = pickle.loads((child.work / "vecnormalize.pkl").read_bytes()).obs_rms
    assert statistics.count == pytest.approx((1 + 10) + (1 + 3), abs=0.01)

    plain = Folder(tmp_path / "plain", "Pendulum-v1", "sac").starting_from(first.work)
    assert_refused(plain, "must both normalise observations, or neither")
    assert_refused(plain.starting_from(first.work / "model.zip"), "needs the statistics")


def tiny(**policy_kwargs):
    return {"policy_kwargs": {"net_arch": [8], **policy_kwargs}}


MISFITS = [
    ({"env": "Acrobot-v1"}, "the parent's observations are Box(4,), but this run's are Box(6,)"),
    ({"env": "InvertedPendulum-v5"}, "actions are Discrete(2), but this run's are Box(1,)"),
    ({"policy_kwargs": {"net_arch": [9]}}, "is [8, 4] in the parent and [9, 4] here"),
    (tiny(activation_fn="ReLU"), "activation_fn is Tanh in the parent and ReLU here"),
    (tiny(share_features_extractor=False), "share_features_extractor is True in the parent"),
    (tiny(normalize_images=False), "normalize_images is True in the parent and False here"),
    ({"wrappers": {"sb3_envs.Noisy": {"seed": 1}}}, "`transfer_across_wrappers: true`"),
    ({"wrappers": "sb3_envs.Mirrored"}, "`transfer_across_wrappers: true`"),
    ({"wrappers": "sb3_envs.Mirrored", "transfer": "explorer"}, "other observations"),
    ({"env": "sb3_envs:Tens-v0", "frame_stack": 4}, "the wrappers [] and frame_stack 1"),
    ({"algo": "dqn"}, "absent in the parent"),
    ({"normalize": True}, "must both normalise observations, or neither"),
    ({"transfer": "explorer", "env": "Acrobot-v1"}, "the parent's observations are Box(4,)"),
    ({"transfer": "explorer", "algo": "dqn"}, "needs ppo or a2c with a built-in policy"),
    ({"transfer": "explorer", "normalize": True}, "neither run may normalise observations"),
]


@pytest.mark.parametrize(("settings", "message"), MISFITS, ids=[str(s) for s, _ in MISFITS])
def test_a_parent_that_does_not_fit(tmp_path, parent, settings, message):
    child = Folder(tmp_path, **{"env": ENV, "algo": "a2c"} | settings)
    assert message in refusal(child.starting_from(parent))


@pytest.mark.parametrize(
    "settings",
    [
        tiny(activation_fn="Tanh", ortho_init=False, optimizer_class="AdamW"),
        {"wrappers": ["NormalizeReward", {"TimeLimit": {"max_episode_steps": 5}}]},
        {"wrappers": "sb3_envs.Mirrored", "transfer_across_wrappers": True},
    ],
    ids=str,
)
def test_a_parent_that_differs_only_in_how_it_learnt_fits(tmp_path, parent, settings):
    Folder(tmp_path, ENV, "a2c", 5, **settings).starting_from(parent).finish()


def test_a_parent_without_a_model(tmp_path):
    child = Folder(tmp_path / "child", ENV, "a2c").starting_from(tmp_path)
    assert_refused(child, "model.zip does not exist")
    (tmp_path / "model.zip").write_text("no zip")
    assert_refused(child, "cannot load")
    zipfile.ZipFile(tmp_path / "model.zip", "w").close()
    assert_refused(child, "it holds no policy")


def logits(policy, observations):
    return policy.get_distribution(observations).distribution.logits


def test_an_explorer_stays_frozen_and_adds_its_logits(tmp_path, parent):
    params = {"transfer": "explorer", "learning_rate": 0.05, "policy_kwargs": {"net_arch": [5]}}
    child = Folder(tmp_path, ENV, "ppo", 16, n_steps=8, batch_size=8, **params)
    child.starting_from(parent).finish()
    both = A2C.load(child.work / "model.zip").policy
    torch.testing.assert_close(both.explorer.state_dict(), weights(parent), rtol=0, atol=0)

    seen = torch.linspace(-2, 2, 12).reshape(3, 4)
    own = both.action_net(both.mlp_extractor.forward_actor(seen))
    assert both.action_net.bias.any()  # It starts at zero, so this part has learnt.
    expected = (own + logits(A2C.load(parent / "model.zip").policy, seen)).log_softmax(1)
    actions, _, chosen = both(seen)
    torch.testing.assert_close(logits(both, seen), expected)
    torch.testing.assert_close(chosen, expected[range(3), actions])
    torch.testing.assert_close(both.evaluate_actions(seen, actions)[1], chosen)


def test_a_child_can_leave_the_bonus_to_its_parent(tmp_path, parent):
    def trained(name, source, **params):
        folder = Folder(tmp_path / name, ENV, "a2c", 10, bonus_clip=None, **params)
        folder.starting_from(source).finish()
        return folder.tensors()

    off = {"bonus": "count", "bonus_after_transfer": False}
    assert (
        trained("a", parent, **off) == trained("b", parent) != trained("c", parent, bonus="count")
    )
    assert trained("d", "", **off) == trained("e", "", bonus="count")


def test_an_explorer_needs_discrete_actions(tmp_path):
    first = Folder(tmp_path / "first", "Pendulum-v1", "a2c", 5, eval_max_steps=1)
    first.finish()
    child = Folder(tmp_path / "child", "Pendulum-v1", "a2c", transfer="explorer")
    assert_refused(child.starting_from(first.work), "actions must be discrete")


def play_the_card(folder):
    """As someone without rlgrid, on the evaluation's own episodes."""
    from rlgrid.trainers.sb3 import randomness, settings
    from rlgrid.trainers.sb3.play import card_code

    code = card_code.generate(settings.read_settings(folder.run_json))
    seeds = [randomness.evaluation_seed(0, episode) for episode in range(2)]
    sys.modules.update({name: None for name in sys.modules if name.startswith("rlgrid")})
    exec(code, {"__name__": "__main__", "folder": str(folder.work), "seeds": seeds})
    sys.exit()


@pytest.mark.parametrize("transfer", ["warm_start", "explorer"])
def test_the_cards_code_scores_what_the_trainer_did(tmp_path, parent, transfer):
    child = Folder(tmp_path, ENV, "a2c", 5, transfer=transfer, bonus="rnd").starting_from(parent)
    child.finish()
    played = child.finish(partial(play_the_card, child))
    assert (played.out.split()[0], played.err) == (f"{child.curve()[5]:.2f}", "")
