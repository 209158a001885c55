"""`torch.compile` for an agent's step functions, with eager execution to fall back on."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch._functorch.config
from torch._dynamo.exc import TorchDynamoException

from sheeprl.algos import Agent
from sheeprl.config.algo import Compile

log = logging.getLogger(__name__)


@contextmanager
def compile_agent(agent: Agent, config: Compile) -> Iterator[None]:
    """Its steps are compiled when they are first called, which must be within the block."""
    torch.compiler.reset()  # an earlier run's variants would count against the limit on recompiles
    # Inductor's own CUDA graphs would be one per step function. Ours is one for the whole update.
    agent.compile(_Compiler("max-autotune-no-cudagraphs" if "max-autotune" in str(config.mode) else "default"))
    with torch._functorch.config.patch(donated_buffer=False):  # the actor's and critic's losses share one graph
        yield


class _Compiler:
    def __init__(self, mode: str) -> None:
        self.mode = mode
        self.works = True

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = torch.compile(function, fullgraph=True, dynamic=False, mode=self.mode)

        def call(*args: Any) -> Any:
            if self.works:
                try:
                    return compiled(*args)
                except TorchDynamoException as error:
                    self.works = False
                    reason = str(error).strip().splitlines()[0]
                    log.warning(
                        "Compiling (which needs a C++ compiler or triton) failed, so the run goes on eagerly: %s",
                        reason,
                    )
            return function(*args)

        return call
