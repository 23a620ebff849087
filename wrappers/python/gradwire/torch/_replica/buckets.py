"""The library's reducer, with its memory as torch tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from ... import native
from ...reducer import Reducer
from ...tensor import Tensor
from .. import _extension
from .._compat import leave_a_copy, profiled, tensors_on
from .._devices import first_gpu, stream_on
from .._tensors import set_rows, table_like, to_torch
from .param_info import ParamInfo
from .parameter_list import ParameterList


class Buckets:
    """Gives each parameter its `index` and `view`. Making it is collective."""

    def __init__(
        self, listed: ParameterList, infos: Sequence[ParamInfo], bucket_bytes: int, cache_bytes: int
    ) -> None:
        self.listed, self.infos, self.count = listed, infos, len(listed.entries)
        indices = [listed.index[id(info.weights)] for info in infos]
        self.reducer = Reducer(
            listed.parameters, bucket_bytes=bucket_bytes, divisor="active", keys=indices
        )
        for info, index in zip(infos, indices, strict=True):
            info.index = index
            info.view = None if info.sparse else to_torch(self.reducer.buffer(index))
        self._storages = {i: i.view.untyped_storage() for i in infos if i.view is not None}
        self._tables = {info: table_like(info.weights) for info in infos if info.sparse}
        self.gpu = first_gpu(info.weights for info in infos)
        self._copied_bytes, self._non_temporal = 0, False
        self._cache_bytes = cache_bytes
        #: The sharded sums that may have left already, each with its `version` at the time.
        self.expected: dict[ParamInfo, int] = {}

    def release(self) -> None:
        """Gradients that are views of the buckets keep their memory."""
        self.reducer.release()
        for info in self.infos:
            info.index, info.view = -1, None

    def reclaim(self, info: ParamInfo) -> None:
        """Frees a view for a new gradient. An old one that the user holds gets a copy."""
        if (view := info.view) is not None and tensors_on(self._storages[info]) > 1:
            memory = self._storages[info] = leave_a_copy(self._storages[info])
            info.view = view.new_empty(0).set_(memory, 0, view.shape, view.stride())

    def copy_in(self, info: ParamInfo, gradient: torch.Tensor) -> None:
        """Copies a dense gradient to its view. Unless it is sharded, that view becomes `.grad`."""
        if is_visible := info.sharded is None:
            self.reclaim(info)
        view, extension = info.view, _extension.loaded if self._non_temporal else None
        assert view is not None
        if not (extension and extension.copy_past_cache(view, gradient)):
            view.copy_(gradient.detach())
        self._copied_bytes += view.nbytes
        if is_visible:
            info.weights.grad = view.detach()

    @profiled("submit_gradients")
    def submit(self, gradients: Mapping[ParamInfo, torch.Tensor], *, start: bool) -> None:
        """Gives the reducer sparse gradients, and dense ones that are in their views already.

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

    def expect(self, infos: Sequence[ParamInfo], *, last: bool) -> None:
        """Lets sharded sums travel ahead of the step. One that changes later only travels again."""
        self.reducer.expect_buffers([i.index for i in infos], last=last, stream=stream_on(self.gpu))
        self.expected.update((info, info.sharded.version) for info in infos if info.sharded)

    @profiled("await_gradients")
    def finish(self, *, counted: bool = True) -> list[bool]:
        """Ends the accumulation window. Returns, by index, whether any rank had a gradient.

        On the host the ranks have just passed a barrier, so this waits only briefly. On a GPU only
        the current stream waits. `counted` says whether this rank counts in the average's divisor.
        """
        # More gradients than the cache holds leave it before they are summed. But a non-temporal
        # copy uses one thread, and torch's copy all that it has.
        self._non_temporal = (
            self._copied_bytes >= self._cache_bytes and torch.get_num_threads() == 1
        )
        self._copied_bytes = 0
        self.expected.clear()
        if (stream := stream_on(self.gpu)) is None:
            end = native.gw_reducer_finish if counted else native.gw_reducer_join
            end(self.reducer.handle, 0, None)
        else:
            queue = self.reducer.finish if counted else self.reducer.join
            queue(wait=False, stream=stream).wait_stream(stream)
        return self.reducer.used()

    def average(self, info: ParamInfo) -> torch.Tensor:
        if info.view is not None:
            return info.view.detach()  # an alias, so that `grad.data = ...` cannot redirect ours
        rows = self.reducer.parameters.gradient(info.index)
        assert rows is not None
        return to_torch(rows, coalesced=True)
