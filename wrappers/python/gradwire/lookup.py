"""Looking ids up in a sharded table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from . import abi, native
from ._convert import Choices, options
from .handle import Handle
from .tensor import Array, Tensor, as_tensor, stream_code

if TYPE_CHECKING:
    from .sharding import Sharding

Pooling = Literal["none", "sum", "mean", "max"]
_POOLINGS: Choices[Pooling] = Choices("pooling", Pooling, "GW_POOL_")


def _optional(array: Array | None) -> Tensor | None:
    return None if array is None else as_tensor(array)


def _handles(*tensors: Tensor | None) -> list[int | None]:
    return [None if each is None else each.handle for each in tensors]


class Lookup(Handle):
    """Describes one look-up, which `Sharding.look_up` runs. Keep it for the backward pass.

    The arguments follow torch's embedding and embedding_bag. `output` gets a row for each bag, or
    without `pooling` for each id. Each of `offsets` starts a bag; with None, the last dimension of
    `ids` is one. With `is_training`, a bad id fails the accumulator's next `finish` on all ranks.
    """

    _has_max_norm: bool

    def __init__(
        self,
        sharding: Sharding,
        table: int,
        ids: Array,
        output: Array,
        *,
        pooling: Pooling = "none",
        offsets: Array | None = None,
        include_last_offset: bool = False,
        sample_weights: Array | None = None,
        trains_sample_weights: bool = False,
        padding_index: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        is_training: bool = False,
    ) -> None:
        how = options(
            abi.gw_lookup_options,
            pooling=_POOLINGS.code(pooling),
            include_last_offset=include_last_offset,
            padding_index=padding_index,
            max_norm=max_norm,
            norm_type=norm_type,
            is_training=is_training,
            trains_sample_weights=trains_sample_weights,
        )
        tensors = list(map(_optional, (ids, offsets, sample_weights, output)))
        self._create(native.gw_lookup_create, sharding.handle, table, *_handles(*tensors), how)
        self._has_max_norm = bool(max_norm)

    def gradients(
        self,
        output_gradient: Array,
        *,
        table: Tensor | None = None,
        sample_weights: Array | None = None,
        stream: int | None = None,
    ) -> None:
        """Fills this rank's gradients, before the table changes. `table` is a sparse Tensor.

        To train the table, call `Accumulator.add_lookup` instead, which sends much less.
        """
        given, wanted = as_tensor(output_gradient), _optional(sample_weights)
        rows, weights = _handles(table, wanted)
        native.gw_lookup_gradients(self.handle, given.handle, rows, weights, stream_code(stream))
