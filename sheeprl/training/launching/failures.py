"""Failures of the machine, in words that say what to do."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sheeprl.errors import RunError, UserError

_NO_ROOM = {errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC)}


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (UserError, RunError):
        raise
    except Exception as error:
        for cause in _chain(error):
            if message := _explain(cause):
                raise RunError(message) from error
        raise


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Torch reports a failed write as an error of its own."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _explain(error: BaseException) -> str | None:
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return (
            f"The disk is full ({error.strerror}), so the run stops. The checkpoints written so far are intact. "
            "Free some space, or lower buffer.size or checkpoint.keep_last, and resume from the run's folder."
        )
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
        return (
            f"Out of {'GPU memory' if isinstance(error, torch.OutOfMemoryError) else 'memory'}. Lower the precision "
            "(fabric.precision=bf16-mixed), algo.per_rank_batch_size, algo.per_rank_sequence_length, or the model size "
            "(algo=dreamer_v3_XS). With buffer.memmap=False the replay takes RAM too."
        )
    if isinstance(error, torch.distributed.DistError) or "gloo/transport" in str(error):
        return "Another rank has died or cannot be reached, so the run stops. Resume from the run's folder."
    return None
