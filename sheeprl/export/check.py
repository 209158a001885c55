"""Whether an exported file acts as the policy does."""

from typing import Any

import numpy as np
import torch

from sheeprl.envs.codec.fields import Field, ImageField, VectorField
from sheeprl.envs.codec.spaces import at, nested
from sheeprl.errors import RunError
from sheeprl.export import ports
from sheeprl.export.formats import Run
from sheeprl.export.step import ActingStep
from sheeprl.policy import Player

_BATCHES, _STEPS = (1, 5), 8
_MOST_MISSES = 2  # rounding can tip a draw between two classes that are as good as tied


def compare(run: Run, step: ActingStep, player: Player) -> int:
    """On random observations, each step from the player's own state. Return how many were compared."""
    rng, codec, misses = np.random.default_rng(0), player.codec, 0
    for envs in _BATCHES:
        player.reset()
        state = np.zeros((envs, step.state_size), np.float32)
        for tick in range(_STEPS):
            parts = zip(ports.raw_fields(codec), step.inputs, strict=False)
            raw = {port.place: _random(field, envs, rng).astype(port.dtype) for field, port in parts}
            reset = (rng.random(envs) < 0.2) | (tick == 0)
            given = run([*raw.values(), state, reset])
            action = player.act(codec.encode(nested(raw), (envs,)), reset, greedy=True)
            state = np.hstack([torch.cat([*player.memory.values()], 1).numpy(), action])
            decoded = codec.actions.decode(action)
            wanted = [*(at(decoded, port.place) for port in step.outputs[:-1]), state]
            misses += int(np.any([_differs(a, b) for a, b in zip(given, wanted, strict=True)], axis=0).sum())
    if misses > _MOST_MISSES:
        raise RunError(
            f"The exported file differs from the policy in {misses} of {sum(_BATCHES) * _STEPS} steps, so it is not "
            "kept. Try the other format, or the versions in constraints.txt."
        )
    return sum(_BATCHES) * _STEPS


def _differs(given: np.ndarray, wanted: np.ndarray) -> Any:
    """For each env."""
    if (given.shape, given.dtype) != (wanted.shape, wanted.dtype):
        return np.ones(len(wanted), bool)
    tolerance = 1e-3 * max(1.0, float(np.abs(wanted).max())) if wanted.dtype.kind == "f" else 0
    return ~np.isclose(given, wanted, rtol=0, atol=tolerance).reshape(len(wanted), -1).all(1)


def _random(field: Field, envs: int, rng: np.random.Generator) -> np.ndarray:
    shape = (envs, *field.given_shape)
    if isinstance(field, ImageField):
        return rng.uniform(field.black, field.white, shape)
    if isinstance(field, VectorField) and field.counts:
        return (field.starts + rng.integers(field.counts, size=(envs, len(field.counts)))).reshape(shape)
    return rng.normal(size=shape) * (rng.random(shape) < 0.6)  # the zeros are for masks
