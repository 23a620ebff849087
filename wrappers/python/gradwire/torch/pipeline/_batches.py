"""Cuts a batch into micro-batches, and has the ranks of a pipeline agree on them."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import torch

from ...errors import ArgumentError, MismatchError
from ..grid import Grid

_DEEPEST = 16


class Microbatches(list[Any]):
    """Inputs or targets that are cut already, so that each piece may have a shape of its own."""


def as_arguments(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def takes_keywords(stage: Callable[..., Any], inputs: object) -> bool:
    """Whether `inputs` is a mapping of the stage's arguments, and not itself the one argument."""
    if not isinstance(inputs, Mapping):
        return False
    try:
        inspect.signature(getattr(stage, "forward", stage)).bind(**inputs)
    except TypeError:
        return False
    return True


def _has_examples(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() > 0


def _values(batch: Any, depth: int = 0) -> Iterator[Any]:
    """The leaves of a batch: the values of a tuple, and of mappings in it."""
    if depth > _DEEPEST:
        raise ArgumentError(f"a batch's mappings are nested more than {_DEEPEST} deep")
    if isinstance(batch, Mapping) or (depth == 0 and isinstance(batch, tuple | list)):
        for value in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _values(value, depth + 1)
    else:
        yield batch


def _replaced(batch: Any, values: Iterator[Any], depth: int = 0) -> Any:
    """A batch of the same structure, whose leaves are taken from `values`."""
    if isinstance(batch, Mapping):
        made = copy.copy(batch) if isinstance(batch, MutableMapping) else {}
        for key, value in batch.items():
            made[key] = _replaced(value, values, depth + 1)
        return made
    if depth == 0 and isinstance(batch, tuple | list):
        return tuple(_replaced(value, values, 1) for value in batch)
    return next(values)


def _count_examples(values: Sequence[Any], what: str) -> int:
    for value in values:
        if not isinstance(value, torch.Tensor | bool | int | float | str | None):
            raise ArgumentError(
                f"{what} must be a tensor, a flat tuple or a dict, but holds a "
                f"{type(value).__name__}: to pass other things, cut them yourself into "
                "gwt.Microbatches"
            )
    lengths = {len(value) for value in values if _has_examples(value)}
    if len(lengths) != 1:
        raise ArgumentError(
            f"the tensors of {what} must agree on the number of examples, their first dimension, "
            f"but have {sorted(lengths)}"
        )
    return lengths.pop()


def _pieces(value: Any, sizes: Sequence[int]) -> Sequence[Any]:
    if not _has_examples(value):
        return [value] * len(sizes)
    if value.is_sparse:
        starts = itertools.accumulate(sizes, initial=0)
        return [value.narrow_copy(0, *span) for span in zip(starts, sizes, strict=False)]
    # Not views: pieces would share a version, and changing one in place would spoil the others.
    return [piece.clone() for piece in value.split(sizes)] if sizes else []


def cut(batch: Any, most: int, limit: int, what: str) -> tuple[list[Any], list[int]]:
    """The micro-batches and their sizes, which differ by one at most. None of them is empty."""
    is_cut = isinstance(batch, Microbatches)
    values = [] if is_cut else list(_values(batch))
    examples = 0 if is_cut else _count_examples(values, what)
    if (count := len(batch) if is_cut else min(most, examples)) > limit:
        raise ArgumentError(f"{what} make {count} microbatches, but the limit is {limit}")
    if is_cut:
        firsts = [next(filter(_has_examples, _values(piece)), ()) for piece in batch]
        if not all(map(len, firsts)):
            raise ArgumentError(f"each micro-batch of {what} needs a tensor with an example in it")
        return batch, list(map(len, firsts))
    sizes = [examples // count + (number < examples % count) for number in range(count)]
    pieces = zip(*(_pieces(value, sizes) for value in values), strict=True)
    return [_replaced(batch, iter(piece)) for piece in pieces], sizes


class Upstream:
    """The graph that made a batch, such as an encoder's. Its backward pass can run only once."""

    def __init__(self) -> None:
        self._pairs: list[tuple[torch.Tensor, torch.Tensor]] = []  #: each output, and its leaf

    def detach(self, piece: Any) -> Any:
        values = list(_values(piece))
        if not any(isinstance(each, torch.Tensor) and each.grad_fn for each in values):
            return piece
        return _replaced(piece, map(self._detach, values))

    def _detach(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.grad_fn is None:
            return value
        self._pairs.append((value, leaf := value.detach().requires_grad_()))
        return leaf.clone()  # which the stage may change in place

    def backward(self) -> None:
        if found := [(out, leaf.grad) for out, leaf in self._pairs if leaf.grad is not None]:
            outputs, gradients = zip(*found, strict=True)
            torch.autograd.backward(outputs, gradients)


class CallInfo(NamedTuple):
    """What one rank was asked to do, and the sizes of the micro-batches that it holds."""

    call: str
    inputs: list[int] | None
    targets: list[int] | None
    weights: list[float] | None  #: from `loss_weight`
    was_cut: bool  #: by the user


def agree(grid: Grid, calls: Sequence[CallInfo]) -> list[list[int]]:
    """The sizes of each replica's micro-batches. All ranks reach the same result, or error."""
    sizes: list[list[int]] = []
    for rank, call_info in enumerate(calls):
        replica, place, part = grid.locate(rank)
        if call_info.call != calls[0].call:
            raise MismatchError(f"rank 0 called {calls[0].call}, but rank {rank} {call_info.call}")
        if place == 0 and call_info.inputs is None:
            raise ArgumentError(f"rank {rank} runs the first stage, but was given no inputs")
        if place == part == 0:
            sizes.append(call_info.inputs or [])
        for what, own in (("inputs", call_info.inputs), ("targets", call_info.targets)):
            if own is not None and own != sizes[replica]:
                raise MismatchError(
                    f"the first stage has micro-batches of {sizes[replica]} examples, but the "
                    f"{what} of rank {rank} have {own}"
                )
    if not any(sizes):
        raise ArgumentError("the batch has no examples")
    return sizes


def loss_weights(
    grid: Grid, calls: Sequence[CallInfo], sizes: Sequence[Sequence[int]]
) -> list[Sequence[float]]:
    """How much each replica's micro-batches count: by `loss_weight`, or else by their examples."""
    last = [each for rank, each in enumerate(calls) if grid.locate(rank)[1] == grid.depth - 1]
    if len({each.weights is None for each in last}) > 1:
        raise MismatchError("only some of the last stage's ranks have a loss_weight")
    pairs = zip(last[:: grid.parts], sizes, strict=True)
    return [own if each.weights is None else each.weights for each, own in pairs]
