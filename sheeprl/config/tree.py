"""Nested dicts addressed by dotted keys."""

from typing import Any

from sheeprl.errors import UserError

Tree = dict[str, Any]


def flatten(tree: Tree, prefix: str = "", into_lists: bool = False) -> Tree:
    """Each leaf under its dotted key."""
    leaves: Tree = {}
    for name, value in tree.items():
        key, inner = f"{prefix}{name}", dict(enumerate(value)) if into_lists and isinstance(value, list) else value
        leaves |= flatten(inner, f"{key}.", into_lists) if isinstance(inner, dict) and inner else {key: value}
    return leaves


def within(key: str, *sections: str) -> bool:
    """Whether the key is one of these, or lies below one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def get(tree: Tree, key: str) -> Any:
    """The value at a key, or None."""
    node: Any = tree
    for name in key.split("."):
        node = {str(place): x for place, x in enumerate(node)} if isinstance(node, list) else node
        node = node.get(name) if isinstance(node, dict) else None
    return node


def put(tree: Tree, key: str, value: Any) -> None:
    """A number in the key is a place in a list, where there is one."""
    node: Any = tree
    names = key.split(".")
    for name, following in zip(names, [*names[1:], None], strict=True):
        place: Any = int(name) if isinstance(node, list) else name
        if isinstance(node, list) and place >= len(node):
            raise UserError(f"{key} cannot be set, as that list has {len(node)} entries. They are counted from 0.")
        inner = node[place] if isinstance(node, list) else node.get(place)
        if following is None:
            node[place] = value
        elif not isinstance(inner, dict) and not (isinstance(inner, list) and following.isdecimal()):
            node[place] = {}
        node = node[place]


def remove(tree: Tree, key: str) -> None:
    """Remove a key, and the parents that this leaves empty."""
    name, _, rest = key.partition(".")
    if not rest:
        tree.pop(name, None)
    elif isinstance(tree.get(name), dict) and tree[name]:
        remove(tree[name], rest)
        if not tree[name]:
            del tree[name]
