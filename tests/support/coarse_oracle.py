"""The plain oracle with the options of `exp=dreamer_v3_pixels`, for its first update."""

import math

import torch
import torch.nn.functional as F

from tests.support.oracle import Oracle


def limited(x):
    x = x / (x[-1].square().mean() + 1e-6).sqrt()
    return x / (x.square().mean((2, 3, 4), keepdim=True) / 9).clamp(min=1).sqrt()


class CoarseOracle(Oracle):
    """For observations of an `rgb` image. After one batch the running scales are those of its last rows."""

    def views(self, batch):
        """The [T, B] standardized images, and their views."""
        side, x = self.config.coarse_side, batch["obs/rgb"].double()
        variance = x[-1].var(0, correction=0).mean(-1, keepdim=True)
        x = (x - x[-1].mean(0)) / (variance + 0.1 * variance.mean() + 0.1).sqrt()
        cells = F.interpolate(x.flatten(0, 1).permute(0, 3, 1, 2), side, mode="bilinear", antialias=True)
        cells = cells.permute(0, 2, 3, 1).unflatten(0, x.shape[:2])
        moved = torch.where(batch["is_first"][..., None, None, None], 0, cells.diff(dim=0, prepend=cells[:1]))
        halo = torch.tensor(
            [[math.exp(-32 * ((i - j) / side) ** 2) for j in range(side)] for i in range(side)]
        ).double()
        spread = torch.eye(side) + 3 * halo / halo.sum(1, keepdim=True) + 1 / side
        spread, parts = spread / spread.norm() * side**0.5, []
        for part in (cells, moved):
            part = limited(part)
            colours = part[-1].flatten(0, 2)
            colours = colours[colours.norm(dim=1).argsort()[: len(colours) * 3 // 4]]
            values, axes = torch.linalg.eigh(colours.T @ colours / len(colours))
            part = part @ axes @ (values + 0.005).rsqrt().diag() @ axes.T
            part = part.clamp(-3, 3) / 4 + torch.einsum("yi,xj,tbijc->tbyxc", spread, spread, F.softshrink(part, 3))
            parts.append(limited(part))
        return x.float(), torch.stack(parts, 2).float()

    def model_loss(self, batch, noise):
        pixels, views = self.views(batch)
        loss, states = super().model_loss(batch | {"obs/rgb": views}, noise)
        side, scale = views.shape[-2], pixels.shape[-2] // views.shape[-2]
        name, still = "world_model.decoder.image.renderer", views.flatten(0, 1)[-4:, 0]
        around = F.unfold(still.permute(0, 3, 1, 2), 3, padding=1).mT
        drawn = self.linear(self.linear(around, f"{name}.0").relu(), f"{name}.2")
        patches = pixels.flatten(0, 1)[-4:].unfold(1, scale, scale).unfold(2, scale, scale).permute(0, 1, 2, 4, 5, 3)
        return loss + self.config.loss_scales.image * F.mse_loss(drawn, patches.reshape(4, side**2, -1)), states

    def encode(self, view, vector):
        return self.chain(view.flatten(1), "world_model.encoder.image.mlp")

    def image_error(self, state, view):
        errors = self.head(state, "world_model.decoder.image.head").view_as(view) - view
        return self.config.loss_scales.image * errors.square().mean((2, 3, 4)).sum(1)
