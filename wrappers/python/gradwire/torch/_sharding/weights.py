"""A model's units of fully sharded weights: gathering, dropping and writing them."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import nn

from ..._call_names import call_as
from ...errors import Error, StateError, UnsupportedError
from ...group import Group
from ...sharding import Sharding
from ...tensor import Tensor
from .. import _compat
from .._devices import device_of, stream_on
from .._tensors import FLOATS, is_compact, to_torch
from .parameter import Dropped, Gathered, Member, class_of, scattered, set_data, tables

Named = Sequence[tuple[str, torch.Tensor]]
_Storages = weakref.WeakValueDictionary[int, torch.UntypedStorage]


def refuse_read(member: Member) -> NoReturn:
    if member.unit.is_table:
        raise StateError(
            f'table "{member.name}" is sharded by row, so it can only be looked up. For all of it, '
            "enter gathered_weights() or writing_weights() on all ranks. To save the model, call "
            "gwt.save or gwt.full_state_dict"
        )
    raise StateError(
        f'parameter "{member.name}" is fully sharded, and not gathered here. Use it in a forward '
        "pass, or on all ranks inside gathered_weights() or writing_weights(). To save the model, "
        "call gwt.save or gwt.full_state_dict"
    )


def refuse_changed(what: str) -> RuntimeError:
    return RuntimeError(
        f"one of the variables needed for gradient computation has been modified by an inplace "
        f"operation: {what}"
    )


@dataclass(eq=False)
class Unit:
    number: int  #: in its sharding
    name: str
    owner: ShardedWeights
    sharding: Sharding
    gpu: int | None
    is_table: bool
    members: list[Member] = field(default_factory=list)
    holds: int = 0
    nbytes: int = 0
    memory: dict[torch.dtype, torch.Tensor] = field(default_factory=dict)  #: while it is held

    @property
    def is_scattered(self) -> bool:
        return not self.sharding.is_single_copy

    def view(
        self, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> torch.Tensor:
        """`offset` is in bytes."""
        if dtype not in self.memory:
            self.memory[dtype] = self.memory[torch.uint8].view(dtype)
        return self.memory[dtype].as_strided(shape, strides, offset // dtype.itemsize)


def _form_of(weights: torch.Tensor) -> torch.Tensor:
    form = torch.empty_strided(weights.shape, weights.stride(), dtype=weights.dtype, device="meta")
    return form if is_compact(form) else torch.empty(form.shape, dtype=form.dtype, device="meta")


def _bytes_at(first: Tensor, nbytes: int, gpu: int | None) -> torch.Tensor:
    form = first.address, "uint8", (nbytes,)
    return to_torch(Tensor.from_address(*form, owner=first, cuda_device=gpu))


def _checksum(member: Member) -> torch.Tensor:
    words = math.ceil(member.form.nbytes / 8)
    return member.unit.view(torch.int64, (words,), (1,), member.offset).sum()


def _placeholder(member: Member) -> torch.Tensor:
    """TorchScript and C++ get past a dropped parameter's class, and read NaN."""
    form, device = member.form, device_of(member.unit.gpu)
    return torch.full((), math.nan, dtype=form.dtype, device=device).expand(form.shape)


def replace(tensor: torch.Tensor, memory: torch.Tensor) -> None:
    """Keeps the tensor's identity, and so its ties and the user's references to it."""
    if not tensor.is_meta:
        tensor.data = memory
        return
    if isinstance(tensor, nn.Parameter):
        memory = nn.Parameter(memory, tensor.requires_grad)
    memory.__class__, memory.__dict__ = type(tensor), tensor.__dict__
    _compat.swap_keeping_hooks(tensor, memory)


class ShardedWeights:
    """The dense weights have one sharding, and the tables one for each place that has any."""

    #: For a call of one of torch's embedding functions on a table.
    on_lookup: Callable[[Member, Any, torch.Tensor, Mapping[str, Any]], torch.Tensor]

    def __init__(self, group: Group) -> None:
        self.group = group
        self.is_scattered = False  #: any of its units is
        self.tables: list[Member] = []
        self.units: list[Unit] = []
        self.members: dict[int, Member] = {}  #: by the id of the weights
        self.by_storage: dict[int, Unit] = {}  #: the scattered units that are held
        self.on_read: Callable[[Member], None] = refuse_read  #: for a member that is dropped
        #: Why there are no values yet, if so.
        self.unfilled: str | None = None
        self._addresses: dict[Member, int] = {}  #: in a single copy
        self._placeholders: dict[Member, torch.Tensor] = {}
        #: The memory of past gathers that something still views: since the last change, and before.
        self._viewed: _Storages = weakref.WeakValueDictionary()
        self._outdated: _Storages = weakref.WeakValueDictionary()

    def add_units(self, sharding: Sharding, gpu: int | None, units: Mapping[str, Named]) -> None:
        """The parameters keep their old memory until each unit's `adopt`. Collective."""
        for name, named in units.items():
            unit = Unit(sharding.add_unit(name), name, self, sharding, gpu, is_table=False)
            for each, weights in named:
                form = _form_of(weights)
                if weights.dtype in FLOATS:
                    index = sharding.add_tensor(form.shape, form.dtype, form.stride())
                else:
                    index = sharding.add_tensor((form.nbytes,), "uint8")
                self._add(unit, each, weights, index, form)
        sharding.commit()

    def add_tables(self, sharding: Sharding, gpu: int | None, named: Named) -> None:
        """The same, until each one's `adopt_table`."""
        for name, weights in named:
            form = torch.empty(weights.shape, dtype=weights.dtype, device="meta")
            index = sharding.add_table(name, form.shape, form.dtype)
            unit = Unit(sharding.table_units[index], name, self, sharding, gpu, is_table=True)
            self.tables.append(self._add(unit, name, weights, index, form))
        sharding.commit()

    def _add(
        self, unit: Unit, name: str, weights: torch.Tensor, index: int, form: torch.Tensor
    ) -> Member:
        if not unit.members:
            self.units.append(unit)
            self.is_scattered |= unit.is_scattered
        kind = older.kind if (older := scattered.get(id(weights))) else type(weights)
        member = self.members[id(weights)] = Member(weights, name, unit, index, form, kind)
        unit.members.append(member)
        return member

    def has(self, weights: torch.Tensor) -> bool:
        """Whether they are among its own, and have not been given other memory since."""
        if (member := self.members.get(id(weights))) is None:
            return False
        return member.unit.is_table or self._is_in_place(member)

    def _is_in_place(self, member: Member) -> bool:
        return member.unit.is_scattered or member.weights.data_ptr() == self._addresses.get(member)

    def require_in_place(self, table: Member) -> None:
        if not self._is_in_place(table):
            raise UnsupportedError(
                f'table "{table.name}" is sharded by row, so it cannot get other storage: convert '
                "the model before sharding it, and change its values inside writing_weights()"
            )

    def require_filled(self) -> None:
        if self.unfilled:
            raise StateError(f"{self.unfilled}: load a checkpoint with gwt.load")

    def _view(self, member: Member) -> torch.Tensor:
        form = member.form
        if member.unit.is_scattered:
            return member.unit.view(form.dtype, form.shape, form.stride(), member.offset)
        own = _bytes_at(member.sharding.weights(member.index), form.nbytes, None)
        self._addresses[member] = own.data_ptr()
        return own.view(form.dtype).as_strided(form.shape, form.stride())

    @_compat.profiled("gather_weights")
    def _gather(self, unit: Unit) -> None:
        unit.sharding.gather(unit.number, stream=stream_on(unit.gpu))
        first = unit.sharding.weights(unit.members[0].index)
        if not unit.nbytes:
            for member in unit.members:
                member.offset = unit.sharding.weights(member.index).address - first.address
            # A whole number of the widest elements, so that any type can view it.
            unit.nbytes = 16 * math.ceil((member.offset + member.form.nbytes) / 16)
        unit.memory[torch.uint8] = memory = _bytes_at(first, unit.nbytes, unit.gpu)
        self.by_storage[key := _compat.storage_id(memory)] = unit
        self._viewed[key] = memory.untyped_storage()

    @contextlib.contextmanager
    def adopt(self, unit: Unit, kept: Collection[Member]) -> Iterator[None]:
        """Moves a unit's parameters here, with rank 0's values for the `kept` ones. Collective.

        Inside the block they may be written, and then they are committed.
        """
        if unit.is_scattered:
            self._gather(unit)
        for member in unit.members:
            memory = self._view(member)
            if member in kept and self.group.rank == 0:
                memory.copy_(member.weights.detach())
            self._move(member, memory, Gathered)
        unit.holds = 1
        try:
            yield
            self.commit(unit.members)
        finally:
            self.release(unit)

    def adopt_table(self, table: Member) -> None:
        """Drops the parameter's old values, and gathers nothing."""
        unit = table.unit
        self._move(table, _placeholder(table) if unit.is_scattered else self._view(table), Dropped)
        tables[id(table.weights)] = table

    def _move(self, member: Member, memory: torch.Tensor, state: type[torch.Tensor]) -> None:
        weights = member.weights
        weights.__class__ = member.kind
        replace(weights, memory)
        scattered.pop(id(weights), None)
        tables.pop(id(weights), None)
        if member.unit.is_scattered:
            scattered[id(weights)] = member
            weights.__class__ = class_of(state, member.kind)
            self._placeholders[member] = _placeholder(member)

    def give_up_tables(self) -> None:
        """For a newer wrapper, to which those in a single copy are plain parameters."""
        for table in self.tables:
            if not table.unit.is_scattered and tables.get(id(table.weights)) is table:
                del tables[id(table.weights)]

    def hold(self, unit: Unit) -> None:
        """Gathers it, unless it is held already. Collective then."""
        if not unit.holds and unit.is_scattered:
            self._require_unwritten(unit)
            outside = torch.is_inference_mode_enabled()
            try:
                with torch.inference_mode(False) if outside else contextlib.nullcontext():
                    call = "backward()" if _compat.in_backward() else "forward()"
                    call_as(call, self._gather, unit)
                    for member in unit.members:
                        member.weights.__class__ = class_of(Gathered, member.kind)
                        set_data(member.weights, self._view(member))
                        member.version = _compat.version_of(member.weights)
            except BaseException:
                self._finish_dropping(unit)
                raise
        unit.holds += 1

    def watch(self, units: Iterable[Unit]) -> None:
        """Until these are dropped, also finds writes that versions miss, as through NumPy."""
        for member in (member for unit in units for member in unit.members):
            if member.checksum is None and member.unit.is_scattered:
                member.checksum = _checksum(member)

    def release(self, unit: Unit) -> None:
        """Drops it with its last hold. A write that was not committed is lost, and an error."""
        unit.holds -= 1
        if unit.holds or not unit.is_scattered:
            return
        try:
            if written := self._written(unit):
                self.commit(written, None)
                raise self._refuse_write(written[0])
            self._drop(unit)
        except BaseException:
            self._finish_dropping(unit)
            raise

    def _drop(self, unit: Unit) -> None:
        self.by_storage = {key: each for key, each in self.by_storage.items() if each is not unit}
        with _compat.DisableTorchFunctionSubclass():
            for member in unit.members:
                set_data(member.weights, self._placeholders[member])
                member.weights.__class__, member.checksum = class_of(Dropped, member.kind), None
        unit.memory.clear()
        torch.clear_autocast_cache()  # which has a copy of each weight
        unit.sharding.drop(unit.number, stream=stream_on(unit.gpu))

    def _finish_dropping(self, unit: Unit) -> None:
        """After an error or Ctrl-C at any point of a gather or a drop."""
        with contextlib.suppress(Error):
            self._drop(unit)

    @contextlib.contextmanager
    def holding(self, unit: Unit) -> Iterator[None]:
        """For code that leaves nothing to autograd."""
        self.hold(unit)
        try:
            yield
        finally:
            self.release(unit)

    def _written(self, unit: Unit) -> list[Member]:
        with _compat.DisableTorchFunctionSubclass():
            return [
                each
                for each in unit.members
                if each.version not in (None, _compat.version_of(each.weights))
                or (each.checksum is not None and each.checksum != _checksum(each))
            ]

    def _refuse_write(self, member: Member) -> StateError:
        return StateError(
            f'parameter "{member.name}" is fully sharded, and rank {self.group.rank} has '
            "written to it: do that inside writing_weights()"
        )

    def _require_unwritten(self, unit: Unit) -> None:
        """A view that outlived the last gather may have written to memory that serves the next."""
        if written := self._written(unit):
            self.group.abort(str(self._refuse_write(written[0])))
            raise self._refuse_write(written[0])

    def commit(self, members: Collection[Member], root: int | None = 0) -> None:
        """Makes `root`'s writes to these held weights count. With None it drops this rank's."""
        for table in (each for each in members if each.unit.is_table):
            self._take_back(table)
        for sharding, gpu in {unit.sharding: unit.gpu for unit in units_of(members)}.items():
            numbers = [member.index for member in members if member.sharding is sharding]
            sharding.commit_writes(numbers, root, stream=stream_on(gpu))
        for member in (each for each in members if each.unit.is_scattered):
            member.version = _compat.version_of(member.weights)
            member.checksum = None if member.checksum is None else _checksum(member)

    def _take_back(self, table: Member) -> None:
        """`weight.data = values` counts as a write, as it does where the table is scattered."""
        weights, form = table.weights, table.form
        fits = (weights.dtype, weights.shape) == (form.dtype, form.shape)
        if fits and not self._is_in_place(table):
            weights.data = self._view(table).copy_(weights.detach())

    def _require_no_outdated_views(self, modules: Iterable[nn.Module]) -> None:
        """In one process a module's own view of a weight would follow the steps."""
        for module in modules if self._outdated else ():
            for name, value in (*vars(module).items(), *_compat.buffers_of(module).items()):
                if isinstance(value, torch.Tensor) and _compat.storage_id(value) in self._outdated:
                    raise StateError(
                        f'"{name}" of a {type(module).__name__} views fully sharded weights as '
                        "they were before the last step: make the view anew in each forward pass"
                    )

    def expect_change(self, modules: Iterable[nn.Module]) -> None:
        """Before a step or a load, which change the versions of dropped weights."""
        self._require_no_outdated_views(modules)
        self._outdated.update(self._viewed)
        self._viewed.clear()
        for table in self.tables:
            self.require_in_place(table)
        for unit in (each for each in self.units if each.is_scattered):
            if unit.holds:
                raise StateError(
                    f'the weights of "{unit.name}" cannot change while they are gathered: leave '
                    "gathered_weights() or writing_weights() first"
                )
            self._require_unwritten(unit)
            for member in unit.members:
                member.version = None

    def members_among(self, tensors: Iterable[torch.Tensor]) -> list[Member]:
        """In an order that all ranks share, and each once."""
        found = {self.members[id(each)] for each in tensors if self.has(each)}
        return sorted(found, key=lambda member: (member.index, member.name))


def units_of(members: Iterable[Member]) -> list[Unit]:
    return list(dict.fromkeys(member.unit for member in members))
