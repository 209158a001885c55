"""Where an env runs, by `env.sync_env`: in this process, in its own, or wherever suits its speed."""

import functools
import time
from contextlib import closing, suppress
from typing import Any

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.envs.codec import Codec
from sheeprl.envs.stepper import Outcome, Stepper
from sheeprl.envs.workers import Deadline, EnvFailure, InOwnProcess, InThisProcess, StepperKind, Worker
from sheeprl.errors import UserError

_TIMED_STEPS, _SLOW_SECONDS = 3, 0.002  # an env whose first steps each take this long gains from a process


def start_worker(
    config: Config, deadline: Deadline, number: int = 0, kind: StepperKind = Stepper, may_move: bool = False
) -> Worker:
    """`number` is the env's place among those of all ranks. `may_move` lets a slow one leave the process."""
    if config.env.sync_env == "auto":
        return AutoWorker(config, deadline, number, kind, may_move)
    return (InThisProcess if config.env.sync_env else InOwnProcess)(config, deadline, number, kind)


def codec_of_env(config: Config, deadline: Deadline) -> Codec:
    """Build one env to learn its codec, and close it again."""
    with closing(start_worker(config, deadline)) as env:
        return env.receive()


class AutoWorker(Worker):
    """Starts in this process. It moves to its own if it cannot be built here, or if its first steps are slow.

    A slow env moves only if a copy in that process, sent the same calls, gives the same results.
    """

    def __init__(self, config: Config, deadline: Deadline, number: int, kind: StepperKind, may_move: bool) -> None:
        super().__init__(config, deadline)
        self.worker: Worker = InThisProcess(config, deadline, number, kind)
        self.start_copy = functools.partial(InOwnProcess, config, deadline, number, kind)
        self.copy: Worker | None = None
        self.calls: list[tuple[tuple[Any, ...], Any]] | None = [] if may_move else None  # until it is decided

    def send(self, method: str, *args: Any) -> None:
        super().send(method, *args)
        self.worker.send(method, *args)

    def receive(self) -> Any:
        if self.copy:
            self._move(self.copy)
        if self.request[0] == "build":
            return self._build()
        started, reply = time.perf_counter(), self.worker.receive()
        if self.calls is not None:
            self.calls.append((self.request, reply))
            self._decide(self.calls, time.perf_counter() - started)
        return reply

    def hang_up(self) -> None:
        self.worker.hang_up()

    def close(self, grace_seconds: float = 5.0) -> None:
        for worker in filter(None, (self.copy, self.worker)):
            worker.close(grace_seconds)

    def _build(self) -> Codec:
        try:
            return self.worker.receive()
        except (EnvFailure, UserError) as error:  # it may allow only one instance in a process
            if self.deadline.is_set:
                raise
            try:
                self.worker, self.calls, self.in_own_process = self.start_copy(), None, True
                return self.worker.receive()
            except (EnvFailure, UserError):
                raise error from None

    def _decide(self, calls: list[tuple[tuple[Any, ...], Any]], seconds: float) -> None:
        writes_a_video = self.request[0] == "reset" and any(self.request[3:])
        if writes_a_video or (self.request[0] == "step" and seconds < _SLOW_SECONDS):
            self.calls = None
        elif sum(request[0] == "step" for request, _ in calls) == _TIMED_STEPS:
            try:
                self.copy = self.start_copy()  # it is built while the other envs step
            except UserError:
                self.calls = None

    def _move(self, copy: Worker) -> None:
        with suppress(EnvFailure, UserError):
            copy.receive()
            if all(_is_same(copy.call(*request), reply) for request, reply in self.calls or []):
                self.worker, self.copy, self.in_own_process = copy, self.worker, True
                copy.send(*self.request)
        assert self.copy is not None
        self.copy.close()
        self.copy = self.calls = None


def _is_same(a: Any, b: Any) -> bool:
    if not isinstance(a, Outcome):
        return True
    return a[1:4] == b[1:4] and all(np.array_equal(x, b.observation[key]) for key, x in a.observation.items())
