"""Torch's fused Adam, without the seconds that its own classes take to import the compiler."""

import inspect
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer


class DeviceOptimizer(Optimizer):
    """Its step leaves everything as it was when `found_inf` is 1, without asking the host. It is never compiled."""

    _step_supports_amp_scaling = True
    found_inf: Tensor | None = None

    # Torch wraps these in a guard against its compiler, which it imports to make the guard.
    add_param_group = inspect.unwrap(Optimizer.add_param_group)
    state_dict = inspect.unwrap(Optimizer.state_dict)
    load_state_dict = inspect.unwrap(Optimizer.load_state_dict)


class Adam(DeviceOptimizer):
    """The state and the steps are those of `torch.optim.Adam(fused=True)`."""

    kernel = staticmethod(torch._fused_adam_)

    def __init__(
        self, params: Iterable[Tensor], lr: float, betas: Sequence[float], eps: float, weight_decay: float
    ) -> None:
        if min(lr, eps, weight_decay) < 0 or len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError("lr, eps and weight_decay must not be negative, and both betas in [0, 1)")
        self.settings = {"lr": lr, "beta1": betas[0], "beta2": betas[1], "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {"fused": True})
        for weight in self.param_groups[0]["params"]:
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self.state[weight] = {"step": weight.new_zeros(()), **moments}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        weights, found_inf = self.param_groups[0]["params"], self.found_inf
        steps, *moments = ([self.state[w][name] for w in weights] for name in ("step", "exp_avg", "exp_avg_sq"))
        torch._foreach_add_(steps, [weights[0].new_ones(()) if found_inf is None else 1 - found_inf] * len(steps))
        options = {**self.settings, "amsgrad": False, "maximize": False, "found_inf": found_inf}
        self.kernel(weights, [weight.grad for weight in weights], *moments, [], steps, **options)  # type: ignore


class AdamW(Adam):
    kernel = staticmethod(torch._fused_adamw_)
