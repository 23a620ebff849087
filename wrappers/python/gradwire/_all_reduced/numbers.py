"""Python's numbers. Each rank gets them all and combines them in rank order.

So integers of any size stay exact, and one rank's 0 may meet another's 0.5.
"""

from __future__ import annotations

import functools
import json
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy

from ..errors import ArgumentError


def encode(numbers: Iterable[int | float]) -> bytes:
    # Python limits the digits of a decimal integer, but not of a hexadecimal one.
    return json.dumps([n if isinstance(n, bool | float) else hex(n) for n in numbers]).encode()


def reduce(
    own: Mapping[str, int | float], everyone: Sequence[Sequence[Any]], reduction: str
) -> dict[str, int | float]:
    """`everyone` has what each rank encoded, in the order of `own`'s paths."""
    results = {}
    for path, *encoded in zip(own, *everyone, strict=True):
        try:
            result = _combine([int(n, 16) if isinstance(n, str) else n for n in encoded], reduction)
        except OverflowError:
            raise ArgumentError(f"the {reduction} of {path} is too large for a float") from None
        # NumPy's float64 is a float, and comes here as one.
        results[path] = numpy.float64(result) if isinstance(own[path], numpy.float64) else result
    return results


def _combine(terms: list[int | float], reduction: str) -> int | float:
    if reduction in ("sum", "mean"):
        total: int | float = functools.reduce(operator.add, terms, 0)
        return total if reduction == "sum" else total / len(terms)
    extreme = min(terms) if reduction == "min" else max(terms)
    floats = [each for each in terms if isinstance(each, float)]
    if floats:
        return math.nan if any(map(math.isnan, floats)) else float(extreme)
    return extreme if all(isinstance(each, bool) for each in terms) else int(extreme)
