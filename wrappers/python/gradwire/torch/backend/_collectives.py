"""Torch's collectives and reduce operations, in terms of the library's."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ...errors import ArgumentError, UnsupportedError
from ...group import Group, Reduction
from ...request import Request
from .._devices import first_gpu, stream_on
from .._tensors import from_rows, from_torch, is_one_byte_float, to_rows, to_torch
from ._buffers import Outputs, copy_into, counts
from ._work import Pending

Tensors = list[torch.Tensor]

_REDUCTIONS: dict[str, Reduction] = {"SUM": "sum", "AVG": "mean", "MIN": "min", "MAX": "max"}
# The library lacks these, so the values travel whole and are combined here, in rank order.
_FOLDS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "PRODUCT": torch.mul,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def reduce_op(options: Any, tensor: torch.Tensor) -> str:
    """The name of the ReduceOp, if it has a right answer for this tensor."""
    name: str = "SUM" if options is None else options.reduceOp.op.name
    dtype = tensor.dtype
    if name not in _REDUCTIONS and name not in _FOLDS:
        raise UnsupportedError(f"the gradwire backend has no ReduceOp.{name}")
    if (
        is_one_byte_float(dtype)
        or (name not in ("SUM", "AVG") and (dtype.is_complex or tensor.is_sparse))
        or (name.startswith("B") and dtype.is_floating_point)
        or (name == "AVG" and not (dtype.is_floating_point or dtype.is_complex))
    ):
        kind = "sparse " * tensor.is_sparse + str(dtype)
        raise UnsupportedError(f"ReduceOp.{name} does not apply to a tensor of {kind}")
    return name


class Call(Outputs):
    """One call of the backend, which may be several of the library's collectives."""

    def __init__(self, group: Group, options: Any) -> None:
        super().__init__()
        self.group, self.options = group, options
        self.wait = not getattr(options, "asyncOp", False)
        self.pending: list[Pending] = []

    def start(self, collective: Callable[..., Request], *arguments: Any, **options: Any) -> None:
        if (gpu := first_gpu(arguments)) is not None:
            options["stream"] = stream_on(gpu)
        arguments = tuple(from_torch(a) if isinstance(a, torch.Tensor) else a for a in arguments)
        self.pending.append(collective(*arguments, wait=self.wait, **options))

    def at_root(self, count: int) -> list[int]:
        """Counts that give everything to the root."""
        if not 0 <= (root := self.options.rootRank) < self.group.size:
            raise ArgumentError(f"the root is {root}, but the group has {self.group.size} ranks")
        return [count * (rank == root) for rank in range(self.group.size)]

    def per_rank(self, tensors: Tensors) -> list[int]:
        if len(tensors) != self.group.size:
            raise ArgumentError(f"the list has {len(tensors)} tensors for {self.group.size} ranks")
        return counts(tensors)

    def _fold_into(self, output: torch.Tensor, operation: str) -> torch.Tensor:
        """Memory for every rank's values. Combining them comes before any copying back."""
        values = output.new_empty(self.group.size, output.numel())
        wide = torch.float32 if output.dtype in (torch.float16, torch.bfloat16) else output.dtype

        def fold() -> None:
            copy_into(output, functools.reduce(_FOLDS[operation], values.to(wide)))

        self.finish.insert(0, fold)
        return values

    def all_reduce(self, tensor: torch.Tensor) -> None:
        operation = reduce_op(self.options, tensor)
        if tensor.is_sparse:
            rows = from_torch(to_rows(tensor.detach()))
            stream = stream_on(rows.cuda_device)
            self.start(self.group.all_reduce, rows, _REDUCTIONS[operation], stream=stream)

            def copy_back() -> None:
                merged = to_torch(rows, coalesced=True)
                sizes = tensor.shape[: tensor.sparse_dim()]
                copy_into(tensor, from_rows(merged, sizes))

            self.finish.append(copy_back)
        elif operation in _FOLDS:
            values = self.target(tensor, keep=True)
            self.start(self.group.all_gather, values, self._fold_into(values, operation))
        else:
            values = self.target(tensor, keep=True)
            self.start(self.group.all_reduce, values, _REDUCTIONS[operation])

    def reduce_scatter(
        self, operation: str, input: torch.Tensor, output: torch.Tensor, parts: list[int] | None
    ) -> None:
        if operation in _FOLDS:
            values = self._fold_into(output, operation)
            mine = None if parts is None else [output.numel()] * self.group.size
            self.start(self.group.all_to_all, input, values, input_counts=parts, output_counts=mine)
        else:
            reduction = _REDUCTIONS[operation]
            self.start(self.group.reduce_scatter, input, output, reduction, counts=parts)

    def all_to_all(
        self,
        input: torch.Tensor,
        sent: list[int] | None,
        output: torch.Tensor,
        got: list[int] | None,
    ) -> None:
        if input.untyped_storage().data_ptr() == output.untyped_storage().data_ptr():
            input = input.clone()
        self.start(self.group.all_to_all, input, output, input_counts=sent, output_counts=got)


def sum_in_place(group: Group, tensor: torch.Tensor) -> None:
    """Takes a sparse tensor, or a dense one whose strides may differ from rank to rank."""
    call = Call(group, None)
    call.all_reduce(tensor)
    for step in call.finish:
        step()
