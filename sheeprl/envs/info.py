"""Numbers from an env's `info`: each key's last value, sum, mean, maximum or minimum over an episode."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.envs.codec.spaces import to_array
from sheeprl.errors import did_you_mean

log = logging.getLogger(__name__)

SUCCESS = ("is_success", "success")  # found unasked; an episode that does not tell has failed
_TAKEN = {"policy_step", "env", "return", "length", "returns", "lengths", "mean", "std"}
_TAKEN |= {"interval", "checkpoint", "seeds", "greedy", "versions", "scenarios", "baselines", "differences"}
ACHIEVEMENTS = "achievements/"  # starts the keys that count toward Crafter's score
FRAMES = "sheeprl_frames"  # under an action repeat, the key of each frame's own info
_EPISODES_BEFORE_A_KEY_IS_MISSED = 3


def label(key: str) -> str:
    """The key's name in logs and results, with a prefix if it collides with one of our own columns."""
    return f"info/{key}" if key in _TAKEN else key


def reductions(config: Config) -> dict[str, str]:
    """The keys that the config asks for, and how each is reduced over an episode."""
    keys = config.env.info_keys
    asked = dict(keys) if isinstance(keys, dict) else dict.fromkeys(keys, "last")
    return asked | {key: asked.get(key, "last") for key in {config.eval.metric} - {"return"}}


class EpisodeInfo:
    """Reduces `info` values for a batch of envs. As in Gymnasium, `_key` marks the envs that gave `key`."""

    def __init__(self, config: Config, envs: int) -> None:
        self.asked = reductions(config)
        self.values = {key: np.full(envs, np.nan) for key in dict.fromkeys([*self.asked, *SUCCESS])}
        self.counts = {key: np.zeros(envs) for key in self.values}
        self.unseen, self.offered, self.episodes = set(self.asked), set[str](), 0

    def add(self, info: Any, where: Any = True, is_step: Any = True) -> None:
        """Add the info of the envs `where`. That of a reset, which is no step, counts only as a last value."""
        if not isinstance(info, Mapping):
            return
        if FRAMES in info:
            for own in info[FRAMES]:
                self.add(own)
            return
        if self.asked:
            self.offered.update(_keys_of(info))
        for key in self.values:
            value, given = _look_up(info, key)
            if value is None:
                continue
            self.unseen.discard(key)
            try:
                self._reduce(key, to_array(value).astype(float).ravel(), where & to_array(given), is_step)
            except (TypeError, ValueError):
                if key in self.asked:
                    log.warning("info[%r] is not one number per env, so it is not logged.", key)

    def clear(self, where: Any = True) -> None:
        for key, values in self.values.items():
            np.copyto(values, np.nan, where=where)
            np.copyto(self.counts[key], 0, where=where)

    def _reduce(self, key: str, new: np.ndarray, where: Any, is_step: Any) -> None:
        kind, old, counts = self.asked.get(key, "last"), self.values[key], self.counts[key]
        if kind != "last":
            where = where & is_step & ~np.isnan(new)
            counts += where
            so_far = np.where(counts > 1, old, 0)
            mean = so_far + (new - so_far) / counts.clip(min=1)
            new = {"sum": so_far + new, "mean": mean, "max": np.fmax(old, new), "min": np.fmin(old, new)}[kind]
        np.copyto(old, new, where=where)

    def of_episodes(self, envs: Any) -> list[dict[str, float]]:
        """The values of the envs at these indices, whose episodes have just ended."""
        found: list[dict[str, float]] = [{} for _ in envs]
        for key, values in self.values.items():
            for position in np.flatnonzero(np.isfinite(values[envs])):
                found[position][label(key)] = float(values[envs[position]])
        self.episodes += len(found)
        if self.episodes >= _EPISODES_BEFORE_A_KEY_IS_MISSED:
            for key in sorted(self.unseen):
                hint = (
                    did_you_mean(key, self.offered) or f" It has had: {', '.join(sorted(self.offered)) or 'no keys'}."
                )
                log.warning("The env's info has had no %r so far. Check env.info_keys and eval.metric.%s", key, hint)
            self.unseen.clear()
        return found


def _keys_of(info: Mapping[Any, Any]) -> Iterator[str]:
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from (f"{key}/{inner}" for inner in _keys_of(value))
        elif not str(key).startswith("_"):
            yield str(key)


def _look_up(info: Any, key: str) -> tuple[Any, Any]:
    """Find a key's value and its mask. A slash in the key leads into a nested dict."""
    outer, _, inner = key.partition("/")
    if key not in info and inner and isinstance(info.get(outer), Mapping):
        return _look_up(info[outer], inner)
    return info.get(key), info.get(f"_{key}", True)
