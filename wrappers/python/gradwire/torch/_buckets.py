"""A reducer's memory as torch tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from .. import native
from ..errors import UnsupportedError
from ..parameters import Parameters
from ..reducer import Reducer
from ..tensor import Tensor, stream_code
from ._devices import first_card, stream_on
from ._tensors import set_rows, table_like, to_torch


def require_layout(name: str, gradient: torch.Tensor, sparse: bool) -> None:
    if sparse and not gradient.is_sparse:
        raise UnsupportedError(
            f'parameter "{name}" got a dense gradient, but its embedding has sparse=True'
        )
    if not sparse and gradient.layout != torch.strided:
        raise UnsupportedError(
            f'parameter "{name}" got a sparse gradient, but only the weight of an nn.Embedding or '
            "nn.EmbeddingBag with sparse=True can"
        )


class Buckets:
    """The reducer of a committed list. Making it is collective."""

    def __init__(
        self,
        parameters: Parameters,
        tables: Mapping[int, torch.Tensor],
        bucket_bytes: int | None = None,
    ) -> None:
        self.reducer = Reducer(parameters, bucket_bytes=bucket_bytes, divisor="active")
        self.names = list(parameters)
        #: Each dense gradient's place in its bucket; None for a table.
        self.views = [
            None if index in tables else to_torch(self.reducer.buffer(index))
            for index in range(len(parameters))
        ]
        self._tables = {index: table_like(each) for index, each in tables.items()}
        self.card = first_card([*self.views, *tables.values()])

    def submit(self, gradients: Mapping[int, torch.Tensor], *, start: bool) -> None:
        """Hands over sparse gradients, and dense ones that are in their views already.

        Unless `start`, dense buckets are left for `finish`, which saves waking another thread.
        """
        dense: list[int] = []
        sparse: dict[int, Tensor] = {}
        for index, gradient in gradients.items():
            if index in self._tables:
                sparse[index] = self._tables[index]
                set_rows(sparse[index], gradient, f'the gradient of "{self.names[index]}"')
            else:
                dense.append(index)
        stream = stream_on(self.card)
        if dense:
            give = self.reducer.submit_buffers if start else self.reducer.accumulate_buffers
            give(dense, stream=stream)
        if sparse:
            self.reducer.submit(sparse, stream=stream)

    def finish(self, *, counted: bool = True) -> None:
        """Ends a window that all ranks are known to be ending. `counted`: this one is a divisor.

        With no rank to wait for, Ctrl-C needs no watching, and this thread can do the work itself.
        """
        end = native.gw_reducer_finish if counted else native.gw_reducer_join
        end(self.reducer.handle, stream_code(stream_on(self.card)), None)

    def averages(self) -> Sequence[torch.Tensor | None]:
        """The last window's results, with None where no rank had a gradient."""
        return [self._average(i) if used else None for i, used in enumerate(self.reducer.used())]

    def _average(self, index: int) -> torch.Tensor:
        view = self.views[index]
        if view is not None:
            return view.detach()  # an alias, so that `grad.data = ...` cannot redirect ours
        rows = self.reducer.parameters.gradient(index)
        assert rows is not None
        return to_torch(rows, coalesced=True)
