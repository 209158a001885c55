"""RMS normalisation."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.nn.cpu import is_float32_cpu

_MIN_FLOATS_FOR_SHORTCUT = 2**14  # below this, the calls from Python cost more than they save


class RMSNorm(nn.Module):
    """Over the last axis, in float32, with a learned scale and no shift."""

    def __init__(self, units: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(units))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() < _MIN_FLOATS_FOR_SHORTCUT or not is_float32_cpu(x) or torch.compiler.is_compiling():
            return F.rms_norm(x.float(), self.weight.shape, self.weight, self.eps)
        if torch.is_grad_enabled():
            return _RMSNorm.apply(x, self.weight, self.eps)
        return (x * _inverse_rms(x, self.eps)).mul_(self.weight)


def _inverse_rms(x: Tensor, eps: float) -> Tensor:
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.addcmul(norm.new_full((), eps), norm, norm, value=1 / x.shape[-1]).rsqrt_()


class _RMSNorm(torch.autograd.Function):
    """Torch has no fused RMSNorm on the CPU. LayerNorm's backward about a mean of zero is off by one cheap term."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        scale = _inverse_rms(x, eps)
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, scale = ctx.saved_tensors
        x_grad, weight_grad, _ = torch.ops.aten.native_layer_norm_backward.default(
            grad, x, weight.shape, torch.zeros_like(scale), scale, weight, None, (True, True, False)
        )
        return x_grad.add_((grad @ weight).unsqueeze(-1).mul_(scale), alpha=1 / len(weight)), weight_grad, None
