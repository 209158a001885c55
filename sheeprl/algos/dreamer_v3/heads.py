"""MLPs on the model state, and the heads that predict rewards, values, episode ends and legal actions."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.rssm import State, StateSize, concatenate
from sheeprl.config.algo import Network, TwoHotNetwork
from sheeprl.nn.distributions import TwoHot
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.shortcuts.slices import in_groups


def over_steps(function: Callable[[State], Tensor], states: Sequence[State], outputs: int = 1) -> Tensor:
    """Apply `function` to the states of several steps, and concatenate the results."""
    return torch.cat([function(concatenate(group)) for group in in_groups(states, states[0].h, outputs)])


class StateLinear(nn.Module):
    """A linear layer on [h, z], and on x where the state has one."""

    def __init__(self, layers: LayerFactory, size: StateSize, outputs: int, bias: bool | None = None) -> None:
        super().__init__()
        fan_in = size.h + size.z + size.x
        self.h = layers.linear(size.h, outputs, fan_in, bias)
        self.z = layers.one_hot_linear(size.z, outputs, fan_in)
        self.x = layers.linear(size.x, outputs, fan_in, bias=False) if size.x else None

    def forward(self, state: State) -> Tensor:
        latent = self.z(state.z, plus=self.h(state.h))
        return latent if self.x is None else self.x(state.x, plus=latent)


class Head(nn.Module):
    """An MLP on the state."""

    def __init__(self, layers: LayerFactory, size: StateSize, shape: Network, outputs: int, scale: float = 1.0) -> None:
        super().__init__()
        self.first = StateLinear(layers, size, shape.dense_units)
        self.rest = layers.rest_of_mlp(shape.dense_units, shape.mlp_layers, outputs, scale)

    def forward(self, state: State) -> Tensor:
        return self.rest(self.first(state)).float()


class ScalarHead(Head):
    """Predicts a reward or a value as two-hot logits, which start at zero so that it first predicts exactly 0."""

    def __init__(
        self, layers: LayerFactory, size: StateSize, shape: TwoHotNetwork, two_hot: Callable[[int], TwoHot]
    ) -> None:
        super().__init__(layers, size, shape, shape.bins, scale=0.0)
        self.two_hot = two_hot(shape.bins)

    def predict(self, state: State) -> Tensor:
        return self.two_hot.mean(self(state))

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.two_hot.loss(logits, targets)


class ContinueHead(Head):
    """2023: predicts 1 - is_terminal. Imagination starts from the row's true value and applies gamma itself."""

    def __init__(
        self, layers: LayerFactory, size: StateSize, shape: Network, gamma: float, as_probability: bool
    ) -> None:
        super().__init__(layers, size, shape, 1)
        self.gamma, self.as_probability = gamma, as_probability

    def target(self, is_terminal: Tensor) -> Tensor:
        return (~is_terminal).float()

    def loss(self, states: State, is_terminal: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(self(states).squeeze(-1), self.target(is_terminal))

    def probability(self, state: State) -> Tensor:
        """The probability that the episode goes on."""
        return self(state).squeeze(-1).sigmoid()

    def predict(self, state: State) -> Tensor:
        logit = self(state).squeeze(-1)
        return logit.sigmoid() if self.as_probability else (logit > 0).float()

    def discounts(self, states: Sequence[State], is_terminal: Tensor) -> Tensor:
        """[H + 1, N]: c_0, then gamma c_t. Their running product weighs the steps of imagination."""
        later = self.gamma * over_steps(self.predict, states[1:])
        return torch.cat([self.target(is_terminal), later]).view(len(states), -1)


class DiscountHead(ContinueHead):
    """2025: predicts gamma (1 - is_terminal), and imagination uses that probability at every step, the first too."""

    def target(self, is_terminal: Tensor) -> Tensor:
        return self.gamma * ~is_terminal

    def probability(self, state: State) -> Tensor:
        return (super().probability(state) / self.gamma).clamp(max=1)

    def discounts(self, states: Sequence[State], is_terminal: Tensor) -> Tensor:
        return over_steps(self.predict, states).view(len(states), -1)


class LegalHead(Head):
    """Predicts the env's action mask, so that imagination can obey it."""

    @torch.no_grad()
    def predict(self, state: State) -> Tensor:
        return self(state) > 0
