"""The caller's function, which sees each log and can stop the run."""

from collections.abc import Callable

import numpy as np

OnLog = Callable[[int, dict[str, float]], object]


class AskedToStop(Exception):
    """By the callback. It is never raised: the run saves and returns."""


class Callback:
    """An exception from the function is held until the run is saved."""

    def __init__(self, function: OnLog | None) -> None:
        self.function = function
        self.stop: AskedToStop | None = None
        self.error: Exception | None = None

    def __call__(self, policy_step: int, values: dict[str, float]) -> None:
        try:
            answer = self.function(policy_step, dict(values)) if self.function and values else None
        except Exception as error:
            answer, self.error = False, error
        if answer is False or answer is np.False_:
            self.stop = AskedToStop()
