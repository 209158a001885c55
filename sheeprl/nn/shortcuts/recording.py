"""Recording the kernels that a function runs, to run them again without it: the CPU's counterpart of a CUDA graph.

A small model spends a third of its time between kernels, in Python, autograd and the making of views. A replay makes
the same calls on the same shapes and strides, so it gives the same bits.
"""

from collections.abc import Callable
from operator import getitem
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate

from sheeprl.nn import torch_internals
from sheeprl.nn.shortcuts import lanes, switch
from sheeprl.nn.shortcuts.lanes import Kernel
from sheeprl.nn.shortcuts.program import fixed, give_buffers, to_function

# Torch's Python functions cost a third of what `torch.ops` does per call. These take the operator's own arguments.
_FUNCTIONS = (
    "add addcmul addmm asinh baddbmm bmm cat clamp clone cumsum div exp gather lerp log mm mul native_layer_norm neg "
    "pow reciprocal relu searchsorted sigmoid sqrt stack sub sum tanh where _log_softmax _softmax "
    "_softmax_backward_data"
)
_METHODS = "add_ copy_ div_ fill_ mul_ scatter_ sigmoid_ sub_"
_CALLS: dict[str, Any] = {name: torch_internals.find(name) for name in _FUNCTIONS.split()}
_CALLS |= {name: getattr(Tensor, name) for name in _METHODS.split()} | {"silu": torch_internals.find("_C._nn.silu")}
_IN_PLACE = {name: getattr(Tensor, f"{name}_") for name in ("add", "addmm", "mul", "sigmoid", "sub", "tanh")}
_IN_PLACE |= {"silu": silu} if (silu := torch_internals.find("_C._nn.silu_")) else {}
_ARITHMETIC = {"add", "add_", "sub", "sub_", "mul", "mul_", "div", "div_"}
_CONSTANTS, _MOST_KEPT_NUMBERS = {"arange", "new_full", "new_zeros", "zeros_like"}, 1024
CALLS_BEFORE_RECORDING = 50  # a recording costs about as much as these

Geometry = tuple[tuple[int, ...], tuple[int, ...], int]  # shape, strides, offset


def record(function: Callable[[], Any], with_helper: bool = False) -> Callable[[], Any]:
    """Call `function` once. The result does the same again, with whatever is then in the tensors that it found.

    `with_helper`, it gives some of the kernels to a second thread.
    """
    with _Recorder() as recorder:
        result = function()
    outputs, structure = torch_internals.tree_flatten(result)
    graph = recorder.finish(outputs)
    graphs = lanes.split(graph) if with_helper else [graph]
    functions = [to_function(give_buffers(own) if switch.is_on("buffers") else own) for own in graphs]
    kernels = lanes.side_by_side(*functions) if with_helper else functions[0]

    def replay() -> Any:
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):  # its casts are among the kernels
            return torch_internals.tree_unflatten(kernels(), structure)

    return replay


class Recorded:
    """Wraps a pure function of dicts of tensors. On a CPU it is recorded once for each shape of its inputs.

    A recording is used only once it has repeated the function's result on other inputs.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.calls, self.works = function, 0, torch_internals.CAN_RECORD
        self.replays: dict[Any, tuple[list[Tensor], Callable[[], Any]]] = {}
        self.checked: set[Any] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorded, (self.function,)  # a copy's recordings would run on this one's tensors

    def __call__(self, *inputs: dict[str, Tensor] | None) -> Any:
        given = [x for tensors in inputs if tensors for x in tensors.values()]
        self.calls += 1
        if self.calls <= CALLS_BEFORE_RECORDING or not self.works or not switch.on_for("recording", given[0]):
            return self.function(*inputs)
        kind = tuple(own and tuple((key, x.shape, x.dtype) for key, x in own.items()) for own in inputs)
        if kind in self.checked:
            return self._replay(kind, given)
        result = self.function(*inputs)
        try:
            if kind in self.replays:
                pairs = zip(*map(torch_internals.tree_leaves, (self._replay(kind, given), result)), strict=True)
                self.works = all(torch.equal(*pair) for pair in pairs)
                self.checked.add(kind)
            else:
                copies = [tensors and {key: x.clone() for key, x in tensors.items()} for tensors in inputs]
                flat = [x for tensors in copies if tensors for x in tensors.values()]
                self.replays[kind] = flat, record(lambda: self.function(*copies))
        except RuntimeError:
            self.works = False
        return result

    def _replay(self, kind: Any, given: list[Tensor]) -> Any:
        flat, replay = self.replays[kind]
        torch_internals.copy_each_(flat, given)
        return replay()


class _Recorder(torch_internals.DispatchMode or object):  # type: ignore[misc]
    """Tensors are known by their storage, so any chain of views becomes at most one."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.made: WeakKeyDictionary[Any, dict[Geometry, fx.Node]] = WeakKeyDictionary()
        self.found: dict[Any, fx.Node] = {}
        self.changing: set[fx.Node] = set()
        self.constants: dict[fx.Node, Tensor] = {}
        self.reusing: dict[fx.Node, Callable[..., Tensor]] = {}  # those that could write into their first argument

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing here is compiled, and the guard against that would import the compiler

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.data_dependent_output in operator.tags:
            raise RuntimeError(f"{operator} reads a value, which the next call may find changed")
        result = operator(*args, **kwargs or {})
        given = [x.untyped_storage() for x in args if isinstance(x, Tensor)]
        outputs = enumerate(result if isinstance(result, tuple | list) else [result])
        new = {index: x for index, x in outputs if isinstance(x, Tensor) and x.untyped_storage() not in given}
        if torch_internals.schema_of(operator).is_mutable and torch.Tag.inplace_view not in operator.tags:
            self.changing.add(self._call(operator, args, kwargs or {}, result))
        elif new:
            node = self._call(operator, args, kwargs or {}, result)
            if (
                switch.is_on("buffers")
                and torch_internals.name_of(operator) in _IN_PLACE
                and _same_layout(args[0], result)
            ):
                self.reusing[node] = _IN_PLACE[torch_internals.name_of(operator)]
            if torch_internals.name_of(operator) in _CONSTANTS and result.numel() <= _MOST_KEPT_NUMBERS:
                self.constants[node] = result.clone()
            if isinstance(result, Tensor):
                node.meta["layout"] = result.shape, result.stride(), result.dtype
            for index, x in new.items():
                own = node if x is result else self.graph.call_function(getitem, (node, index))
                self.made[x.untyped_storage()] = {_geometry(x): own}
        return result

    def finish(self, outputs: list[Tensor]) -> fx.Graph:
        """Without what nothing uses."""
        self.graph.output([self._call(torch.ops.aten.clone.default, (x,), {}, x) for x in outputs])
        for node, value in self.constants.items():
            if not any(user in self.changing or user.target is torch.as_strided for user in node.users):
                with self.graph.inserting_before(node):
                    node.replace_all_uses_with(self._node(value))
        self.graph.eliminate_dead_code(lambda node: node.op != "call_function" or node in self.changing)
        for node, in_place in self.reusing.items():
            _write_in_place(node, in_place)
        return self.graph

    def _call(self, operator: Any, args: Any, kwargs: Any, result: Any) -> fx.Node:
        name = torch_internals.name_of(operator)
        if name in _ARITHMETIC and not isinstance(args[1], Tensor) and args[0].dtype == torch.float32:
            args = (args[0], torch.tensor(args[1], dtype=torch.float32), *args[2:])  # or each call would convert it
        node = self.graph.call_function(_CALLS.get(name) or operator, *map_aggregate((args, kwargs), self._node))
        node.meta["kernel"] = Kernel.of(node, operator, args, result)
        return node

    def _node(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        storage, geometry = x.untyped_storage(), _geometry(x)
        if (views := self.made.get(storage)) is not None:
            if geometry not in views:
                views[geometry] = self.graph.call_function(torch.as_strided, (next(iter(views.values())), *geometry))
            return views[geometry]
        key = (storage, x.dtype, geometry)
        if key not in self.found:
            self.found[key] = fixed(self.graph, x.detach())
        return self.found[key]


def _write_in_place(node: fx.Node, in_place: Callable[..., Tensor]) -> None:
    """If it is the last to read its first argument, and that has no views. Less memory then passes the cache."""
    first = node.args[0] if node.users else None
    if isinstance(first, fx.Node) and first.op == "call_function" and first.target is not torch.as_strided:
        others = first.users.keys() - {node}
        if first not in node.args[1:] and all(user < node and user.target is not torch.as_strided for user in others):
            node.target = in_place
            node.meta["kernel"].writes.append(first)


def _same_layout(a: Tensor, b: Tensor) -> bool:
    return isinstance(a, Tensor) and a.dtype == b.dtype and _geometry(a) == _geometry(b)


def _geometry(x: Tensor) -> Geometry:
    return tuple(x.shape), x.stride(), int(x.storage_offset())
