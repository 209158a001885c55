"""An actor and its critic, and the losses that they learn from imagination."""

import copy
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.behaviour.actor import Actor, Decision
from sheeprl.algos.dreamer_v3.behaviour.imagination import Imagination, Rollout, frozen
from sheeprl.algos.dreamer_v3.behaviour.returns import ReturnRange, lambda_returns, replay_returns
from sheeprl.algos.dreamer_v3.model.heads import ScalarHead
from sheeprl.algos.dreamer_v3.part import Losses, Observed, Part
from sheeprl.algos.dreamer_v3.state import State, over_steps
from sheeprl.config.algo import ActorConfig, AlgoConfig
from sheeprl.nn.device import Tensors
from sheeprl.nn.linear import cast_once
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.steps import Step


class BehaviourWeights(NamedTuple):
    reinforce: float  # its share of the actor's objective; the rest is back-propagated through the dynamics
    policy: float
    value: float
    replay: float  # of the critic's loss on replayed rows


class Dream(NamedTuple):
    """H steps from each of N states. Tensors are [H, N], or have H x N rows."""

    decisions: Decision
    value_logits: Tensor
    values: Tensor
    slow_values: Tensor
    returns: Tensor
    weights: Tensor


def entropy_weight(config: ActorConfig, share: Tensor) -> Tensor | float:
    """With a target, the bonus grows e-fold for each tenth that the entropy's share is below it, and shrinks above."""
    if config.entropy_target is None:
        return config.ent_coef
    return config.ent_coef * (10 * (config.entropy_target - share)).clamp(max=7).exp()


class ActorCritic(Part):
    """Maximises the reward that `imagination` gives. A `name` sets its losses, noise and tags apart from another's."""

    def __init__(
        self,
        actor: Actor,
        critic: ScalarHead,
        imagination: Imagination,
        config: AlgoConfig,
        weights: BehaviourWeights,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.actor, self.critic = actor, critic
        self.slow_critic = copy.deepcopy(critic).requires_grad_(False)
        self.return_range = ReturnRange(config.actor.moments)
        self.imagination, self.config, self.weights = imagination, config, weights
        longest = config.dynamics_horizon if imagination.differentiable else None
        self.horizon = min(config.horizon, longest or config.horizon)
        self.suffix = f"_{name}" if name else ""
        self.imagine_step = Step(partial(imagination.step, actor))
        self.actor_loss, self.critic_loss = Step(self._actor_loss), Step(self._critic_loss)

    def trains(self) -> dict[str, list[nn.Module]]:
        return {f"actor{self.suffix}": [self.actor], f"critic{self.suffix}": [self.critic]}

    def noise(self, generator: torch.Generator) -> Tensors:
        shape = (self.horizon, self.config.per_rank_sequence_length * self.config.per_rank_batch_size)
        prior = self.imagination.model.imagination_noise(shape, generator)
        return {f"prior{self.suffix}": prior, f"action{self.suffix}": self.actor.noise(shape, generator)}

    def losses(self, observed: Observed, noise: Tensors, ranks: Ranks) -> Losses:
        suffix, weights = self.suffix, self.weights
        dream = self.imagine(observed, noise[f"action{suffix}"], noise[f"prior{suffix}"])
        self.return_range.update(ranks.gather(dream.returns.detach()))
        policy, entropy = self.actor_loss(dream, self.return_range.scale())
        value = self.critic_loss(dream.value_logits, dream.returns, dream.slow_values, dream.weights)
        replay = weights.replay * self.replay_loss(observed, dream) if weights.replay else 0.0
        return Losses(
            {f"actor{suffix}": weights.policy * policy, f"critic{suffix}": weights.value * value + replay},
            {
                f"Loss/policy_loss{suffix}": policy,
                f"Loss/value_loss{suffix}": value + replay,
                f"State/policy_entropy{suffix}": entropy,
            },
        )

    @torch.no_grad()
    def after_update(self, number: int) -> None:
        if number % self.config.critic.per_rank_target_network_update_freq == 0:
            slow, fast = list(self.slow_critic.parameters()), list(self.critic.parameters())
            torch._foreach_lerp_(slow, fast, self.config.critic.tau)  # type: ignore[arg-type]

    def imagine(self, observed: Observed, action_noise: Tensor, latent_noise: Tensor) -> Dream:
        critic, horizon, bins = self.critic, self.horizon, self.config.critic.bins
        model = self.imagination.model
        with frozen(model), cast_once([*model.repeated_in_imagination(), *self.actor.modules(), *critic.modules()]):
            rollout = self.roll_out(observed.states.detach(), action_noise, latent_noise)
            # One pass of the critic serves its own loss, the returns and the actor's baseline.
            logits = over_steps(critic, rollout.states[:-1], bins)
            with torch.set_grad_enabled(self.imagination.differentiable):
                values = torch.cat([critic.two_hot.mean(logits), critic.predict(rollout.states[-1])])
                values = values.view(horizon + 1, -1)
            rewards, discounts = self.imagination.rewards_and_discounts(rollout, observed.rows["is_terminal"])
        with torch.no_grad():
            slow_values = over_steps(self.slow_critic.predict, rollout.states[:-1], bins).view(horizon, -1)
        returns = lambda_returns(rewards, discounts[1:], values[1:], self.config.lmbda)
        return Dream(rollout.decisions, logits, values[:-1], slow_values, returns, discounts[:-1].detach().cumprod(0))

    def roll_out(self, start: State, action_noise: Tensor, latent_noise: Tensor) -> Rollout:
        states, actions, decisions = [start], [], []
        for noise in zip(action_noise, latent_noise, strict=True):
            state, action, decision = self.imagine_step(states[-1], *noise)
            states.append(state)
            actions.append(action)
            decisions.append(decision)
        return Rollout(states, actions, Decision(*(torch.cat(parts) for parts in zip(*decisions, strict=True))))

    def replay_loss(self, observed: Observed, dream: Dream) -> Tensor:
        """The critic's loss on the batch's real rewards, bootstrapped from each row's imagined return."""
        bootstrap = dream.returns[0].detach().view_as(observed.batch["reward"])
        returns, counts = replay_returns(observed.batch, bootstrap, self.config.gamma, self.config.lmbda)
        rows = slice(returns.numel())
        return self.critic_loss(self.critic(observed.states.rows(rows)), returns, dream.slow_values[0, rows], counts)

    def _actor_loss(self, dream: Dream, return_scale: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the policy's entropy as a share of a uniform one's."""
        log_prob, entropy = self.actor.log_prob_and_entropy(dream.decisions)
        advantage = ((dream.returns - dream.values) / return_scale).flatten()
        objective = log_prob * advantage.detach()
        if self.imagination.differentiable:
            objective = torch.lerp(advantage, objective, self.weights.reinforce)
        weights = dream.weights.flatten()
        mean_entropy = (weights * entropy.detach()).sum() / (weights.sum() + 1e-6)
        share = self.actor.entropy_share(mean_entropy, dream.decisions.legal)
        return -(weights * (objective + entropy_weight(self.config.actor, share) * entropy)).mean(), share

    def _critic_loss(self, logits: Tensor, returns: Tensor, slow_values: Tensor, weights: Tensor) -> Tensor:
        """Toward the returns, and toward the slow critic as a regulariser."""
        targets = torch.stack([returns.flatten(), slow_values.flatten()], -1)
        return (weights.flatten() * self.critic.loss(logits, targets)).mean()
