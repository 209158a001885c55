"""The algorithms, and all that the rest of the package knows of them."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.algos.dreamer_v3.assembly import build_networks as build_dreamer_networks
from sheeprl.config.algo import AlgoConfig
from sheeprl.envs.codec import Codec
from sheeprl.envs.rows import Arrays
from sheeprl.nn.device import Device, Tensors
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.steps import Compiler


class Networks(Protocol):
    """The weights, and what can be done with them short of learning. A `torch.nn.Module`."""

    def initial_memory(self, envs: int) -> Tensors: ...

    def acting_noise(self, envs: int, generator: torch.Generator) -> Tensors: ...

    def act(self, memory: Tensors, row: Tensors, noise: Tensors | None) -> tuple[Tensor, Tensors]:
        """The next action of each env, and the new memory. Without noise, the most likely action."""

    def dream(self, episode: Tensors, observed: int, generator: torch.Generator) -> Tensors:
        """Predicted observations for [T, 1] rows, of which only the first `observed` are seen."""

    def features(self, memory: Tensors) -> Tensor: ...

    def value(self, memory: Tensors) -> Tensor:
        """In the env's units."""

    def imagine(
        self,
        memory: Tensors,
        legal: Tensor | None,
        actions: Tensor | None,
        horizon: int,
        generator: torch.Generator | None,
    ) -> Tensors:
        """Rows that follow one env's memory under [H, 1, A] actions, or its own: also `continue` and `value`."""

    def weights(self) -> Tensors:
        """All that acting needs, by the names that a checkpoint holds it under."""

    def load_weights(self, weights: Tensors) -> None: ...

    def to(self, device: torch.device) -> Any: ...


class Agent(Protocol):
    """What the training loop drives."""

    @property
    def networks(self) -> Networks: ...

    @property
    def parameter_count(self) -> int: ...

    def derived_from_spaces(self) -> list[str]:
        """Lines for the summary."""

    def derived_from_data(self) -> list[str]:
        """The scales that its updates have found so far, in words."""

    def act(self, state: Tensors | None, row: Arrays) -> tuple[Tensor, Tensors]:
        """`state` is None, or what the last call returned. It does not wait for the device."""

    def update(self, batch: Arrays) -> Tensors:
        """Learn from [T, B] rows. Return scalar metrics by tag, `Grads/skipped` (0 or 1) among them."""

    def compile(self, compiler: Compiler) -> None:
        """Replace each step function f by compiler(f)."""

    def capture_update(self, wrap: Callable[[Any, list[Tensor]], Any]) -> None:
        """Replace the update f, from dicts of tensors to one, by wrap(f, the tensors that f changes in place)."""

    def state_dict(self) -> dict[str, Any]:
        """The networks' weights under `agent`, and whatever else goes on learning exactly under `learner`."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def inherit(self, state: dict[str, Any]) -> None:
        """Start from the `state_dict` of an agent that explored, as far as this one has the same parts."""


def build_networks(config: AlgoConfig, codec: Codec, device: torch.device) -> Networks:
    return build_dreamer_networks(config, codec, seed=0).to(device)


def build_agent(config: AlgoConfig, codec: Codec, device: Device, ranks: Ranks, seed: int, recorded: int = 0) -> Agent:
    """The first `recorded` windows of each batch come from `data.source`."""
    return DreamerAgent(config, codec, device, ranks, seed, recorded)
