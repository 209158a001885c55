"""Failures of the machine, in words that say what to do."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from sheeprl.errors import RunError, UserError
from sheeprl.runs.folder import RunFolder

_NO_ROOM = {errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC)}


@contextmanager
def explained(folder: Callable[[], RunFolder | None]) -> Iterator[None]:
    """`folder` gives the run's, once it has one."""
    try:
        yield
    except (UserError, RunError):
        raise
    except Exception as error:
        for cause in _chain(error):
            if message := _explain(cause, folder()):
                raise RunError(message) from error
        raise


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Torch reports a failed write as an error of its own."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _explain(error: BaseException, folder: RunFolder | None) -> str | None:
    saved = folder.checkpoints() if folder else []
    go_on = (
        f"resume from the run's folder, where {saved[-1].name} is intact"
        if saved
        else "start again, as it had no checkpoint yet"
    )
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return (
            f"The disk is full ({error.strerror}), so the run stops. Free some space, or lower buffer.size or "
            f"checkpoint.keep_last, and {go_on}."
        )
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
        return (
            f"Out of {'GPU memory' if isinstance(error, torch.OutOfMemoryError) else 'memory'}. Lower the precision "
            "(fabric.precision=bf16-mixed), algo.per_rank_batch_size, algo.per_rank_sequence_length, or the model size "
            "(algo=dreamer_v3_XS). With buffer.memmap=False the replay takes RAM too."
        )
    if isinstance(error, torch.distributed.DistError) or "gloo/transport" in str(error):
        return f"Another rank has died or cannot be reached, so the run stops. Find out why, and {go_on}."
    return None
