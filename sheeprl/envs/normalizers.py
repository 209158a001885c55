"""The running statistics of Gymnasium's `NormalizeObservation`, which a checkpoint holds beside the weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sheeprl.envs.wrappers import layers

Normalizers = tuple[dict[str, Any], ...]  # for each such wrapper, from the outside in


def state_of(env: Any) -> Normalizers:
    found = (layer.obs_rms for layer in _normalizers(env))
    return tuple({"mean": rms.mean.copy(), "var": rms.var.copy(), "count": float(rms.count)} for rms in found)


def restore(env: Any, saved: Sequence[dict[str, Any]], frozen: bool = False) -> None:
    for layer, state in zip(_normalizers(env), saved, strict=False):
        rms = layer.obs_rms
        rms.mean, rms.var, rms.count = np.asarray(state["mean"]), np.asarray(state["var"]), state["count"]
        layer.update_running_mean &= not frozen


def _normalizers(env: Any) -> list[Any]:
    return [layer for layer in layers(env) if "obs_rms" in getattr(layer, "__dict__", ())]
