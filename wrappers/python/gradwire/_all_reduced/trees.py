"""Takes nested dicts, lists and tuples apart, and puts new ones together.

A node's path is the expression that reaches it, such as `value['layers'][0]`.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import ArgumentError

_DEEPEST = 100


def _fields(node: object) -> tuple[str, ...] | None:
    return getattr(node, "_fields", None) if isinstance(node, tuple) else None


def _children(node: object, path: str) -> dict[str, Any]:
    if isinstance(node, Mapping):
        children = {f"{path}[{key!r}]": child for key, child in node.items()}
        if len(children) != len(node):
            raise ArgumentError(f"{path} has keys that print alike, so ranks cannot match them")
        return children
    if isinstance(node, list | tuple):
        steps = [f".{name}" for name in _fields(node) or ()] or map("[{}]".format, range(len(node)))
        return {path + step: child for step, child in zip(steps, node, strict=True)}
    return {}


def walk(node: object, path: str = "value", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Every node with its path, parents first, in an order that does not depend on a dict's."""
    if depth > _DEEPEST:
        raise ArgumentError(f"value contains itself, or is more than {_DEEPEST} levels deep")
    yield path, node
    children = _children(node, path)
    for each in sorted(children) if isinstance(node, Mapping) else children:
        yield from walk(children[each], each, depth + 1)


def describe(node: object) -> str | None:
    """What ranks must agree on, besides the paths. None for a leaf."""
    if node is None:
        return "None"
    if isinstance(node, Mapping):
        return "a dict"
    if (fields := _fields(node)) is not None:
        return f"a {type(node).__name__}({', '.join(fields)})"
    if isinstance(node, list | tuple):
        return f"a {'list' if isinstance(node, list) else 'tuple'} of {len(node)}"
    return None


def rebuild(node: Any, leaves: Mapping[str, Any], path: str = "value") -> Any:
    """A tree like `node`, with the leaves that `leaves` has for its paths."""
    if node is None or path in leaves:
        return leaves.get(path)
    children = [rebuild(child, leaves, each) for each, child in _children(node, path).items()]
    if isinstance(node, dict):
        made = copy.copy(node)  # subclasses' constructors differ, as defaultdict's does
        for key, child in zip(node, children, strict=True):
            made[key] = child
        return made
    if isinstance(node, Mapping):
        return node.__class__(dict(zip(node, children, strict=True)))  # type: ignore[call-arg]
    return type(node)(children) if _fields(node) is None else node._make(children)
