"""Turning a recording's graph into a Python function, with fixed buffers for its small results."""

from collections import defaultdict
from collections.abc import Callable
from operator import call
from typing import Any

import torch
from torch import Tensor, fx

from sheeprl.nn import torch_internals

_MOST_NUMBERS = 2**16  # for larger results the allocator costs little, and shares memory better
_NAMES = "add addcmul addmm baddbmm bmm cat clamp cumsum div exp gather lerp mm mul searchsorted sigmoid sub _softmax"
_TAKE_OUT = {torch_internals.find(name) for name in _NAMES.split()}


def fixed(graph: fx.Graph, tensor: Tensor) -> fx.Node:
    """A node for a tensor that is the same object in every call."""
    node = graph.create_node("get_attr", "fixed")
    node.meta["tensor"] = tensor
    return node


def to_function(graph: fx.Graph) -> Callable[..., Any]:
    """Each function and constant has a name of its own, and each result is freed after its last use."""
    names: dict[str, Any] = {}

    def text(x: Any) -> str:
        if isinstance(x, fx.Node):
            return text(x.meta["tensor"]) if x.op == "get_attr" else x.name
        if isinstance(x, list | tuple) and any(isinstance(item, fx.Node) for item in x):
            return f"[{', '.join(map(text, x))}]"
        names[f"_{id(x)}"] = tuple(x) if isinstance(x, list) else x
        return f"_{id(x)}"

    last_user = {given: node for node in graph.nodes for given in node.all_input_nodes if given.op == "call_function"}
    lines = [f"def run({', '.join(map(text, graph.find_nodes(op='placeholder')))}):", "pass"]
    for node in graph.nodes:
        if node.op == "output":
            lines.append(f"return {text(node.args[0])}")
        elif node.op == "call_function":
            function = torch_internals.direct_call(node.target)
            arguments = [*map(text, node.args), *(f"{key}={text(x)}" for key, x in node.kwargs.items())]
            lines.append(f"{node.name} = " * bool(node.users) + f"{text(function)}({', '.join(arguments)})")
            lines += [f"del {given.name}" for given in node.all_input_nodes if last_user.get(given) is node]
    exec("\n    ".join(lines), names)
    return names.pop("run")


@torch.inference_mode()
def give_buffers(graph: fx.Graph) -> fx.Graph:
    """A buffer serves one result after another, the most recently freed first, as that is still in cache."""
    ending, free = _lives_ending(graph), defaultdict[Any, list[Tensor]](list)
    buffers: dict[fx.Node, Tensor] = {}
    for node in list(graph.nodes):
        first: Any = node.args[0] if _is_alias(node) else None
        if first and "tensor" in first.meta:
            tensor = first.meta["tensor"]
            _replace(node, torch.as_strided(tensor, *node.args[1:]) if node.target is torch.as_strided else tensor)
        elif node.target in _TAKE_OUT and (layout := node.meta.get("layout")) and layout[0].numel() <= _MOST_NUMBERS:
            buffers[node] = free[layout].pop() if free[layout] else torch.empty_strided(*layout[:2], dtype=layout[2])
            node.update_kwarg("out", buffers[node])
            _replace(node, buffers[node])
        for ended in (ended for ended in ending[node] if ended in buffers):
            free[ended.meta["layout"]].append(buffers[ended])
    return graph


def _lives_ending(graph: fx.Graph) -> dict[fx.Node | None, list[fx.Node]]:
    """For each node, the results whose memory it is the last to use. One that is sent to another lane has no last."""
    owner: dict[fx.Node, fx.Node] = {}
    last: dict[fx.Node, fx.Node | None] = {}
    for node in graph.nodes:
        owner[node] = owner[node.all_input_nodes[0]] if _is_alias(node) else node
        for result in map(owner.__getitem__, node.all_input_nodes):
            last[result] = None if node.target is call or last.get(result, node) is None else node
    ending = defaultdict(list)
    for result, user in last.items():
        ending[user].append(result)
    return ending


def _is_alias(node: fx.Node) -> bool:
    """A view, or a function that works in place, gives the memory of its first argument."""
    return node.target is torch.as_strided or getattr(node.target, "__name__", "").endswith("_")


def _replace(node: fx.Node, tensor: Tensor) -> None:
    with node.graph.inserting_before(node):
        node.replace_all_uses_with(fixed(node.graph, tensor))
    if node.target is torch.as_strided:
        node.graph.erase_node(node)
