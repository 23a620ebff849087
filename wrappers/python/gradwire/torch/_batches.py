"""Cuts a batch into micro-batches, and has the ranks of a pipeline agree on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..errors import ArgumentError, MismatchError
from .grid import Grid


class Microbatches(list[Any]):
    """Inputs or targets that are cut already, so that each piece may have a shape of its own."""


def as_arguments(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _has_examples(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() > 0


def _count_examples(batch: object, what: str) -> int:
    values = as_arguments(batch)
    for value in values:
        if not isinstance(value, torch.Tensor | bool | int | float | str | None):
            raise ArgumentError(
                f"{what} must be a tensor or a flat tuple, but holds a {type(value).__name__}: "
                "to pass other things, cut them yourself into gwt.Microbatches"
            )
    lengths = {len(value) for value in values if _has_examples(value)}
    if len(lengths) != 1:
        raise ArgumentError(
            f"the tensors of {what} must agree on the number of examples, their first dimension, "
            f"but have {sorted(lengths)}"
        )
    return lengths.pop()


def _piece(batch: Any, start: int, size: int) -> Any:
    if isinstance(batch, tuple | list):
        return tuple(_piece(value, start, size) for value in batch)
    if not _has_examples(batch):
        return batch
    # Not a view: pieces would share a version, and changing one in place would spoil the others.
    return (
        batch.narrow_copy(0, start, size)
        if batch.is_sparse
        else batch[start : start + size].clone()
    )


def cut(batch: Any, most: int, what: str) -> tuple[list[Any], list[int]]:
    """The micro-batches and their sizes, which differ by one at most. None of them is empty."""
    if isinstance(batch, Microbatches):
        firsts = [next(filter(_has_examples, as_arguments(piece)), ()) for piece in batch]
        if not all(map(len, firsts)):
            raise ArgumentError(f"each micro-batch of {what} needs a tensor with an example in it")
        return batch, list(map(len, firsts))
    examples = _count_examples(batch, what)
    count = min(most, examples)
    sizes = [examples // count + (number < examples % count) for number in range(count)]
    starts = [sum(sizes[:number]) for number in range(count)]
    return [_piece(batch, *span) for span in zip(starts, sizes, strict=True)], sizes


class Intent(NamedTuple):
    """What one rank was asked to do, and the sizes of the micro-batches that it holds."""

    call: str
    inputs: list[int] | None
    targets: list[int] | None


def agree(grid: Grid, intents: Sequence[Intent]) -> list[list[int]]:
    """The sizes of each replica's micro-batches. All ranks reach the same result, or error."""
    sizes: list[list[int]] = []
    for rank, intent in enumerate(intents):
        replica, place, part = grid.locate(rank)
        if intent.call != intents[0].call:
            raise MismatchError(f"rank 0 called {intents[0].call}, but rank {rank} {intent.call}")
        if place == 0 and intent.inputs is None:
            raise ArgumentError(f"rank {rank} runs the first stage, but was given no inputs")
        if place == part == 0:
            sizes.append(intent.inputs or [])
        for what, own in (("inputs", intent.inputs), ("targets", intent.targets)):
            if own is not None and own != sizes[replica]:
                raise MismatchError(
                    f"the first stage has micro-batches of {sizes[replica]} examples, but the "
                    f"{what} of rank {rank} have {own}"
                )
    if not any(sizes):
        raise ArgumentError("the batch has no examples")
    return sizes
