"""Numbers from an env's `info`: the last value of each key in each episode."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.envs.codec.spaces import to_array
from sheeprl.errors import did_you_mean

log = logging.getLogger(__name__)

SUCCESS = ("is_success", "success")  # found unasked; an episode that does not tell has failed
_TAKEN = {"policy_step", "env", "return", "length", "returns", "lengths", "mean", "std"}
_EPISODES_BEFORE_A_KEY_IS_MISSED = 3


def label(key: str) -> str:
    """The key's name in logs and results, with a prefix if it collides with one of our own columns."""
    return f"info/{key}" if key in _TAKEN else key


def asked_for(config: Config) -> list[str]:
    return list(dict.fromkeys([*config.env.info_keys, *{config.eval.metric} - {"return"}]))


class LastInfo:
    """Tracks `info` values for a batch of envs. As in Gymnasium, `_key` marks the envs that gave `key`."""

    def __init__(self, config: Config, envs: int) -> None:
        self.asked = asked_for(config)
        self.values = {key: np.full(envs, np.nan) for key in dict.fromkeys([*self.asked, *SUCCESS])}
        self.unseen, self.offered, self.episodes = set(self.asked), set[str](), 0

    def add(self, info: Any, where: Any = True) -> None:
        if not isinstance(info, Mapping):
            return
        if self.unseen:
            self.offered |= set(map(str, info))
        for key, values in self.values.items():
            value, given = _look_up(info, key)
            if value is None:
                continue
            self.unseen.discard(key)
            try:
                np.copyto(values, to_array(value).astype(float).ravel(), where=where & to_array(given))
            except (TypeError, ValueError):
                if key in self.asked:
                    log.warning("info[%r] is not one number per env, so it is not logged.", key)

    def clear(self, where: Any = True) -> None:
        for values in self.values.values():
            np.copyto(values, np.nan, where=where)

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


def _look_up(info: Any, key: str) -> tuple[Any, Any]:
    """Find a key's value and its mask. A slash in the key leads into a nested dict."""
    outer, _, inner = key.partition("/")
    if key not in info and inner and isinstance(info.get(outer), Mapping):
        return _look_up(info[outer], inner)
    return info.get(key), info.get(f"_{key}", True)
