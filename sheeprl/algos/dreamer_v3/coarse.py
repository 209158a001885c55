"""Images on a CPU: a coarse view of what is unusual and of what moves, which MLPs encode and predict.

Under a plain squared error on pixels, a ball is a thousandth of the loss, and not worth its nats of KL. In the view
it is most of the loss, and a position that is nearly right is paid for.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.encoder import joined_images
from sheeprl.algos.dreamer_v3.heads import Head
from sheeprl.algos.dreamer_v3.normalization import RunningMean, RunningStatistic
from sheeprl.algos.dreamer_v3.rssm import State, StateSize
from sheeprl.config.algo import Network
from sheeprl.envs.codec.fields import ImageField
from sheeprl.envs.rows import observation_key
from sheeprl.nn.device import Tensors, without_autocast
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.ranks import Ranks

_SHARED_VARIANCE = 0.1  # of the mean variance, added to each pixel's, so that one that never changed is not infinite
_BUSIEST = 9.0  # the greatest mean square of one row's view, so that a flash of the whole screen does not set its scale
_BACKGROUND = 0.75  # the share of a batch's cells, the quietest, whose colours and movement count as background
_COLOUR_FLOOR = 0.005  # added to the background's variance in each direction of colour space
_COMMON, _COMMON_SLOPE = 3.0, 0.25  # values within this many of the background's deviations count this much
_HALO, _HALO_WIDTH = 3.0, 1 / 8  # along each axis: its sum beside the cell's own 1, and its deviation in screens
_RATE = 0.01  # of the view's own running scales
_RENDERED = 4  # images of each batch that the renderer learns from
_RENDERER_UNITS = 32


class UnitScale(nn.Module):
    """Scales the two parts of [2, N, size] to a running mean square of 1, and rows far above it down to `_BUSIEST`."""

    def __init__(self) -> None:
        super().__init__()
        self.power = RunningMean(2, 1, 1, least_rate=_RATE)

    def forward(self, parts: Tensor) -> Tensor:
        own = parts.square().mean(-1, keepdim=True)
        return parts * (self.power.mean.float().maximum(own / _BUSIEST) + 1e-6).rsqrt()

    def update(self, parts: Tensor) -> Tensor:
        """Learn the scale, and apply it."""
        own, usual = parts.square().mean(-1, keepdim=True).double(), self.power.mean
        self.power.update(torch.where(usual > 0, own.minimum(_BUSIEST * usual), own).mean(1, keepdim=True))
        return self(parts)


class CoarseView(RunningStatistic):
    """Turns images into a [2, side, side, channels] view with a mean square of 1: the picture, and how it changed."""

    down: Tensor
    across: Tensor
    spread_down: Tensor
    spread_across: Tensor
    whitening: Tensor

    def __init__(self, fields: Sequence[ImageField], side: int) -> None:
        super().__init__()
        pixels, channels = fields[0].side, sum(field.channels for field in fields)
        self.fields, self.side, self.channels, self.size = fields, side, channels, side * side * channels
        # Triangles that overlap, so that the cells' values tell where between their centers a thing is.
        centers = (torch.arange(pixels) + 0.5) * side / pixels - 0.5
        tent = F.normalize((1 - (centers - torch.arange(side).unsqueeze(1)).abs()).relu(), p=1)
        self.down, self.across = _filter(tent, channels)
        self.spread_down, self.spread_across = _filter(_spread(side), channels)
        self.mean, self.variance = RunningMean(pixels, pixels, channels), RunningMean(pixels, pixels, 1)
        self.scale, self.final_scale = UnitScale(), UnitScale()
        self.covariance = RunningMean(2, channels, channels, least_rate=_RATE)
        self.whitening = nn.Buffer(torch.eye(channels).repeat(2, 1, 1))

    def of_batch(self, batch: Tensors) -> Tensor:
        """The view of [T, B] rows. Nothing moves in a window's first row."""
        picture = self.picture(joined_images(batch, self.fields).flatten(0, 1)).unflatten(0, batch["is_first"].shape)
        return self(picture, torch.cat([picture[:1], picture[:-1]]), batch["is_first"])

    def picture(self, pixels: Tensor) -> Tensor:
        """N images -> [N, size]: each pixel in its own deviations from its own mean, smoothed down to the cells."""
        return _filtered(self.standardized(pixels).flatten(2), self.down, self.across).flatten(1)

    def forward(self, picture: Tensor, previous: Tensor, is_first: Tensor) -> Tensor:
        """[..., size] pictures and those before them -> [..., 2 x size]."""
        parts = self.final_scale(self._sharpened(self.scale(_parts(picture, previous, is_first))))
        return torch.cat([part.view_as(picture) for part in parts.unbind()], -1)

    def standardized(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean.mean.float()).mul_(self._deviation().reciprocal())

    def to_pixels(self, standardized: Tensor) -> Tensor:
        return (self.mean.mean + standardized * self._deviation()).round().clamp(0, 255).to(torch.uint8)

    def update(self, batch: Tensors, ranks: Ranks) -> None:
        """Learn the scales from the last row of each window. The others are much like it."""
        with without_autocast(self.down):
            before, pixels = (ranks.gather(x.float()) for x in joined_images(batch, self.fields)[-2:])
            self.mean.update(pixels.mean(0).double())
            self.variance.update((pixels - self.mean.mean.float()).square().mean((0, 3)).unsqueeze(-1).double())
            is_first = ranks.gather(batch["is_first"][-1].float()) > 0
            scaled = self.scale.update(_parts(self.picture(pixels), self.picture(before), is_first))
            colours = scaled.view(2, -1, self.channels)
            energy, count = colours.square().sum(-1, keepdim=True), int(_BACKGROUND * colours.shape[1])
            quiet = colours * (energy <= energy.sort(1).values[:, count - 1 : count])
            self.covariance.update((quiet.mT @ quiet / count).double())
            self.whitening.copy_(_whitening(self.covariance.mean))
            self.final_scale.update(self._sharpened(scaled))

    def _deviation(self) -> Tensor:
        """A pixel's channels share it, or every object would look grey."""
        variance = self.variance.mean.float()
        return (variance + _SHARED_VARIANCE * (variance.mean() + 1)).sqrt().repeat(1, 1, self.channels)

    def _sharpened(self, scaled: Tensor) -> Tensor:
        """Measure in the background's deviations. What is common counts less, and what stands out is spread."""
        white = (scaled.view(2, -1, self.channels) @ self.whitening).float().view(-1, self.side, self.size // self.side)
        common = white.clamp(-_COMMON, _COMMON)
        spread = _filtered(white - common, self.spread_down, self.spread_across)
        return spread.add_(common, alpha=_COMMON_SLOPE).view_as(scaled)


def _spread(side: int) -> Tensor:
    """Along one axis: each cell keeps its value, and adds a halo around it and a faint line through the screen.

    The squared error then grows with the distance between two positions, and tells their rows and columns apart.
    """
    places = torch.arange(side) / side
    halo = (-0.5 * ((places - places.unsqueeze(1)) / _HALO_WIDTH).square()).softmax(1)
    spread = torch.eye(side) + _HALO * halo + 1 / side
    return spread * spread.square().sum(1).mean().rsqrt()


def _filter(weights: Tensor, channels: int) -> tuple[Tensor, Tensor]:
    """Buffers that apply [outputs, inputs] weights down an image, and across its lines of interleaved channels."""
    across = torch.kron(weights.t().contiguous(), torch.eye(channels))
    return nn.Buffer(weights, persistent=False), nn.Buffer(across, persistent=False)


def _filtered(images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    return (torch.bmm(down.expand(images.shape[0], -1, -1), images) @ across).float()


def _parts(picture: Tensor, previous: Tensor, is_first: Tensor) -> Tensor:
    """The picture and its change, as [2, rows, size]."""
    return torch.stack([picture, (picture - previous) * ~is_first.unsqueeze(-1)]).flatten(1, -2)


def _whitening(covariance: Tensor) -> Tensor:
    """The inverse square roots, by Newton-Schulz steps, since an eigendecomposition would wait for a GPU."""
    identity = torch.eye(covariance.shape[-1], dtype=covariance.dtype, device=covariance.device).expand_as(covariance)
    root, inverse = covariance + _COLOUR_FLOOR * identity, identity
    trace = (root * identity).sum((1, 2), keepdim=True)
    root = root / trace
    for _ in range(14):
        step = 1.5 * identity - 0.5 * inverse @ root
        root, inverse = root @ step, step @ inverse
    return inverse * trace.rsqrt()


class CoarseEncoder(nn.Module):
    """An MLP on the view."""

    def __init__(self, layers: LayerFactory, view: CoarseView, shape: Network) -> None:
        super().__init__()
        self.mlp, self.size = layers.blocks(2 * view.size, shape.dense_units, shape.mlp_layers), shape.dense_units

    def forward(self, rows: Tensors) -> Tensor:
        return self.mlp(rows["view"])


class CoarseDecoder(nn.Module):
    """An MLP that predicts the view, and a small renderer that draws a view as images.

    The renderer learns from true views alone, so it shapes nothing else. It is there to make dreams viewable.
    """

    def __init__(self, layers: LayerFactory, size: StateSize, view: CoarseView, shape: Network) -> None:
        super().__init__()
        self.head = Head(layers, size, shape, 2 * view.size, scale=0.1)
        self.fields, self.side, self.scale = view.fields, view.side, view.fields[0].side // view.side
        self.standardized, self.to_pixels = view.standardized, view.to_pixels
        hidden = layers.linear(9 * view.channels, _RENDERER_UNITS, bias=True)
        self.renderer = nn.Sequential(hidden, nn.ReLU(), layers.output(_RENDERER_UNITS, self.scale**2 * view.channels))

    def loss(self, state: State, rows: Tensors) -> Tensor:
        """The mean squared errors of the picture, of its change and of the renderer, summed over the rows."""
        view, pixels = rows["view"], joined_images(rows, self.fields)
        rendering = F.mse_loss(self._render(view[-_RENDERED:]), self.standardized(pixels[-_RENDERED:]))
        return len(view) * (2 * F.mse_loss(self.head(state), view) + rendering)

    def predict(self, state: State) -> Tensors:
        images = self.to_pixels(self._render(self.head(state))).split([field.channels for field in self.fields], -1)
        return {observation_key(field.key): image for field, image in zip(self.fields, images, strict=True)}

    def _render(self, view: Tensor) -> Tensor:
        """Each cell's pixels, standardized, from the picture's 3x3 cells around it."""
        side, scale = self.side, self.scale
        cells = F.pad(view.view(len(view), 2, side, side, -1)[:, 0], (0, 0, 1, 1, 1, 1))
        around = cells.unfold(1, 3, 1).unfold(2, 3, 1).flatten(3).flatten(0, 2)
        patches = self.renderer(around).float().view(len(view), side, side, scale, scale, -1)
        return patches.transpose(2, 3).reshape(len(view), side * scale, side * scale, -1)
