"""`Group.all_reduced`: one collective to compare the trees, then one for each type of element."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..errors import ArgumentError
from . import agreement, arrays, leaves, numbers, trees

if TYPE_CHECKING:
    from ..group import Group, Reduction


def all_reduced(group: Group, value: Any, reduction: Reduction) -> Any:
    from ..group import _REDUCTIONS

    outline = {"reduction": repr(reduction)}
    plain: dict[str, int | float] = {}
    held: dict[str, leaves.ArrayLeaf] = {}
    try:
        _REDUCTIONS.code(reduction)
        for path, node in trees.walk(value):
            if (description := trees.describe(node)) is not None:
                outline[path] = description
            elif isinstance(node, int | float):
                plain[path], outline[path] = node, "a number"
            else:
                held[path] = leaves.take(node, path)
                outline[path] = held[path].description
    except ArgumentError as error:
        agreement.refuse(group, error)

    encoded = numbers.encode(plain.values())
    longest = agreement.agree(group, outline, len(encoded))
    results: dict[str, Any] = {}
    if plain:
        results |= numbers.reduce(plain, agreement.gather(group, encoded, longest), reduction)
    results |= arrays.reduce(group, held, reduction)
    return trees.rebuild(value, results)
