"""Sharing a recording's kernels between two threads, where each kernel is too small to be shared itself.

The heads can judge the first imagined steps while the later ones are rolled out, and the actor's backward pass needs
nothing of the critic's. Each kernel still finds the same numbers, so the plan has no bearing on the result.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from operator import call
from queue import SimpleQueue
from typing import Any

import torch
from torch import fx

from sheeprl.nn.shortcuts.lane_plan import Needs, needs_of, plan_lanes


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
