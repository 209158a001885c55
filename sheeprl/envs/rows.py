"""What a tick leaves behind: one row per env, complete when written.

    tick          0      1      2      3      4
    observation   o0     o1     o2     o0'    o1'      o2 is the episode's final observation
    action        0      a0     a1     0      a0'      the action that led to this row
    reward        0      r1     r2     0      r1'
    is_first      1      0      0      1      0        the only mark of an episode boundary
    is_terminal   0      0      1      0      0        0 at a time limit

Beside these, a row has `legal` if the env has an action mask.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

Arrays = dict[str, np.ndarray]


def observation_key(key: str) -> str:
    """The prefix keeps an observation called `reward` or `action` apart from the row's own."""
    return f"obs/{key}"


def make_row(
    observation: Arrays, action: np.ndarray, reward: ArrayLike, is_first: ArrayLike, is_terminal: ArrayLike
) -> Arrays:
    """Of one env, or with a leading axis of envs."""
    return observation | {
        "action": np.where(np.asarray(is_first)[..., None], 0, action),
        "reward": np.array(reward, np.float32),
        "is_first": np.array(is_first, bool),
        "is_terminal": np.array(is_terminal, bool),
    }


def stack(rows: Sequence[Arrays]) -> Arrays:
    return {key: np.stack([row[key] for row in rows]) for key in rows[0]}
