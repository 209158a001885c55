"""Hand-written kernels: faster tanh, softmax and norms for a CPU, and backward passes with fewer operators."""

from typing import Any

import torch
from torch import Tensor

from sheeprl.nn.shortcuts import switch

_VECTOR = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8  # floats
_PACKED_UNITS = 16


def tanh(x: Tensor) -> Tensor:
    """Torch leaves tanh to MKL, where it can take four times as long as a sigmoid."""
    return (2 * (2 * x).sigmoid_()).sub_(1) if switch.pays_for("kernels", x, 2**13) else x.tanh()


def softmax(logits: Tensor) -> Tensor:
    """The CPU kernel vectorises over the last axis, so a few classes are several times faster along the first."""
    if (
        switch.is_on("kernels")
        and logits.is_cpu
        and logits.ndim == 3
        and logits.shape[-1] < _VECTOR
        and logits.numel() >= 2**9
    ):
        return logits.permute(2, 0, 1).softmax(0).permute(1, 2, 0).contiguous()
    return logits.softmax(-1)


class AlsoInto(torch.autograd.Function):
    """`value`, whose gradient goes to `other` as well: `value + other - other.detach()`, without the arithmetic."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, other: Tensor) -> Tensor:
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad


class ScaleAndShift(torch.autograd.Function):
    """`x * scale + shift`, for a `scale` without a gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        ctx.save_for_backward(scale)
        return torch.addcmul(shift, x, scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        return grad * ctx.saved_tensors[0], None, grad


class Gate(torch.autograd.Function):
    """The gates of `layers.gate`. Their three gradients are written side by side, so nothing has to join them."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, gates: Tensor) -> Tensor:
        reset, candidate, update = gates.chunk(3, -1)
        reset, update = reset.sigmoid(), (update - 1).sigmoid_()
        proposal = tanh(reset * candidate)
        new = torch.lerp(h, proposal, update)
        ctx.save_for_backward(h, gates, reset, update, proposal, new)
        return new

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        h, gates, reset, update, proposal, new = ctx.saved_tensors
        gates_grad = torch.empty_like(gates)
        reset_grad, candidate_grad, update_grad = gates_grad.chunk(3, -1)
        proposal_grad = grad * update
        torch.mul(torch.ops.aten.tanh_backward(proposal_grad, proposal), reset, out=candidate_grad)
        torch.mul(candidate_grad, gates.chunk(3, -1)[1], out=reset_grad).addcmul_(reset_grad, reset, value=-1)
        h_grad = grad - proposal_grad
        torch.mul(new - h, h_grad, out=update_grad)  # update (proposal - h) times (1 - update) grad
        return h_grad, gates_grad


class PickedLogSoftmax(torch.autograd.Function):
    """`logits.log_softmax(-1).gather(-1, index)`, without a dense gradient of the picked entries in between."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, index: Tensor) -> Tensor:
        log_probs = logits.log_softmax(-1)
        ctx.save_for_backward(log_probs, index)
        return log_probs.gather(-1, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        log_probs, index = ctx.saved_tensors
        return log_probs.exp().mul_(-grad.sum(-1, keepdim=True)).scatter_add_(-1, index, grad), None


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
