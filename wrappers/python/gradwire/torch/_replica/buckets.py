"""The library's reducer, with its memory as torch tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import torch

from ... import native
from ...reducer import Reducer
from ...tensor import Tensor, stream_code
from .._compat import leave_a_copy, tensors_on
from .._devices import first_card, stream_on
from .._tensors import set_rows, table_like, to_torch
from .param_info import Slot
from .parameter_list import ParameterList


class Buckets:
    """Gives each slot its `index` and `view`. Making it is collective."""

    def __init__(self, listed: ParameterList, slots: Sequence[Slot], bucket_bytes: int) -> None:
        self.listed, self.slots, self.count = listed, slots, len(listed.entries)
        indices = [listed.index[id(slot.weights)] for slot in slots]
        self.reducer = Reducer(
            listed.parameters, bucket_bytes=bucket_bytes, divisor="active", keys=indices
        )
        for slot, index in zip(slots, indices, strict=True):
            slot.index = index
            slot.view = None if slot.sparse else to_torch(self.reducer.buffer(index))
        self._storages = {s: s.view.untyped_storage() for s in slots if s.view is not None}
        self._tables = {slot: table_like(slot.weights) for slot in slots if slot.sparse}
        self.card = first_card(slot.weights for slot in slots)

    def release(self) -> None:
        """Gradients that are views of the buckets keep their memory."""
        self.reducer.release()
        for slot in self.slots:
            slot.index, slot.view = -1, None

    def reclaim(self, slot: Slot) -> None:
        """Before a new gradient overwrites the last: one that the user has kept gets a copy."""
        if (view := slot.view) is not None and tensors_on(self._storages[slot]) > 1:
            memory = self._storages[slot] = leave_a_copy(self._storages[slot])
            slot.view = view.new_empty(0).set_(memory, 0, view.shape, view.stride())

    def submit(self, gradients: Mapping[Slot, torch.Tensor], *, start: bool) -> None:
        """Hands over sparse gradients, and dense ones that are in their views already.

        Unless `start`, dense buckets are left for `finish`, which saves waking another thread.
        """
        dense: list[int] = []
        sparse: dict[int, Tensor] = {}
        for slot, gradient in gradients.items():
            if slot.sparse:
                sparse[slot.index] = self._tables[slot]
                set_rows(self._tables[slot], gradient, f'the gradient of "{slot.name}"')
            else:
                dense.append(slot.index)
        stream = stream_on(self.card)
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
        end(self.reducer.handle, stream_code(stream_on(self.card)), None)
        return self.reducer.used()

    def averages(
        self, slots: Sequence[Slot], used: Sequence[bool]
    ) -> Iterator[tuple[Slot, torch.Tensor]]:
        for slot in slots:
            if not used[slot.index]:
                continue
            if slot.view is not None:
                yield (
                    slot,
                    slot.view.detach(),
                )  # an alias, so `grad.data = ...` cannot redirect ours
            else:
                rows = self.reducer.parameters.gradient(slot.index)
                assert rows is not None
                yield slot, to_torch(rows, coalesced=True)
