"""Running scales for vector observations and rewards, which rare outliers do not disturb."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sheeprl.envs.codec.fields import VectorField
from sheeprl.envs.rows import observation_key
from sheeprl.nn.device import Tensors
from sheeprl.nn.distributions import symexp, symlog
from sheeprl.nn.ranks import Ranks

_LEAST_RATE = 1e-3
_FLOAT64_NOISE = 1e-14  # a coordinate that varies by less than this share of its size is constant
_LINEAR_UP_TO = 3.0  # deviations; farther out the scale is logarithmic
_FARTHEST = 1e3  # deviations
_RARE = 0.02  # the share of rows that may be outliers
_BATCHES_TO_KNOW_A_RANGE = 20
_OCTAVES = 256  # from 2^-127 to 2^128, which is float32's range
_OUTLIER = 8  # an observation is cut at this many usual ranges
_REWARD_OUTLIER = 2048  # a true reward is often a thousand times the cost of a step, so this is far wider
_FINAL_REWARD = 1024  # and the reward that ends an episode may be this much larger again


class RunningStatistic(nn.Module):
    """A module whose buffers change during an update. They are saved, and rolled back if the update is skipped."""


class RunningMean(RunningStatistic):
    """The plain mean of the first 1 / `least_rate` values, and from then on a moving one."""

    mean: Tensor
    count: Tensor

    def __init__(self, *shape: int, least_rate: float = _LEAST_RATE) -> None:
        super().__init__()
        self.least_rate = least_rate
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def update(self, value: Tensor) -> Tensor:
        """Return the weight that the value was given."""
        rate = self.count.add_(1).reciprocal().clamp(min=self.least_rate)
        self.mean.lerp_(value, rate)
        return rate


class UsualRange(RunningStatistic):
    """For each coordinate, the power of two that all but the rarest magnitudes stay below.

    It is read from a running histogram, so an outlier counts as one row however large it is. Where nearly all values
    are zero, at most half of the others count as rare. It is infinite until a value other than zero has been seen.
    """

    bound: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.shares = RunningMean(_OCTAVES, size, least_rate=0.01)
        self.register_buffer("bound", torch.full((size,), torch.inf, dtype=torch.float64))

    def update(self, magnitudes: Tensor) -> None:
        """From [N, size] rows."""
        shares = (magnitudes > 0).double() / len(magnitudes)
        self.shares.update(torch.zeros_like(self.shares.mean).scatter_add_(0, _octave(magnitudes), shares))
        below = self.shares.mean.cumsum(0)
        total = below[-1]
        octave = (below < total - (total / 2).clamp(max=_RARE)).sum(0)
        self.bound.copy_(torch.where(total > 0, _top_of(octave), torch.inf))


def _octave(magnitudes: Tensor) -> Tensor:
    return (magnitudes.log2().ceil() + 127).nan_to_num(0).clamp(0, _OCTAVES - 1).long()


def _top_of(octave: Tensor) -> Tensor:
    return (octave.double() - 127).exp2()


def inverse(size: Tensor, least: Tensor | float = 0.0) -> Tensor:
    """1 / size, or 0 where the size is at most `least`, so that a constant reads as 0."""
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
        """Undo `forward`: split into the rows' keys, in the env's units."""
        parts = self.unsquash(x).split([field.size for field in self.fields], -1)
        return {observation_key(field.key): part for field, part in zip(self.fields, parts, strict=True)}

    def update(self, batch: Tensors, ranks: Ranks) -> None:
        """Learn the scale from [T, B] rows."""

    def is_usual(self, rows: Tensors) -> Tensor:
        """For each number, whether it is no outlier."""
        return self.joined(rows).isfinite()

    def squash(self, raw: Tensor) -> Tensor:
        return symlog(raw.float())

    def unsquash(self, x: Tensor) -> Tensor:
        return symexp(x)


class StandardVectors(Vectors):
    """Standardizes each number by its running mean and deviation, and cuts outliers. One-hots stay as they are."""

    one_hot: Tensor

    def __init__(self, fields: Sequence[VectorField]) -> None:
        super().__init__(fields)
        one_hot = torch.tensor([bool(field.counts) for field in fields for _ in range(field.size)], dtype=torch.bool)
        self.register_buffer("one_hot", one_hot, persistent=False)
        self.moments, self.range = RunningMean(2, len(one_hot)), UsualRange(len(one_hot))  # mean and variance

    def update(self, batch: Tensors, ranks: Ranks) -> None:
        raw = ranks.gather(self.joined(batch).double().flatten(0, 1))
        median = raw.sort(0).values[len(raw) // 2]
        self.range.update((raw - median).abs())
        bound, (mean, variance) = self.range.bound, self.moments.mean
        # Moments that lie far outside the usual range are of values that no longer occur.
        widest = torch.where(self.range.shares.count > _BATCHES_TO_KNOW_A_RANGE, 2 * bound, torch.inf)
        mean.copy_(mean.clamp(median - widest, median + widest))
        variance.clamp_(max=widest.square())
        offsets = (raw - median).clamp(-_OUTLIER * bound, _OUTLIER * bound)
        now = torch.stack([median + offsets.mean(0), (offsets - offsets.mean(0)).square().mean(0)])
        shift = (now[0] - mean).square()
        rate = self.moments.update(now)
        variance.add_(rate * (1 - rate) * shift)

    def mean_and_deviation(self) -> tuple[Tensor, Tensor]:
        mean, variance = self.moments.mean
        return mean, variance.sqrt()

    def is_usual(self, rows: Tensors) -> Tensor:
        return (self.joined(rows) - self.moments.mean[0]).abs() <= _OUTLIER * self.range.bound

    def squash(self, raw: Tensor) -> Tensor:
        (mean, deviation), limit = self.mean_and_deviation(), _OUTLIER * self.range.bound
        x = (raw - mean).clamp(-limit, limit) * inverse(deviation, _FLOAT64_NOISE * mean.abs())
        x = _LINEAR_UP_TO * (x.clamp(-_FARTHEST, _FARTHEST).float() / _LINEAR_UP_TO).asinh()
        return torch.where(self.one_hot, raw.float(), x)

    def unsquash(self, x: Tensor) -> Tensor:
        mean, deviation = self.mean_and_deviation()
        return torch.where(self.one_hot, x, mean + deviation * _LINEAR_UP_TO * (x / _LINEAR_UP_TO).sinh())


class Rewards(nn.Module):
    """Leaves rewards in the env's units."""

    def forward(self, batch: Tensors) -> Tensor:
        return batch["reward"]

    def restored(self, reward: Tensor) -> Tensor:
        return reward

    def update(self, batch: Tensors, ranks: Ranks) -> None:
        """Learn the scale from [T, B] rows."""

    def metrics(self) -> Tensors:
        return {}


class ScaledRewards(Rewards):
    """Divides rewards by their running root mean square. Centering them would change the value of staying alive.

    The squares are summed by octave, so that a reward leaves the scale as soon as it proves to be an outlier.
    """

    def __init__(self) -> None:
        super().__init__()
        self.square, self.recent = RunningMean(_OCTAVES), RunningMean(_OCTAVES, least_rate=0.01)
        self.range = UsualRange(1)

    def size(self) -> Tensor:
        tops = _top_of(torch.arange(_OCTAVES, device=self.square.mean.device))
        squares = self.square.mean.minimum(100 * self.recent.mean)  # an octave that no longer occurs fades sooner
        return (squares * (tops <= _REWARD_OUTLIER * self.range.bound)).sum().sqrt()

    def forward(self, batch: Tensors) -> Tensor:
        """An outlier counts as a large reward of the same sign."""
        reward, bound = batch["reward"], self.range.bound
        is_usual = self._judged(batch) <= _REWARD_OUTLIER * bound
        return (torch.where(is_usual, reward, reward.sign() * _OUTLIER * bound) * inverse(self.size())).float()

    def restored(self, reward: Tensor) -> Tensor:
        return reward * self.size().float()

    def update(self, batch: Tensors, ranks: Ranks) -> None:
        reward, judged = (ranks.gather(x.double().flatten()) for x in (batch["reward"], self._judged(batch)))
        self.range.update(reward.abs().unsqueeze(-1))
        squares = reward.square() / len(reward)
        by_octave = torch.zeros_like(self.square.mean).scatter_add_(0, _octave(judged), squares)
        self.square.update(by_octave)
        self.recent.update(by_octave)

    def metrics(self) -> Tensors:
        return {"Params/reward_scale": self.size().float()}

    def _judged(self, batch: Tensors) -> Tensor:
        return batch["reward"].abs() / torch.where(batch["is_terminal"], _FINAL_REWARD, 1)
