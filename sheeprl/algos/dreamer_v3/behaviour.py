"""Imagination, and the losses that the actor and the critic learn from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.actor import Decision
from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.algos.dreamer_v3.returns import lambda_returns, replay_returns
from sheeprl.algos.dreamer_v3.state import State, over_steps
from sheeprl.config.algo import AlgoConfig
from sheeprl.nn.platform import Tensors


class Dream(NamedTuple):
    """H steps from each of N states. Tensors are [H, N], or have H x N rows."""

    decisions: Decision
    value_logits: Tensor
    values: Tensor
    slow_values: Tensor
    returns: Tensor
    weights: Tensor


class Behaviour:
    """`objective_mix` is the share of REINFORCE. The rest is back-propagated through the dynamics."""

    def __init__(self, networks: DreamerNetworks, config: AlgoConfig, objective_mix: float) -> None:
        self.networks, self.config, self.objective_mix = networks, config, objective_mix
        self.through_dynamics = objective_mix < 1

    def imagine_step(self, state: State, action_noise: Tensor, latent_noise: Tensor) -> tuple[State, Decision]:
        model = self.networks.world_model
        legal = model.legal.predict(state) if model.legal else None
        action, decision = self.networks.actor.decide(state, legal, action_noise, self.through_dynamics)
        with torch.set_grad_enabled(self.through_dynamics):
            return model.rssm.imagine_step(state, action, latent_noise), decision

    def imagine(self, start: State, is_terminal: Tensor, action_noise: Tensor, latent_noise: Tensor) -> Dream:
        model, critic, horizon = self.networks.world_model, self.networks.critic, self.config.horizon
        value_bins, reward_bins = self.config.critic.bins, self.config.world_model.reward_model.bins
        states, decisions = [start.detach()], []
        with _frozen(model):
            for noise in zip(action_noise, latent_noise, strict=True):
                state, decision = self.imagine_step(states[-1], *noise)
                states.append(state)
                decisions.append(decision)
            # One pass of the critic serves its own loss, the returns and the actor's baseline.
            value_logits = over_steps(critic, states[:-1], value_bins)
            with torch.set_grad_enabled(self.through_dynamics):
                values = torch.cat([critic.two_hot.mean(value_logits), critic.predict(states[-1])]).view(
                    horizon + 1, -1
                )
                rewards = over_steps(model.reward.predict, states[1:], reward_bins).view(horizon, -1)
            discounts = model.continues.discounts(states, is_terminal)
        with torch.no_grad():
            slow_values = over_steps(self.networks.slow_critic.predict, states[:-1], value_bins).view(horizon, -1)
        returns = lambda_returns(rewards, discounts[1:], values[1:], self.config.lmbda)
        joined = Decision(*(torch.cat(parts) for parts in zip(*decisions, strict=True)))
        return Dream(joined, value_logits, values[:-1], slow_values, returns, discounts[:-1].cumprod(0))

    def actor_loss(self, dream: Dream, return_scale: Tensor) -> Tensor:
        log_prob, entropy = self.networks.actor.log_prob_and_entropy(dream.decisions)
        advantage = ((dream.returns - dream.values) / return_scale).flatten()
        objective = log_prob * advantage.detach()
        if self.through_dynamics:
            objective = torch.lerp(advantage, objective, self.objective_mix)
        return -(dream.weights.flatten() * (objective + self.config.actor.ent_coef * entropy)).mean()

    def critic_loss(self, logits: Tensor, returns: Tensor, slow_values: Tensor, weights: Tensor) -> Tensor:
        """Toward the returns, and toward the slow critic as a regulariser."""
        targets = torch.stack([returns.flatten(), slow_values.flatten()], -1)
        return (weights.flatten() * self.networks.critic.loss(logits, targets)).mean()

    def replay_critic_loss(self, states: State, batch: Tensors, dream: Dream) -> Tensor:
        """The critic's loss on the real rewards of a [T, B] batch, bootstrapped from each row's imagined return."""
        bootstrap = dream.returns[0].detach().view_as(batch["reward"])
        returns, counts = replay_returns(batch, bootstrap, self.config.gamma, self.config.lmbda)
        rows = returns.numel()
        logits = self.networks.critic(states.map(lambda x: x[:rows]))
        return self.critic_loss(logits, returns, dream.slow_values[0, :rows], counts)


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    """Gradients pass through the module, but nothing is kept for its own."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)
