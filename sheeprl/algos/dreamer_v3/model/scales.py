"""The scales that vectors and rewards are put on before the networks see them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.part import RunningStatistic
from sheeprl.envs.codec.fields import VectorField
from sheeprl.envs.rows import observation_key
from sheeprl.nn.device import Tensors
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.two_hot import symexp, symlog

_LEAST_RATE = 1e-3
_FLOAT32_NOISE = 1e-6  # a coordinate that varies by less than this share of its size is constant
_LINEAR_UP_TO = 3.0  # deviations; farther out the scale is logarithmic
_FARTHEST = 1e3  # deviations


class RunningMean(RunningStatistic):
    """The plain mean of the first thousand values, and from then on a moving one. It is the same on every rank."""

    mean: Tensor
    count: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def update(self, value: Tensor, ranks: Ranks) -> None:
        ranks.average([value])
        self.mean.lerp_(value, self.count.add_(1).reciprocal().clamp(min=_LEAST_RATE))


def inverse(size: Tensor, least: Tensor | float = 0.0) -> Tensor:
    """1 / size, or 0 where there is no size to speak of, so that what has never varied reads as 0."""
    return torch.where(size > least, size.reciprocal(), 0)


class Vectors(nn.Module):
    """Joins the vector keys of rows, and squashes them with symlog."""

    def __init__(self, fields: Sequence[VectorField]) -> None:
        super().__init__()
        self.fields = fields

    def forward(self, rows: Tensors) -> Tensor:
        return self.squash(self.joined(rows))

    def joined(self, rows: Tensors) -> Tensor:
        return torch.cat([rows[observation_key(field.key)] for field in self.fields] or [rows["action"][..., :0]], -1)

    def restored(self, x: Tensor) -> Tensors:
        """Back in the keys and the units that rows have."""
        parts = self.unsquash(x).split([field.size for field in self.fields], -1)
        return {observation_key(field.key): part for field, part in zip(self.fields, parts, strict=True)}

    def update(self, batch: Tensors, ranks: Ranks) -> None:
        """Learn the scale from [T, B] rows."""

    def squash(self, raw: Tensor) -> Tensor:
        return symlog(raw)

    def unsquash(self, x: Tensor) -> Tensor:
        return symexp(x)


class StandardVectors(Vectors):
    """Each number in deviations from its running mean, with the tails drawn in. One-hots stay as they are."""

    one_hot: Tensor

    def __init__(self, fields: Sequence[VectorField]) -> None:
        super().__init__(fields)
        one_hot = torch.tensor([bool(field.counts) for field in fields for _ in range(field.size)], dtype=torch.bool)
        self.register_buffer("one_hot", one_hot, persistent=False)
        self.moments = RunningMean(2, len(one_hot))

    def update(self, batch: Tensors, ranks: Ranks) -> None:
        raw = self.joined(batch).double()
        self.moments.update(torch.stack([raw, raw.square()]).mean((1, 2)), ranks)

    def mean_and_deviation(self) -> tuple[Tensor, Tensor]:
        mean, square = self.moments.mean
        return mean, (square - mean.square()).clamp(min=0).sqrt()

    def squash(self, raw: Tensor) -> Tensor:
        mean, deviation = self.mean_and_deviation()
        x = ((raw - mean) * inverse(deviation, _FLOAT32_NOISE * mean.abs())).clamp(-_FARTHEST, _FARTHEST).float()
        return torch.where(self.one_hot, raw, _LINEAR_UP_TO * (x / _LINEAR_UP_TO).asinh())

    def unsquash(self, x: Tensor) -> Tensor:
        mean, deviation = self.mean_and_deviation()
        return torch.where(self.one_hot, x, (mean + deviation * _LINEAR_UP_TO * (x / _LINEAR_UP_TO).sinh()).float())


class Rewards(nn.Module):
    """Leaves rewards in the env's units."""

    def forward(self, reward: Tensor) -> Tensor:
        return reward

    def restored(self, reward: Tensor) -> Tensor:
        return reward

    def update(self, batch: Tensors, ranks: Ranks) -> None:
        """Learn the scale from [T, B] rows."""

    def metrics(self) -> Tensors:
        return {}


class ScaledRewards(Rewards):
    """In units of their running root mean square. They are not centred, which would change the worth of going on."""

    def __init__(self) -> None:
        super().__init__()
        self.square = RunningMean()

    def size(self) -> Tensor:
        return self.square.mean.sqrt()

    def forward(self, reward: Tensor) -> Tensor:
        return (reward * inverse(self.size()).unsqueeze(0)).float()

    def restored(self, reward: Tensor) -> Tensor:
        return reward * self.size().float()

    def update(self, batch: Tensors, ranks: Ranks) -> None:
        self.square.update(batch["reward"].double().square().mean(), ranks)

    def metrics(self) -> Tensors:
        return {"Params/reward_scale": self.size().float()}
