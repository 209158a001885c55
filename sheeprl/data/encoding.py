"""From episodes to rows, through the codec that an env's observations and actions take."""

from collections.abc import Iterator

import numpy as np

from sheeprl.config.schema import EnvConfig
from sheeprl.data.episode import BadEpisode, Episode, Source, flat, key_at
from sheeprl.data.sources import episodes_of
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.actions import ActionCodec
from sheeprl.envs.codec.fields import ImageField, Mismatch, VectorField
from sheeprl.envs.codec.spaces import Place, nested
from sheeprl.envs.rows import Arrays, make_row, observation_key
from sheeprl.errors import UserError

_OTHER_ENV = "Name the env that it was recorded in, with the same wrappers."


def encoded(source: Source, codec: Codec, env: EnvConfig) -> Iterator[tuple[Arrays, float]]:
    """The N + 1 rows of each episode, and its return."""
    _require_same_actions(source, codec.actions, env.action_bound)
    if env.exists and (repeat := source.settings.get("action_repeat", env.action_repeat)) != env.action_repeat:
        raise UserError(f"{source.name} was recorded with another action repeat. Set env.action_repeat={repeat}.")
    if (is_clipped := source.settings.get("clip_rewards")) and not env.clip_rewards:
        raise UserError(f"{source.name} holds only the tanh of each reward. Set env.clip_rewards=True.")
    for place, episode in episodes_of(source):
        try:
            rows = rows_of(episode, codec, clip_rewards=env.clip_rewards and not is_clipped)
        except BadEpisode as problem:
            raise UserError(f"{place}: {problem}") from problem
        yield rows, float(episode["rewards"].sum(dtype=float))


def rows_of(episode: Episode, codec: Codec, clip_rewards: bool) -> Arrays:
    """The first row is the reset's. Each later one has a step's action beside what that step gave."""
    arrays, batch = flat(episode), (len(episode["rewards"]) + 1,)
    observation: Arrays = {}
    try:
        for field in codec.fields:
            observation[observation_key(field.key)] = _encoded(field, _leaf(arrays, "observations", field.place), batch)
        if mask := codec.mask:
            given = nested({field.place: _leaf(arrays, "observations", field.place) for field in mask.fields})
            observation["legal"] = codec.actions.allow_some(mask.legal(given, batch))
    except Mismatch as mismatch:
        raise BadEpisode(f"among its observations, {mismatch.finding}. {_OTHER_ENV}") from mismatch
    rewards = episode["rewards"].astype(float)
    after_reset = [
        _actions(arrays, codec.actions),
        np.tanh(rewards) if clip_rewards else rewards,
        episode["terminations"],
    ]
    action, reward, is_terminal = (np.concatenate([np.zeros_like(x[:1]), x]) for x in after_reset)
    return make_row(observation, action, reward, np.arange(len(action)) == 0, is_terminal)


def _leaf(arrays: Arrays, root: str, place: Place) -> np.ndarray:
    if (key := key_at(root, place)) not in arrays:
        there = ", ".join(other for other in arrays if other.startswith(root))
        raise BadEpisode(f"it has no key {key}, only {there}. Save each part of the space under its own key.")
    return arrays[key]


def _encoded(field: ImageField | VectorField, values: np.ndarray, batch: tuple[int]) -> np.ndarray:
    if isinstance(field, ImageField):
        screen = (field.side, field.side, field.channels)
        if (
            values.dtype == np.uint8
            and values.shape[1:] == screen
            and not (screen == field.given_shape and field.holds_bytes)
        ):
            return values  # as a run's replay holds it
        _require_image(field, values)
    return field.encode(nested({field.place: values}), batch)


def _require_image(field: ImageField, values: np.ndarray) -> None:
    key, (side, *rest) = key_at("observations", field.place), (*values.shape[1:], 0)
    if values.shape[1:] != field.given_shape and rest == [side, field.channels, 0] and side in (32, 64, 96, 128):
        raise BadEpisode(
            f"{key} has images of side {side}, and the env's are {field.given_shape}. If they are what another run's "
            f"agent saw, set env.screen_size={side}."
        )


def _actions(arrays: Arrays, codec: ActionCodec) -> np.ndarray:
    parts = {}
    for part, place in zip(codec.parts, codec.places, strict=True):
        values, key = _leaf(arrays, "actions", place), key_at("actions", place)
        if values.dtype.kind not in "biuf" or values[0].squeeze().shape != tuple(n for n in part.shape if n != 1):
            raise BadEpisode(
                f"a row of {key} is {values.dtype} of shape {values.shape[1:]}, and the env takes {part.space()}. "
                "Save each action as step() was given it, and not as a one-hot vector."
            )
        if len(beyond := np.flatnonzero(part.beyond(values.reshape(len(values), -1)).any(-1))):
            raise BadEpisode(
                f"{key} is {values[beyond[0]].tolist()} at step {beyond[0]}, outside {part.space()}. Save actions in "
                "the env's own units, clipped as the env clips them."
            )
        parts[place] = values
    return codec.encode(nested(parts), (len(arrays["rewards"]),))


def _require_same_actions(source: Source, codec: ActionCodec, bound: float | None) -> None:
    if source.spaces:
        theirs = ActionCodec.of(source.spaces.actions, bound)
        own, parts = (dict(zip(c.places, c.parts, strict=True)) for c in (codec, theirs))
        if own.keys() != parts.keys() or not all(own[at].covers(x) and x.covers(own[at]) for at, x in parts.items()):
            there, here = (", ".join(str(part.space()) for part in c.parts) for c in (theirs, codec))
            raise UserError(f"{source.name} has the actions {there}, and the env {here}. {_OTHER_ENV}")
