"""Which actor collects the data. Evaluation, a loaded policy and an export always use the task's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.algos.dreamer_v3.state import State
from sheeprl.config.algo import AlgoConfig
from sheeprl.nn.device import Tensors

ActingStep = Callable[[Tensors, Tensors, Tensors], tuple[Tensor, Tensors]]  # of a memory, a row and noise


def acting_steps(networks: DreamerNetworks, config: AlgoConfig) -> tuple[ActingStep, ActingStep]:
    """Before the first update, and from then on."""
    if config.player.actor_type == "task":
        return networks.act, networks.act
    explorer: Any = networks.get_submodule("exploration.actor")
    explore: ActingStep = partial(networks.act, actor=explorer)
    if not config.explores:  # the run fine-tunes
        return explore, networks.act
    step = partial(_by_turns, networks, explore) if config.player.actor_type == "both" else explore
    return step, step


def _by_turns(
    networks: DreamerNetworks, explore: ActingStep, memory: Tensors, row: Tensors, noise: Tensors
) -> tuple[Tensor, Tensors]:
    """An env changes its actor at each episode, and its neighbour starts with the other one."""
    is_first = row["is_first"].unsqueeze(-1)
    odd = torch.arange(len(is_first), device=is_first.device).unsqueeze(-1) % 2 == 1
    explores = memory.get("explores", odd) ^ is_first
    exploring, memory = explore({name: x for name, x in memory.items() if name != "explores"}, row, noise)
    working, _ = networks.task.actor.decide(State(**memory), row.get("legal"), noise["action"])
    return torch.where(explores, exploring, working), memory | {"explores": explores}
