"""Categorical distributions as plain tensors with the classes last, one-hot samples, and two-hot regression."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sheeprl.nn.shortcuts import kernels, lookup, switch
from sheeprl.nn.shortcuts.kernels import softmax
from sheeprl.nn.shortcuts.lookup import IndexedOneHot

_TINY = 1e-30  # keeps the logarithm finite for a class of probability zero
OneHot = Tensor | IndexedOneHot  # either has row slices, `detach` and `split`


def mixed_softmax(logits: Tensor, unimix: float) -> Tensor:
    """Softmax in float32, with a share of uniform probability that bounds every KL."""
    probs = softmax(logits.float())
    return torch.rsub(probs, unimix / logits.shape[-1], alpha=unimix - 1) if unimix else probs  # as one operator


def draw(probs: Tensor, uniform: Tensor | None) -> Tensor:
    """The class at which the CDF passes `uniform`, or the mode without it. A class of probability 0 is never drawn.

    One uniform number per categorical is some 20 times faster than `multinomial`, and makes the noise an input.
    """
    if uniform is None:
        return probs.argmax(-1)
    cdf = probs.detach().cumsum(-1)
    drawn = torch.searchsorted(cdf, uniform.unsqueeze(-1) * cdf[..., -1:], right=True)
    return drawn.squeeze(-1).clamp(max=probs.shape[-1] - 1)


def straight_through(probs: Tensor, classes: Tensor) -> Tensor:
    """One-hot vectors whose gradient goes to `probs`."""
    one_hot = torch.zeros_like(probs).scatter_(-1, classes.unsqueeze(-1), 1.0)
    if switch.own_backward_for(probs):
        return kernels.AlsoInto.apply(one_hot, probs)
    return one_hot + (probs - probs.detach()) if probs.requires_grad else one_hot


def log_probabilities(logits: Tensor, classes: Tensor) -> Tensor:
    """Of a few of the classes: [N, C] and [N, K] -> [N, K]."""
    if switch.own_backward_for(logits):
        return kernels.PickedLogSoftmax.apply(logits, classes)
    return logits.log_softmax(-1).gather(-1, classes)


def safe_log(probs: Tensor) -> Tensor:
    return probs.clamp(min=_TINY).log()


def categorical_entropy(probs: Tensor) -> Tensor:
    """[N, S, C] -> [N], summed over the categoricals."""
    return -(probs * safe_log(probs)).sum((-2, -1))


def kl_divergence(q: Tensor, p: Tensor) -> Tensor:
    """KL(q || p): [N, S, C] -> [N], summed over the categoricals."""
    return (q * (safe_log(q) - safe_log(p))).sum((-2, -1))


def sample_one_hot(probs: Tensor, uniform: Tensor | None) -> OneHot:
    """Draw from [N, S, C] probabilities, with straight-through gradients. Without noise, take the mode."""
    _, latents, classes = probs.shape
    drawn, width = draw(probs, uniform), latents * classes
    if classes < lookup.MIN_CLASSES or not switch.on_for("lookup", probs):
        return straight_through(probs, drawn).flatten(1)
    index = drawn + torch.arange(0, width, classes)
    return IndexedOneHot(index, width, probs.flatten(1) if probs.requires_grad else None)


def dense(z: OneHot) -> Tensor:
    """A tensor's own `to_dense` would do, but torch 2.11 cannot compile it."""
    return z.to_dense() if isinstance(z, IndexedOneHot) else z


def concatenate_one_hots(parts: Sequence[Any]) -> OneHot:
    """Join rows."""
    if all(isinstance(part, IndexedOneHot) for part in parts):
        return lookup.concatenate(list(parts))
    return torch.cat([dense(part) for part in parts])


class Choices(nn.Module):
    """Probabilities are padded to one [N, choices, most classes] grid, so that one kernel serves all the choices."""

    slots: Tensor
    exists: Tensor
    places: Tensor

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.count, self.classes, self.padded = len(sizes), sum(sizes), len(set(sizes)) > 1
        exists = torch.arange(max(sizes, default=0)) < torch.tensor(sizes, dtype=torch.long).unsqueeze(-1)
        self.register_buffer("exists", exists, persistent=False)
        self.register_buffer("slots", (exists.flatten().cumsum(0) - 1).view_as(exists), persistent=False)
        self.register_buffer("places", exists.flatten().nonzero().flatten(), persistent=False)

    def allowed(self, legal: Tensor | None) -> Tensor:
        """On the grid. A choice with no legal class is left free."""
        if legal is None:
            return self.exists
        allowed = self._grid(legal) & self.exists
        return allowed | (self.exists & ~allowed.any(-1, keepdim=True))

    def probabilities(self, logits: Tensor, unimix: float = 0.0, legal: Tensor | None = None) -> Tensor:
        if not self.padded and legal is None:
            return mixed_softmax(self._grid(logits), unimix)
        allowed = self.allowed(legal)
        probs = self._grid(logits).masked_fill(~allowed, -math.inf).softmax(-1)
        return (1 - unimix) * probs + unimix * allowed / allowed.sum(-1, keepdim=True)

    def one_hot(self, probs: Tensor, drawn: Tensor) -> Tensor:
        """[N, classes], with straight-through gradients."""
        one_hot = straight_through(probs, drawn).flatten(1)
        return one_hot[:, self.places] if self.padded else one_hot

    def log_prob(self, probs: Tensor, one_hot: Tensor) -> Tensor:
        """[N], summed over the choices."""
        return (self._grid(one_hot) * safe_log(probs) * self.exists).sum((-2, -1))

    def _grid(self, x: Tensor) -> Tensor:
        """Columns after the classes are left out."""
        return x[:, self.slots] if self.padded else x[:, : self.classes].unflatten(1, self.exists.shape)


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
