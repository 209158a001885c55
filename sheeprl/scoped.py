"""Context managers that change the process for one block, so that a caller gets its own state back.

Three changes outlast a run, as the libraries offer no way back: glibc's malloc thresholds, the rendering backends of
a machine without a display, and the presets' resolvers in OmegaConf.
"""

import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

# A run sets the process's output, loggers, signal handlers and torch settings, so runs in threads take turns.
one_run_at_a_time = threading.RLock()
# Held while the global random generators are seeded for one purpose, as `sheeprl.load` may be called beside a run.
global_generators = threading.RLock()


@contextmanager
def attribute(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the block, and undo any others that it sets."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def working_folder_importable(first: bool = False) -> Iterator[None]:
    """Put the working folder on `sys.path`, as `python script.py` would and a console script does not.

    By default it comes last, so that a stray file there cannot stand in for a library.
    """
    folder = str(Path.cwd())
    if folder in sys.path and not first:
        yield
        return
    sys.path.insert(0 if first else len(sys.path), folder)
    try:
        yield
    finally:
        with suppress(ValueError):
            sys.path.remove(folder)


@contextmanager
def log_level(name: str, level: int) -> Iterator[None]:
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)


@contextmanager
def output_may_close() -> Iterator[None]:
    """What is printed after a pipe or a terminal has closed is dropped, and raises nothing."""
    streams: list[Any] = [stream and _MayClose(stream) for stream in (sys.stdout, sys.stderr)]
    with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
        try:
            yield
        finally:
            for stream in filter(None, streams):
                stream.flush()


class _MayClose:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        with self._dropped_if_closed():
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._dropped_if_closed():
            self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    @contextmanager
    def _dropped_if_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            # Python flushes once more at exit, and would turn that failure into exit code 120.
            with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())
