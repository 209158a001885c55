"""Adapters around the user's own modules in `algo.plugins`: an image encoder, a recurrent core, and extra losses.

A plug-in sees plain float32 tensors. It is in training mode only while it learns from replayed rows, and the global
random generators are seeded for each call, so dropout and augmentation resume exactly.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.encoder import centered, joined_images
from sheeprl.algos.dreamer_v3.rssm import Core, StateSize
from sheeprl.algos.dreamer_v3.world_model import Observed
from sheeprl.config.targets import instantiate
from sheeprl.config.tree import Tree
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import ImageField
from sheeprl.envs.process_state import ProcessState, seed_global_generators
from sheeprl.errors import UserError
from sheeprl.nn.device import Tensors
from sheeprl.nn.factory import LayerFactory


class Plugin(nn.Module):
    """Holds the user's module. Its plain numbers, such as a step counter, are saved beside its weights."""

    def __init__(self, tree: Tree, key: str, *sizes: int) -> None:
        super().__init__()
        self.key = f"algo.plugins.{key}"
        self.module = instantiate(tree, self.key, *sizes)
        if not isinstance(self.module, nn.Module):
            raise UserError(f"{self.key} gave a {type(self.module).__name__}. It must give a torch.nn.Module.")
        self.recordable = bool(getattr(self.module, "recordable", False))
        self.eval()

    def checked(self, output: Any, shape: tuple[int | None, ...], expected: str) -> Tensor:
        """None in `shape` stands for any size."""
        found = tuple(output.shape) if isinstance(output, Tensor) else None
        if (
            found is None
            or len(found) != len(shape)
            or any(b not in (a, None) for a, b in zip(found, shape, strict=True))
        ):
            what = f"a {type(output).__name__}" if found is None else f"a tensor of shape {list(found)}"
            raise UserError(f"{self.key} returned {what}. Its forward must return {expected}.")
        return output.float()

    @contextmanager
    def trying(self) -> Iterator[None]:
        """For a first call on zeros, so that a module which does not fit is named before the run starts."""
        try:
            with torch.no_grad():
                yield
        except UserError:
            raise
        except (RuntimeError, TypeError, ValueError) as error:
            raise UserError(f"{self.key} fails on the inputs that howto/plugins.md lists: {error}") from error

    def get_extra_state(self) -> Tensor:
        numbers = {
            name: {key: x for key, x in vars(module).items() if type(x) in (bool, int, float) and key != "training"}
            for name, module in self.module.named_modules()
        }
        return torch.tensor(list(json.dumps(numbers).encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        saved = json.loads(bytes(state.tolist()))
        for name, module in self.module.named_modules():
            vars(module).update(saved.get(name, {}))


class PluginEncoder(Plugin):
    """Gives the user's image encoder [N, channels, side, side] from -0.5 to 0.5."""

    def __init__(self, tree: Tree, fields: Sequence[ImageField]) -> None:
        channels, side = sum(field.channels for field in fields), fields[0].side
        super().__init__(tree, "image_encoder", channels, side)
        self.fields = fields
        with self.trying():
            self.size = self._encode(torch.zeros(2, channels, side, side)).shape[1]

    def forward(self, rows: Tensors) -> Tensor:
        return self._encode(centered(joined_images(rows, self.fields)).permute(0, 3, 1, 2).contiguous())

    def _encode(self, images: Tensor) -> Tensor:
        return self.checked(self.module(images), (images.shape[0], None), "[N, features]")


class PluginCore(Plugin, Core):
    """A block on [z, a], whose result is the input of the user's recurrent cell."""

    def __init__(self, tree: Tree, layers: LayerFactory, size: StateSize, actions: int, units: int) -> None:
        super().__init__(tree, "core", units, size.h)
        self.latent = layers.one_hot_linear(size.z, units, size.z + actions)
        self.action = layers.linear(actions, units, size.z + actions)
        self.activate = layers.activate(units)
        with self.trying():
            self(torch.zeros(2, size.h), torch.zeros(2, units), torch.zeros(2, units))

    def forward(self, h: Tensor, latent: Tensor, action: Tensor) -> Tensor:
        return self.checked(self.module(self.activate(latent + action), h), h.shape, "the next h, [N, state_size]")


class PluginLoss(Plugin):
    """Gives the user's loss the [T, B, F] features of the posterior, and the batch's rows."""

    def __init__(self, tree: Tree, name: str, size: StateSize, codec: Codec) -> None:
        super().__init__(tree, f"losses.{name}", size.h + size.z, codec.actions.size)
        self.tag, self.row_keys = f"Loss/{name}", list(codec.row_layout())

    def forward(self, observed: Observed, metrics: Tensors) -> Tensor:
        features = observed.states.features().unflatten(0, observed.batch["is_first"].shape)
        batch = {key: observed.batch[key] for key in self.row_keys}
        batch = {key: x.float() if x.is_floating_point() else x for key, x in batch.items()}
        loss = self.checked(self.module(features, batch), (), "a scalar, such as the mean over the batch")
        if self.tag in metrics:
            raise UserError(f"{self.key} would be logged as {self.tag}, which is taken. Give it another name.")
        metrics[self.tag] = loss.detach()
        return loss


@contextmanager
def training_mode(plugins: Sequence[Plugin]) -> Iterator[None]:
    for plugin in plugins:
        plugin.train()
    try:
        yield
    finally:
        for plugin in plugins:
            plugin.eval()


@contextmanager
def seeded_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch for the block, and give the caller's back after it."""
    with ProcessState(), ExitStack() as undo:
        seed_global_generators(seed)
        if device.type == "cuda":
            undo.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(device), device)
            torch.cuda.default_generators[device.index or 0].manual_seed(seed)
        yield
