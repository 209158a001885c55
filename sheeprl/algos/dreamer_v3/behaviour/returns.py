"""Lambda returns, and their running scale."""

import torch
from torch import Tensor

from sheeprl.algos.dreamer_v3.part import RunningStatistic
from sheeprl.config.algo import Moments
from sheeprl.nn.device import Tensors


def lambda_returns(rewards: Tensor, discounts: Tensor, values: Tensor, lambdas: Tensor | float) -> Tensor:
    """R_t = r_{t+1} + d_{t+1} ((1 - lambda) v_{t+1} + lambda R_{t+1}) for t < H, where R_H = v_H.

    Every argument is [H, N] and holds steps 1 to H.
    """
    direct, carried = rewards + discounts * (1 - lambdas) * values, discounts * lambdas
    returns = [values[-1]]
    for direct_t, carried_t in zip(reversed(direct.unbind()), reversed(carried.unbind()), strict=True):
        returns.append(torch.addcmul(direct_t, carried_t, returns[-1]))
    return torch.stack(returns[:0:-1])


def replay_returns(batch: Tensors, bootstrap: Tensor, gamma: float, lmbda: float) -> tuple[Tensor, Tensor]:
    """Lambda returns of a [T, B] batch's real rewards, and which of them count. Both are [T - 1, B].

    An episode's last row has no next one to learn from, and the row before it bootstraps fully.
    """
    is_last = batch["is_first"].roll(-1, 0)
    discounts = gamma * ~batch["is_terminal"][1:]
    return lambda_returns(batch["reward"][1:], discounts, bootstrap[1:], lmbda * ~is_last[1:]), ~is_last[:-1]


def percentile(ordered: Tensor, share: float) -> Tensor:
    position = share * (len(ordered) - 1)
    below = int(position)
    return torch.lerp(ordered[below], ordered[min(below + 1, len(ordered) - 1)], position - below)


class ReturnRange(RunningStatistic):
    """Running means of a low and a high percentile of the returns."""

    bounds: Tensor

    def __init__(self, config: Moments) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("bounds", torch.zeros(2), persistent=False)

    def update(self, returns: Tensor) -> None:
        ordered, shares = returns.flatten().sort().values, self.config.percentile
        now = torch.stack([percentile(ordered, shares.low), percentile(ordered, shares.high)])
        self.bounds.copy_(torch.lerp(now, self.bounds, self.config.decay))

    def scale(self) -> Tensor:
        return (self.bounds[1] - self.bounds[0]).clamp(min=1 / self.config.max)
