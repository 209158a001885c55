"""Plan2Explore (Sekar et al. 2020): an ensemble of one-step predictors, whose disagreement rewards an explorer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.critic import Estimate
from sheeprl.algos.dreamer_v3.imagination import Behavior, Dream
from sheeprl.algos.dreamer_v3.normalization import RunningMean, inverse
from sheeprl.algos.dreamer_v3.rssm import State
from sheeprl.algos.dreamer_v3.world_model import Observed, WorldModel
from sheeprl.config.algo import EnsembleConfig
from sheeprl.nn.device import Tensors
from sheeprl.nn.factory import EnsembleMLP, LayerFactory
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.shortcuts.slices import in_groups
from sheeprl.nn.steps import Step


class Ensemble(nn.Module):
    """Several MLPs that each predict the next step. They disagree where the data is scarce."""

    def __init__(self, layers: LayerFactory, config: EnsembleConfig, model: WorldModel, actions: int) -> None:
        super().__init__()
        self.ensemble_input, self.ensemble_target, self.config = model.ensemble_input, model.ensemble_target, config
        inputs, outputs = model.ensemble_sizes()
        self.members = EnsembleMLP(layers, config.n, inputs + actions, config.dense_units, config.mlp_layers, outputs)
        self.usual_spread = RunningMean()
        self.predict, self.variance = Step(self._predict), Step(self._variance)

    def loss(self, observed: Observed, ranks: Ranks, metrics: Tensors) -> Tensor:
        """Squared error of each member. A pair of rows that spans a reset is left out."""
        rows, columns = observed.rows, observed.batch["is_first"].shape[1]
        inputs = self.ensemble_input(observed.states.detach().rows(slice(-columns)))
        predicted = self.predict(inputs, rows["action"][columns:])
        follows = ~rows["is_first"][columns:]
        weights = follows / follows.sum().clamp(min=1)
        loss = ((predicted - self.ensemble_target(observed)[columns:].detach()).square().sum((0, 2)) * weights).sum()
        self.usual_spread.update(ranks.mean((_spread(_variance(predicted.detach())) * weights).sum().double()))
        metrics["Loss/ensemble_loss"] = loss.detach()
        return loss

    def disagreement(self, states: Sequence[State], actions: Sequence[Tensor]) -> Tensor:
        """The [H, N] disagreement about each action, in the state that it is taken in."""
        steps, units = list(zip(states, actions, strict=False)), self.config.n * self.config.dense_units
        groups = (zip(*group, strict=True) for group in in_groups(steps, actions[0][:, :1], units))
        parts = [self.variance(torch.cat([*map(self.ensemble_input, own)]), torch.cat(taken)) for own, taken in groups]
        variance = torch.cat(parts).view(len(actions), -1)
        return _spread(variance) * inverse(self.usual_spread.mean).float() if self.config.relative else variance

    def _predict(self, inputs: Tensor, actions: Tensor) -> Tensor:
        return self.members(torch.cat([inputs, actions], -1))

    def _variance(self, inputs: Tensor, actions: Tensor) -> Tensor:
        return _variance(self._predict(inputs, actions))


class Explorer(Behavior):
    """The actor-critic that seeks disagreement. It logs each of its critics' rewards and values."""

    def critic_losses(self, dream: Dream, estimates: list[Estimate], observed: Observed, metrics: Tensors) -> Tensors:
        for name, estimate in zip(self.critics, estimates, strict=True):
            kind = self.config.critics_exploration[name[1:]].reward_type
            metrics[f"Rewards/{kind}{name}"] = estimate.rewards.detach().mean()
            metrics[f"Values_exploration/predicted_values{name}"] = estimate.values.detach().mean()
            metrics[f"Values_exploration/lambda_values{name}"] = estimate.returns.detach().mean()
        return super().critic_losses(dream, estimates, observed, metrics)


def _variance(predicted: Tensor) -> Tensor:
    """The variance between the members, averaged over the outputs."""
    return (predicted - predicted.mean(0)).square().sum(0).mean(-1) / (len(predicted) - 1)


def _spread(variance: Tensor) -> Tensor:
    return (variance + 1e-12).sqrt()
