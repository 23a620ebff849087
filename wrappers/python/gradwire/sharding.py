"""Fully sharded weights."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from . import abi, native
from ._convert import filled, integers, options, output, text
from ._interrupts import interruptibly
from .context import group_or_world
from .errors import ArgumentError
from .group import Group
from .handle import Handle, require
from .lookup import Lookup
from .tensor import Array, Tensor, as_tensor, stream_code, strided_form

ShardRanks = int | Literal["host"] | None


class Sharding(Handle):
    """Weights of which several ranks hold one copy between them. Making it is collective.

    Add units and their tensors, `commit`, and then `gather` a unit whenever it is needed. Unless
    it `is_single_copy`, all ranks of a copy must gather the same units in the same order.

    Each `ranks` consecutive ranks hold one copy: by default all, and with "host" those of a host.
    With `offload`, weights are gathered on `cuda_device`, but their shards stay on the host.
    """

    group: Group
    ranks: int
    offload: bool
    is_single_copy: bool  #: the ranks map it, so all weights can be read at any time
    table_units: dict[int, int]  #: by each table, the unit that gathers all of it

    def __init__(
        self,
        *,
        group: Group | None = None,
        ranks: ShardRanks = None,
        cuda_device: int | None = None,
        offload: bool = False,
    ) -> None:
        if ranks not in (None, "host") and not (isinstance(ranks, int) and ranks > 0):
            raise ArgumentError(f'the ranks of a copy are {ranks!r}, but must be a count or "host"')
        self.group = group_or_world(group)
        self._groups, self.offload = (self.group,), offload
        how = options(
            abi.gw_sharding_options,
            ranks=abi.GW_EACH_HOST if ranks == "host" else ranks,
            device=None if cuda_device is None else abi.GW_DEVICE_CUDA,
            device_index=cuda_device,
            offload=offload,
        )
        arguments = self.group.handle, how
        interruptibly(self._groups, lambda: self._create(native.gw_sharding_create, *arguments))
        info = filled(abi.gw_sharding_info, native.gw_sharding_describe, self.handle)
        self.ranks, self.is_single_copy = info.ranks, bool(info.is_single_copy)
        self.table_units = {}

    def add_unit(self, name: str) -> int:
        """Starts a unit, such as a layer, and returns its number."""
        return output(ctypes.c_int32, native.gw_sharding_add_unit, self.handle, text(name, "name"))

    def add_tensor(
        self, shape: Sequence[int], dtype: object = "float32", strides: Sequence[int] | None = None
    ) -> int:
        """Adds a tensor to the newest unit, and returns its number. Strides are in elements."""
        form = strided_form(dtype, shape, strides)
        return output(ctypes.c_int32, native.gw_sharding_add_tensor, self.handle, *form)

    def add_table(self, name: str, shape: Sequence[int], dtype: object = "float32") -> int:
        """Adds a table that is split by row and looked up, and returns its number as a tensor."""
        if len(shape) != 2:
            raise ArgumentError(f"a table has rows and a width, but its shape is {list(shape)}")
        unit, code = ctypes.c_int32(), strided_form(dtype, shape, None)[0]
        arguments = self.handle, text(name, "name"), code, *shape, unit
        table = output(ctypes.c_int32, native.gw_sharding_add_table, *arguments)
        self.table_units[table] = unit.value
        return table

    def commit(self) -> None:
        """Checks that all ranks added the same, and allocates it as zeros. Collective."""
        handle = self.handle
        interruptibly(self._groups, lambda: native.gw_sharding_commit(handle))

    def gather(self, unit: int, *, stream: int | None = None) -> None:
        """Makes a unit whole, and prefetches the one that followed it last time. Collective."""
        arguments = self.handle, unit, stream_code(stream)
        interruptibly(self._groups, lambda: native.gw_sharding_gather(*arguments))

    def drop(self, unit: int, *, stream: int | None = None) -> None:
        """Lets other units have its memory. Steps and loads need all units dropped."""
        native.gw_sharding_drop(self.handle, unit, stream_code(stream))

    @contextlib.contextmanager
    def gathered(self, unit: int, *, stream: int | None = None) -> Iterator[None]:
        """`gather`, and at the end `drop`."""
        self.gather(unit, stream=stream)
        try:
            yield
        finally:
            self.drop(unit, stream=stream)

    def weights(self, tensor: int) -> Tensor:
        """One tensor of a gathered unit. Never write to it without `commit_writes`."""
        return Tensor._from(native.gw_sharding_weights, self.handle, tensor)

    def commit_writes(
        self, tensors: Iterable[int], root: int | None = 0, *, stream: int | None = None
    ) -> None:
        """Gives all ranks what `root` has written to these gathered tensors. Collective.

        The other ranks' writes are dropped. With None all are, and no rank is waited for.
        """
        numbers = integers(ctypes.c_int32, tensors, "tensors")
        code = -1 if root is None else root
        arguments = self.handle, len(numbers), numbers, code, stream_code(stream)
        interruptibly(self._groups, lambda: native.gw_sharding_commit_writes(*arguments))

    def write_rows(
        self,
        table: int,
        first: int,
        values: Array | None,
        root: int = 0,
        *,
        stream: int | None = None,
    ) -> None:
        """Sets a table's rows from `first` on to `root`'s `values`, on the host. Collective."""
        given = None if values is None else as_tensor(values)
        handle = None if given is None else given.handle
        arguments = self.handle, table, first, handle, root, stream_code(stream)
        interruptibly(self._groups, lambda: native.gw_sharding_write_rows(*arguments))

    def own_rows(self, table: int) -> Tensor:
        """The ids of this rank's rows of a table, in the order of its optimizer state."""
        return Tensor._from(native.gw_sharding_own_rows, self.handle, table)

    def look_up(self, lookups: Iterable[Lookup], *, stream: int | None = None) -> None:
        """Runs them all in one exchange. Collective, but in a single copy only with `max_norm`."""
        lookups = [require(each, Lookup, "each of lookups") for each in lookups]
        handles = integers(ctypes.c_void_p, [each.handle for each in lookups], "lookups")
        is_alone = self.is_single_copy and not any(each._has_max_norm for each in lookups)
        arguments = self.handle, len(handles), handles, stream_code(stream)
        groups = () if is_alone else self._groups
        interruptibly(groups, lambda: native.gw_sharding_look_up(*arguments))
