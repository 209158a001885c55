"""The actor: a policy over categorical choices, continuous numbers or both, with its entropy bonus."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sheeprl.algos.dreamer_v3.heads import Head
from sheeprl.algos.dreamer_v3.normalization import RunningStatistic
from sheeprl.algos.dreamer_v3.rssm import State, StateSize
from sheeprl.config.algo import ActorConfig
from sheeprl.envs.codec.actions import ActionCodec
from sheeprl.nn.distributions import Choices, categorical_entropy, draw
from sheeprl.nn.factory import LayerFactory

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_BINS = 4


class Decision(NamedTuple):
    """A sampled action with the outputs that it was drawn from, which the actor's loss needs."""

    output: Tensor  # [N, classes + 2 x continuous]: logits, means, spreads
    legal: Tensor  # [N, classes], or [N, 0] for an env without a mask
    sample: Tensor  # [N, classes + continuous]: the action before it is bounded, without gradient


class Actor(Head):
    """The policy. A continuous action is a normal draw around a bounded mean, scaled back into bounds."""

    def __init__(
        self, layers: LayerFactory, size: StateSize, config: ActorConfig, actions: ActionCodec, scale: float
    ) -> None:
        super().__init__(layers, size, config, sum(actions.counts) + 2 * actions.continuous, scale)
        self.config, self.choices, self.continuous = config, Choices(actions.counts), actions.continuous

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """A uniform number for each choice, then a normal one for each continuous action."""
        device = self.choices.slots.device
        uniform = torch.rand(*shape, self.choices.count, generator=generator, device=device)
        return torch.cat([uniform, torch.randn(*shape, self.continuous, generator=generator, device=device)], -1)

    def decide(
        self, state: State, legal: Tensor | None, noise: Tensor | None, differentiable: bool = False
    ) -> tuple[Tensor, Decision]:
        """Sample an action, or without noise take the most likely one."""
        output, choices = self(state.detach()), self.choices
        source = output if differentiable else output.detach()
        samples, actions = [], []
        if choices.count:
            probs = choices.probabilities(source, self.config.unimix, legal)
            drawn = draw(probs, None if noise is None else noise[:, : choices.count])
            samples.append(choices.one_hot(probs, drawn))
            actions.append(samples[-1])
        if self.continuous:
            mean, std = self.normal(*source[:, choices.classes :].chunk(2, -1))
            samples.append(mean if noise is None else mean + std * noise[:, choices.count :])
            actions.append(self.bounded(samples[-1]))
        legal = output.detach()[:, :0] if legal is None else legal
        return _joined(actions), Decision(output, legal, _joined(samples).detach())

    def log_prob_and_entropy(self, decision: Decision) -> tuple[Tensor, Tensor]:
        """Both [N], summed over the action's parts."""
        (output, legal, sample), choices = decision, self.choices
        log_prob = entropy = output.new_zeros(())
        if choices.count:
            probs = choices.probabilities(output, self.config.unimix, legal if legal.shape[1] else None)
            log_prob, entropy = choices.log_prob(probs, sample), categorical_entropy(probs)
        if self.continuous:
            mean, std = self.normal(*output[:, choices.classes :].chunk(2, -1))
            log_scale, noise = std.log() + _HALF_LOG_TWO_PI, (sample[:, choices.classes :] - mean) / std
            log_prob = log_prob - (0.5 * noise.square() + log_scale).sum(-1)
            entropy = entropy + (log_scale + 0.5).sum(-1) + self.entropy_of_bounding(mean, std, noise.detach())
        return log_prob, entropy

    def error(self, state: State, legal: Tensor | None, action: Tensor) -> Tensor:
        """The [N] errors of imitating these actions: cross entropy for choices, and squared error for numbers."""
        output, choices = self(state.detach()), self.choices
        mean, _ = self.normal(*output[:, choices.classes :].tensor_split(2, -1))
        error = (self.bounded(mean) - action[:, choices.classes :]).square().sum(-1)
        if not choices.count:
            return error
        return error - choices.log_prob(choices.probabilities(output, self.config.unimix, legal), action)

    def entropy_share(self, entropy: Tensor, legal: Tensor) -> Tensor:
        """A mean entropy divided by a uniform policy's. A continuous action counts as a choice among a few bins."""
        choices = self.choices.allowed(legal if legal.shape[1] else None).sum(-1).log().sum(-1).mean()
        most = choices + self.continuous * math.log(_BINS)
        return (entropy + self.continuous * math.log(_BINS / 2)) / (most + 1e-6)

    def normal(self, mean: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        config = self.config
        return mean.tanh(), (config.max_std - config.min_std) * (spread + config.init_std).sigmoid() + config.min_std

    def bounded(self, sample: Tensor) -> Tensor:
        """Scaled back into bounds, which unlike a clamp leaves a gradient."""
        limit = self.config.action_clip
        return sample / (sample.detach().abs() / limit).clamp(min=1) if limit else sample

    def entropy_of_bounding(self, mean: Tensor, std: Tensor, noise: Tensor) -> Tensor | float:
        return 0.0


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


class SquashedActor(Actor):
    """A continuous action is the tanh of a normal draw. Its entropy falls near a bound, so it does not stick there."""

    def normal(self, mean: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        least, most = math.log(self.config.min_std), math.log(self.config.max_std)
        return mean, ((most - least) * (spread + self.config.init_std).sigmoid() + least).exp()

    def bounded(self, sample: Tensor) -> Tensor:
        return sample.tanh()

    def entropy_of_bounding(self, mean: Tensor, std: Tensor, noise: Tensor) -> Tensor:
        """The log of tanh's slope at the draw."""
        sample = mean + std * noise
        return 2 * (math.log(2) - sample - F.softplus(-2 * sample)).sum(-1)


class EntropyBonus(RunningStatistic):
    """The weight of the actor's entropy bonus: constant, or steered toward a target entropy."""

    updates: Tensor

    def __init__(self, config: ActorConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("updates", torch.zeros(()), persistent=False)

    def update(self) -> None:
        self.updates.add_(1)

    def weight(self, share: Tensor) -> Tensor | float:
        """With a target, it grows e-fold for each tenth that the entropy's share is below that, and shrinks above."""
        config = self.config
        if config.entropy_target is None:
            return config.ent_coef
        left = (self.updates / -config.entropy_half_life).exp2() if config.entropy_half_life else 1.0
        return config.ent_coef * (10 * (config.entropy_target * left - share)).clamp(max=7).exp()
