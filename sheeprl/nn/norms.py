"""Norms over the last axis."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.nn.shortcuts import norms, switch


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        if norms.suits_packing(x):
            return norms.packed_layer_norm(x, self.weight, self.bias, self.eps)
        return super().forward(x)


class RMSNorm(nn.Module):
    """In float32, with a learned scale and no shift."""

    def __init__(self, units: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(units))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        if switch.pays_for(x):
            return norms.rms_norm(x, self.weight, self.eps)
        return F.rms_norm(x.float(), self.weight.shape, self.weight, self.eps)
