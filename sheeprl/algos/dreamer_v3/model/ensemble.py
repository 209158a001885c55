"""What the world model does not know yet: where several predictions of one step disagree."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.model.scales import RunningMean, inverse
from sheeprl.algos.dreamer_v3.model.world_model import WorldModel
from sheeprl.algos.dreamer_v3.part import Losses, Observed, Part
from sheeprl.algos.dreamer_v3.state import State
from sheeprl.config.algo import EnsembleConfig
from sheeprl.nn.device import Tensors
from sheeprl.nn.ensemble import EnsembleMLP
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.shortcuts.slices import in_groups
from sheeprl.nn.steps import Step


class Ensemble(Part):
    """Each member predicts the outcome of an action in a situation. The world model says what those two are."""

    def __init__(self, layers: LayerFactory, config: EnsembleConfig, model: WorldModel, actions: int) -> None:
        super().__init__()
        self.situation, self.outcome, self.config = model.situation, model.outcome, config
        inputs, outputs = model.situation_and_outcome_sizes()
        self.members = EnsembleMLP(layers, config.n, inputs + actions, config.dense_units, config.mlp_layers, outputs)
        self.usual_spread = RunningMean()
        self.predict, self.variance = Step(self._predict), Step(self._variance)

    def trains(self) -> dict[str, list[nn.Module]]:
        return {"ensemble": [self.members]}

    def losses(self, observed: Observed, noise: Tensors, ranks: Ranks) -> Losses:
        """A row's action is the one that led to it. A pair of rows that spans a reset is no step, and is left out."""
        rows, columns = observed.rows, observed.batch["is_first"].shape[1]
        situations = self.situation(observed.states.detach().rows(slice(-columns)))
        predicted = self.predict(situations, rows["action"][columns:])
        follows = ~rows["is_first"][columns:]
        weights = follows / follows.sum().clamp(min=1)
        loss = ((predicted - self.outcome(observed)[columns:].detach()).square().sum((0, 2)) * weights).sum()
        self.usual_spread.update(ranks.mean((_spread(_variance(predicted.detach())) * weights).sum().double()))
        return Losses({"ensemble": loss}, {"Loss/ensemble_loss": loss})

    def disagreement(self, states: Sequence[State], actions: Sequence[Tensor]) -> Tensor:
        """[H, N]. Each step is paid for its own action, in the state that the action is taken in."""
        steps, units = list(zip(states, actions, strict=False)), self.config.n * self.config.dense_units
        groups = (zip(*group, strict=True) for group in in_groups(steps, actions[0][:, :1], units))
        parts = [self.variance(torch.cat([*map(self.situation, own)]), torch.cat(taken)) for own, taken in groups]
        variance = torch.cat(parts).view(len(actions), -1)
        return _spread(variance) * inverse(self.usual_spread.mean).float() if self.config.relative else variance

    def _predict(self, situations: Tensor, actions: Tensor) -> Tensor:
        return self.members(torch.cat([situations, actions], -1))

    def _variance(self, situations: Tensor, actions: Tensor) -> Tensor:
        return _variance(self._predict(situations, actions))


def _variance(predicted: Tensor) -> Tensor:
    """Between the members, as a mean over the outputs."""
    return (predicted - predicted.mean(0)).square().sum(0).mean(-1) / (len(predicted) - 1)


def _spread(variance: Tensor) -> Tensor:
    return (variance + 1e-12).sqrt()
