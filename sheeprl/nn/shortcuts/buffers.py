"""Buffers for a recording's small results, so that a replay neither allocates them nor makes their views."""

from collections import defaultdict
from operator import call
from typing import Any

import torch
from torch import Tensor, fx

from sheeprl.nn.shortcuts.program import fixed

_MOST_NUMBERS = 2**16  # for larger results the allocator costs little, and shares memory better
_NAMES = "add addcmul addmm baddbmm bmm cat clamp cumsum div exp gather lerp mm mul searchsorted sigmoid sub _softmax"
_TAKE_OUT = {getattr(torch, name) for name in _NAMES.split()}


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
