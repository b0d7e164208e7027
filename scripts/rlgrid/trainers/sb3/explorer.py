"""The policy of `transfer: explorer`, in which the parent's frozen policy guides a fresh one.

Model cards show the source of this class, so it must use nothing else of rlgrid's.
"""

from typing import Any

from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy


class PolicyWithExplorer(ActorCriticPolicy):
    """Adds a frozen policy's logits to its own. `explorer` holds that policy's arguments."""

    def __init__(self, *args: Any, explorer: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)  # First, so that the optimiser leaves out the explorer.
        self.explorer = ActorCriticPolicy(*args, **explorer).requires_grad_(False)

    def set_training_mode(self, mode: bool) -> None:
        super().set_training_mode(mode)
        self.explorer.set_training_mode(False)

    def get_distribution(self, obs: Any) -> Any:
        """Return the action distribution given by the sum of both policies' logits."""
        logits = 0
        for policy in (self, self.explorer):
            features = BasePolicy.extract_features(policy, obs, policy.pi_features_extractor)
            logits += policy.action_net(policy.mlp_extractor.forward_actor(features))
        return self.action_dist.proba_distribution(logits)

    def forward(self, obs: Any, deterministic: bool = False) -> Any:
        distribution = self.get_distribution(obs)
        actions = distribution.get_actions(deterministic)
        return actions, self.predict_values(obs), distribution.log_prob(actions)

    def evaluate_actions(self, obs: Any, actions: Any) -> Any:
        distribution = self.get_distribution(obs)
        return self.predict_values(obs), distribution.log_prob(actions), distribution.entropy()
