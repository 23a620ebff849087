"""Reduces many arrays with one all-reduce for each type that travels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy
from numpy.typing import NDArray

from ..errors import ArgumentError
from ..tensor import Tensor
from .leaves import ArrayLeaf

if TYPE_CHECKING:
    from ..group import Group, Reduction

_LOW_HALF = 0xFFFFFFFF


def reduce(group: Group, leaves: Mapping[str, ArrayLeaf], reduction: Reduction) -> dict[str, Any]:
    by_dtype: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
    integers = {}
    for path, leaf in leaves.items():
        if "float" not in leaf.dtype and reduction in ("sum", "mean"):
            integers[path] = _widened(leaf.data)
        else:
            by_dtype[leaf.dtype][path] = leaf.data

    results: dict[str, NDArray[Any]] = {}
    for dtype, arrays in by_dtype.items():
        reduced = _reduce_together(group, arrays, dtype, reduction)
        results |= {path: each.copy() for path, each in reduced.items()}  # so each is freed alone
    # These come last because they may raise, which all ranks then do.
    for path, sums in _reduce_together(group, integers, "int64", "sum").items():
        leaf = leaves[path]
        result = _mean(sums, group.size) if reduction == "mean" else _sum(sums, leaf.dtype, path)
        results[path] = result.reshape(leaf.data.shape)
    return {path: leaves[path].restore(result) for path, result in results.items()}


def _reduce_together(
    group: Group, arrays: Mapping[str, NDArray[Any]], dtype: str, reduction: Reduction
) -> dict[str, NDArray[Any]]:
    count = sum(each.size for each in arrays.values())
    buffer = numpy.empty(count, "uint16" if dtype == "bfloat16" else dtype)
    parts, start = {}, 0
    for path, each in arrays.items():
        parts[path] = buffer[start : start + each.size].reshape(each.shape)
        parts[path][...] = each
        start += each.size
    if count:
        group.all_reduce(Tensor(buffer).view(dtype), reduction)
    return parts


def _widened(data: NDArray[Any]) -> NDArray[Any]:
    """Rows whose sums over ranks fit in int64: the values, or the halves of 64-bit ones."""
    flat = data.reshape(1, -1)
    return flat if data.itemsize < 8 else numpy.concatenate([flat >> 32, flat & _LOW_HALF])


def _halves(sums: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each total is high * 2**32 + low, with 0 <= low < 2**32."""
    carry, low = sums[-1] >> 32, sums[-1] & _LOW_HALF
    return carry + sums[0] if len(sums) == 2 else carry, low


def _mean(sums: NDArray[Any], ranks: int) -> NDArray[Any]:
    high, low = _halves(sums)
    return numpy.asarray((high * 2.0**32 + low) / ranks)


def _sum(sums: NDArray[Any], dtype: str, path: str) -> NDArray[Any]:
    if dtype == "bool":
        return numpy.array(sums)
    limits = numpy.iinfo(dtype)
    if len(sums) == 1:
        total = sums[0]
        fits = (limits.min <= total) & (total <= limits.max)
    else:
        high, low = _halves(sums)
        total = high << 32 | low
        fits = (limits.min >> 32 <= high) & (high <= limits.max >> 32)
    if not fits.all():
        raise ArgumentError(f"the sum of {path} does not fit in {dtype}: give it a wider type")
    return numpy.array(total, dtype)
