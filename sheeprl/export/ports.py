"""The inputs and outputs of an exported step. Each has a leading axis of envs, of any length."""

from typing import Any, NamedTuple

from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import Field, ImageField, VectorField
from sheeprl.envs.codec.spaces import Place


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


def inputs(codec: Codec, state_size: int) -> list[Port]:
    observations = [
        Port(
            f"observation/{field.key}" if field.place else "observation", _dtype(field), field.given_shape, field.place
        )
        for field in raw_fields(codec)
    ]
    return [*observations, Port("state", "float32", (state_size,)), Port("reset", "bool", ())]


def outputs(codec: Codec, state_size: int) -> list[Port]:
    parts = zip(codec.actions.places, codec.actions.parts, strict=True)
    actions = [Port("/".join(map(str, ("action", *place))), part.dtype, part.shape, place) for place, part in parts]
    return [*actions, Port("next_state", "float32", (state_size,))]


def description(codec: Codec, state_size: int, outside: list[str]) -> dict[str, Any]:
    return {
        "inputs": [port._asdict() for port in inputs(codec, state_size)],
        "outputs": [port._asdict() for port in outputs(codec, state_size)],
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
