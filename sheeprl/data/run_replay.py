"""The episodes in a run's replay, as of a checkpoint."""

import logging
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sheeprl.data.episode import SETTINGS, Episode, Recorded, Source, Spaces
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import ImageField
from sheeprl.envs.codec.spaces import Place, as_space, nested
from sheeprl.envs.rows import Arrays, observation_key
from sheeprl.errors import UserError
from sheeprl.replay.buffer import ReplayBuffer, Span
from sheeprl.replay.segments import entries_of
from sheeprl.runs.checkpoint import find
from sheeprl.runs.folder import RunFolder
from sheeprl.text import printable

log = logging.getLogger(__name__)

_ROWS_PER_SCAN = 65_536


class RunReplay(Source):
    """An episode that was still going on, or whose start has been evicted, is given as far as the replay has it."""

    def __init__(self, path: Path) -> None:
        found = find(path, lazily=True)
        self.name, self.codec, env = (
            str(path),
            Codec.from_dict(found.checkpoint["codec"]),
            found.checkpoint["config"]["env"],
        )
        manifests = [rank["replay"] for rank in found.checkpoint.get("ranks", [{"replay": None}])]
        if None in manifests:
            raise UserError(f"{found.path} holds no replay. Give the folder of a run that had buffer.checkpoint=True.")
        self.manifests, self.checkpoint, self.env_id = manifests, found.path, env["id"]
        self.spaces, self.settings = _spaces(self.codec), {key: env[key] for key in SETTINGS}

    @cached_property
    def buffers(self) -> list[ReplayBuffer]:
        if changes := list(self.changes()):
            log.warning(
                "The replay of %s is not all as the env gave it: %s.", *map(printable, (self.name, "; ".join(changes)))
            )
        run = RunFolder.around(self.checkpoint) or RunFolder(self.checkpoint.parent)
        return [self._open(manifest, run.replay(rank), self.checkpoint) for rank, manifest in enumerate(self.manifests)]

    def changes(self) -> Iterator[str]:
        for field in self.codec.images:
            if not field.is_lossless:
                yield f"{field.key} is the agent's {field.side}x{field.side}x{field.channels} image of bytes"
        yield from (line.partition(";")[0] for line in self.codec.left_out)
        if self.settings["clip_rewards"]:
            yield "each reward is its tanh"
        if (repeat := self.settings["action_repeat"]) > 1:
            yield f"a step is {repeat} frames, with the sum of their rewards"

    def __iter__(self) -> Iterator[Recorded]:
        for rank, buffer in enumerate(self.buffers):
            for env, first, end in (cut for span in buffer.spans() for cut in _cuts(buffer, span)):
                if end - first > 1:
                    rows = {key: value[:, 0] for key, value in buffer.read([(first, env)], end - first).items()}
                    yield Recorded(
                        f"{self.name}, rank {rank}, env {env}, tick {first}", self._episode(rows), "a run's replay"
                    )

    def _open(self, manifest: dict[str, Any], folder: Path, checkpoint: Path) -> ReplayBuffer:
        for entry in entries_of(manifest, checkpoint):
            if damage := entry.damage(folder):
                raise UserError(f"The episodes of {self.name} cannot be read: {damage}. Put that file back.")
        return ReplayBuffer.for_reading(manifest, folder, self.codec.row_layout())

    def _episode(self, rows: Arrays) -> Episode:
        codec, terminations = self.codec, rows["is_terminal"][1:]
        leaves = codec.mask.decode(rows["legal"]) if codec.mask else {}
        for field in codec.fields:
            stored = rows[observation_key(field.key)]
            as_stored = isinstance(field, ImageField) and not field.is_lossless
            leaves[field.place] = stored if as_stored else field.decode(stored)
        truncations = np.zeros_like(terminations)
        truncations[-1] = not terminations[-1]
        numbers = {"rewards": rows["reward"][1:], "terminations": terminations, "truncations": truncations}
        return {"observations": nested(leaves), "actions": codec.actions.decode(rows["action"][1:])} | numbers


def _cuts(buffer: ReplayBuffer, span: Span) -> Iterator[tuple[int, int, int]]:
    """The env, the first tick and the end of each episode, in the order in which they ended."""
    starts, ticks = [span.first] * span.envs, max(1, _ROWS_PER_SCAN // span.envs)
    for scanned in range(span.first, span.end, ticks):
        windows = [(scanned, env) for env in range(span.envs)]
        is_first = buffer.read(windows, min(ticks, span.end - scanned), ["is_first"])["is_first"]
        for tick, env in np.argwhere(is_first).tolist():
            yield env, starts[env], scanned + tick
            starts[env] = scanned + tick
    yield from ((env, first, span.end) for env, first in enumerate(starts))


def _spaces(codec: Codec) -> Spaces:
    """A codec does not keep the bounds of vectors."""
    leaves: dict[Place, Any] = {f.place: spaces.MultiBinary(f.given_shape) for f in codec.mask_fields}
    leaves |= {field.place: field.space() for field in codec.fields}
    actions = {place: part.space() for place, part in zip(codec.actions.places, codec.actions.parts, strict=True)}
    return Spaces(as_space(nested(leaves)), as_space(nested(actions)))
