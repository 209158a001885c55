"""One greedy acting step as a module that can be exported: the codec, in torch, around the networks."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sheeprl.envs.codec import Codec, images
from sheeprl.envs.codec.actions import ActionPart
from sheeprl.envs.codec.codec import ActionMask
from sheeprl.envs.codec.fields import Field, ImageField, VectorField
from sheeprl.envs.codec.spaces import Place
from sheeprl.envs.rows import observation_key
from sheeprl.policy import Player


class Port(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    place: Place = ()  # within the env's observation or action


def raw_fields(codec: Codec) -> list[Field]:
    """One for each part of the observation that is read."""
    fields: dict[Place, Field] = {}
    for field in (*codec.fields, *codec.mask_fields):
        fields.setdefault(field.place, field)
    return list(fields.values())


def input_ports(codec: Codec, state_size: int) -> list[Port]:
    observations = [
        Port(
            f"observation/{field.key}" if field.place else "observation", _dtype(field), field.given_shape, field.place
        )
        for field in raw_fields(codec)
    ]
    return [*observations, Port("state", "float32", (state_size,)), Port("reset", "bool", ())]


def output_ports(codec: Codec, state_size: int) -> list[Port]:
    parts = zip(codec.actions.places, codec.actions.parts, strict=True)
    actions = [Port("/".join(map(str, ("action", *place))), part.dtype, part.shape, place) for place, part in parts]
    return [*actions, Port("next_state", "float32", (state_size,))]


def description(codec: Codec, state_size: int, outside: list[str]) -> dict[str, Any]:
    return {
        "inputs": [port._asdict() for port in input_ports(codec, state_size)],
        "outputs": [port._asdict() for port in output_ports(codec, state_size)],
        "use": "One greedy step. Every array has a leading axis of envs. Start with a state of zeros, pass next_state "
        "back as state, and set reset where the observation is an episode's first.",
        "outside": outside,
    }


def _dtype(field: Field) -> str:
    if field.given_dtype:
        return field.given_dtype
    if isinstance(field, ImageField) and field.holds_bytes:
        return "uint8"
    return "int64" if isinstance(field, VectorField) and field.counts else "float32"


class ActingStep(nn.Module):
    """Its state is one vector per env: the networks' memory, and then the last action."""

    def __init__(self, player: Player) -> None:
        super().__init__()
        self.networks, self.codec = player.networks, player.codec
        self.sizes = {name: x.shape[1] for name, x in player.networks.initial_memory(1).items()}
        self.sizes["action"] = self.codec.actions.size
        self.state_size = sum(self.sizes.values())
        self.inputs, self.outputs = (side(self.codec, self.state_size) for side in (input_ports, output_ports))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        *parts, state, reset = inputs
        raw, codec = {port.place: part for port, part in zip(self.inputs, parts, strict=False)}, self.codec
        memory = dict(zip(self.sizes, state.split_with_sizes(list(self.sizes.values()), 1), strict=True))
        row = {"action": memory.pop("action"), "is_first": reset}
        row |= {observation_key(field.key): _image(field, raw[field.place]) for field in codec.images}
        row |= {observation_key(field.key): _vector(field, raw[field.place]) for field in codec.vectors}
        row |= {"legal": _legal(codec.mask, raw)} if codec.mask else {}
        action, memory = self.networks.act(memory, row, None)
        *choices, numbers = action.split_with_sizes([*codec.actions.counts, codec.actions.continuous], 1)
        columns = {
            "box": [numbers[:, index] for index in range(codec.actions.continuous)],
            "choice": [choice.argmax(1) for choice in choices],
        }
        return *(_action(part, columns) for part in codec.actions.parts), torch.cat([*memory.values(), action], 1)


def _vector(field: VectorField, raw: Tensor) -> Tensor:
    values = raw.unsqueeze(-1).flatten(1)
    if not field.counts:
        return values.to(getattr(torch, field.dtype))
    element = torch.tensor([index for index, count in enumerate(field.counts) for _ in range(count)])
    meanings = [
        start + offset for start, count in zip(field.starts, field.counts, strict=True) for offset in range(count)
    ]
    return (values.long().index_select(1, element) == torch.tensor(meanings)).float()


def _image(field: ImageField, raw: Tensor) -> Tensor:
    """[envs, side, side, channels], in whole numbers from 0 to 255."""
    pixels, layout = raw.float(), "B" + field.layout
    if raw.dtype != torch.uint8 or not field.holds_bytes:
        pixels = ((pixels - field.black) * (255 / (field.white - field.black))).round().clamp(0, 255)
    for missing in (name for name in "NC" if name not in layout):
        pixels, layout = pixels.unsqueeze(-1), layout + missing
    pixels = pixels.permute([layout.index(axis) for axis in "BHWNC"])
    if field.grayscale and pixels.shape[-1] == 3:
        pixels = (pixels * torch.tensor(images.LUMA.tolist())).sum(-1, keepdim=True).round()
    pixels, size = pixels.flatten(3), (pixels.shape[1], pixels.shape[2])
    for axis in (axis for axis in (2, 1) if size[axis - 1] != field.side):
        weights = torch.from_numpy(images.resizing_weights(size, axis - 1, field.side))
        pixels = (pixels.transpose(axis, 3).double() @ weights + 0.5).int().float().transpose(axis, 3)
    return pixels.to(torch.uint8)


def _legal(mask: ActionMask, raw: dict[Place, Tensor]) -> Tensor:
    entries = torch.cat([raw[field.place].unsqueeze(-1).flatten(1).float() != 0 for field in mask.fields], 1)
    positions = torch.tensor(mask.positions)
    return entries.index_select(1, positions.clamp(min=0)) | (positions < 0)


def _action(part: ActionPart, columns: dict[str, list[Tensor]]) -> Tensor:
    """Takes this part's share of the columns."""
    own = columns["box" if part.kind == "box" else "choice"]
    values = torch.stack([own.pop(0) for _ in part.low], 1)
    if part.kind == "box":
        low, high = (torch.tensor(bound, dtype=torch.float64) for bound in (part.low, part.high))
        share = (values.clamp(-1, 1).double() + 1) / 2
        values = ((1 - share) * low + share * high).maximum(low).minimum(high)
        values = values if np.dtype(part.dtype).kind == "f" else values.round()
    else:
        values = values + torch.tensor(part.low)
    return values.to(getattr(torch, part.dtype)).reshape(-1, *part.shape)
