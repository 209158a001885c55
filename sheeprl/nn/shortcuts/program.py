"""Turning a recording's graph into a Python function that does as little as it can between two kernels."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, fx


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
            function = getattr(node.target, "_op", node.target)  # what one of `torch.ops` passes its call on to
            arguments = [*map(text, node.args), *(f"{key}={text(x)}" for key, x in node.kwargs.items())]
            lines.append(f"{node.name} = " * bool(node.users) + f"{text(function)}({', '.join(arguments)})")
            lines += [f"del {given.name}" for given in node.all_input_nodes if last_user.get(given) is node]
    exec("\n    ".join(lines), names)
    return names.pop("run")
