"""Torch's collectives and reduce operations, in terms of the library's."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._call_names import call_as, named_call
from ...errors import ArgumentError, DeadlineError, UnsupportedError
from ...group import Group, Reduction
from ...request import Request
from .._devices import first_gpu, stream_on
from .._tensors import from_rows, from_torch, is_one_byte_float, to_rows, to_torch
from ._buffers import Outputs, copy_into, joined, may_overlap, source
from ._work import Wait

Tensors = list[Tensor]


def _integer_mean(values: Tensor) -> Tensor:
    """Rounds toward zero, as NCCL does. Dividing before adding keeps it from overflowing."""
    values, ranks = values.long(), len(values)
    rest = (values % ranks).sum(0)
    floor = (values // ranks).sum(0) + rest // ranks
    return floor + ((floor < 0) & (rest % ranks != 0))


#: An op's own `name` takes microseconds to read.
_NAMES = {op.value: name for name, op in torch.distributed.ReduceOp.RedOpType.__members__.items()}
_REDUCTIONS: dict[str, Reduction] = {
    "SUM": "sum",
    "PREMUL_SUM": "sum",
    "AVG": "mean",
    "MIN": "min",
    "MAX": "max",
}
# The library lacks these, so the values travel whole and are combined here: a row for each rank.
_FOLDS: dict[str, Callable[[Tensor], Tensor]] = {
    "PRODUCT": functools.partial(functools.reduce, torch.mul),
    "BAND": functools.partial(functools.reduce, torch.bitwise_and),
    "BOR": functools.partial(functools.reduce, torch.bitwise_or),
    "BXOR": functools.partial(functools.reduce, torch.bitwise_xor),
    "integer AVG": _integer_mean,
}


def only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise UnsupportedError(f"a call takes one tensor or list for each rank, not {len(items)}")
    return items[0]


def _reduce_op(options: Any, tensor: Tensor) -> str:
    """The name of the ReduceOp, if it has a right answer for this tensor."""
    name = "SUM" if options is None else _NAMES[int(options.reduceOp.op)]
    dtype = tensor.dtype
    if name not in _REDUCTIONS and name not in _FOLDS:
        raise UnsupportedError(f"the gradwire backend has no ReduceOp.{name}")
    is_integer_mean = name == "AVG" and not (dtype.is_floating_point or dtype.is_complex)
    if (
        is_one_byte_float(dtype)
        or (name not in ("SUM", "AVG") and (dtype.is_complex or tensor.is_sparse))
        or (name.startswith("B") and dtype.is_floating_point)
        or (name == "PREMUL_SUM" and not dtype.is_floating_point)
        or (is_integer_mean and (dtype in (torch.bool, torch.uint64) or tensor.is_sparse))
    ):
        kind = "sparse " * tensor.is_sparse + str(dtype)
        raise UnsupportedError(f"ReduceOp.{name} does not apply to a tensor of {kind}")
    return "integer AVG" if is_integer_mean else name


class Call(Outputs):
    """One call of the backend, which may be several of the library's collectives.

    Each public method takes torch's arguments, starts the work, and returns the call's results.
    """

    def __init__(self, group: Group, options: Any) -> None:
        super().__init__()
        self.group, self.options = group, options
        self.wait = not getattr(options, "asyncOp", False)
        timeout = getattr(options, "timeout", None)  # negative if the caller gave none
        self.seconds: float = max(timeout.total_seconds(), 0) if timeout else 0
        self.requests: list[Request] = []
        self.gpu: int | None = None

    def _start(self, collective: Callable[..., Request], *arguments: Any, **options: Any) -> None:
        if (gpu := first_gpu(arguments)) is not None:
            self.gpu = gpu
        if self.gpu is not None:
            options["stream"] = stream_on(self.gpu)
        arguments = tuple(from_torch(a) if isinstance(a, Tensor) else a for a in arguments)
        wait = self.wait and not self.seconds and self.gpu is None  # on a GPU only a stream waits
        self.requests.append(collective(*arguments, wait=wait, **options))

    def waits(self) -> list[Wait]:
        """For the requests. The call's own timeout fails the group, as its deadline does."""
        if not self.seconds:
            return [each.wait for each in self.requests]
        until = time.monotonic() + self.seconds

        def wait(request: Request, timeout: float | None) -> bool:
            left = max(until - time.monotonic(), 0)
            if timeout is not None and timeout < left:
                return request.wait(timeout)
            if not request.wait(left):
                reason = f"a collective has not ended within its timeout of {self.seconds:g} s"
                self.group.abort(reason)
                raise DeadlineError(reason)
            return True

        return [functools.partial(wait, each) for each in self.requests]

    def _premultiplied(self, values: Tensor) -> Tensor:
        """A copy, times this rank's factor of PREMUL_SUM."""
        factor: float | Tensor = self.options.reduceOp.factor
        if isinstance(factor, Tensor):
            factor = factor.detach().reshape(()).to(values.device)
        return values * factor

    def _is_root(self) -> bool:
        return bool(self.group.rank == self.options.rootRank)

    def _at_root(self, count: int) -> list[int]:
        """Counts that give everything to the root."""
        if not 0 <= (root := self.options.rootRank) < self.group.size:
            raise ArgumentError(f"the root is {root}, but the group has {self.group.size} ranks")
        return [count * (rank == root) for rank in range(self.group.size)]

    def _per_rank(self, tensors: Tensors) -> list[int]:
        """How many of the library's elements each rank's tensor has."""
        if len(tensors) != self.group.size:
            raise ArgumentError(f"the list has {len(tensors)} tensors for {self.group.size} ranks")
        return [each.numel() * (2 if each.is_complex() else 1) for each in tensors]

    def _fold_into(self, output: Tensor, operation: str) -> Tensor:
        """Memory for every rank's values. Combining them comes before any copying back."""
        values = output.new_empty(self.group.size, output.numel())
        wide = torch.float32 if output.dtype in (torch.float16, torch.bfloat16) else output.dtype

        def fold() -> None:
            copy_into(output, _FOLDS[operation](values.to(wide)))

        self.finish.insert(0, fold)
        return values

    def all_reduce(self, tensors: Tensors, *, apart: bool = False) -> Tensors:
        operation = _reduce_op(self.options, tensor := only(tensors))
        if tensor.is_sparse:
            rows = from_torch(to_rows(tensor.detach()))
            self.gpu = rows.cuda_device
            self._start(self.group.all_reduce, rows, _REDUCTIONS[operation])

            def copy_back() -> None:
                merged = to_torch(rows, coalesced=True)
                copy_into(tensor, from_rows(merged, tensor.shape[: tensor.sparse_dim()]))

            self.finish.append(copy_back)
        elif operation in _FOLDS:
            values = self.target(tensor, keep=True, apart=apart)
            into = self._fold_into(values, operation)
            call_as("all_reduce", self._start, self.group.all_gather, values, into)
        elif operation == "PREMUL_SUM":
            values = self._premultiplied(source(tensor))
            self._start(self.group.all_reduce, values, _REDUCTIONS[operation])
            self.finish.append(lambda: copy_into(tensor, values))
        else:
            values = self.target(tensor, keep=True, apart=apart)
            self._start(self.group.all_reduce, values, _REDUCTIONS[operation])
        return [tensor]

    def all_reduce_coalesced(self, tensors: Tensors) -> Tensors:
        apart = may_overlap(tensors)  # or one's result would be another's input
        for each in tensors:
            self.all_reduce([each], apart=apart)
        return tensors

    def _reduce_scatter(
        self, operation: str, input: Tensor, output: Tensor, parts: list[int] | None
    ) -> None:
        if operation == "PREMUL_SUM":
            input = self._premultiplied(input)
        if operation in _FOLDS:
            into = self._fold_into(output, operation)
            mine = None if parts is None else [output.numel()] * self.group.size
            counts = {"input_counts": parts, "output_counts": mine}
            call_as("reduce_scatter", self._start, self.group.all_to_all, input, into, **counts)
        else:
            reduction = _REDUCTIONS[operation]
            self._start(self.group.reduce_scatter, input, output, reduction, counts=parts)

    @named_call("reduce")
    def reduce(self, tensors: Tensors) -> Tensors:
        operation = _reduce_op(self.options, tensor := only(tensors))
        input = self.target(tensor, keep=True) if self._is_root() else source(tensor)
        output = input if self._is_root() else input.new_empty(0)
        self._reduce_scatter(operation, input, output, self._at_root(input.numel()))
        return tensors

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors]) -> Tensors:
        output, parts = only(outputs), only(inputs)
        operation, sizes = _reduce_op(self.options, output), self._per_rank(parts)
        self._reduce_scatter(operation, joined(parts), self.target(output), sizes)
        return outputs

    def reduce_scatter_single(self, output: Tensor, input: Tensor) -> Tensors:
        operation = _reduce_op(self.options, input)
        self._reduce_scatter(operation, source(input), self.target(output), None)
        return [output]

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors) -> Tensors:
        for output, input in zip(outputs, inputs, strict=True):
            self.reduce_scatter_single(output, input)
        return outputs

    def broadcast(self, tensors: Tensors) -> Tensors:
        prepare = source if self._is_root() else self.target
        self._start(self.group.broadcast, prepare(only(tensors)), self.options.rootRank)
        return tensors

    def all_gather(self, outputs: list[Tensors], inputs: Tensors) -> Tensors:
        return self.all_gather_coalesced([[each] for each in only(outputs)], [only(inputs)])

    def all_gather_coalesced(self, outputs: list[Tensors], inputs: Tensors) -> Tensors:
        """`outputs` has a list for each rank, with a tensor for each input."""
        for input, *parts in list(zip(inputs, *outputs, strict=True)):
            sizes = self._per_rank(parts)
            self._start(self.group.all_gather, source(input), self.targets(parts), counts=sizes)
        return [each for part in outputs for each in part]

    def all_gather_single(self, output: Tensor, input: Tensor) -> Tensors:
        self._start(self.group.all_gather, source(input), self.target(output))
        return [output]

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors) -> Tensors:
        for output, input in zip(outputs, inputs, strict=True):
            self.all_gather_single(output, input)
        return outputs

    def _all_to_all(self, input: Tensor, sent: list[int], output: Tensor, got: list[int]) -> None:
        if input.untyped_storage().data_ptr() == output.untyped_storage().data_ptr():
            input = input.clone()
        self._start(self.group.all_to_all, input, output, input_counts=sent, output_counts=got)

    @named_call("gather")
    def gather(self, outputs: list[Tensors], inputs: Tensors) -> Tensors:
        parts, input = only(outputs) if self._is_root() else [], source(only(inputs))
        got = self._per_rank(parts) if parts else [0] * self.group.size
        output = self.targets(parts) if parts else input.new_empty(0)
        self._all_to_all(input, self._at_root(input.numel()), output, got)
        return parts

    @named_call("scatter")
    def scatter(self, outputs: Tensors, inputs: list[Tensors]) -> Tensors:
        parts, output = only(inputs) if self._is_root() else [], self.target(only(outputs))
        sent = self._per_rank(parts) if parts else [0] * self.group.size
        input = joined(parts) if parts else output.new_empty(0)
        self._all_to_all(input, sent, output, self._at_root(output.numel()))
        return outputs

    def all_to_all(self, outputs: Tensors, inputs: Tensors) -> Tensors:
        sent, got = self._per_rank(inputs), self._per_rank(outputs)
        self._all_to_all(joined(inputs), sent, self.targets(outputs), got)
        return outputs

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int]
    ) -> Tensors:
        def split(tensor: Tensor, rows: list[int]) -> list[int]:
            if not rows and len(tensor) % ranks:
                raise ArgumentError(f"{len(tensor)} rows do not divide among {ranks} ranks")
            rows = rows or [len(tensor) // ranks] * ranks
            return [count * math.prod(tensor.shape[1:]) for count in rows]

        ranks, sent, got = self.group.size, source(input), self.target(output)
        self._all_to_all(sent, split(sent, input_rows), got, split(got, output_rows))
        return [output]

    def barrier(self) -> Tensors:
        self._start(self.group.barrier)
        return []


def sum_in_place(group: Group, tensor: Tensor) -> None:
    """Takes a sparse tensor, or a dense one whose strides may differ from rank to rank."""
    call = Call(group, None)
    call.all_reduce([tensor])
    for request in call.requests:
        request.wait_stream(stream_on(call.gpu))
    for step in call.finish:
        step()
