"""LaProp with adaptive gradient clipping and a warm-up."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from sheeprl.nn import torch_internals
from sheeprl.nn.shortcuts.slices import in_bundles


class LaProp(torch.optim.Optimizer):
    """Clip each tensor's gradient relative to the tensor, divide it by its running RMS, then apply momentum."""

    found_inf: Tensor | None = None  # when it is 1 a step changes nothing, without asking the host

    def __init__(
        self, params: Iterable[Tensor], lr: float, betas: Sequence[float], eps: float, agc: float, warmup: int
    ) -> None:
        if lr < 0 or eps <= 0 or agc <= 0 or warmup < 0 or len(betas) != 2 or not all(0 <= b < 1 for b in betas):
            raise ValueError("eps and agc must be positive, lr and warmup not negative, and both betas in [0, 1)")
        super().__init__(params, {"lr": lr, "betas": tuple(betas), "eps": eps, "agc": agc, "warmup": warmup})
        self._flat: dict[Tensor, dict[str, Tensor]] = {}  # under each group's first parameter

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            self._step_group(**group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            self._join_state(group["params"])

    def _join_state(self, params: list[Tensor]) -> dict[str, Tensor]:
        """Each parameter's state becomes a view of one flat state, so that one kernel serves many of them."""
        states, sizes = [self.state[param] for param in params], [param.numel() for param in params]
        flat = {"count": torch.stack([state.get("count", params[0].new_zeros(())) for state in states]).max()}
        for name in ("momentum", "square"):
            parts = (state.get(name, torch.zeros_like(param)) for state, param in zip(states, params, strict=True))
            flat[name] = torch.cat([part.flatten() for part in parts])
            for state, param, part in zip(states, params, flat[name].split(sizes), strict=True):
                state |= {"count": flat["count"], name: part.view_as(param)}
        self._flat[params[0]] = flat
        return flat

    def _step_group(
        self, params: list[Tensor], lr: float, betas: Sequence[float], eps: float, agc: float, warmup: int, **_: Any
    ) -> None:
        state = self._flat.get(params[0]) or self._join_state(params)
        taken = params[0].new_ones(()) if self.found_inf is None else 1 - self.found_inf
        rate = lr * (state["count"] / warmup).clamp(max=1) if warmup else lr
        count = state["count"].add_(taken).clamp(min=1)
        shares, corrections = [taken * (1 - beta) for beta in betas], [1 - beta**count for beta in betas]
        rate = taken * rate / corrections[0]
        _clip_per_tensor(params, agc)
        for bundle, place in in_bundles(params):
            grad = torch.cat([param.grad.flatten() for param in bundle]).nan_to_num_(0, 0, 0).mul_(taken)
            scratch = grad.square()
            square = state["square"][place].lerp_(scratch, shares[1])
            rms = torch.div(square, corrections[1], out=scratch).sqrt_().add_(eps)
            change = torch.mul(state["momentum"][place].lerp_(grad.div_(rms), shares[0]), rate, out=scratch)
            parts = change.split([param.numel() for param in bundle])
            torch_internals.sub_each_(bundle, [part.view_as(param) for part, param in zip(parts, bundle, strict=True)])


def _clip_per_tensor(params: list[Tensor], agc: float) -> None:
    """Each gradient gets a norm of at most `agc` times its parameter's."""
    grads: list[Any] = [param.grad for param in params]
    limits = agc * torch.stack(torch_internals.norm_of_each(params)).clamp(min=1e-3)
    torch_internals.div_each_(grads, (torch.stack(torch_internals.norm_of_each(grads)) / limits).clamp(min=1).unbind())
