"""The state back to observations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.model import observations
from sheeprl.algos.dreamer_v3.model.encoder import MakeConv, conv_blocks
from sheeprl.algos.dreamer_v3.state import Head, State, StateSize
from sheeprl.config.algo import Network
from sheeprl.envs.codec.fields import ImageField, VectorField
from sheeprl.envs.rows import observation_key
from sheeprl.nn.device import Tensors
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.shortcuts.slices import summed_in_slices
from sheeprl.nn.two_hot import symexp


class BlockProjection(nn.Module):
    """2025: the first feature map. Slice g of h fills channel group g, and z adds to all of them."""

    def __init__(
        self, layers: LayerFactory, size: StateSize, area: int, channels: int, units: int, blocks: int
    ) -> None:
        super().__init__()
        self.from_h = layers.block_linear(size.h, area * channels, blocks)
        self.from_z = nn.Sequential(
            layers.one_hot_linear(size.z, 2 * units, bias=True),
            *layers.activate(2 * units),
            layers.linear(2 * units, area * channels),
        )
        self.area = area

    def forward(self, state: State) -> Tensor:
        grouped = self.from_h(state.h).unflatten(2, (self.area, -1))
        return grouped.transpose(1, 2).flatten(1) + self.from_z(state.z)


class CentredSigmoid(nn.Module):
    """2025: a sigmoid against x / 255, on our scale of x / 255 - 0.5."""

    def forward(self, x: Tensor) -> Tensor:
        return x.float().sigmoid() - 0.5


class ImageDecoder(nn.Module):
    """`channels` run from the smallest feature map up. `before` and `after` surround the convolutions."""

    def __init__(
        self,
        layers: LayerFactory,
        fields: Sequence[ImageField],
        projection: nn.Module,
        conv: MakeConv,
        channels: Sequence[int],
        before: Sequence[nn.Module] = (),
        after: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        side = fields[0].side
        self.fields, self.projection = fields, projection
        self.first_shape = (side >> len(channels), side >> len(channels), channels[0])
        last = conv(layers, channels[-1], sum(field.channels for field in fields), last=True)
        self.convs = nn.Sequential(*before, *conv_blocks(layers, conv, channels), last, *after)
        self.largest_activation = (side // 2) ** 2 * channels[-1]

    def forward(self, state: State) -> Tensor:
        return self._image(self.projection(state))

    def loss(self, state: State, rows: Tensors) -> Tensor:
        """Squared error, summed over everything."""
        target, weights = observations.pixels(rows, self.fields), list(self.convs.parameters())
        return summed_in_slices(self._squared_error, self.projection(state), target, weights, self.largest_activation)

    def _image(self, features: Tensor) -> Tensor:
        return self.convs(features.unflatten(1, self.first_shape)).float()

    def _squared_error(self, features: Tensor, pixels: Tensor) -> Tensor:
        return (self._image(features) - observations.scaled(pixels)).square().sum()


class Decoder(nn.Module):
    def __init__(
        self,
        layers: LayerFactory,
        size: StateSize,
        vectors: Sequence[VectorField],
        shape: Network,
        image: ImageDecoder | None,
    ) -> None:
        super().__init__()
        self.image, self.vector_fields = image, vectors
        self.vector = Head(layers, size, shape, sum(field.size for field in vectors)) if vectors else None

    def loss(self, state: State, rows: Tensors) -> Tensor:
        """Squared error, summed over elements and averaged over the N rows."""
        total = self.image.loss(state, rows) if self.image else state.h.new_zeros(())
        if self.vector:
            target = observations.squashed_vector(rows, self.vector_fields)
            total = total + (self.vector(state) - target).square().sum()
        return total / len(state.h)

    def predict(self, state: State) -> Tensors:
        """The decoded observations, in the form that rows have."""
        parts: list[tuple[ImageField | VectorField, Tensor]] = []
        if self.image:
            images = observations.unscaled(self.image(state)).split([field.channels for field in self.image.fields], -1)
            parts += zip(self.image.fields, images, strict=True)
        if self.vector:
            vectors = torch.split(symexp(self.vector(state)), [field.size for field in self.vector_fields], -1)
            parts += zip(self.vector_fields, vectors, strict=True)
        return {observation_key(field.key): value for field, value in parts}
