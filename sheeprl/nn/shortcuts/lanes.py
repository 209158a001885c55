"""Sharing a recording's kernels between two threads, where each kernel is too small to be shared itself.

The heads can judge the first imagined steps while the later ones are rolled out, and the actor's backward pass needs
nothing of the critic's. Each kernel still finds the same numbers, so the plan has no bearing on the result.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter
from operator import call, getitem
from queue import SimpleQueue
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from sheeprl.nn import torch_internals

_HANDOVER = 400e-6  # seconds that a lane must gain by needing the other's result, as waking a thread is slow
_LEAST_FOR_HELPER = 35e-6  # around shorter kernels the two threads would queue for Python's lock
_PRODUCTS = {"mm", "addmm", "addmm_", "bmm", "baddbmm", "_linear_pointwise"}
Needs = dict[fx.Node, set[fx.Node]]


class Kernel(NamedTuple):
    """What a node has in `meta["kernel"]`, unless it is a view or a fixed tensor."""

    seconds: float
    writes: list[fx.Node]

    @classmethod
    def of(cls, node: fx.Node, operator: Any, args: Any, result: Any) -> "Kernel":
        """The time is a guess from the sizes, since a measured one would be wrong whenever the machine is busy."""
        sizes = [x.numel() for x in torch_internals.tree_leaves((args, result)) if isinstance(x, Tensor) and x.ndim > 1]
        multiplications = math.sqrt(math.prod(sizes[-3:])) if torch_internals.name_of(operator) in _PRODUCTS else 0
        arguments = torch_internals.schema_of(operator).arguments
        given = dict(zip((argument.name for argument in arguments), node.args, strict=False)) | node.kwargs
        writes = torch_internals.tree_leaves([given[argument.name] for argument in arguments if argument.is_write])
        return cls(3e-6 + max(0.5e-9 * sum(sizes), 0.03e-9 * multiplications), writes)


def needs_of(graph: fx.Graph) -> Needs:
    """A kernel waits for those that made or changed what it reads, and for those that read what it changes."""
    needs: Needs = {}
    writer: dict[Any, fx.Node] = {}
    readers: dict[Any, set[fx.Node]] = defaultdict(set)
    for node in (node for node in graph.nodes if "kernel" in node.meta):
        read = set(map(_memory, node.all_input_nodes))
        needs[node] = (read & needs.keys()) | {writer[memory] for memory in read if memory in writer}
        for memory in read:
            readers[memory].add(node)
        for memory in map(_memory, node.meta["kernel"].writes):
            needs[node] |= readers.pop(memory, set()) - {node}
            writer[memory] = node
    return needs


def plan_lanes(needs: Needs) -> dict[fx.Node, int]:
    """Each kernel's lane, in the order of their starts. A free lane takes the kernel with the longest way to go."""
    seconds = {node: node.meta["kernel"].seconds for node in needs}
    to_go = dict(seconds)
    for node in reversed(needs):
        for need in needs[node]:
            to_go[need] = max(to_go[need], seconds[need] + to_go[node])
    plan: dict[fx.Node, int] = {}
    ends: dict[fx.Node, float] = {}
    ready: dict[tuple[fx.Node, int], float] = {}
    order, free = TopologicalSorter(needs), [0.0, 0.0]
    order.prepare()
    while order.is_active():
        for node in order.get_ready():
            may_help = seconds[node] >= _LEAST_FOR_HELPER or any(plan[need] for need in needs[node])
            for lane in range(1 + may_help):
                ready[node, lane] = max((ends[n] + _HANDOVER * (plan[n] != lane) for n in needs[node]), default=0)
        start, _, lane, node = min((max(time, free[lane]), -to_go[n], lane, n) for (n, lane), time in ready.items())
        plan[node] = lane
        ends[node] = free[lane] = start + seconds[node]
        del ready[node, lane]
        ready.pop((node, 1 - lane), None)
        order.done(node)
    return plan


def _memory(node: fx.Node) -> Any:
    """The same for all views of a fixed tensor, and for all results of a kernel."""
    while node.target in (torch.as_strided, getitem):
        node = node.all_input_nodes[0]
    return node.meta["tensor"].untyped_storage() if node.op == "get_attr" else node


def split(graph: fx.Graph) -> list[fx.Graph]:
    """The caller's lane and the helper's. Each takes a function that sends, and one that receives."""
    needs = needs_of(graph)
    plan = plan_lanes(needs)
    needs[graph.output_node()], plan[graph.output_node()] = set(graph.output_node().all_input_nodes), 0
    return [_lane(needs, plan, number) for number in (0, 1)]


def side_by_side(own: Callable[..., Any], helpers: Callable[..., Any]) -> Callable[[], Any]:
    """The result returns or raises only when both lanes have ended."""
    # Or its first product would be shared between as many threads as MKL likes, and round otherwise.
    helper = ThreadPoolExecutor(1, "sheeprl-helper", torch.set_num_threads, (torch.get_num_threads(),))

    def run() -> Any:
        there, back = SimpleQueue[Any](), SimpleQueue[Any]()
        helped = helper.submit(_run, helpers, back, there)
        try:
            return _run(own, there, back)
        finally:
            helped.result()

    return run


class _Abandoned(Exception):
    """The other lane ended without sending what this one waits for. Its own error says why."""


def _run(lane: Callable[..., Any], outbox: SimpleQueue[Any], inbox: SimpleQueue[Any]) -> Any:
    def receive() -> Any:
        if (result := inbox.get()) is _Abandoned:
            raise _Abandoned
        return result

    try:
        with torch.inference_mode():
            return lane(outbox.put, receive)
    except _Abandoned:
        return None
    finally:
        outbox.put(_Abandoned)


def _lane(needs: Needs, plan: dict[fx.Node, int], number: int) -> fx.Graph:
    """A result that the other lane needs is sent at once, and received in the same order. Each makes its own views."""
    lane = fx.Graph()
    send, receive = lane.placeholder("send"), lane.placeholder("receive")
    copies: dict[fx.Node, fx.Node] = {}
    crossing = {need for node in needs for need in needs[node] if plan[need] != plan[node]}
    incoming = (node for node in plan if node in crossing and plan[node] != number)

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = lane.node_copy(node, copy)
        return copies[node]

    for node in (node for node in plan if plan[node] == number):
        while not copies.keys() >= needs[node]:
            copies[next(incoming)] = lane.call_function(call, (receive,))
        copy(node)
        if node in crossing:
            lane.call_function(call, (send, copies[node]))
    return lane
