"""Every private name of torch that the package uses.

A release of torch may drop any of them. It is then None or a plain stand-in, and a run does without its shortcut.
"""

import pkgutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def find(path: str) -> Any:
    """`torch.<path>`, or None."""
    try:
        return pkgutil.resolve_name(f"torch.{path}")
    except (ImportError, AttributeError):
        return None


def _for_each(name: str, plain: Callable[..., Any]) -> Callable[..., Any]:
    """One call for a list of tensors. Each further argument is a list as long, or one value for all."""

    def in_a_loop(tensors: Sequence[Any], *others: Any) -> list[Any]:
        lists = [other if isinstance(other, list | tuple) else [other] * len(tensors) for other in others]
        return list(map(plain, tensors, *lists))

    return find(f"_foreach_{name}") or in_a_loop


add_each_, sub_each_, mul_each_, div_each_, lerp_each_, copy_each_ = (
    _for_each(name, getattr(torch.Tensor, name)) for name in ("add_", "sub_", "mul_", "div_", "lerp_", "copy_")
)
norm_of_each = _for_each("norm", torch.linalg.vector_norm)
onednn_linear = find("ops.mkldnn._linear_pointwise.default")

# For recording kernels.
DispatchMode = find("utils._python_dispatch.TorchDispatchMode")
tree_flatten, tree_unflatten, tree_leaves = (
    find(f"utils._pytree.tree_{x}") for x in ("flatten", "unflatten", "leaves")
)
CAN_RECORD = all([DispatchMode, tree_flatten, tree_unflatten, tree_leaves, find("ops.aten.add.Tensor._schema")])


def schema_of(operator: Any) -> Any:
    return operator._schema


def name_of(operator: Any) -> str:
    return operator._schema.name.partition("::")[2]


def direct_call(function: Any) -> Any:
    """What an operator of `torch.ops` passes its call on to. Any other function is its own."""
    return getattr(function, "_op", function)


def compiled_buffers_kept() -> AbstractContextManager[object]:
    """Let two backward passes go through one compiled graph."""
    config = find("_functorch.config")
    return config.patch(donated_buffer=False) if hasattr(config, "donated_buffer") else nullcontext()
