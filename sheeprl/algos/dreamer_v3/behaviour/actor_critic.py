"""An actor and its critics, and the losses that they learn from imagination."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.behaviour.actor import Actor, Decision
from sheeprl.algos.dreamer_v3.behaviour.entropy import EntropyBonus
from sheeprl.algos.dreamer_v3.behaviour.imagination import Imagination, Rollout, frozen
from sheeprl.algos.dreamer_v3.behaviour.value import Estimate, Value
from sheeprl.algos.dreamer_v3.model.heads import ScalarHead
from sheeprl.algos.dreamer_v3.part import Losses, Observed, Part
from sheeprl.algos.dreamer_v3.state import State
from sheeprl.config.algo import AlgoConfig
from sheeprl.nn.device import Tensors
from sheeprl.nn.linear import cast_once
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.steps import Scan, Step


class BehaviourWeights(NamedTuple):
    reinforce: float  # its share of the actor's objective; the rest is back-propagated through the dynamics
    policy: float
    value: float
    replay: float  # of the critic's loss on replayed rows


class Dream(NamedTuple):
    """H steps from each of N states."""

    decisions: Decision  # of H x N rows
    weights: Tensor  # [H, N]
    estimates: list[Estimate]  # one for each critic


class ActorCritic(Part):
    """Maximises the sum of its critics' advantages.

    `suffix` sets its losses, noise and tags apart from another's, and the keys of `values` do so among its critics.
    """

    def __init__(
        self,
        actor: Actor,
        values: dict[str, Value],
        imagination: Imagination,
        config: AlgoConfig,
        weights: BehaviourWeights,
        suffix: str,
    ) -> None:
        super().__init__()
        self.actor, self.values, self.entropy_bonus = actor, values, EntropyBonus(config.actor)
        for own, value in values.items():
            self.add_module(f"value{own}", value)
        self.imagination, self.config, self.weights, self.suffix = imagination, config, weights, suffix
        longest = config.dynamics_horizon if imagination.differentiable else None
        self.horizon = min(config.horizon, longest or config.horizon)
        self.scan, self.actor_loss = Scan(partial(imagination.step, actor), [actor]), Step(self._actor_loss)

    @property
    def critic(self) -> ScalarHead:
        """Of an actor that has only one."""
        return self.values[""].critic

    def trains(self) -> dict[str, list[nn.Module]]:
        critics: dict[str, list[nn.Module]] = {
            f"critic{self.suffix}{own}": [v.critic] for own, v in self.values.items()
        }
        return {f"actor{self.suffix}": [self.actor], **critics}

    def noise(self, generator: torch.Generator) -> Tensors:
        shape = (self.horizon, self.config.per_rank_sequence_length * self.config.per_rank_batch_size)
        prior = self.imagination.model.imagination_noise(shape, generator)
        return {f"prior{self.suffix}": prior, f"action{self.suffix}": self.actor.noise(shape, generator)}

    def losses(self, observed: Observed, noise: Tensors, ranks: Ranks) -> Losses:
        suffix, weights = self.suffix, self.weights
        dream = self.imagine(observed, noise[f"action{suffix}"], noise[f"prior{suffix}"])
        for value, estimate in zip(self.values.values(), dream.estimates, strict=True):
            value.return_range.update(ranks.gather(estimate.returns.detach()))
        self.entropy_bonus.update()
        policy, entropy = self.actor_loss(dream)
        losses = {f"actor{suffix}": weights.policy * policy}
        metrics = {f"Loss/policy_loss{suffix}": policy, f"State/policy_entropy{suffix}": entropy}
        for (own, value), estimate in zip(self.values.items(), dream.estimates, strict=True):
            imagined = value.loss(estimate, dream.weights)
            replay = weights.replay * value.replay_loss(observed, estimate) if weights.replay else 0.0
            losses[f"critic{suffix}{own}"] = weights.value * imagined + replay
            metrics |= {f"Loss/value_loss{suffix}{own}": imagined + replay} | self.further_metrics(own, estimate)
        return Losses(losses, metrics)

    def further_metrics(self, own: str, estimate: Estimate) -> Tensors:
        return {}

    def after_update(self, number: int) -> None:
        if number % self.config.critic.per_rank_target_network_update_freq == 0:
            for value in self.values.values():
                value.move_slow_critic()

    def imagine(self, observed: Observed, action_noise: Tensor, latent_noise: Tensor) -> Dream:
        imagination, values = self.imagination, self.values.values()
        critics = (module for value in values for module in value.critic.modules())
        with frozen(imagination.model), cast_once([*imagination.model.repeated_in_imagination(), *critics]):
            rollout = self.roll_out(observed.states.detach(), action_noise, latent_noise)
            predicted = [value.predict(rollout, imagination.differentiable) for value in values]
            discounts = imagination.discounts(rollout, observed.rows["is_terminal"])
        estimates = [value.estimate(rollout, own, discounts) for value, own in zip(values, predicted, strict=True)]
        return Dream(rollout.decisions, discounts[:-1].detach().cumprod(0), estimates)

    def roll_out(self, start: State, action_noise: Tensor, latent_noise: Tensor) -> Rollout:
        states, outputs = self.scan.over(start, action_noise.unbind(), latent_noise.unbind())
        actions, decisions = zip(*outputs, strict=True)
        return Rollout([start, *states], actions, Decision(*map(torch.cat, zip(*decisions, strict=True))))

    def _actor_loss(self, dream: Dream) -> tuple[Tensor, Tensor]:
        """The loss, and the policy's entropy as a share of a uniform one's."""
        log_prob, entropy = self.actor.log_prob_and_entropy(dream.decisions)
        first, *others = [v.advantage(own) for v, own in zip(self.values.values(), dream.estimates, strict=True)]
        advantage = sum(others, first).flatten()
        objective = log_prob * advantage.detach()
        if self.imagination.differentiable:
            objective = torch.lerp(advantage, objective, self.weights.reinforce)
        weights = dream.weights.flatten()
        mean_entropy = (weights * entropy.detach()).sum() / (weights.sum() + 1e-6)
        share = self.actor.entropy_share(mean_entropy, dream.decisions.legal)
        return -(weights * (objective + self.entropy_bonus.weight(share) * entropy)).mean(), share
