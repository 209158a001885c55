"""Categorical distributions as plain tensors of probabilities, with the classes last."""

import torch
from torch import Tensor

from sheeprl.nn.shortcuts import gradients, switch
from sheeprl.nn.shortcuts.functions import softmax

_TINY = 1e-30  # keeps the logarithm finite for a class of probability zero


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
        return gradients.AlsoInto.apply(one_hot, probs)
    return one_hot + (probs - probs.detach()) if probs.requires_grad else one_hot


def log_probabilities(logits: Tensor, classes: Tensor) -> Tensor:
    """Of a few of the classes: [N, C] and [N, K] -> [N, K]."""
    if switch.own_backward_for(logits):
        return gradients.PickedLogSoftmax.apply(logits, classes)
    return logits.log_softmax(-1).gather(-1, classes)


def log(probs: Tensor) -> Tensor:
    return probs.clamp(min=_TINY).log()


def entropy(probs: Tensor) -> Tensor:
    """[N, S, C] -> [N], summed over the categoricals."""
    return -(probs * log(probs)).sum((-2, -1))


def kl_divergence(q: Tensor, p: Tensor) -> Tensor:
    """KL(q || p): [N, S, C] -> [N], summed over the categoricals."""
    return (q * (log(q) - log(p))).sum((-2, -1))
