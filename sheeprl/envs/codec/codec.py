"""The codec of one env: its fields, its actions and its mask. A checkpoint carries it."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium import Space
from pydantic import TypeAdapter

from sheeprl.config.schema import Config
from sheeprl.envs.codec import keys
from sheeprl.envs.codec.actions import ActionCodec
from sheeprl.envs.codec.fields import Field, ImageField, VectorField
from sheeprl.envs.codec.spaces import at
from sheeprl.envs.rows import Arrays, observation_key
from sheeprl.errors import UserError


@dataclass(frozen=True)
class ActionMask:
    fields: tuple[Field, ...]
    positions: tuple[int, ...]  # see ActionCodec.mask_positions

    @classmethod
    def of(cls, name: str | None, parts: keys.Parts, actions: ActionCodec) -> Self | None:
        found = keys.under(name, parts) if name else []
        if not found:
            if name not in (None, "action_mask"):
                raise UserError(f"env.action_mask_key={name} is not an observation key. They are {list(parts)}.")
            return None
        fields = tuple(Field(key, parts[key][0], tuple(map(int, parts[key][1].shape or ()))) for key in found)
        size = sum(int(np.prod(field.given_shape)) for field in fields)
        positions = actions.mask_positions(size)
        if positions is None:
            raise UserError(
                f"The action mask {name!r} has {size} entries, but the discrete actions have {sum(actions.counts)} "
                "classes. Give it one entry per class, or set env.action_mask_key=null."
            )
        return cls(fields, positions)

    def legal(self, observation: Any) -> np.ndarray:
        mask = np.concatenate([*(field.read(observation).ravel() != 0 for field in self.fields), [True]])
        return mask[list(self.positions)]


@dataclass(frozen=True)
class Codec:
    images: tuple[ImageField, ...]
    vectors: tuple[VectorField, ...]
    decoded: tuple[str, ...]  # the keys that the world model reconstructs
    actions: ActionCodec
    mask: ActionMask | None

    @classmethod
    def of(cls, observation_space: Space, action_space: Space, config: Config) -> Self:
        env, algo = config.env, config.algo
        listed = keys.ListedKeys.of(algo)
        parts = keys.named_parts(observation_space, listed)
        image_keys, vector_keys = keys.choose(parts, listed)
        decoded: list[str] = []
        for kind, names, read in (
            ("cnn", algo.cnn_keys.decoder, image_keys),
            ("mlp", algo.mlp_keys.decoder, vector_keys),
        ):
            decoded += read if names is None else keys.select(names, read, f"algo.{kind}_keys.decoder")
        actions = ActionCodec.of(action_space)
        return cls(
            tuple(ImageField.of(key, *parts[key], env.screen_size, env.grayscale) for key in image_keys),
            tuple(VectorField.of(key, *parts[key]) for key in vector_keys),
            tuple(decoded),
            actions,
            ActionMask.of(env.action_mask_key, parts, actions),
        )

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return TypeAdapter(cls).validate_python(saved)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def fields(self) -> tuple[ImageField | VectorField, ...]:
        return self.images + self.vectors

    def encode(self, observation: Any) -> Arrays:
        """New arrays, so an env may reuse its own."""
        arrays = {observation_key(field.key): field.encode(observation) for field in self.fields}
        if self.mask:
            arrays["legal"] = self.actions.allow_some(self.mask.legal(observation))
        return arrays

    def encode_batch(self, observations: Any) -> list[Arrays]:
        """Each env's part of a vector env's observation, whose leaves all have a leading axis of envs."""

        def of_env(fields: tuple[Any, ...], env: int) -> tuple[Any, ...]:
            return tuple(replace(field, place=(*field.place, env)) for field in fields)

        return [
            replace(
                self,
                images=of_env(self.images, env),
                vectors=of_env(self.vectors, env),
                mask=self.mask and replace(self.mask, fields=of_env(self.mask.fields, env)),
            ).encode(observations)
            for env in range(len(at(observations, self.fields[0].place)))
        ]

    def require_same(self, trained: "Codec") -> None:
        if self != trained:
            now, then = ("; ".join([*(f.describe() for f in c.fields), c.actions.describe()]) for c in (self, trained))
            how = f"it was trained on [{then}], and gives [{now}]" if now != then else "its bounds or structure differ"
            raise UserError(
                f"The env does not fit the checkpoint: {how}. Use the env and keys that it was trained with."
            )

    def row_layout(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The dtype and shape of each entry of a row."""
        layout: dict[str, tuple[str, tuple[int, ...]]] = {}
        layout |= {observation_key(f.key): ("uint8", (f.side, f.side, f.channels)) for f in self.images}
        layout |= {observation_key(f.key): ("float32", (f.size,)) for f in self.vectors}
        layout |= {"action": ("float32", (self.actions.size,)), "reward": ("float32", ())}
        layout |= {"is_first": ("bool", ()), "is_terminal": ("bool", ())}
        return layout | ({"legal": ("bool", (sum(self.actions.counts),))} if self.mask else {})
