"""When each recipe's optimizers step. An update hands over the world model's loss first, then the other two."""

from typing import Any

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.state import State
from sheeprl.config.algo import Algo2023, Algo2025
from sheeprl.config.targets import accepts, instantiate, locate
from sheeprl.errors import UserError
from sheeprl.nn.descent import Descent
from sheeprl.nn.platform import Platform, Tensors


class SeparateSteps:
    """2023: an optimizer per network. The world model steps before imagination, and only its own loss trains it."""

    def __init__(self, modules: dict[str, nn.Module], config: Algo2023, platform: Platform, shares_graph: bool) -> None:
        self.shares_graph = shares_graph  # the actor's loss runs through the critic's graph
        sections = {"world_model": config.world_model, "actor": config.actor, "critic": config.critic}
        self.descents = {
            name: _descent(
                {name: modules[name]}, part.optimizer, f"algo.{name}.optimizer", part.clip_gradients, platform
            )
            for name, part in sections.items()
        }

    def after_model(self, loss: Tensor, states: State) -> State:
        """Returns the states as the critic's replay loss may use them."""
        self.pending = self.descents["world_model"].minimize(loss)
        return states.detach()

    def after_behaviour(self, actor_loss: Tensor, critic_loss: Tensor, replay_loss: Tensor) -> tuple[Tensor, Tensors]:
        """Returns whether every step was taken, and the gradient norms. A skipped step skips those after it."""
        taken, norms = self.pending
        taken, actor_norm = self.descents["actor"].minimize(actor_loss, taken, keep_graph=self.shares_graph)
        taken, critic_norm = self.descents["critic"].minimize(critic_loss + replay_loss, taken)
        return taken, norms | actor_norm | critic_norm


class JointStep:
    """2025: one optimizer for the sum of the losses, through which the critic's replay loss trains the world model."""

    def __init__(self, modules: dict[str, nn.Module], config: Algo2025, platform: Platform) -> None:
        self.descents = {"all": _descent(modules, config.optimizer, "algo.optimizer", None, platform)}
        self.scales = config.loss_scales
        self.pending: list[Tensor] = []

    def after_model(self, loss: Tensor, states: State) -> State:
        self.pending = [loss]
        return states

    def after_behaviour(self, actor_loss: Tensor, critic_loss: Tensor, replay_loss: Tensor) -> tuple[Tensor, Tensors]:
        behaviour = self.scales.policy * actor_loss + self.scales.value * critic_loss + replay_loss
        return self.descents["all"].minimize(self.pending.pop() + behaviour)


def _descent(
    modules: dict[str, nn.Module], tree: dict[str, Any], key: str, max_norm: float | None, platform: Platform
) -> Descent:
    fast = {"fused": True, "capturable": platform.device.type == "cuda"}
    target = locate(tree["_target_"], f"{key}._target_")
    defaults = {name: on for name, on in fast.items() if accepts(target, name) and accepts(target, "fused")}

    def make_optimizer(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        try:
            return instantiate(tree, key, parameters, **defaults)
        except UserError:
            raise
        except (TypeError, ValueError) as error:
            raise UserError(f"{key} is not valid: {error}.") from error

    return Descent(modules, make_optimizer, max_norm, platform)
