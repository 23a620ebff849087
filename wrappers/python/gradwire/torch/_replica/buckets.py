"""The library's reducer, with its memory as torch tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import torch

from ... import native
from ...reducer import Reducer
from ...tensor import Tensor, stream_code
from .._compat import leave_a_copy, tensors_on
from .._devices import first_gpu, stream_on
from .._tensors import set_rows, table_like, to_torch
from .param_info import ParamInfo
from .parameter_list import ParameterList


class Buckets:
    """Gives each slot its `index` and `view`. Making it is collective."""

    def __init__(
        self, listed: ParameterList, infos: Sequence[ParamInfo], bucket_bytes: int
    ) -> None:
        self.listed, self.infos, self.count = listed, infos, len(listed.entries)
        indices = [listed.index[id(info.weights)] for info in infos]
        self.reducer = Reducer(
            listed.parameters, bucket_bytes=bucket_bytes, divisor="active", keys=indices
        )
        for info, index in zip(infos, indices, strict=True):
            info.index = index
            info.view = None if info.sparse else to_torch(self.reducer.buffer(index))
        self._storages = {s: s.view.untyped_storage() for s in infos if s.view is not None}
        self._tables = {info: table_like(info.weights) for info in infos if info.sparse}
        self.gpu = first_gpu(info.weights for info in infos)

    def release(self) -> None:
        """Gradients that are views of the buckets keep their memory."""
        self.reducer.release()
        for info in self.infos:
            info.index, info.view = -1, None

    def reclaim(self, info: ParamInfo) -> None:
        """Before a new gradient overwrites the last: one that the user has kept gets a copy."""
        if (view := info.view) is not None and tensors_on(self._storages[info]) > 1:
            memory = self._storages[info] = leave_a_copy(self._storages[info])
            info.view = view.new_empty(0).set_(memory, 0, view.shape, view.stride())

    def submit(self, gradients: Mapping[ParamInfo, torch.Tensor], *, start: bool) -> None:
        """Hands over sparse gradients, and dense ones that are in their views already.

        Unless `start`, dense buckets are left for `finish`, which saves waking another thread.
        """
        dense: list[int] = []
        sparse: dict[int, Tensor] = {}
        for info, gradient in gradients.items():
            if info.sparse:
                sparse[info.index] = self._tables[info]
                set_rows(self._tables[info], gradient, f'the gradient of "{info.name}"')
            else:
                dense.append(info.index)
        stream = stream_on(self.gpu)
        if dense:
            give = self.reducer.submit_buffers if start else self.reducer.accumulate_buffers
            give(dense, stream=stream)
        if sparse:
            self.reducer.submit(sparse, stream=stream)

    def finish(self, *, counted: bool = True) -> list[bool]:
        """Ends a window that all ranks are known to be ending. `counted`: this one is a divisor.

        With no rank to wait for, Ctrl-C needs no watching, and this thread can do the work itself.
        Returns, by index, whether any rank had a gradient.
        """
        end = native.gw_reducer_finish if counted else native.gw_reducer_join
        end(self.reducer.handle, stream_code(stream_on(self.gpu)), None)
        return self.reducer.used()

    def averages(
        self, infos: Sequence[ParamInfo], used: Sequence[bool]
    ) -> Iterator[tuple[ParamInfo, torch.Tensor]]:
        for info in infos:
            if not used[info.index]:
                continue
            if info.view is not None:
                yield (
                    info,
                    info.view.detach(),
                )  # an alias, so `grad.data = ...` cannot redirect ours
            else:
                rows = self.reducer.parameters.gradient(info.index)
                assert rows is not None
                yield info, to_torch(rows, coalesced=True)
