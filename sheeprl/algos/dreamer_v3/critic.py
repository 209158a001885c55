"""The critic, and the lambda returns that it and the actor learn from."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.heads import ScalarHead, over_steps
from sheeprl.algos.dreamer_v3.normalization import RunningStatistic
from sheeprl.algos.dreamer_v3.rssm import State
from sheeprl.algos.dreamer_v3.world_model import Observed
from sheeprl.config.algo import AlgoConfig, Moments
from sheeprl.nn import torch_internals
from sheeprl.nn.device import Tensors
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.steps import Step

Reward = Callable[[Sequence[State], Sequence[Tensor]], Tensor]  # H + 1 states and the H actions between -> [H, N]


def lambda_returns(rewards: Tensor, discounts: Tensor, values: Tensor, lambdas: Tensor | float) -> Tensor:
    """R_t = r_{t+1} + d_{t+1} ((1 - lambda) v_{t+1} + lambda R_{t+1}) for t < H, where R_H = v_H.

    Every argument is [H, N] and holds steps 1 to H.
    """
    direct, carried = rewards + discounts * (1 - lambdas) * values, discounts * lambdas
    returns = [values[-1]]
    for direct_t, carried_t in zip(reversed(direct.unbind()), reversed(carried.unbind()), strict=True):
        returns.append(torch.addcmul(direct_t, carried_t, returns[-1]))
    return torch.stack(returns[:0:-1])


def replay_returns(batch: Tensors, bootstrap: Tensor, gamma: float, lmbda: float) -> tuple[Tensor, Tensor]:
    """Lambda returns of a [T, B] batch's real rewards, and which of them count. Both are [T - 1, B].

    An episode's last row has no next one to learn from, and the row before it bootstraps fully.
    """
    is_last = batch["is_first"].roll(-1, 0)
    discounts = gamma * ~batch["is_terminal"][1:]
    return lambda_returns(batch["reward"][1:], discounts, bootstrap[1:], lmbda * ~is_last[1:]), ~is_last[:-1]


def percentile(ordered: Tensor, share: float) -> Tensor:
    position = share * (len(ordered) - 1)
    below = int(position)
    return torch.lerp(ordered[below], ordered[min(below + 1, len(ordered) - 1)], position - below)


class ReturnNormalizer(RunningStatistic):
    """Tracks a low and a high percentile of the returns. Advantages are divided by their distance."""

    bounds: Tensor

    def __init__(self, config: Moments) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("bounds", torch.zeros(2), persistent=False)

    def update(self, returns: Tensor) -> None:
        ordered, shares = returns.flatten().sort().values, self.config.percentile
        now = torch.stack([percentile(ordered, shares.low), percentile(ordered, shares.high)])
        self.bounds.copy_(torch.lerp(now, self.bounds, self.config.decay))

    def scale(self) -> Tensor:
        return (self.bounds[1] - self.bounds[0]).clamp(min=1 / self.config.max)


class Prediction(NamedTuple):
    """What the critic and the reward head predict along a rollout."""

    logits: Tensor  # [H x N, bins]
    values: Tensor  # [H + 1, N]
    rewards: Tensor  # [H, N]


class Estimate(NamedTuple):
    """A critic's lambda returns for H steps from each of N states. All but the logits are [H, N]."""

    logits: Tensor
    values: Tensor
    slow_values: Tensor
    rewards: Tensor
    returns: Tensor


class Critic(nn.Module):
    """Predicts the return of one reward. It has a slow copy as a regularizer, and the running range of its returns.

    `share` is the weight of its advantage among its actor's critics.
    """

    def __init__(self, critic: ScalarHead, reward: Reward, config: AlgoConfig, share: float = 1.0) -> None:
        super().__init__()
        self.critic, self.slow_critic = critic, copy.deepcopy(critic).requires_grad_(False)
        self.return_range = ReturnNormalizer(config.actor.moments)
        self.reward, self.config, self.share = reward, config, share
        self.error = Step(self._error)

    def predict(self, states: list[State], actions: Sequence[Tensor], differentiable: bool) -> Prediction:
        """Predict values and rewards. One pass of the critic serves its loss, the returns and the baseline."""
        critic = self.critic
        logits = over_steps(critic, states[:-1], self.config.critic.bins)
        with torch.set_grad_enabled(differentiable):
            values = torch.cat([critic.two_hot.mean(logits), critic.predict(states[-1])]).view(len(states), -1)
            return Prediction(logits, values, self.reward(states, actions))

    def estimate(self, states: list[State], predicted: Prediction, discounts: Tensor, ranks: Ranks) -> Estimate:
        """The lambda returns of imagined steps. It also updates their running range."""
        logits, values, rewards = predicted
        with torch.no_grad():
            slow = over_steps(self.slow_critic.predict, states[:-1], self.config.critic.bins).view_as(rewards)
        returns = lambda_returns(rewards, discounts[1:], values[1:], self.config.lmbda)
        self.return_range.update(ranks.gather(returns.detach()))
        return Estimate(logits, values[:-1], slow, rewards, returns)

    def advantage(self, estimate: Estimate) -> Tensor:
        return (estimate.returns - estimate.values) / (self.return_range.scale() / self.share)

    def loss(self, estimate: Estimate, weights: Tensor) -> Tensor:
        return self.error(estimate.logits, estimate.returns, estimate.slow_values, weights)

    def replay_loss(self, observed: Observed, estimate: Estimate) -> Tensor:
        """The loss on the batch's real rewards, bootstrapped from each row's imagined return."""
        bootstrap = estimate.returns[0].detach().view_as(observed.batch["reward"])
        returns, counts = replay_returns(observed.batch, bootstrap, self.config.gamma, self.config.lmbda)
        rows = slice(returns.numel())
        return self.error(self.critic(observed.states.rows(rows)), returns, estimate.slow_values[0, rows], counts)

    @torch.no_grad()
    def move_slow_critic(self) -> None:
        slow, fast = list(self.slow_critic.parameters()), list(self.critic.parameters())
        torch_internals.lerp_each_(slow, fast, self.config.critic.tau)

    def _error(self, logits: Tensor, returns: Tensor, slow_values: Tensor, weights: Tensor) -> Tensor:
        """Two-hot cross entropy toward the returns, and toward the slow critic's values."""
        targets = torch.stack([returns.flatten(), slow_values.flatten()], -1)
        return (weights.flatten() * self.critic.loss(logits, targets)).mean()
