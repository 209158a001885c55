"""From episodes to rows, through the codec that an env's observations and actions take."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from sheeprl.config.schema import EnvConfig
from sheeprl.data.episode import BadEpisode, Recorded, Source, flat, key_at
from sheeprl.data.sources import Reward, episodes_of
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.actions import ActionCodec
from sheeprl.envs.codec.fields import ImageField, Mismatch, VectorField
from sheeprl.envs.codec.spaces import Place, nested
from sheeprl.envs.rows import Arrays, make_row, observation_key
from sheeprl.errors import UserError
from sheeprl.text import figure

_OTHER_ENV = "Name the env that it was recorded in, with the same wrappers."


class Tally:
    """What has been understood of a source."""

    def __init__(self) -> None:
        self.layouts: dict[str, None] = {}
        self.lengths: list[int] = []
        self.counts, self.total_reward = Counter[str](), 0.0
        self.ranges: dict[str, tuple[float, float]] = {}

    def add(self, part: Recorded) -> None:
        episode, rewards = part.episode, part.episode["rewards"]
        self.layouts[part.layout] = None
        self.lengths.append(len(rewards) + (self.lengths.pop() if part.continues else 0))
        self.counts.update(terminal=int(episode["terminations"][-1]), lost=int(part.lost_terminal))
        self.total_reward += float(rewards.sum(dtype=float))
        for key, values in flat({key: episode[key] for key in ("actions", "rewards")}).items():
            low, high = self.ranges.get(key, (np.inf, -np.inf))
            self.ranges[key] = min(low, float(values.min())), max(high, float(values.max()))

    def lines(self, name: str) -> Iterator[str]:
        episodes, counts = len(self.lengths), self.counts
        mean = figure(self.total_reward / episodes)
        yield f"{name}: {sum(self.lengths):,} steps in {episodes:,} episodes, with a mean return of {mean}"
        yield f"  read as {' and '.join(self.layouts)}"
        lengths = " to ".join(dict.fromkeys(f"{end(self.lengths):,}" for end in (min, max)))
        terminal = counts["terminal"]
        yield f"  {lengths} steps each; {terminal:,} terminate, and {episodes - terminal:,} are cut off"
        yield "  " + ", ".join(
            f"{key} from {figure(low)} to {figure(high)}" for key, (low, high) in self.ranges.items()
        )
        if counts["lost"]:
            yield f"  {counts['lost']:,} terminal steps are lost, as the log has no observation after them"
        if counts["clipped"]:
            yield f"  {counts['clipped']:,} actions lie outside the env's bounds, and are clipped to them"


def encoded(source: Source, codec: Codec, env: EnvConfig, reward: Reward | None, tally: Tally) -> Iterator[Arrays]:
    """The N + 1 rows of each episode, which may come in parts."""
    _require_same_actions(source, codec.actions, env.action_bound)
    if env.exists and (repeat := source.settings.get("action_repeat", env.action_repeat)) != env.action_repeat:
        raise UserError(f"{source.name} was recorded with another action repeat. Set env.action_repeat={repeat}.")
    if (is_clipped := source.settings.get("clip_rewards")) and not env.clip_rewards:
        raise UserError(f"{source.name} holds only the tanh of each reward. Set env.clip_rewards=True.")
    for part in episodes_of(source, reward):
        try:
            rows = rows_of(part, codec, env.clip_rewards and not is_clipped, tally.counts)
        except BadEpisode as problem:
            raise UserError(f"{part.place}: {problem}") from problem
        tally.add(part)
        yield {key: x[int(part.continues) :] for key, x in rows.items()}


def rows_of(part: Recorded, codec: Codec, clip_rewards: bool, counts: Counter[str]) -> Arrays:
    """The first row is the reset's. Each later one has a step's action beside what that step gave."""
    episode = part.episode
    arrays, batch = flat(episode), (len(episode["rewards"]) + 1,)
    if len(own := [key for key in arrays if key.startswith("observations")]) == len(codec.fields) == 1:
        arrays.setdefault(key_at("observations", codec.fields[0].place), arrays[own[0]])  # whatever it is called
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
        _actions(arrays, codec.actions, part.unit_actions and not codec.unit_actions, counts),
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


def _actions(arrays: Arrays, codec: ActionCodec, unit: bool, counts: Counter[str]) -> np.ndarray:
    """Those outside a Box are clipped, as envs do."""
    parts, clipped = {}, np.zeros(len(arrays["rewards"]), bool)
    for part, place in zip(codec.parts, codec.places, strict=True):
        values, key = _leaf(arrays, "actions", place), key_at("actions", place)
        if values.dtype.kind not in "biuf" or values[0].squeeze().shape != tuple(n for n in part.shape if n != 1):
            raise BadEpisode(
                f"a row of {key} is {values.dtype} of shape {values.shape[1:]}, and the env takes {part.space()}. "
                "Save each action as step() was given it, and not as a one-hot vector."
            )
        if unit and part.kind == "box":
            values = part.low + (values.reshape(len(values), -1) + 1.0) / 2 * np.subtract(part.high, part.low)
        numbers = values.reshape(len(values), -1)
        clipped |= (outside := part.beyond(numbers).any(-1))
        if part.kind != "box" and len(beyond := np.flatnonzero(outside)):
            raise BadEpisode(
                f"{key} is {values[beyond[0]].tolist()} at step {beyond[0]}, outside {part.space()}. {_OTHER_ENV}"
            )
        parts[place] = values
    counts.update(clipped=int(clipped.sum()))
    return codec.encode(nested(parts), (len(arrays["rewards"]),))


def _require_same_actions(source: Source, codec: ActionCodec, bound: float | None) -> None:
    if source.spaces:
        theirs = ActionCodec.of(source.spaces.actions, bound)
        own, parts = (dict(zip(c.places, c.parts, strict=True)) for c in (codec, theirs))
        if own.keys() != parts.keys() or not all(own[at].covers(x) and x.covers(own[at]) for at, x in parts.items()):
            there, here = (", ".join(str(part.space()) for part in c.parts) for c in (theirs, codec))
            raise UserError(f"{source.name} has the actions {there}, and the env {here}. {_OTHER_ENV}")
