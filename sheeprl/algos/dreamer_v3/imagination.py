"""Learning a behavior in imagination: roll the actor out in the world model, and score the rollout with critics."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.actor import Actor, Decision, EntropyBonus
from sheeprl.algos.dreamer_v3.critic import Critic, Estimate, Prediction
from sheeprl.algos.dreamer_v3.rssm import State
from sheeprl.algos.dreamer_v3.world_model import Observed, WorldModel
from sheeprl.config.algo import AlgoConfig
from sheeprl.nn.device import Tensors
from sheeprl.nn.layers import cast_once
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.steps import Scan, Step

_LEAST_CLONING_ERROR = 0.01


class BehaviorWeights(NamedTuple):
    reinforce: float  # its share of the actor's objective; the rest is back-propagated through the dynamics
    policy: float
    value: float
    replay: float  # of the critic's loss on replayed rows


class Dream(NamedTuple):
    """H imagined steps from each of N states."""

    states: list[State]  # H + 1, of N rows each
    decisions: Decision  # of H x N rows
    discounts: Tensor  # [H + 1, N]
    weights: Tensor  # [H, N]: the discounted chance of reaching each step
    predictions: list[Prediction]  # one for each critic


class Behavior(nn.Module):
    """An actor, and the critics whose advantages it maximizes.

    `suffix` ends the names of its losses, noise and metrics. The keys of `critics` do the same for each critic.
    """

    def __init__(
        self, actor: Actor, critics: dict[str, Critic], config: AlgoConfig, weights: BehaviorWeights, suffix: str
    ) -> None:
        super().__init__()
        self.actor, self.critics, self.entropy_bonus = actor, critics, EntropyBonus(config.actor)
        for name, critic in critics.items():
            self.add_module(f"value{name}", critic)
        self.config, self.weights, self.suffix = config, weights, suffix
        self.through_dynamics = weights.reinforce < 1
        longest = config.dynamics_horizon if self.through_dynamics else None
        self.horizon = min(config.horizon, longest or config.horizon)
        self.scan, self.policy_loss = Scan(self._step, [actor]), Step(self._policy_loss)

    def noise(self, model: WorldModel, generator: torch.Generator) -> Tensors:
        shape = (self.horizon, self.config.start_rows * self.config.per_rank_batch_size)
        prior = model.imagination_noise(shape, generator)
        return {f"prior{self.suffix}": prior, f"action{self.suffix}": self.actor.noise(shape, generator)}

    def imagine(self, model: WorldModel, observed: Observed, noise: Tensors) -> Dream:
        """Roll out from every observed state, and predict each step's reward, value and discount."""
        start, critics = observed.states.detach(), self.critics.values()
        noises = noise[f"action{self.suffix}"].unbind(), noise[f"prior{self.suffix}"].unbind()
        repeated = [*model.repeated_in_imagination(), *(layer for own in critics for layer in own.critic.modules())]
        with _frozen(model), cast_once(repeated):
            states, outputs = self.scan.over(start, *noises, [model] * self.horizon)
            states, (actions, decisions) = [start, *states], zip(*outputs, strict=True)
            decided = Decision(*map(torch.cat, zip(*decisions, strict=True)))
            predictions = [critic.predict(states, actions, self.through_dynamics) for critic in critics]
            with torch.set_grad_enabled(self.through_dynamics and self.config.continue_gradient):
                discounts = model.continues.discounts(states, observed.rows["is_terminal"])
        return Dream(states, decided, discounts, discounts[:-1].detach().cumprod(0), predictions)

    def lambda_returns(self, dream: Dream, ranks: Ranks) -> list[Estimate]:
        """One estimate for each critic."""
        pairs = zip(self.critics.values(), dream.predictions, strict=True)
        return [critic.estimate(dream.states, predicted, dream.discounts, ranks) for critic, predicted in pairs]

    def actor_loss(self, dream: Dream, estimates: list[Estimate], metrics: Tensors) -> Tensor:
        """Maximize the normalized advantage, plus an entropy bonus."""
        self.entropy_bonus.update()
        loss, entropy = self.policy_loss(dream.decisions, dream.weights, estimates)
        metrics |= {f"Loss/policy_loss{self.suffix}": loss.detach(), f"State/policy_entropy{self.suffix}": entropy}
        return self.weights.policy * loss

    def critic_losses(self, dream: Dream, estimates: list[Estimate], observed: Observed, metrics: Tensors) -> Tensors:
        """Regress each critic on its lambda returns, in imagination and optionally on the replayed rewards."""
        losses, weights = {}, self.weights
        for (name, critic), estimate in zip(self.critics.items(), estimates, strict=True):
            imagined = critic.loss(estimate, dream.weights)
            replayed = weights.replay * critic.replay_loss(observed, estimate) if weights.replay else 0.0
            losses[f"critic{self.suffix}{name}"] = weights.value * imagined + replayed
            metrics[f"Loss/value_loss{self.suffix}{name}"] = (imagined + replayed).detach()
        return losses

    def cloning_loss(self, observed: Observed, windows: int, metrics: Tensors) -> Tensor:
        """Pull the actor toward the recorded actions in the batch's first `windows`.

        The loss is the log of the error, so it pulls hard toward actions that follow a rule, and hardly toward random
        ones. The action that was taken in a row's state is in the next row, unless that starts an episode.
        """
        rows, follows = observed.rows, ~observed.batch["is_first"][1:]
        before, after = slice(follows.numel()), slice(follows.shape[1], None)
        legal = rows["legal"][before] if "legal" in rows else None
        errors = self.actor.error(observed.states.rows(before), legal, rows["action"][after]).view_as(follows)
        error = (errors * follows)[:, :windows].sum() / follows[:, :windows].sum().clamp(min=1)
        metrics["Loss/cloning_loss"] = error.detach()
        return self.config.loss_scales.cloning * (error + _LEAST_CLONING_ERROR).log()

    def _step(
        self, state: State, action_noise: Tensor, latent_noise: Tensor, model: WorldModel
    ) -> tuple[State, tuple[Tensor, Decision]]:
        legal = model.legal.predict(state) if model.legal else None
        action, decision = self.actor.decide(state, legal, action_noise, self.through_dynamics)
        with torch.set_grad_enabled(self.through_dynamics):
            return model.imagine_step(state, action, latent_noise), (action, decision)

    def _policy_loss(self, decisions: Decision, weights: Tensor, estimates: list[Estimate]) -> tuple[Tensor, Tensor]:
        """The loss, and the policy's entropy as a share of a uniform policy's."""
        log_prob, entropy = self.actor.log_prob_and_entropy(decisions)
        first, *others = [critic.advantage(own) for critic, own in zip(self.critics.values(), estimates, strict=True)]
        advantage, weights = sum(others, first).flatten(), weights.flatten()
        objective = log_prob * advantage.detach()
        if self.through_dynamics:
            objective = torch.lerp(advantage, objective, self.weights.reinforce)
        mean_entropy = (weights * entropy.detach()).sum() / (weights.sum() + 1e-6)
        share = self.actor.entropy_share(mean_entropy, decisions.legal)
        return -(weights * (objective + self.entropy_bonus.weight(share) * entropy)).mean(), share


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    """Let gradients pass through the module, without keeping anything for its own weights' gradients."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)
