"""Regression as classification over fixed bins, which makes the gradient independent of the target's scale."""

import torch
from torch import Tensor, nn

from sheeprl.nn.categorical import log_probabilities


def symlog(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


def symexp(x: Tensor) -> Tensor:
    # Not sign(x) * expm1(|x|), whose gradient is 0 at 0, the very value that an untrained head predicts.
    return torch.where(x < 0, -(-x).expm1(), x.expm1())


class TwoHot(nn.Module):
    """Bins that are evenly spaced within `limit` in symlog space, which is where they interpolate and average."""

    bins: Tensor

    def __init__(self, count: int, limit: float = 20) -> None:
        super().__init__()
        even = torch.linspace(-limit, limit, count)
        self.register_buffer("bins", self.place_bins((even - even.flip(0)) / 2), persistent=False)

    def place_bins(self, even: Tensor) -> Tensor:
        return even

    def to_bin_space(self, x: Tensor) -> Tensor:
        return symlog(x)

    def from_bin_space(self, x: Tensor) -> Tensor:
        return symexp(x)

    def mean(self, logits: Tensor) -> Tensor:
        """[N, bins] -> [N]. Mirrored bins are subtracted first, so that equal logits predict exactly 0."""
        probs, half = logits.float().softmax(-1), len(self.bins) // 2
        return self.from_bin_space(((probs[:, -half:] - probs[:, :half].flip(-1)) * self.bins[-half:]).sum(-1))

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Cross entropy of [N, bins] logits, summed over [N, targets] -> [N]. It reads two bins per target."""
        targets = self.to_bin_space(targets.detach())
        above = torch.searchsorted(self.bins, targets).clamp(1, len(self.bins) - 1)
        low, high = self.bins[above - 1], self.bins[above]
        share = ((targets - low) / (high - low)).clamp(0, 1)
        log_probs = log_probabilities(logits.float(), torch.cat([above - 1, above], -1))
        return -(log_probs * torch.cat([1 - share, share], -1)).sum(-1)


class RawTwoHot(TwoHot):
    """The same bins, with interpolation and expectation in the target's own space."""

    def place_bins(self, even: Tensor) -> Tensor:
        return symexp(even)

    def to_bin_space(self, x: Tensor) -> Tensor:
        return x

    def from_bin_space(self, x: Tensor) -> Tensor:
        return x
