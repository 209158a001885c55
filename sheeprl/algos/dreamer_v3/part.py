"""What an update is made of. The world model observes a batch, and then each part in turn gives its losses."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.state import State
from sheeprl.nn.device import Tensors
from sheeprl.nn.ranks import Ranks


class Observed(NamedTuple):
    """A [T, B] batch, and the world model's state at each of its N = T x B rows."""

    batch: Tensors
    states: State
    posterior: Tensor  # [N, S, C]

    @property
    def rows(self) -> Tensors:
        return flat_rows(self.batch)


class Losses(NamedTuple):
    by_name: Tensors  # parts that give the same name are summed
    metrics: Tensors  # scalars, by tag


class Part(nn.Module):
    """Something that learns. Its losses have fixed shapes and read no value back, so a CUDA graph can replay them."""

    def trains(self) -> dict[str, list[nn.Module]]:
        """The name of each loss that it gives, and those of its own modules that the loss trains."""
        raise NotImplementedError

    def noise(self, generator: torch.Generator) -> Tensors:
        """Every random number that `losses` needs, under names of its own."""
        return {}

    def losses(self, observed: Observed, noise: Tensors, ranks: Ranks) -> Losses:
        raise NotImplementedError

    def after_update(self, number: int) -> None:
        """Whatever does not happen at every update, and so cannot be replayed."""


class RunningStatistic(nn.Module):
    """Its buffers change in place during an update. They are saved, and put back if the update is skipped."""


def flat_rows(batch: Tensors) -> Tensors:
    """[T, B, ...] -> [T x B, ...]."""
    return {key: value.flatten(0, 1) for key, value in batch.items()}
