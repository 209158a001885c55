"""Cutting a flat log of steps into episodes. Tables, flat arrays and other Dreamers' files all come through here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from sheeprl.data.episode import BadEpisode, Recorded, unflattened
from sheeprl.envs.rows import Arrays

PIECE = 65_536  # rows that are read at a time. A longer episode is passed on in parts.
_FLAGS = ("terminations", "truncations", "starts")


@dataclass
class Log:
    """Rows that follow each other, in pieces of any length.

    A piece has `row`, each row's number in the file, and `observations` and `actions`, or their parts as in
    `observations/arm`. It may have `next_observations`, `rewards`, the three flags, and an `episode` label.
    """

    place: str
    layout: str
    pieces: Iterable[Arrays]
    leads: bool = False  # a row's action, reward and end flags are of the step that led to its observation
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of each key's columns, for messages

    def __iter__(self) -> Iterator[Recorded]:
        held: Arrays = {}
        continues, ended = False, set[Any]()
        for piece in self.pieces:
            rows = {key: np.concatenate([held[key], x]) for key, x in piece.items()} if held else piece
            starts = [0, *(np.flatnonzero(_is_cut(rows)) + 1).tolist()]
            for start, end in pairwise(starts):
                yield self._whole(_take(rows, slice(start, end)), continues, ended)
                continues = False
            held = _take(rows, slice(starts[-1], None))
            if len(held["row"]) > PIECE:
                yield self._episode(_take(held, slice(-1)), continues, ends=False)
                held, continues = _take(held, slice(-2, None)), True
        if held and len(held["row"]):
            yield self._whole(held, continues, ended)

    def _whole(self, rows: Arrays, continues: bool, ended: set[Any]) -> Recorded:
        if "episode" in rows:
            if (label := rows["episode"][0]) in ended or label == "":
                how = "has no episode" if label == "" else f"returns to the episode {label}"
                raise BadEpisode(f"row {rows['row'][0]} {how}. Give each episode one label, and its rows together.")
            ended.add(label)
        return self._episode(rows, continues, ends=True)

    def _episode(self, rows: Arrays, continues: bool, ends: bool) -> Recorded:
        """Without next observations, the step at one end has nothing on its far side, and is dropped."""
        has_next = ends and not self.leads and any(key.startswith("next_") for key in rows)
        own = {key: x for key, x in rows.items() if not key.startswith(("observations", "next_"))}
        own = _take(own, slice(1, None) if self.leads else slice(None if has_next else -1))
        flagged = np.flatnonzero(_flag(own, "terminations") | _flag(own, "truncations"))
        if len(flagged) and flagged[0] + len(flagged) < len(own["row"]):
            raise BadEpisode(
                f"row {own['row'][flagged[0]]} has an end flag, but its episode goes on. Unset data.columns.episode."
            )
        if len(flagged):  # a flag that stays on ends the episode at its first row
            own = _take(own, slice(flagged[0] + 1))
        steps = len(own["row"])
        seen = {key: x[: steps + 1] for key, x in rows.items() if key.startswith("observations")}
        self._require_numbers(own, own["row"])
        self._require_numbers(seen, rows["row"])
        if steps == len(rows["row"]):
            last = {f"next_{key}": rows[f"next_{key}"][-1:] for key in seen}
            self._require_numbers(last, rows["row"][-1:])
            seen = {key: np.concatenate([x, last[f"next_{key}"]]) for key, x in seen.items()}
        terminations = _flag(own, "terminations")
        truncations = ends & (np.arange(steps) == steps - 1) & ~terminations
        arrays = seen | {key: x for key, x in own.items() if key.startswith(("actions", "rewards"))}
        episode = unflattened(arrays) | {"terminations": terminations, "truncations": truncations}
        lost = ends and bool(_flag(rows, "terminations")[-1]) and not terminations.any()
        return Recorded(f"{self.place}, from row {rows['row'][0]}", episode, self.layout, continues, lost_terminal=lost)

    def _require_numbers(self, arrays: Arrays, numbers: np.ndarray) -> None:
        for key, x in arrays.items():
            if key in _FLAGS and x.dtype.kind != "b":
                bad, what = (x != 0) & (x != 1), "is not 0 or 1"
            elif key != "episode" and x.dtype.kind == "f":
                bad, what = ~np.isfinite(x), "holds no finite number"
            else:
                continue
            if bad.any():
                row, column = np.argwhere(bad.reshape(len(x), -1))[0]
                name = f"column {self.names[key][column]}" if key in self.names else key
                fix = "Mend it, or leave its episode out."
                if not row and not self.leads and not key.startswith(("observations", "next_")):
                    fix += " If each row has the action that led to it, set data.action_leads_to_row=True."
                raise BadEpisode(f"row {numbers[row]}, {name} {what}. {fix}")


def _is_cut(rows: Arrays) -> np.ndarray:
    """For each row but the last, whether the next one is of another episode."""
    if "episode" in rows:
        cut = rows["episode"][1:] != rows["episode"][:-1]
    else:
        cut = (_flag(rows, "terminations") | _flag(rows, "truncations"))[:-1] | _flag(rows, "starts")[1:]
    for key in (key for key in rows if key.startswith("next_")):
        told, found = rows[key][:-1], rows[key.removeprefix("next_")][1:]
        jumps = ~np.isclose(told, found, rtol=1e-6, atol=0) if told.dtype.kind == "f" else told != found
        cut |= jumps.any(tuple(range(1, jumps.ndim)))
    return cut


def _flag(rows: Arrays, key: str) -> np.ndarray:
    return rows[key].ravel() == 1 if key in rows else np.zeros(len(rows["row"]), bool)


def _take(rows: Arrays, which: slice) -> Arrays:
    return {key: x[which] for key, x in rows.items()}


def wanted_columns(columns: Mapping[str, Any]) -> dict[str, str | list[str]]:
    """`data.columns` by the keys of a piece."""
    wanted: dict[str, str | list[str]] = {}
    for key, names in columns.items():
        parts = {f"{key}/{part}": own for part, own in names.items()} if isinstance(names, dict) else {key: names}
        wanted |= {key: own if isinstance(own, str) else list(own) for key, own in parts.items() if own}
    return wanted
