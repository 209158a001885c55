"""Naming the parts of an observation space, and choosing those that the agent reads."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gymnasium import Space, spaces

from sheeprl.config.algo import AlgoConfig
from sheeprl.envs.codec.fields import READABLE
from sheeprl.envs.codec.images import is_image
from sheeprl.envs.codec.spaces import Place, leaves
from sheeprl.errors import UserError

log = logging.getLogger(__name__)

Parts = dict[str, tuple[Place, Space]]


@dataclass(frozen=True)
class ListedKeys:
    """The encoder keys that the user listed. If neither list is given, every readable part is used."""

    cnn: tuple[str, ...]
    mlp: tuple[str, ...]

    @classmethod
    def of(cls, algo: AlgoConfig) -> "ListedKeys | None":
        cnn, mlp = algo.cnn_keys.encoder, algo.mlp_keys.encoder
        return None if cnn is None and mlp is None else cls(cnn or (), mlp or ())


def whole_name(space: Space, listed: ListedKeys | None) -> str:
    """The key of a space that is not a Dict."""
    cnn = listed.cnn if listed else ()
    mlp = [key for key in (listed.mlp if listed else ()) if key != "reward"]
    rank = len(space.shape or ())
    if cnn and (is_image(space) or (not mlp and (rank > 2 or (rank == 2 and cnn[0] != "rgb")))):
        return cnn[0]
    return mlp[0].partition("/")[0] if mlp else "rgb" if is_image(space) else "state"


def named_parts(space: Space, listed: ListedKeys | None) -> Parts:
    """Each leaf under its key: the steps that lead to it, joined by slashes."""
    root = () if isinstance(space, spaces.Dict) else (whole_name(space, listed),)
    parts: Parts = {}
    for place, leaf in leaves(space):
        key = "/".join(map(str, (*root, *place)))
        while key in parts:  # {"a/b": ...} beside {"a": {"b": ...}}
            key += "'"
        parts[key] = place, leaf
    return parts


def under(name: str, keys: Iterable[str]) -> list[str]:
    """The key of that name, or the keys nested in it."""
    return [key for key in keys if key == name or key.startswith(f"{name}/")]


def rendered_key(space: Space, listed: ListedKeys | None) -> str | None:
    """A CNN key on an env without images means its rendered frame."""
    parts = named_parts(space, listed)
    if listed is None or any(is_image(leaf) for _, leaf in parts.values()):
        return None
    return next((key for key in listed.cnn if not under(key, parts)), None)


def choose(parts: Parts, listed: ListedKeys | None) -> tuple[list[str], list[str]]:
    """The keys to read as images, and those to read as vectors."""
    readable = _readable(parts)
    if listed is None:
        image_keys = [key for key in readable if is_image(parts[key][1])]
        vector_keys = [key for key in readable if key not in image_keys]
    else:
        image_keys = select(listed.cnn, readable, "algo.cnn_keys.encoder")
        vector_keys = select(listed.mlp, readable, "algo.mlp_keys.encoder")
    unreadable = ", ".join(f"{key} ({type(leaf).__name__})" for key, (_, leaf) in parts.items() if key not in readable)
    if not readable:
        raise UserError(
            f"The agent cannot read any part of the observation: {unreadable}. Wrap the env to give arrays."
        )
    if not image_keys and not vector_keys:
        raise UserError(
            f"No observation key is listed. Put some in algo.mlp_keys.encoder or algo.cnn_keys.encoder: {readable}"
        )
    if both := set(image_keys) & set(vector_keys):
        raise UserError(f"{min(both)!r} is in both algo.cnn_keys.encoder and algo.mlp_keys.encoder. Keep it in one.")
    if unreadable and listed is None:
        log.warning("Left out of the observation, as the agent cannot read them: %s.", unreadable)
    return image_keys, vector_keys


def left_out(parts: Parts, image_keys: list[str], vector_keys: list[str], masks: list[str]) -> tuple[str, ...]:
    """A line for each key that could be read and is not."""
    lines = []
    for key in (key for key in _readable(parts) if key not in (*image_keys, *vector_keys, *masks)):
        kind, listed = ("cnn", image_keys) if is_image(parts[key][1]) else ("mlp", vector_keys)
        lines.append(f"{key} is left out; to read it, set algo.{kind}_keys.encoder=[{','.join([*listed, key])}]")
    return tuple(lines)


def image_orders(setting: str | Mapping[str, str] | None, image_keys: list[str]) -> dict[str, str]:
    """What `env.image_layout` says of each key."""
    if isinstance(setting, Mapping):
        return {key: order for name, order in setting.items() for key in select([name], image_keys, "env.image_layout")}
    if setting and not image_keys:
        raise UserError("env.image_layout is set, but no key is read as an image. List one in algo.cnn_keys.encoder.")
    return dict.fromkeys(image_keys, setting) if setting else {}


def _readable(parts: Parts) -> list[str]:
    return [key for key, (_, leaf) in parts.items() if isinstance(leaf, READABLE) and all(leaf.shape or ())]


def select(names: Iterable[str], keys: list[str], setting: str) -> list[str]:
    """The keys that the names in a setting stand for."""
    for name in names:
        if not under(name, keys):
            hint = " To observe the last reward, set env.reward_as_observation=True." * (name == "reward")
            raise UserError(f"{setting} lists {name!r}, but the keys to choose from are {keys}.{hint}")
    return list(dict.fromkeys(key for name in names for key in under(name, keys)))
