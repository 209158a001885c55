"""A `Stepper` in this process or in one of its own, behind the same three calls: send, receive, close."""

import faulthandler
import functools
import logging
import multiprocessing
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym

from sheeprl import processes
from sheeprl.config.schema import Config
from sheeprl.config.targets import locate
from sheeprl.envs.codec.fields import NotFinite
from sheeprl.envs.pool.patience import Patience, TimeIsUp
from sheeprl.envs.pool.stepper import Stepper
from sheeprl.errors import RunError, UserError

_MIN_SECONDS_TO_BUILD = 600


class EnvFailure(RunError):
    """An env raised, died, hung or gave a bad number. `details` holds its traceback, if there is one."""

    def __init__(self, summary: str, details: str = "") -> None:
        super().__init__(summary, details)
        self.summary, self.details = summary, details

    def __str__(self) -> str:
        return f"{self.details}The env failed: {self.summary}."


class _Host:
    """Runs calls on a Stepper. The first call is `build`, which returns the codec."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.stepper: Stepper | None = None

    def call(self, method: str, *args: Any) -> Any:
        try:
            if method == "build":
                self.stepper = Stepper(self.config)
                return self.stepper.codec
            return getattr(self.stepper, method)(*args)
        except (UserError, EnvFailure):
            raise
        except NotFinite as error:
            raise EnvFailure(str(error)) from None
        except (Exception, SystemExit) as error:
            raise EnvFailure(f"it raised {error!r}", traceback.format_exc()) from None

    def close(self) -> None:
        stepper, self.stepper = self.stepper, None
        with suppress(Exception, SystemExit):  # an env that has failed may well fail to close
            if stepper:
                stepper.close()


class Worker:
    """Starts building its env at once. The first `receive` gives the codec."""

    def __init__(self, config: Config, patience: Patience) -> None:
        self.step_timeout, self.patience = config.env.step_timeout, patience
        self.request: tuple[Any, ...] = ("build",)

    def send(self, method: str, *args: Any) -> None:
        self.request = (method, *args)

    def receive(self) -> Any:
        try:
            return self._reply()
        except TimeIsUp:
            if self.patience.has_run_out:
                raise EnvFailure("it had not answered when the run had to stop") from None
            raise EnvFailure(f"it did not answer within env.step_timeout={self.timeout:g} seconds") from None

    def call(self, method: str, *args: Any) -> Any:
        self.send(method, *args)
        return self.receive()

    def hang_up(self) -> None:
        """Let it start closing."""

    def close(self, grace_seconds: float = 5.0) -> None:
        raise NotImplementedError

    @property
    def timeout(self) -> float | None:
        building = self.request[0] == "build"
        return self.step_timeout and max(self.step_timeout, _MIN_SECONDS_TO_BUILD * building)

    def _reply(self) -> Any:
        raise NotImplementedError


def start_worker(config: Config, patience: Patience) -> Worker:
    return _InThisProcess(config, patience) if config.env.sync_env else _InOwnProcess(config, patience)


class _InThisProcess(Worker):
    def __init__(self, config: Config, patience: Patience) -> None:
        super().__init__(config, patience)
        self.host = _Host(config)

    def close(self, grace_seconds: float = 5.0) -> None:
        with suppress(TimeIsUp), self.patience.alarm(self.timeout):
            self.host.close()

    def _reply(self) -> Any:
        with self.patience.alarm(self.timeout):
            return self.host.call(*self.request)


class _InOwnProcess(Worker):
    def __init__(self, config: Config, patience: Patience) -> None:
        super().__init__(config, patience)
        self.connection, theirs = multiprocessing.Pipe()
        serve = functools.partial(_serve, config.to_tree(), defined_by_caller(config))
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
                self.patience.wait_for(self.connection, self.timeout)
                reply = self.connection.recv()
            except (EOFError, OSError):
                self.process.join(1)
                raise EnvFailure(f"its process died with exit code {self.process.exitcode}") from None
            if isinstance(reply, Exception):
                raise reply
            if not isinstance(reply, logging.LogRecord):
                return reply
            logging.getLogger(reply.name).handle(reply)


def defined_by_caller(config: Config) -> Callable[[], None]:
    """A function that repeats, in a fresh process, what the caller's script or notebook did to define the env."""
    spec = gym.registry.get(config.env.id)
    paths = [config.env.wrapper["_target_"], str(spec and spec.entry_point).replace(":", ".")]
    objects = {path.split(".")[1]: locate(path, "env") for path in paths if path.startswith("__main__.")}

    def define() -> None:
        import __main__

        vars(__main__).update(objects)
        if spec:
            gym.registry.setdefault(spec.id, spec)
            warnings.filterwarnings("ignore", ".*Overriding environment")  # its own module may yet register it

    return define


def _serve(tree: dict[str, Any], define_env: Callable[[], None], connection: Connection) -> None:
    class ToParent(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            record.msg, record.args = record.getMessage(), None
            connection.send(record)

    faulthandler.enable()  # a crash in native code still leaves a traceback
    logging.getLogger("sheeprl").addHandler(ToParent())
    define_env()
    host = _Host(Config.model_validate(tree))
    with suppress(EOFError, OSError):
        while True:
            request = connection.recv()
            try:
                reply = host.call(*request)
            except (UserError, EnvFailure) as error:
                reply = error
            connection.send(reply)
    host.close()
