"""A critic of one reward."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.behaviour.imagination import Reward, Rollout
from sheeprl.algos.dreamer_v3.behaviour.returns import ReturnRange, lambda_returns, replay_returns
from sheeprl.algos.dreamer_v3.model.heads import ScalarHead
from sheeprl.algos.dreamer_v3.part import Observed
from sheeprl.algos.dreamer_v3.state import over_steps
from sheeprl.config.algo import AlgoConfig
from sheeprl.nn.steps import Step


class Prediction(NamedTuple):
    logits: Tensor  # [H x N, bins]
    values: Tensor  # [H + 1, N]
    rewards: Tensor  # [H, N]


class Estimate(NamedTuple):
    """Of H steps from each of N states. All but the logits are [H, N]."""

    logits: Tensor
    values: Tensor
    slow_values: Tensor
    rewards: Tensor
    returns: Tensor


class Value(nn.Module):
    """With its slow copy, and the running range of its returns. `share` weighs its advantage among its actor's."""

    def __init__(self, critic: ScalarHead, reward: Reward, config: AlgoConfig, share: float = 1.0) -> None:
        super().__init__()
        self.critic, self.slow_critic = critic, copy.deepcopy(critic).requires_grad_(False)
        self.return_range = ReturnRange(config.actor.moments)
        self.reward, self.config, self.share = reward, config, share
        self.error = Step(self._error)

    def predict(self, rollout: Rollout, differentiable: bool) -> Prediction:
        """One pass of the critic serves its own loss, the returns and the actor's baseline."""
        critic, states = self.critic, rollout.states
        logits = over_steps(critic, states[:-1], self.config.critic.bins)
        with torch.set_grad_enabled(differentiable):
            values = torch.cat([critic.two_hot.mean(logits), critic.predict(states[-1])]).view(len(states), -1)
            return Prediction(logits, values, self.reward(states, rollout.actions))

    def estimate(self, rollout: Rollout, predicted: Prediction, discounts: Tensor) -> Estimate:
        logits, values, rewards = predicted
        with torch.no_grad():
            slow = over_steps(self.slow_critic.predict, rollout.states[:-1], self.config.critic.bins).view_as(rewards)
        returns = lambda_returns(rewards, discounts[1:], values[1:], self.config.lmbda)
        return Estimate(logits, values[:-1], slow, rewards, returns)

    def advantage(self, estimate: Estimate) -> Tensor:
        return (estimate.returns - estimate.values) / (self.return_range.scale() / self.share)

    def loss(self, estimate: Estimate, weights: Tensor) -> Tensor:
        return self.error(estimate.logits, estimate.returns, estimate.slow_values, weights)

    def replay_loss(self, observed: Observed, estimate: Estimate) -> Tensor:
        """On the batch's real rewards, bootstrapped from each row's imagined return."""
        bootstrap = estimate.returns[0].detach().view_as(observed.batch["reward"])
        returns, counts = replay_returns(observed.batch, bootstrap, self.config.gamma, self.config.lmbda)
        rows = slice(returns.numel())
        return self.error(self.critic(observed.states.rows(rows)), returns, estimate.slow_values[0, rows], counts)

    @torch.no_grad()
    def move_slow_critic(self) -> None:
        slow, fast = list(self.slow_critic.parameters()), list(self.critic.parameters())
        torch._foreach_lerp_(slow, fast, self.config.critic.tau)  # type: ignore[arg-type]

    def _error(self, logits: Tensor, returns: Tensor, slow_values: Tensor, weights: Tensor) -> Tensor:
        """Toward the returns, and toward the slow critic as a regulariser."""
        targets = torch.stack([returns.flatten(), slow_values.flatten()], -1)
        return (weights.flatten() * self.critic.loss(logits, targets)).mean()
