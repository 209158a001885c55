"""The decoder, which reconstructs observations from the model state."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.coarse import CoarseDecoder
from sheeprl.algos.dreamer_v3.encoder import MakeConv, centered, conv_blocks, joined_images, to_pixels
from sheeprl.algos.dreamer_v3.heads import Head
from sheeprl.algos.dreamer_v3.normalization import Vectors
from sheeprl.algos.dreamer_v3.rssm import State, StateSize
from sheeprl.config.algo import Network
from sheeprl.envs.codec.fields import ImageField, VectorField
from sheeprl.envs.rows import observation_key
from sheeprl.nn.device import Tensors
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.shortcuts.slices import summed_in_slices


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


class CenteredSigmoid(nn.Module):
    """2025: a sigmoid against x / 255, on our scale of x / 255 - 0.5."""

    def forward(self, x: Tensor) -> Tensor:
        return x.float().sigmoid() - 0.5


class ImageDecoder(nn.Module):
    """Upsampling convolutions from the state to an image. `channels` run from the smallest feature map up."""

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

    def predict(self, state: State) -> Tensors:
        images = to_pixels(self._image(self.projection(state))).split([f.channels for f in self.fields], -1)
        return {observation_key(field.key): image for field, image in zip(self.fields, images, strict=True)}

    def loss(self, state: State, rows: Tensors) -> Tensor:
        """Squared error, summed over everything."""
        target, weights = joined_images(rows, self.fields), list(self.convs.parameters())
        return summed_in_slices(self._squared_error, self.projection(state), target, weights, self.largest_activation)

    def _image(self, features: Tensor) -> Tensor:
        return self.convs(features.unflatten(1, self.first_shape)).float()

    def _squared_error(self, features: Tensor, pixels: Tensor) -> Tensor:
        return (self._image(features) - centered(pixels)).square().sum()


class VectorDecoder(Head):
    """An MLP from the state to those vector `fields` whose keys are `decoded`."""

    columns: Tensor

    def __init__(
        self,
        layers: LayerFactory,
        size: StateSize,
        shape: Network,
        fields: Sequence[VectorField],
        decoded: Sequence[str],
    ) -> None:
        chosen = torch.tensor([field.key in decoded for field in fields for _ in range(field.size)])
        super().__init__(layers, size, shape, int(chosen.sum()))
        self.register_buffer("columns", chosen.nonzero().flatten(), persistent=False)
        self.width, self.keys = len(chosen), [observation_key(field.key) for field in fields if field.key in decoded]

    def loss(self, state: State, rows: Tensors) -> Tensor:
        """Squared error, summed over everything."""
        return (self(state) - rows["vector"].index_select(1, self.columns)).square().sum()

    def predict(self, state: State, vectors: Vectors) -> Tensors:
        restored = vectors.restored(
            state.h.new_zeros(len(state.h), self.width).index_copy(1, self.columns, self(state))
        )
        return {key: restored[key] for key in self.keys}


class Decoder(nn.Module):
    """Reconstructs the images and the vectors of an observation."""

    def __init__(
        self, image: ImageDecoder | CoarseDecoder | None, vector: VectorDecoder | None, image_weight: float
    ) -> None:
        super().__init__()
        self.image, self.vector, self.image_weight = image, vector, image_weight

    def loss(self, state: State, rows: Tensors) -> Tensor:
        """Squared error, summed over elements and averaged over the N rows."""
        images = self.image_weight * self.image.loss(state, rows) if self.image else state.h.new_zeros(())
        return (images + self.vector.loss(state, rows) if self.vector else images) / len(state.h)

    def predict(self, state: State, vectors: Vectors) -> Tensors:
        """The decoded observations, in the form that rows have."""
        images = self.image.predict(state) if self.image else {}
        return images | (self.vector.predict(state, vectors) if self.vector else {})
