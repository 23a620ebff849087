"""Groups of ranks, and their collectives."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, Literal

from . import native
from ._convert import Choices, integers, output, text
from ._interrupts import interruptibly
from .errors import ArgumentError
from .handle import Handle
from .request import Request, start
from .tensor import Array, as_tensor, stream_code

Reduction = Literal["sum", "mean", "min", "max"]
_REDUCTIONS = Choices[Reduction]("reduction", Reduction)


class Group(Handle):
    """An ordered set of ranks. All must call the same collectives in the same order.

    Collectives take contiguous row-major arrays and block; with `wait=False` they return at once,
    and the arrays must be left alone until the request is done. Counts are in elements, one for
    each rank, and default to equal parts. `stream` is a cudaStream_t, for device memory; by
    default, the default stream.
    """

    rank: int
    size: int

    def _own(self, address: int | None) -> None:
        super()._own(address)
        self.rank = output(ctypes.c_int32, native.gw_group_rank, address)
        self.size = output(ctypes.c_int32, native.gw_group_size, address)

    def _start(self, wait: bool, function: Callable[..., int], *arguments: object) -> Request:
        return start((self,), wait, function, self.handle, *arguments)

    def _counts(self, *lists: Sequence[int] | None) -> tuple[object, ...]:
        """The `ranks` argument, then an array or null for each list."""
        for counts in lists:
            if counts is not None and len(counts) != self.size:
                raise ArgumentError(f"there are {len(counts)} counts for {self.size} ranks")
        arrays = [None if c is None else integers(ctypes.c_int64, c, "counts") for c in lists]
        return self.size if any(arrays) else 0, *arrays

    def all_reduce(
        self,
        array: Array,
        reduction: Reduction = "sum",
        *,
        wait: bool = True,
        stream: int | None = None,
    ) -> Request:
        """Combines `array` across ranks, in place. A sparse Tensor gets new, merged rows."""
        tensor, code = as_tensor(array), _REDUCTIONS.code(reduction)
        return self._start(wait, native.gw_all_reduce, tensor.handle, code, stream_code(stream))

    def all_reduced(self, value: Any, reduction: Reduction = "sum") -> Any:
        """Combines `value` across ranks, and returns a new one of the same kinds and structure.

        `value` is a number, an array of NumPy, PyTorch, JAX or any library with DLPack, None, or
        dicts, lists and tuples of these. It is only read. Arrays on a GPU go through the host.

        The mean of integers or bools is floating point, and the sum of bools is a count. A sum
        that does not fit in its array's integer type is an ArgumentError. Python's numbers may be
        of any size, and be an int on one rank and a float on another. Any other difference between
        ranks, except the order of a dict, is a MismatchError. Both errors are raised on every
        rank, and leave the group usable.
        """
        from ._all_reduced import all_reduced  # late, as it imports NumPy

        return all_reduced(self, value, reduction)

    def reduce_scatter(
        self,
        input: Array,
        output: Array,
        reduction: Reduction = "sum",
        *,
        counts: Sequence[int] | None = None,
        wait: bool = True,
        stream: int | None = None,
    ) -> Request:
        """Combines `input` across ranks, and leaves part r of the result in rank r's `output`."""
        source, target = as_tensor(input), as_tensor(output)
        rest = _REDUCTIONS.code(reduction), *self._counts(counts), stream_code(stream)
        return self._start(wait, native.gw_reduce_scatter, source.handle, target.handle, *rest)

    def all_gather(
        self,
        input: Array,
        output: Array,
        *,
        counts: Sequence[int] | None = None,
        wait: bool = True,
        stream: int | None = None,
    ) -> Request:
        """Joins every rank's `input` in `output`, in rank order."""
        source, target = as_tensor(input), as_tensor(output)
        rest = *self._counts(counts), stream_code(stream)
        return self._start(wait, native.gw_all_gather, source.handle, target.handle, *rest)

    def all_to_all(
        self,
        input: Array,
        output: Array,
        *,
        input_counts: Sequence[int] | None = None,
        output_counts: Sequence[int] | None = None,
        wait: bool = True,
        stream: int | None = None,
    ) -> Request:
        """Sends part r of `input` to rank r, and puts what rank r sent in part r of `output`."""
        source, target = as_tensor(input), as_tensor(output)
        rest = *self._counts(input_counts, output_counts), stream_code(stream)
        return self._start(wait, native.gw_all_to_all, source.handle, target.handle, *rest)

    def broadcast(
        self, array: Array, root: int = 0, *, wait: bool = True, stream: int | None = None
    ) -> Request:
        """Copies rank `root`'s `array` to every other rank's."""
        tensor = as_tensor(array)
        return self._start(wait, native.gw_broadcast, tensor.handle, root, stream_code(stream))

    def barrier(self, *, wait: bool = True) -> Request:
        """Completes once every rank has started it."""
        return self._start(wait, native.gw_barrier)

    def named_barrier(self, name: str, flags: Array | None = None, *, wait: bool = True) -> Request:
        """A barrier at which ranks that give another `name` get a MismatchError that quotes both.

        `flags`, up to 64 int64 values on the host, become the largest of all ranks'.
        """
        tensor = None if flags is None else as_tensor(flags)
        handle = tensor and tensor.handle
        return self._start(wait, native.gw_named_barrier, text(name, "name"), handle)

    def split(self, color: int | None, key: int = 0) -> Group | None:
        """The ranks that pass the same `color`, ordered by `key`, then rank. None joins none."""

        def call() -> Group | None:
            part = ctypes.c_void_p()
            native.gw_group_split(self.handle, -1 if color is None else color, key, part)
            return Group.adopt(part.value) if part else None

        return interruptibly((self,), call)

    def shrink(self) -> Group:
        """The ranks that are still there, in their old order. This group takes no more work."""
        return interruptibly((self,), lambda: Group._from(native.gw_group_shrink, self.handle))

    def job_rank(self, rank: int) -> int:
        """Which rank of the job this group's `rank` is."""
        return output(ctypes.c_int32, native.gw_group_job_rank, self.handle, rank)

    def grid(self, depth: int) -> tuple[Group, Group]:
        """This rank's pipeline of `depth` ranks, and the replicas of its place in it."""

        def call() -> tuple[Group, Group]:
            pipeline, replicas = ctypes.c_void_p(), ctypes.c_void_p()
            native.gw_group_grid(self.handle, depth, pipeline, replicas)
            return Group.adopt(pipeline.value), Group.adopt(replicas.value)

        return interruptibly((self,), call)

    def close(self) -> None:
        """Waits until all ranks have finished their work in the group, then refuses more."""
        interruptibly((self,), lambda: native.gw_group_close(self.handle))

    def abort(self, reason: str = "") -> None:
        """Fails the group's pending and later work on every rank. Any thread may call it."""
        native.gw_group_abort(self._handle_now, text(reason, "reason") or None)

    def __repr__(self) -> str:
        return f"<gradwire.Group rank {self.rank} of {self.size}>"
