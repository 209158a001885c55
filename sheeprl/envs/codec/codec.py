"""The codec of one env: its fields, its actions and its mask. A checkpoint carries it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from dataclasses import field as dataclass_field
from typing import Any, Self

import numpy as np
from gymnasium import Space
from pydantic import TypeAdapter

from sheeprl.config.schema import Config
from sheeprl.envs.codec.actions import ActionCodec
from sheeprl.envs.codec.fields import Field, ImageField, VectorField
from sheeprl.envs.codec.keys import ListedKeys, Parts, choose, image_orders, left_out, named_parts, select, under
from sheeprl.envs.codec.spaces import Batch, Place, nested
from sheeprl.envs.rows import Arrays, observation_key
from sheeprl.errors import UserError


@dataclass(frozen=True)
class ActionMask:
    """The parts of an observation that mark the legal actions."""

    fields: tuple[Field, ...]
    positions: tuple[int, ...]  # see ActionCodec.mask_positions

    @classmethod
    def of(cls, name: str | None, parts: Parts, actions: ActionCodec) -> Self | None:
        found = under(name, parts) if name else []
        if not found:
            if name not in (None, "action_mask"):
                raise UserError(f"env.action_mask_key={name} is not an observation key. They are {list(parts)}.")
            return None
        leaves = [(key, *parts[key]) for key in found]
        fields = tuple(Field(k, at, tuple(map(int, x.shape or ())), given_dtype=str(x.dtype)) for k, at, x in leaves)
        size = sum(int(np.prod(field.given_shape)) for field in fields)
        positions = actions.mask_positions(size)
        if positions is None:
            raise UserError(
                f"The action mask {name!r} has {size} entries, but the discrete actions have {sum(actions.counts)} "
                "classes. Give it one entry per class, or set env.action_mask_key=null."
            )
        return cls(fields, positions)

    def legal(self, observation: Any, batch: Batch) -> np.ndarray:
        masks = [field.read(observation, batch).reshape(*batch, -1) != 0 for field in self.fields]
        return np.concatenate([*masks, np.ones((*batch, 1), bool)], -1)[..., list(self.positions)]

    def decode(self, legal: np.ndarray) -> dict[Place, Any]:
        """Each field's [N, ...] mask."""
        ruled = legal[:, np.array(self.positions) >= 0].astype(np.int8)
        parts = np.split(ruled, np.cumsum([np.prod(field.given_shape, dtype=int) for field in self.fields])[:-1], -1)
        return {f.place: part.reshape(-1, *f.given_shape) for f, part in zip(self.fields, parts, strict=True)}


@dataclass(frozen=True)
class Codec:
    """Translates an env's observations and actions to and from the agent's arrays."""

    images: tuple[ImageField, ...]
    vectors: tuple[VectorField, ...]
    decoded: tuple[str, ...]  # the keys that the world model reconstructs
    actions: ActionCodec
    mask: ActionMask | None
    left_out: tuple[str, ...] = dataclass_field(default=(), compare=False)  # each key, and how to add it
    from_data: bool = dataclass_field(default=False, compare=False)  # no env has declared its spaces
    unit_actions: bool = dataclass_field(default=False, compare=False)  # that data has them scaled to [-1, 1]
    normalizers: tuple[dict[str, Any], ...] = dataclass_field(default=(), compare=False)  # see `envs.wrappers`

    @classmethod
    def of(cls, observation_space: Space, action_space: Space, config: Config) -> Self:
        env, algo = config.env, config.algo
        listed = ListedKeys.of(algo)
        parts = named_parts(observation_space, listed)
        image_keys, vector_keys = choose(parts, listed)
        decoded: list[str] = []
        for kind, names, read in (
            ("cnn", algo.cnn_keys.decoder, image_keys),
            ("mlp", algo.mlp_keys.decoder, vector_keys),
        ):
            decoded += read if names is None else select(names, read, f"algo.{kind}_keys.decoder")
        actions = ActionCodec.of(action_space, env.action_bound)
        mask = ActionMask.of(env.action_mask_key, parts, actions)
        orders = image_orders(env.image_layout, image_keys)
        return cls(
            tuple(
                ImageField.of(key, *parts[key], env.screen_size, env.grayscale, orders.get(key)) for key in image_keys
            ),
            tuple(VectorField.of(key, *parts[key], algo.standardize_vectors) for key in vector_keys),
            tuple(decoded),
            actions,
            mask,
            left_out(parts, image_keys, vector_keys, [field.key for field in mask.fields] if mask else []),
        )

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return TypeAdapter(cls).validate_python(saved)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def fields(self) -> tuple[ImageField | VectorField, ...]:
        return self.images + self.vectors

    @property
    def mask_fields(self) -> tuple[Field, ...]:
        return self.mask.fields if self.mask else ()

    def dtypes_of(self, observation: Any, batch: Batch = ()) -> dict[str, str]:
        """The dtype of each key. An env often gives float64 where its space has the default of float32."""
        return {f.key: str(f.read(observation, batch).dtype) for f in (*self.fields, *self.mask_fields)}

    def as_seen(self, dtypes: Mapping[str, str], normalizers: tuple[dict[str, Any], ...]) -> Self:
        """Update the dtypes and the normalizers, which only a running env shows."""
        if not dtypes:
            return replace(self, normalizers=normalizers) if normalizers else self

        def updated(fields: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(replace(field, given_dtype=dtypes.get(field.key, field.given_dtype)) for field in fields)

        mask = self.mask and replace(self.mask, fields=updated(self.mask.fields))
        return replace(
            self, images=updated(self.images), vectors=updated(self.vectors), mask=mask, normalizers=normalizers
        )

    def encode(self, observation: Any, batch: Batch = ()) -> Arrays:
        """Copy an observation into arrays. A vector env's observations have the leading axis `batch`."""
        arrays = {observation_key(field.key): field.encode(observation, batch) for field in self.fields}
        if self.mask:
            arrays["legal"] = self.actions.allow_some(self.mask.legal(observation, batch))
        return arrays

    def decode(self, row: Arrays) -> Any:
        """One observation in the env's own form, of the keys that the row has."""
        known = [field for field in self.fields if observation_key(field.key) in row]
        return nested({field.place: field.decode(row[observation_key(field.key)]) for field in known})

    def played_in(self, env: "Codec", problem: str = "The env does not fit the checkpoint") -> "Codec":
        """The codec with which to play an env. Actions that came from data need only be of use in it."""
        pairs = zip(self.actions.parts, env.actions.parts, strict=False)
        sizes, given = ({field.place: np.prod(field.given_shape) for field in c.fields} for c in (self, env))
        if self.from_data and env.actions.places == self.actions.places and sizes.items() <= given.items():
            parts = tuple(part for own, theirs in pairs if (part := own.sent_to(theirs, self.unit_actions)))
            if len(parts) == len(self.actions.parts):
                return replace(self, actions=replace(env.actions, parts=parts), unit_actions=False)
        env.require_same(self, problem)
        return self

    def require_same(self, trained: "Codec", problem: str = "The env does not fit the checkpoint") -> None:
        if self != trained:
            now, then = ("; ".join([*(f.describe() for f in c.fields), c.actions.describe()]) for c in (self, trained))
            how = f"it was trained on [{then}], and gives [{now}]" if now != then else "its bounds or structure differ"
            raise UserError(f"{problem}: {how}. Use the env and keys that it was trained with.")

    def row_layout(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The dtype and shape of each entry of a row."""
        layout: dict[str, tuple[str, tuple[int, ...]]] = {}
        layout |= {observation_key(f.key): ("uint8", (f.side, f.side, f.channels)) for f in self.images}
        layout |= {observation_key(f.key): (f.dtype, (f.size,)) for f in self.vectors}
        layout |= {"action": ("float32", (self.actions.size,)), "reward": ("float32", ())}
        layout |= {"is_first": ("bool", ()), "is_terminal": ("bool", ())}
        return layout | ({"legal": ("bool", (sum(self.actions.counts),))} if self.mask else {})
