"""The objects that Fabric calls at a run's hooks: those of `fabric.callbacks`, and the Python `callback=`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.config.targets import instantiate
from sheeprl.errors import UserError

OnLog = Callable[[int, dict[str, float]], object]
HOOKS = ("on_train_start", "on_log", "on_evaluation", "on_checkpoint", "on_train_end")


class FunctionCallback:
    """Calls a function at each log. The function stops the run by returning False."""

    def __init__(self, function: OnLog | None) -> None:
        self.function, self.asked_to_stop = function, False

    def on_log(self, step: int, metrics: dict[str, float]) -> None:
        answer = self.function(step, dict(metrics)) if self.function else None
        self.asked_to_stop |= answer is False or answer is np.False_


def build_callbacks(config: Config) -> list[Any]:
    callbacks = [instantiate(tree, f"fabric.callbacks.{n}") for n, tree in enumerate(config.fabric.callbacks)]
    for callback in callbacks:
        if not any(hasattr(callback, hook) for hook in HOOKS):
            raise UserError(f"{type(callback).__name__} in fabric.callbacks has none of the hooks {', '.join(HOOKS)}.")
    return callbacks
