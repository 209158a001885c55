"""S one-hot vectors of C classes per row, as an [N, S x C] tensor or in a form that multiplies faster."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sheeprl.nn.categorical import draw, straight_through
from sheeprl.nn.shortcuts import lookup, switch
from sheeprl.nn.shortcuts.lookup import IndexedOneHot

OneHot = Tensor | IndexedOneHot  # either has row slices, `detach`, `split` and `to_dense`


def sample_one_hot(probs: Tensor, uniform: Tensor | None) -> OneHot:
    """Draw from [N, S, C] probabilities, with straight-through gradients. Without noise, take the mode."""
    _, latents, classes = probs.shape
    drawn, width = draw(probs, uniform), latents * classes
    if classes < lookup.MIN_CLASSES or not switch.on_for(probs):
        return straight_through(probs, drawn).flatten(1)
    index = drawn + torch.arange(0, width, classes)
    return IndexedOneHot(index, width, probs.flatten(1) if probs.requires_grad else None)


def concatenate(parts: Sequence[Any]) -> OneHot:
    """Join rows."""
    if all(isinstance(part, IndexedOneHot) for part in parts):
        return lookup.concatenate(list(parts))
    return torch.cat([part.to_dense() for part in parts])
