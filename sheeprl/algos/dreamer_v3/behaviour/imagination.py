"""Rolling an actor out in the world model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.behaviour.actor import Actor, Decision
from sheeprl.algos.dreamer_v3.model.world_model import WorldModel
from sheeprl.algos.dreamer_v3.state import State

Reward = Callable[[Sequence[State], Sequence[Tensor]], Tensor]  # H + 1 states and the H actions between -> [H, N]


class Rollout(NamedTuple):
    states: list[State]  # H + 1, of N rows each
    actions: Sequence[Tensor]  # H
    decisions: Decision  # of H x N rows


class Imagination:
    """The world as an actor sees it. If `differentiable`, gradients flow back through the dynamics."""

    def __init__(self, model: WorldModel, differentiable: bool, through_continues: bool) -> None:
        self.model, self.differentiable = model, differentiable
        self.through_continues = differentiable and through_continues

    def step(
        self, actor: Actor, state: State, action_noise: Tensor, latent_noise: Tensor
    ) -> tuple[State, tuple[Tensor, Decision]]:
        legal = self.model.legal.predict(state) if self.model.legal else None
        action, decision = actor.decide(state, legal, action_noise, self.differentiable)
        with torch.set_grad_enabled(self.differentiable):
            return self.model.imagine_step(state, action, latent_noise), (action, decision)

    def discounts(self, rollout: Rollout, is_terminal: Tensor) -> Tensor:
        """[H + 1, N], for steps 0 to H."""
        with torch.set_grad_enabled(self.through_continues):
            return self.model.continues.discounts(rollout.states, is_terminal)


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """Gradients pass through the module, but nothing is kept for its own."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)
