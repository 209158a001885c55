"""Norms over the last axis, where torch's own are slow on a CPU."""

from typing import Any

import torch
from torch import Tensor

from sheeprl.nn.shortcuts import switch

_PACKED_UNITS = 16


def suits_packing(x: Tensor) -> bool:
    return x.shape[-1] in (2, 4, 8) and switch.pays_for("packed_norm", x) and not x.numel() % _PACKED_UNITS


def packed_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """Torch's kernel pays a price per row, which for rows of a few units is most of its time.

    So several such rows are packed into one, and their means are a product with a block-diagonal matrix.
    """
    units = x.shape[-1]
    rows = _PACKED_UNITS // units
    mean = torch.block_diag(*[x.new_full((units, units), 1 / units)] * rows)
    packed = x.reshape(-1, _PACKED_UNITS)
    return _PackedLayerNorm.apply(packed, weight.repeat(rows), bias.repeat(rows), mean, eps).view_as(x)


class _PackedLayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, eps: float) -> Tensor:
        centre = torch.eye(len(mean)) - mean
        centred = x @ centre
        scale = ((centred * centred) @ mean).add_(eps).rsqrt_()
        normed = centred.mul_(scale)
        ctx.save_for_backward(normed, scale, weight[:, None] * centre, weight[:, None] * mean)
        return torch.addcmul(bias, normed, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        normed, scale, weighted_centre, weighted_mean = ctx.saved_tensors
        along = grad * normed
        x_grad = (grad @ weighted_centre).addcmul_(normed, along @ weighted_mean, value=-1).mul_(scale)
        return x_grad, along.sum(0), grad.sum(0), None, None


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """In float32, though `x` is kept for the backward pass in its own precision."""
    if torch.is_grad_enabled():
        return _RMSNorm.apply(x, weight, eps)
    return (x * _inverse_rms(x, eps)).mul_(weight)


def _inverse_rms(x: Tensor, eps: float) -> Tensor:
    norm = torch.linalg.vector_norm(x.float(), dim=-1, keepdim=True)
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
            grad, x.float(), weight.shape, torch.zeros_like(scale), scale, weight, None, (True, True, False)
        )
        return x_grad.add_((grad @ weight).unsqueeze(-1).mul_(scale), alpha=1 / len(weight)), weight_grad, None
