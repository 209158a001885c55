"""Nested dicts addressed by dotted keys."""

from typing import Any

Tree = dict[str, Any]


def flatten(tree: Tree, prefix: str = "") -> Tree:
    """Each leaf under its dotted key."""
    leaves: Tree = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        leaves |= flatten(value, f"{key}.") if isinstance(value, dict) and value else {key: value}
    return leaves


def get(tree: Tree, key: str) -> Any:
    """The value at a key, or None."""
    node: Any = tree
    for name in key.split("."):
        node = node.get(name) if isinstance(node, dict) else None
    return node


def put(tree: Tree, key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    for name in parents:
        if not isinstance(tree.get(name), dict):
            tree[name] = {}
        tree = tree[name]
    tree[leaf] = value


def remove(tree: Tree, key: str) -> None:
    """Remove a key, and the parents that this leaves empty."""
    name, _, rest = key.partition(".")
    if rest and isinstance(tree.get(name), dict):
        remove(tree[name], rest)
    if not rest or tree.get(name) == {}:
        tree.pop(name, None)
