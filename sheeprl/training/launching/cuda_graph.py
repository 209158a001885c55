"""Replaying a whole update as one CUDA graph, which removes the cost of launching its thousands of kernels."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sheeprl.nn.device import Tensors

log = logging.getLogger(__name__)

Capture = Callable[[Callable[[], Tensors]], tuple[Callable[[], None], Tensors]]

_WARM_UPS = 3
_TOLERANCE = 0.05  # of the update's own size; some CUDA kernels sum in no fixed order


def capture_on_cuda(update: Callable[[], Tensors]) -> tuple[Callable[[], None], Tensors]:
    """The function that replays the update, and the tensors that each replay overwrites."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UPS):
            update()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        outputs = update()
    return graph.replay, outputs


class GraphedUpdate:
    """Stands in for `update`, which draws no random numbers and changes nothing but `state`.

    The first call captures the graph, checks one replay against an ordinary update, and undoes all of that.
    """

    def __init__(self, update: Callable[..., Tensors], state: list[Tensor], capture: Capture = capture_on_cuda) -> None:
        self.update, self.state, self.capture = update, [tensor.detach() for tensor in state], capture
        self.parameters = state
        self.inputs: list[Tensors] = []
        self.replay: Callable[[], None] | None = None

    def __call__(self, *inputs: Tensors) -> Tensors:
        if not self.inputs:
            self.inputs = [{key: value.clone() for key, value in tensors.items()} for tensors in inputs]
            self._try_to_capture()
        if self.replay is None:
            return self.update(*inputs)
        for fixed, given in zip(self.inputs, inputs, strict=True):
            for key, value in given.items():
                fixed[key].copy_(value)
        self.replay()
        return dict(zip(self.outputs, torch.stack(list(self.outputs.values())).unbind(), strict=True))

    def _try_to_capture(self) -> None:
        before = [tensor.clone() for tensor in self.state]
        try:
            expected_outputs = self.update(*self.inputs)
            expected = [tensor.clone() for tensor in self.state]
            replay, self.outputs = self.capture(lambda: self.update(*self.inputs))
            self._restore(before)
            replay()
            close = [
                torch.isclose(self.outputs[k], x, _TOLERANCE, 1e-3, equal_nan=True) for k, x in expected_outputs.items()
            ]
            if not (all(close) and _distance(self.state, expected) <= _TOLERANCE * _distance(before, expected)):
                raise RuntimeError("its replay differs from an ordinary update")
            self.replay = replay
        except RuntimeError as error:
            log.warning("The update is not replayed as a CUDA graph: %s.", str(error).strip().splitlines()[0])
            for parameter in self.parameters:
                parameter.grad = None  # an update may have been cut short
        self._restore(before)

    def _restore(self, values: list[Tensor]) -> None:
        for tensor, value in zip(self.state, values, strict=True):
            tensor.copy_(value)


def _distance(a: list[Tensor], b: list[Tensor]) -> Any:
    """Over the weights and moments. Step counters would swamp them."""
    return torch.stack([(x - y).norm() for x, y in zip(a, b, strict=True) if x.ndim]).norm()
