"""Pulling the actor toward the actions in recorded data."""

from torch import nn

from sheeprl.algos.dreamer_v3.behaviour.actor_critic import ActorCritic
from sheeprl.algos.dreamer_v3.part import Losses, Observed, Part
from sheeprl.nn.device import Tensors
from sheeprl.nn.ranks import Ranks

_LEAST_ERROR = 0.01


class Cloning(Part):
    """Adds to the loss of a task's actor. The first `columns` windows of each batch are the recorded ones.

    The loss is the log of the error, so it pulls hard toward actions that follow a rule, and hardly toward random ones.
    """

    def __init__(self, task: ActorCritic, columns: int) -> None:
        super().__init__()
        self.error, self.name, self.columns = task.actor.error, f"actor{task.suffix}", columns
        self.weight = task.config.loss_scales.cloning

    def trains(self) -> dict[str, list[nn.Module]]:
        return {self.name: []}

    def losses(self, observed: Observed, noise: Tensors, ranks: Ranks) -> Losses:
        """The action that was taken in a row's state is in the next row, unless that starts an episode."""
        rows, follows = observed.rows, ~observed.batch["is_first"][1:]
        before, after = slice(follows.numel()), slice(follows.shape[1], None)
        legal = rows["legal"][before] if "legal" in rows else None
        errors = self.error(observed.states.rows(before), legal, rows["action"][after]).view_as(follows)
        loss = (errors * follows)[:, : self.columns].sum() / follows[:, : self.columns].sum().clamp(min=1)
        return Losses({self.name: self.weight * (loss + _LEAST_ERROR).log()}, {"Loss/cloning_loss": loss})
