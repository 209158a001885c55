"""The caller's function, which sees each log and can stop the run."""

from collections.abc import Callable

import numpy as np

OnLog = Callable[[int, dict[str, float]], object]


class AskedToStop(Exception):
    """By the callback, or by an error that is held until the run is saved. It is never raised."""


class Callback:
    def __init__(self, function: OnLog | None) -> None:
        self.function = function
        self.stop: AskedToStop | None = None
        self.error: BaseException | None = None

    def __call__(self, policy_step: int, values: dict[str, float]) -> None:
        answer = self.function(policy_step, dict(values)) if self.function and values else None
        if answer is False or answer is np.False_:
            self.stop = AskedToStop()
