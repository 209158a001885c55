"""Which optimizer takes which losses, and when it steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.part import Part
from sheeprl.config.targets import accepts, instantiate, locate
from sheeprl.errors import UserError
from sheeprl.nn.device import Device, Tensors
from sheeprl.nn.optimizer_step import OptimizerStep
from sheeprl.nn.ranks import Ranks

_OWN = {"torch.optim.Adam": "sheeprl.nn.adam.Adam", "torch.optim.AdamW": "sheeprl.nn.adam.AdamW"}
_UNSUITED = {torch.optim.LBFGS: "evaluates the loss many times a step", torch.optim.SparseAdam: "takes no dense layers"}


class OptimizerSpec(NamedTuple):
    losses: list[str]  # it steps on their sum
    key: str  # of `settings` in the config
    settings: dict[str, Any]
    max_norm: float | None = None


class Optimizers:
    """They step in order, each as soon as every part has given its losses. A skipped step skips those after it."""

    def __init__(
        self,
        specs: dict[str, OptimizerSpec],
        parts: Sequence[Part],
        names: dict[nn.Parameter, str],
        device: Device,
        ranks: Ranks,
    ) -> None:
        self.steps: dict[str, OptimizerStep] = {}
        self.due_after: dict[Part, list[OptimizerStep]] = {part: [] for part in parts}
        last = 0
        for name, spec in specs.items():
            groups = {loss: {names[weight]: weight for weight in _trained_by(loss, parts)} for loss in spec.losses}
            self.steps[name] = OptimizerStep(groups, _maker(spec, device), spec.max_norm, device, ranks)
            last = max(last, *(index for index, part in enumerate(parts) if part.trains().keys() & spec.losses))
            self.due_after[parts[last]].append(self.steps[name])

    def step_after(self, part: Part, waiting: Tensors, allowed: Tensor | bool) -> tuple[Tensor | bool, Tensors]:
        """Take the losses that are complete out of `waiting`. Return whether all steps were taken, and the metrics."""
        metrics: Tensors = {}
        for step in self.due_after[part]:
            first, *others = (waiting.pop(name) for name in step.groups)
            # A loss that still waits may share this one's graph, as the critic's does the actor's.
            allowed, norms = step.minimize(sum(others, first), allowed, keep_graph=bool(waiting))
            metrics |= {f"Grads/{name}": norm for name, norm in norms.items()}
        return allowed, metrics

    def state_dict(self) -> dict[str, Any]:
        return {name: step.state_dict() for name, step in self.steps.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.steps.keys() & state.keys():
            self.steps[name].load_state_dict(state[name])


def _trained_by(loss: str, parts: Sequence[Part]) -> list[nn.Parameter]:
    modules = [module for part in parts for module in part.trains().get(loss, [])]
    return [weight for module in modules for weight in module.parameters() if weight.requires_grad]


def _with_own_adam(settings: dict[str, Any]) -> dict[str, Any]:
    """Ours takes the same steps and starts sooner, but has only the usual settings."""
    usual = settings.keys() == {"_target_", "lr", "betas", "eps", "weight_decay"}
    return settings | {"_target_": _OWN.get(settings["_target_"], settings["_target_"])} if usual else settings


def _maker(spec: OptimizerSpec, device: Device) -> Any:
    settings = _with_own_adam(spec.settings)
    path = settings["_target_"]
    target: Any = locate(path, f"{spec.key}._target_")
    if target in _UNSUITED:
        raise UserError(f"{spec.key}._target_={path} cannot be used: it {_UNSUITED[target]}. Use torch.optim.Adam.")
    # The recipes set eps whichever optimizer is chosen, and the original's presets set fused.
    settings = {
        key: x for key, x in settings.items() if key not in ("eps", "fused") or accepts(target, key, or_any=True)
    }
    fast = {"fused": True, "capturable": device.is_cuda}
    defaults = {name: on for name, on in fast.items() if accepts(target, name) and accepts(target, "fused")}

    def make(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        try:
            return instantiate(settings, spec.key, parameters, **defaults)
        except UserError:
            raise
        except (TypeError, ValueError) as error:
            raise UserError(f"{spec.key} is not valid: {error}.") from error

    return make
