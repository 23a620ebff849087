"""A model's units of fully sharded weights: gathering, dropping and writing them."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import torch
from torch import nn

from ...errors import Error, StateError
from ...sharding import Sharding
from ...tensor import Tensor
from .. import _compat
from .._devices import stream_on
from .._tensors import FLOATS, is_compact, to_torch
from .parameter import Dropped, Gathered, Member, class_of, scattered, set_data

Named = Sequence[tuple[str, torch.Tensor]]
_Storages = weakref.WeakValueDictionary[int, torch.UntypedStorage]


def refuse_read(member: Member) -> NoReturn:
    raise StateError(
        f'parameter "{member.name}" is fully sharded, and not gathered here. Use it in a forward '
        "pass, or on all ranks inside gathered_weights() or writing_weights(). To save the model, "
        "call gwt.save or gwt.full_state_dict"
    )


@dataclass(eq=False)
class Unit:
    number: int
    name: str
    owner: ShardedWeights
    members: list[Member] = field(default_factory=list)
    holds: int = 0
    nbytes: int = 0
    memory: dict[torch.dtype, torch.Tensor] = field(default_factory=dict)  #: while it is held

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


def _checksum(member: Member) -> torch.Tensor:
    words = math.ceil(member.form.nbytes / 8)
    return member.unit.view(torch.int64, (words,), (1,), member.offset).sum()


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
    """Making it is collective. The parameters keep their old memory until each unit's `adopt`."""

    def __init__(self, sharding: Sharding, gpu: int | None, units: Mapping[str, Named]) -> None:
        self.sharding, self.gpu, self.is_scattered = sharding, gpu, not sharding.is_single_copy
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
        for name, named in units.items():
            self.units.append(unit := Unit(sharding.add_unit(name), name, self))
            unit.members = [self._add(unit, *each) for each in named]
        sharding.commit()

    def _add(self, unit: Unit, name: str, weights: torch.Tensor) -> Member:
        form, older = _form_of(weights), scattered.get(id(weights))
        if weights.dtype in FLOATS:
            index = self.sharding.add_tensor(form.shape, form.dtype, form.stride())
        else:
            index = self.sharding.add_tensor((form.nbytes,), "uint8")
        kind = older.kind if older else type(weights)
        member = self.members[id(weights)] = Member(weights, name, unit, index, form, kind)
        return member

    def has(self, weights: torch.Tensor) -> bool:
        """Whether they are among its own, and have not been given other memory since."""
        if (member := self.members.get(id(weights))) is None:
            return False
        return self.is_scattered or weights.data_ptr() == self._addresses.get(member)

    def require_filled(self) -> None:
        if self.unfilled:
            raise StateError(f"{self.unfilled}: load a checkpoint with gwt.load")

    def _bytes_at(self, first: Tensor, nbytes: int) -> torch.Tensor:
        form = first.address, "uint8", (nbytes,)
        return to_torch(Tensor.from_address(*form, owner=first, cuda_device=self.gpu))

    def _view(self, member: Member) -> torch.Tensor:
        form = member.form
        if self.is_scattered:
            return member.unit.view(form.dtype, form.shape, form.stride(), member.offset)
        own = self._bytes_at(self.sharding.weights(member.index), form.nbytes)
        self._addresses[member] = own.data_ptr()
        return own.view(form.dtype).as_strided(form.shape, form.stride())

    @_compat.profiled("gather_weights")
    def _gather(self, unit: Unit) -> None:
        self.sharding.gather(unit.number, stream=stream_on(self.gpu))
        first = self.sharding.weights(unit.members[0].index)
        if not unit.nbytes:
            for member in unit.members:
                member.offset = self.sharding.weights(member.index).address - first.address
            # A whole number of the widest elements, so that any type can view it.
            unit.nbytes = 16 * math.ceil((member.offset + member.form.nbytes) / 16)
        unit.memory[torch.uint8] = memory = self._bytes_at(first, unit.nbytes)
        self.by_storage[key := _compat.storage_id(memory)] = unit
        self._viewed[key] = memory.untyped_storage()

    @contextlib.contextmanager
    def adopt(self, unit: Unit, kept: Collection[Member]) -> Iterator[None]:
        """Moves a unit's parameters here, with rank 0's values for the `kept` ones. Collective.

        Inside the block they may be written, and then they are committed.
        """
        if self.is_scattered:
            self._gather(unit)
        for member in unit.members:
            weights, memory = member.weights, self._view(member)
            if member in kept and self.sharding.group.rank == 0:
                memory.copy_(weights.detach())
            weights.__class__ = member.kind
            replace(weights, memory)
            scattered.pop(id(weights), None)
            if self.is_scattered:
                scattered[id(weights)] = member
                weights.__class__ = class_of(Gathered, member.kind)
                # TorchScript and C++ get past its class, and read NaN.
                self._placeholders[member] = memory.new_full((), math.nan).expand_as(memory)
        unit.holds = 1
        try:
            yield
            self.commit(unit.members)
        finally:
            self.release(unit)

    def hold(self, unit: Unit) -> None:
        """Gathers it, unless it is held already. Collective then."""
        if not unit.holds and self.is_scattered:
            self._require_unwritten(unit)
            outside = torch.is_inference_mode_enabled()
            try:
                with torch.inference_mode(False) if outside else contextlib.nullcontext():
                    self._gather(unit)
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
            if member.checksum is None:
                member.checksum = _checksum(member)

    def release(self, unit: Unit) -> None:
        """Drops it with its last hold. A write that was not committed is lost, and an error."""
        unit.holds -= 1
        if unit.holds or not self.is_scattered:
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
        self.sharding.drop(unit.number, stream=stream_on(self.gpu))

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
            f'parameter "{member.name}" is fully sharded, and rank {self.sharding.group.rank} has '
            "written to it: do that inside writing_weights()"
        )

    def _require_unwritten(self, unit: Unit) -> None:
        """A view that outlived the last gather may have written to memory that serves the next."""
        if written := self._written(unit):
            self.sharding.group.abort(str(self._refuse_write(written[0])))
            raise self._refuse_write(written[0])

    def commit(self, members: Collection[Member], root: int | None = 0) -> None:
        """Makes `root`'s writes to these held weights count. With None it drops this rank's."""
        numbers = [member.index for member in members]
        self.sharding.commit_writes(numbers, root, stream=stream_on(self.gpu))
        for member in members if self.is_scattered else ():
            member.version = _compat.version_of(member.weights)
            member.checksum = None if member.checksum is None else _checksum(member)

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
        for unit in self.units if self.is_scattered else ():
            if unit.holds:
                raise StateError(
                    f'the weights of "{unit.name}" cannot change while they are gathered: leave '
                    "gathered_weights() or writing_weights() first"
                )
            self._require_unwritten(unit)
            for member in unit.members:
                member.version = None

    def members_among(self, tensors: Iterable[torch.Tensor]) -> list[Member]:
        """In the sharding's order, and each once."""
        found = {self.members[id(each)] for each in tensors if self.has(each)}
        return sorted(found, key=lambda member: member.index)


def units_of(members: Iterable[Member]) -> list[Unit]:
    return list(dict.fromkeys(member.unit for member in members))
