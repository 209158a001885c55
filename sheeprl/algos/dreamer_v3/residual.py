"""A world model that keeps the vector observation x in its state, and predicts its residual: the change per step.

A few categorical latents hold a dozen precise numbers only after long training, and control needs them precise. Here h
remembers what x does not show, and z encodes the random part of the last change.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sheeprl.algos.dreamer_v3.heads import Head
from sheeprl.algos.dreamer_v3.normalization import RunningMean, inverse
from sheeprl.algos.dreamer_v3.rssm import State, StateSize
from sheeprl.algos.dreamer_v3.world_model import Observed, WorldModel
from sheeprl.config.algo import Network
from sheeprl.envs.codec.fields import VectorField
from sheeprl.nn.device import Tensors
from sheeprl.nn.distributions import Choices, draw
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.ranks import Ranks


class ResidualHead(Head):
    """p(x' | h', z', a, x). It gives each number's change in units of its usual one, and each one-hot's logits.

    `fields` has the numbers first.
    """

    def __init__(
        self, layers: LayerFactory, size: StateSize, shape: Network, fields: Sequence[VectorField], actions: int
    ) -> None:
        super().__init__(layers, size._replace(x=actions + size.x), shape, size.x)
        self.choices = Choices([count for field in fields for count in field.counts])
        self.numbers = size.x - self.choices.classes
        self.square_change = RunningMean(self.numbers)

    def update(self, change: Tensor, is_first: Tensor, ranks: Ranks) -> None:
        """Learn the usual change from the [T - 1, B] changes between [T, B] rows."""
        follows = ~is_first[1:].unsqueeze(-1)
        change = (change[..., : self.numbers] * follows).double()
        self.square_change.update(ranks.mean(change.square().sum((0, 1)) / follows.sum().clamp(min=1)))

    def change(self, x: Tensor, previous: Tensor) -> Tensor:
        """The change in units of its usual size. It is 0 for one-hot entries, which are predicted as classes."""
        return (x - previous) * F.pad(inverse(self.square_change.mean.sqrt()).float(), (0, self.choices.classes))

    def loss(self, states: State, rows: Tensors) -> Tensor:
        """Squared error plus cross entropy, summed over coordinates. An episode's first row counts as 0."""
        output = self(State(states.h, states.z, rows["control"]))
        error = (output - rows["vector"])[:, : self.numbers].square().sum(-1)
        if self.choices.count:
            probs = self.choices.probabilities(output[:, self.numbers :])
            error = error - self.choices.log_prob(probs, rows["x"][:, self.numbers :])
        return (error * rows["follows"]).mean()

    def sample(self, state: State, control: Tensor, x: Tensor, uniform: Tensor | None) -> Tensor:
        output, numbers = self(State(state.h, state.z, control)), self.numbers
        moved = torch.addcmul(x[:, :numbers], output[:, :numbers], self.square_change.mean.sqrt().float())
        if not self.choices.count:
            return moved
        probs = self.choices.probabilities(output[:, numbers:])
        return torch.cat([moved, self.choices.one_hot(probs, draw(probs, uniform))], -1)


class ResidualWorldModel(WorldModel):
    """Feeds the last observation x to the RSSM, and predicts the next one as x plus a change."""

    def __init__(self, next_vector: ResidualHead, *pieces: Any) -> None:
        super().__init__(*pieces)
        self.next_vector = next_vector

    def update_scales(self, batch: Tensors, ranks: Ranks) -> None:
        super().update_scales(batch, ranks)
        usual = self.vectors.is_usual(batch)
        self.next_vector.update(self.vectors(batch).diff(dim=0) * (usual[1:] & usual[:-1]), batch["is_first"], ranks)

    def inputs(self, batch: Tensors, before: State | None) -> Tensors:
        """The core reads the last x beside the action, and the encoder reads the change."""
        x, follows = self.vectors(batch), ~batch["is_first"]
        if before is None or before.x is None:
            previous, follows = x.roll(1, 0), torch.cat([torch.zeros_like(follows[:1]), follows[1:]])
        else:
            previous = torch.cat([before.x.unsqueeze(0), x[:-1]])
        usual = self.vectors.is_usual(batch)  # a jump to an outlier, or back from it, is nothing to learn
        change = self.next_vector.change(x, previous) * (follows.unsqueeze(-1) & usual & usual.roll(1, 0))
        return {"x": x, "vector": change, "control": torch.cat([batch["action"], previous], -1), "follows": follows}

    def imagination_noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """A uniform number for each latent, then one for each one-hot vector of x."""
        latent = super().imagination_noise(shape, generator)
        more = torch.rand(*shape, self.next_vector.choices.count, generator=generator, device=latent.device)
        return torch.cat([latent, more], -1)

    def imagine_step(self, state: State, action: Tensor, noise: Tensor | None) -> State:
        assert state.x is not None
        latents, control = self.rssm.size.latents, torch.cat([action, state.x], -1)
        latent_noise, choice_noise = (None, None) if noise is None else (noise[:, :latents], noise[:, latents:])
        following = self.rssm.imagine_step(state, control, latent_noise)
        return following._replace(x=self.next_vector.sample(following, control, state.x, choice_noise))

    def observation_loss(self, observed: Observed) -> Tensor:
        return super().observation_loss(observed) + self.next_vector.loss(observed.states, observed.rows)

    def ensemble_input(self, states: State) -> Tensor:
        """Without images this is x alone, since h would make a known state look new for each way of reaching it."""
        assert states.x is not None
        return torch.cat([super().ensemble_input(states), states.x], -1) if self.encoder.image else states.x

    def ensemble_target(self, observed: Observed) -> Tensor:
        """The change of x. Without images z is left out, as it then holds only noise."""
        rows, numbers = observed.rows, self.next_vector.numbers
        change = [rows["vector"][:, :numbers], rows["x"][:, numbers:]]
        return torch.cat([*change, super().ensemble_target(observed)] if self.encoder.image else change, -1)

    def ensemble_sizes(self) -> tuple[int, int]:
        inputs, targets = super().ensemble_sizes() if self.encoder.image else (0, 0)
        return inputs + self.rssm.size.x, targets + self.rssm.size.x

    def predict(self, states: State) -> Tensors:
        assert states.x is not None
        return super().predict(states) | self.vectors.restored(states.x)
