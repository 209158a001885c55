"""The policy: categorical choices, continuous numbers, or both."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sheeprl.algos.dreamer_v3.state import Head, State, StateSize
from sheeprl.config.algo import ActorConfig
from sheeprl.envs.codec.actions import ActionCodec
from sheeprl.nn import categorical
from sheeprl.nn.factory import LayerFactory

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Decision(NamedTuple):
    """What the actor's loss needs of one draw."""

    output: Tensor  # [N, classes + 2 x continuous]: logits, means, spreads
    legal: Tensor  # [N, classes], or [N, 0] for an env without a mask
    sample: Tensor  # [N, classes + continuous]: the action before clipping, without gradient


class Actor(Head):
    slots: Tensor
    exists: Tensor
    places: Tensor

    def __init__(
        self, layers: LayerFactory, size: StateSize, config: ActorConfig, actions: ActionCodec, scale: float
    ) -> None:
        classes, counts = sum(actions.counts), torch.tensor(actions.counts, dtype=torch.long)
        super().__init__(layers, size, config, classes + 2 * actions.continuous, scale)
        self.config, self.choices, self.classes, self.continuous = config, len(counts), classes, actions.continuous
        # Choices of unequal size are padded to one [choices, most classes] grid, so that one kernel serves them all.
        self.padded = len(set(actions.counts)) > 1
        exists = torch.arange(max(actions.counts, default=0)) < counts.unsqueeze(-1)
        self.register_buffer("exists", exists, persistent=False)
        self.register_buffer("slots", (exists.flatten().cumsum(0) - 1).view_as(exists), persistent=False)
        self.register_buffer("places", exists.flatten().nonzero().flatten(), persistent=False)

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """A uniform number for each choice, then a normal one for each continuous action."""
        device = self.slots.device
        uniform = torch.rand(*shape, self.choices, generator=generator, device=device)
        return torch.cat([uniform, torch.randn(*shape, self.continuous, generator=generator, device=device)], -1)

    def decide(
        self, state: State, legal: Tensor | None, noise: Tensor | None, differentiable: bool = False
    ) -> tuple[Tensor, Decision]:
        """An action, and its record. Without noise it is the most likely one."""
        output = self(state.detach())
        legal = output.new_zeros(len(output), 0, dtype=torch.bool) if legal is None else legal
        source = output if differentiable else output.detach()
        samples, actions = [], []
        if self.choices:
            probs = self._probabilities(source, legal)
            drawn = categorical.draw(probs, None if noise is None else noise[:, : self.choices])
            one_hot = categorical.straight_through(probs, drawn).flatten(1)
            samples.append(one_hot[:, self.places] if self.padded else one_hot)
            actions.append(samples[-1])
        if self.continuous:
            mean, std = self._normal(source)
            samples.append(mean if noise is None else mean + std * noise[:, self.choices :])
            actions.append(self._clipped(samples[-1]))
        return torch.cat(actions, -1), Decision(output, legal, torch.cat(samples, -1).detach())

    def log_prob_and_entropy(self, decision: Decision) -> tuple[Tensor, Tensor]:
        """Both [N], summed over the action's parts."""
        output, legal, sample = decision
        log_prob = entropy = output.new_zeros(())
        if self.choices:
            probs = self._probabilities(output, legal)
            log_prob = (self._grid(sample) * categorical.log(probs) * self.exists).sum((-2, -1))
            entropy = categorical.entropy(probs)
        if self.continuous:
            mean, std = self._normal(output)
            log_scale = std.log() + _HALF_LOG_TWO_PI
            log_prob = log_prob - (0.5 * ((sample[:, self.classes :] - mean) / std).square() + log_scale).sum(-1)
            entropy = entropy + (log_scale + 0.5).sum(-1)
        return log_prob, entropy

    def _grid(self, x: Tensor) -> Tensor:
        """The classes of [N, classes + ...] as [N, choices, most classes]."""
        return x[:, self.slots] if self.padded else x[:, : self.classes].unflatten(1, self.exists.shape)

    def _probabilities(self, output: Tensor, legal: Tensor) -> Tensor:
        logits, unimix = self._grid(output), self.config.unimix
        if not self.padded and not legal.shape[1]:
            return categorical.mixed_softmax(logits, unimix)
        allowed = self.exists
        if legal.shape[1]:
            allowed = self._grid(legal) & allowed
            allowed = torch.where(allowed.any(-1, keepdim=True), allowed, self.exists)
        probs = logits.masked_fill(~allowed, -math.inf).softmax(-1)
        return (1 - unimix) * probs + unimix * allowed / allowed.sum(-1, keepdim=True)

    def _normal(self, output: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = output[:, self.classes :].chunk(2, -1)
        config = self.config
        return mean.tanh(), (config.max_std - config.min_std) * (spread + config.init_std).sigmoid() + config.min_std

    def _clipped(self, sample: Tensor) -> Tensor:
        """Scaled back into bounds, which unlike a clamp leaves a gradient."""
        limit = self.config.action_clip
        return sample / (sample.detach().abs() / limit).clamp(min=1) if limit else sample
