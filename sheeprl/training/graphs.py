"""Running an update faster: replayed as one graph of kernels, or with its steps compiled."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config.algo import AlgoConfig, Compile
from sheeprl.errors import UserError
from sheeprl.nn import torch_internals
from sheeprl.nn.device import Device, Tensors
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.shortcuts import switch
from sheeprl.nn.shortcuts.recording import record

log = logging.getLogger(__name__)

Capture = Callable[[Callable[[], Tensors]], Callable[[], Tensors]]
_WARM_UPS = 3
_TOLERANCE = 0.05  # of the update's own size, where CUDA's kernels sum in no fixed order
_SAMPLED = 4096  # numbers of each tensor, for the check
_MOST_CPU_PARAMETERS = 5_000_000  # beyond this a CPU gains nothing, and the check takes seconds and much memory


def use_graph(agent: DreamerAgent, config: AlgoConfig, device: Device, ranks: Ranks, spare_core: bool) -> bool:
    """Wherever it can pay. A graph is missed aloud if `algo.compile.mode` asks for it, or a plug-in costs a GPU one.

    Return whether a helper thread takes the spare core.
    """
    asked = config.compile.enabled and config.compile.mode in ("reduce-overhead", "max-autotune")
    can_record = torch_internals.CAN_RECORD and switch.is_on("recording") and not config.compile.enabled
    small = can_record and agent.parameter_count <= _MOST_CPU_PARAMETERS
    if not (asked or config.capture_graph):
        return False
    try:
        if ranks.count > 1 or not (device.is_cuda or small):
            raise UserError("that takes a single CUDA device")
        if not all(plugin.recordable for plugin in agent.networks.plugins):
            asked |= device.is_cuda  # where a graph is worth several times the speed
            raise UserError("a plug-in has not set recordable = True")
        if not all(step.skips_on_device for step in agent.optimizers.steps.values()):
            raise UserError("the optimizer asks the host whether to step")
        exact = not device.is_cuda or torch.are_deterministic_algorithms_enabled()
        capture = capture_on_cuda if device.is_cuda else partial(record, with_helper=spare_core)
        agent.update_step = GraphedUpdate(agent.update, agent.changing_tensors(), capture, 0 if exact else _TOLERANCE)
    except UserError as reason:
        log.log(logging.WARNING if asked else logging.DEBUG, "The update is not replayed as a graph: %s.", reason)
        return False
    return spare_core and not device.is_cuda


def capture_on_cuda(update: Callable[[], Tensors]) -> Callable[[], Tensors]:
    own, side, graph = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(own)
    _release_memory()  # another stream cannot reuse the blocks of the updates so far
    try:
        with torch.cuda.stream(side):
            for _ in range(_WARM_UPS):
                update()
        _release_memory()  # garbage that is collected during a capture invalidates it
        with torch.cuda.graph(graph, stream=side):
            outputs = update()
    finally:
        torch.cuda.set_stream(own)  # a capture that is invalidated leaves its own stream current
        own.wait_stream(side)

    def replay() -> Tensors:
        graph.replay()
        return dict(zip(outputs, torch.stack(list(outputs.values())).unbind(), strict=True))  # the next overwrites them

    return replay


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


class GraphedUpdate:
    """Stands in for `update`, which draws no random numbers and changes nothing but `state`.

    Updates are ordinary until one after the first has moved the weights. The graph is then captured on the first one's
    inputs, and must repeat that later update: so a replay that reads stale inputs, or moves nothing, is found out.
    """

    def __init__(self, update: Callable[..., Tensors], state: list[Tensor], capture: Capture, tolerance: float) -> None:
        self.update, self.state, self.capture, self.tolerance = update, state, capture, tolerance
        self.inputs: list[Tensors] = []
        self.next_call: Callable[..., Tensors] = self._first

    def __call__(self, *inputs: Tensors) -> Tensors:
        return self.next_call(*inputs)

    def _first(self, *inputs: Tensors) -> Tensors:
        self.inputs = [{key: value.clone() for key, value in tensors.items()} for tensors in inputs]
        self.next_call = self._update_and_capture
        return self.update(*inputs)

    def _update_and_capture(self, *inputs: Tensors) -> Tensors:
        saved, before = [tensor.detach().to("cpu", copy=True) for tensor in self.state], self._sample()
        outputs, after = self.update(*inputs), self._sample()
        if not self._distances(before, after)[0]:
            return outputs
        try:
            replay = partial(self._replay, self.capture(lambda: self.update(*self.inputs)))
            self._restore(saved)
            if not self._agrees(replay(*inputs), outputs, before, after):
                raise RuntimeError("its replay differs from an ordinary update")
            self.next_call = replay
            return outputs
        except RuntimeError as error:
            reason = str(error.__context__ or error)  # torch reports a broken capture only as it ends it
        # Only here has the traceback let go of the failed capture's tensors.
        log.warning("The update is not replayed as a graph: %s.", reason.strip().partition("\n")[0])
        self.next_call = replay = self.update  # type: ignore[assignment]
        self._restore(saved)
        _release_memory()
        return self.update(*inputs)

    def _replay(self, graph: Callable[[], Tensors], *inputs: Tensors) -> Tensors:
        for fixed, given in zip(self.inputs, inputs, strict=True):
            for key, value in given.items():
                fixed[key].copy_(value)
        return graph()

    def _agrees(self, replayed: Tensors, outputs: Tensors, before: list[Tensor], after: list[Tensor]) -> bool:
        missed, moved = self._distances(self._sample(), after), self._distances(before, after)
        close = (
            torch.isclose(replayed[tag], x, self.tolerance, self.tolerance / 50, True) for tag, x in outputs.items()
        )
        return all(close) and bool((missed <= self.tolerance * moved).all())

    def _distances(self, a: list[Tensor], b: list[Tensor]) -> Tensor:
        """Over the weights, the moments and the counters, each apart, as one kind would swamp another."""
        squares = torch.zeros(3, dtype=torch.float64)
        for own, x, y in zip(self.state, a, b, strict=True):
            squares[0 if isinstance(own, nn.Parameter) else 1 if own.ndim else 2] += (x - y).square().sum()
        return squares.sqrt()

    def _sample(self) -> list[Tensor]:
        """Numbers from all over each tensor. A second whole copy of the state would raise the run's peak memory."""
        flat = (tensor.detach().flatten() for tensor in self.state)
        sampled = (x[:: len(x) // _SAMPLED | 1].to("cpu", torch.float64) for x in flat)
        return [x.masked_fill(x.isposinf(), 0) for x in sampled]  # a bound is infinite until its value has been seen

    def _restore(self, values: list[Tensor]) -> None:
        for tensor, value in zip(self.state, values, strict=True):
            tensor.detach().copy_(value)
            tensor.grad = None  # an update may have been cut short


@contextmanager
def compile_agent(agent: DreamerAgent, config: Compile) -> Iterator[None]:
    """Its steps are compiled when they are first called, which must be within the block."""
    torch.compiler.reset()  # an earlier run's variants would count against the limit on recompiles
    # Inductor's own CUDA graphs would be one per step function. Ours is one for the whole update.
    agent.compile(_Compiler("max-autotune-no-cudagraphs" if "max-autotune" in str(config.mode) else "default"))
    with torch_internals.compiled_buffers_kept():  # the actor's and critic's losses share one graph
        yield


class _Compiler:
    def __init__(self, mode: str) -> None:
        self.mode = mode
        self.works, self.failure = True, torch_internals.find("_dynamo.exc.TorchDynamoException") or RuntimeError

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = torch.compile(function, fullgraph=True, dynamic=False, mode=self.mode)

        def call(*args: Any) -> Any:
            if self.works:
                try:
                    return compiled(*args)
                except self.failure as error:
                    self.works = False
                    reason = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
                    log.warning("Compiling failed, so the run goes on eagerly: %s", reason)
            return function(*args)

        return call
