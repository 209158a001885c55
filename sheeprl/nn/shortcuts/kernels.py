"""Hand-written kernels: faster tanh and softmax for a CPU, and backward passes with fewer operators than autograd's."""

from typing import Any

import torch
from torch import Tensor

from sheeprl.nn.shortcuts import switch

_VECTOR = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8  # floats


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
    """The gates of `nn.gru`. Their three gradients are written side by side, so nothing has to join them."""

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
