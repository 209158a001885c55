"""The weight of the actor's entropy bonus."""

import torch
from torch import Tensor

from sheeprl.algos.dreamer_v3.part import RunningStatistic
from sheeprl.config.algo import ActorConfig


class EntropyBonus(RunningStatistic):
    updates: Tensor

    def __init__(self, config: ActorConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("updates", torch.zeros(()), persistent=False)

    def update(self) -> None:
        self.updates.add_(1)

    def weight(self, share: Tensor) -> Tensor | float:
        """With a target, it grows e-fold for each tenth that the entropy's share is below that, and shrinks above."""
        config = self.config
        if config.entropy_target is None:
            return config.ent_coef
        left = (self.updates / -config.entropy_half_life).exp2() if config.entropy_half_life else 1.0
        return config.ent_coef * (10 * (config.entropy_target * left - share)).clamp(max=7).exp()
