"""Running an env in this process or in a worker process, with a timeout, behind the calls send, receive and close."""

import faulthandler
import functools
import logging
import math
import multiprocessing
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection
from typing import Any

from sheeprl import processes
from sheeprl.config.schema import Config
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import NotFinite
from sheeprl.envs.process_state import ProcessState, defined_by_caller, seed_global_generators, settings_kept
from sheeprl.errors import RunError, UserError
from sheeprl.seeds import derive_seed

_POLL_SECONDS = 0.5
_LEAST_SECONDS = 0.5  # so that a healthy env still answers after another has used up the time
StepperKind = Callable[[Config, int], Any]
_MIN_SECONDS_TO_BUILD = 600


class EnvTimeout(BaseException):
    """An env did not answer in time. It is no Exception, which the env's own retry loop would catch."""


class Deadline:
    """The time after which a stopping run no longer waits for its envs. It also enforces `env.step_timeout`."""

    def __init__(self) -> None:
        self.until = math.inf
        self._alarm_at: float | None = None

    @property
    def is_set(self) -> bool:
        return self.until < math.inf

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self.until

    def set_in(self, seconds: float) -> None:
        """Called from a signal handler. It also shortens a wait that is under way."""
        self.until = min(self.until, time.monotonic() + seconds)
        if self._alarm_at is not None:
            self._set_alarm(self._alarm_at)

    def wait_for(self, connection: Connection, timeout: float | None, is_alive: Callable[[], bool]) -> None:
        """Wait for a reply. The pipe of a dead worker stays open if a child of that worker holds it too."""
        end = time.monotonic() + (timeout or math.inf)
        while not connection.poll(min(_POLL_SECONDS, timeout or math.inf)):
            if not is_alive() and not connection.poll():
                raise EOFError
            if time.monotonic() >= min(end, self.until):
                raise EnvTimeout

    @contextmanager
    def alarm(self, timeout: float | None) -> Iterator[None]:
        """Interrupt an env in this process with a signal, which works only on POSIX and in the main thread."""
        if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
            yield
            return
        handler, timer = signal.signal(signal.SIGALRM, _ring), signal.getitimer(signal.ITIMER_REAL)
        try:
            self._set_alarm(time.monotonic() + (timeout or math.inf))
            yield
        finally:
            self._alarm_at = None
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)

    def _set_alarm(self, at: float) -> None:
        self._alarm_at, now = at, time.monotonic()
        seconds = min(at - now, max(self.until - now, _LEAST_SECONDS))
        if seconds < math.inf:
            signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))


def _ring(*_: object) -> None:
    raise EnvTimeout


class EnvFailure(RunError):
    """An env raised, died, hung or gave a bad number. `details` holds its traceback, if there is one."""

    def __init__(self, summary: str, details: str = "") -> None:
        super().__init__(summary, details)
        self.summary, self.details = summary, details

    def __str__(self) -> str:
        return f"{self.details}The env failed: {self.summary}."


class _Host:
    """Runs calls on a Stepper. The first call is `build`, which returns the codec."""

    def __init__(self, config: Config, number: int, kind: StepperKind) -> None:
        self.config, self.number, self.kind = config, number, kind
        self.stepper: Any = None
        self.process_state = ProcessState()

    def call(self, method: str, *args: Any) -> Any:
        try:
            with self.process_state, nullcontext() if method == "step" else settings_kept():
                return self._build() if method == "build" else getattr(self.stepper, method)(*args)
        except (UserError, EnvFailure):
            raise
        except NotFinite as error:
            raise EnvFailure(str(error)) from None
        except (Exception, SystemExit) as error:
            raise EnvFailure(f"it raised {error!r}", traceback.format_exc()) from None

    def close(self) -> None:
        stepper, self.stepper = self.stepper, None
        with suppress(Exception, SystemExit), self.process_state:  # an env that has failed may well fail to close
            if stepper:
                stepper.close()

    def _build(self) -> Codec:
        seed_global_generators(derive_seed(self.config.seed, "build", self.number))
        self.stepper = self.kind(self.config, self.number)
        return self.stepper.codec


class Worker:
    """A handle on one env, which it starts to build at once. The first `receive` gives the codec."""

    in_own_process = False

    def __init__(self, config: Config, deadline: Deadline) -> None:
        self.step_timeout, self.deadline = config.env.step_timeout, deadline
        self.request: tuple[Any, ...] = ("build",)

    def send(self, method: str, *args: Any) -> None:
        self.request = (method, *args)

    def receive(self) -> Any:
        try:
            return self._reply()
        except EnvTimeout:
            if self.deadline.has_passed:
                raise EnvFailure("it had not answered when the run had to stop") from None
            raise EnvFailure(f"it did not answer within env.step_timeout={self.timeout:g} seconds") from None

    def call(self, method: str, *args: Any) -> Any:
        self.send(method, *args)
        return self.receive()

    def hang_up(self) -> None:
        """Tell the env to close, without waiting for it."""

    def close(self, grace_seconds: float = 5.0) -> None:
        raise NotImplementedError

    @property
    def timeout(self) -> float | None:
        building = self.request[0] == "build"
        return self.step_timeout and max(self.step_timeout, _MIN_SECONDS_TO_BUILD * building)

    def _reply(self) -> Any:
        raise NotImplementedError


class InThisProcess(Worker):
    def __init__(self, config: Config, deadline: Deadline, number: int, kind: StepperKind) -> None:
        super().__init__(config, deadline)
        self.host = _Host(config, number, kind)

    def close(self, grace_seconds: float = 5.0) -> None:
        with suppress(EnvTimeout), self.deadline.alarm(self.timeout):
            self.host.close()

    def _reply(self) -> Any:
        with self.deadline.alarm(self.timeout):
            return self.host.call(*self.request)


class InOwnProcess(Worker):
    in_own_process = True

    def __init__(self, config: Config, deadline: Deadline, number: int, kind: StepperKind) -> None:
        super().__init__(config, deadline)
        self.connection, theirs = multiprocessing.Pipe()
        serve = functools.partial(_serve, config, number, kind, defined_by_caller(config))
        self.process = processes.spawn(serve, theirs)
        theirs.close()
        self.send("build")

    def send(self, method: str, *args: Any) -> None:
        super().send(method, *args)
        with suppress(OSError):  # `receive` reports the dead worker
            self.connection.send(self.request)

    def hang_up(self) -> None:
        self.connection.close()

    def close(self, grace_seconds: float = 5.0) -> None:
        self.hang_up()
        processes.end(self.process, grace_seconds)

    def _reply(self) -> Any:
        while True:
            try:
                self.deadline.wait_for(self.connection, self.timeout, self.process.is_alive)
                reply = self.connection.recv()
            except (EOFError, OSError):
                self.process.join(1)
                raise EnvFailure(f"its process died with exit code {self.process.exitcode}") from None
            if isinstance(reply, Exception):
                raise reply
            if not isinstance(reply, logging.LogRecord):
                return reply
            logging.getLogger(reply.name).handle(reply)


def _serve(
    config: Config, number: int, kind: StepperKind, define_env: Callable[[], None], connection: Connection
) -> None:
    class ToParent(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            record.msg, record.args = record.getMessage(), None
            connection.send(record)

    faulthandler.enable()  # a crash in native code still leaves a traceback
    logging.getLogger("sheeprl").addHandler(ToParent())
    define_env()
    host = _Host(config, number, kind)
    with suppress(EOFError, OSError):
        while True:
            request = connection.recv()
            try:
                reply = host.call(*request)
            except (UserError, EnvFailure) as error:
                reply = error
            connection.send(reply)
    host.close()
