"""An optimizer's step from a loss: scale, back-propagate, average over ranks, clip, and skip if not finite."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sheeprl.nn import torch_internals
from sheeprl.nn.device import Device, Tensors
from sheeprl.nn.laprop import LaProp
from sheeprl.nn.ranks import Ranks

_INITIAL_LOSS_SCALE = 2.0**16
_STEPS_BEFORE_SCALE_GROWS = 2000
Parameters = dict[str, nn.Parameter]  # by the name that they are saved under


class OptimizerStep:
    """One optimizer over named groups of parameters, with its own float16 loss scale."""

    def __init__(
        self,
        groups: dict[str, Parameters],
        make_optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer],
        max_norm: float | None,
        device: Device,
        ranks: Ranks,
    ) -> None:
        self.groups = {name: list(group.values()) for name, group in groups.items()}
        self.names = [name for group in groups.values() for name in group]
        self.parameters = [parameter for group in self.groups.values() for parameter in group]
        self.optimizer = make_optimizer(self.parameters)
        self.max_norm, self.device, self.ranks = max_norm, device, ranks
        self.scales_loss = device.dtype == torch.float16
        self.loss_scale = torch.tensor(_INITIAL_LOSS_SCALE, device=device.torch_device)
        self.finite_steps = torch.tensor(0, device=device.torch_device)
        self.rate = torch.zeros((), device=device.torch_device)  # a graph would keep a Python number as it found it
        self.skips_on_device = _skips_on_device(self.optimizer)
        if self.skips_on_device:
            # A skipped step allocates the optimizer's state, which a CUDA graph must find in place.
            for parameter in self.parameters:
                parameter.grad = torch.zeros_like(parameter)
            self._step_if(torch.tensor(False, device=device.torch_device))

    def minimize(self, loss: Tensor, allowed: Tensor | bool = True, keep_graph: bool = False) -> tuple[Tensor, Tensors]:
        """Return whether the step was taken, and each group's gradient norm before clipping."""
        with self.device.autocast(enabled=False):
            scaled = loss * self.loss_scale if self.scales_loss else loss
            scaled.backward(inputs=self.parameters, retain_graph=keep_graph)
            for unused in (parameter for parameter in self.parameters if parameter.grad is None):
                unused.grad = torch.zeros_like(unused)
            grads = _gradients(self.parameters)
            self.ranks.average(grads)
            if self.scales_loss:
                torch_internals.div_each_(grads, self.loss_scale)
            norms = {name: _norm(_gradients(group)) for name, group in self.groups.items()}
            norm = torch.stack(list(norms.values())).norm()
            if self.max_norm:
                torch_internals.mul_each_(grads, (self.max_norm / (norm + 1e-6)).clamp(max=1))
            finite = norm.isfinite()
            if self.scales_loss:
                self._adapt_loss_scale(finite)
            taken = finite & allowed
            self._step_if(taken)
        return taken, norms

    def scale_rate(self, share: float) -> None:
        """Step at this share of the configured learning rate."""
        rate = share * self.optimizer.defaults["lr"]
        self.optimizer.param_groups[0]["lr"] = self.rate.fill_(rate) if self.skips_on_device else rate

    def _step_if(self, taken: Tensor) -> None:
        if self.skips_on_device:
            self.optimizer.found_inf = (~taken).float()  # type: ignore[attr-defined]
            self.optimizer.step()
        elif taken.item():
            self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None

    def _adapt_loss_scale(self, finite: Tensor) -> None:
        steps = (self.finite_steps + 1) * finite
        grow = steps >= _STEPS_BEFORE_SCALE_GROWS
        self.loss_scale.mul_(torch.where(finite, 1.0 + grow, 0.5))
        self.finite_steps.copy_(steps * ~grow)

    def tensors(self) -> list[Tensor]:
        """Everything but the parameters that a step changes in place."""
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        return [self.loss_scale, self.finite_steps, *filter(torch.is_tensor, moments)]

    def state_dict(self) -> dict[str, Any]:
        moments = {self.names[index]: state for index, state in self.optimizer.state_dict()["state"].items()}
        return {"moments": moments, "loss_scale": self.loss_scale, "finite_steps": self.finite_steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Learning rates and the like stay as configured, and a parameter without saved moments keeps its own."""
        own = self.optimizer.state_dict()
        saved = {index: state["moments"][name] for index, name in enumerate(self.names) if name in state["moments"]}
        self.optimizer.load_state_dict(own | {"state": own["state"] | saved})
        self.loss_scale.copy_(state["loss_scale"])
        self.finite_steps.copy_(state["finite_steps"])


class Optimizers:
    """An agent's optimizers, in the order in which they step. A skipped step also skips those after it."""

    def __init__(self, steps: dict[str, OptimizerStep]) -> None:
        self.steps = steps
        self.all_finite = torch.tensor(True)  # of the gradients so far in this update

    def step(self, losses: Tensors, metrics: Tensors) -> None:
        """Step each optimizer that has all its losses, and take those out of `losses`. Log the gradients' norms."""
        for step in (step for step in self.steps.values() if step.groups.keys() <= losses.keys()):
            first, *others = (losses.pop(name) for name in step.groups)
            # A loss that is left may share this one's graph, as the critic's does the actor's.
            self.all_finite, norms = step.minimize(sum(others, first), self.all_finite, keep_graph=bool(losses))
            metrics |= {f"Grads/{name}": norm for name, norm in norms.items()}

    def state_dict(self) -> dict[str, Any]:
        return {name: step.state_dict() for name, step in self.steps.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.steps.keys() & state.keys():
            self.steps[name].load_state_dict(state[name])


def _skips_on_device(optimizer: torch.optim.Optimizer) -> bool:
    """Fused SGD claims to, but after a skipped first step its momentum is uninitialised memory."""
    is_adam = isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW)
    return isinstance(optimizer, LaProp) or (is_adam and bool(optimizer.defaults["fused"]))


def _gradients(parameters: list[nn.Parameter]) -> list[Any]:
    return [parameter.grad for parameter in parameters]


def _norm(tensors: list[Tensor]) -> Tensor:
    return torch.stack(torch_internals.norm_of_each(tensors)).norm()
