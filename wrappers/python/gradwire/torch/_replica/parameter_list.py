"""The library's parameter list, over torch's parameters."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from ...group import Group
from ...parameters import Parameters
from ...tensor import DType, Tensor
from .._devices import gpu_of
from .._sharding.parameter import scattered, tables
from .._tensors import is_aligned, is_compact, require_trainable


def form_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.device, tensor.stride(), tensor.is_neg()


class Entry(NamedTuple):
    weights: torch.Tensor
    name: str
    sparse: bool
    local: bool = False
    outside: bool = False  #: an optimizer steps it, but it is not part of this model


class ParameterList:
    """It only grows. Once an entry no longer describes its parameter, make a new list."""

    def __init__(self, group: Group, wire_dtype: DType = "float32") -> None:
        self.parameters = Parameters(group=group, wire_dtype=wire_dtype)
        self.entries: list[Entry] = []
        self.forms: list[tuple[Any, ...]] = []
        self.index: dict[int, int] = {}  #: by the id of the weights
        #: The library takes no gaps, so it works on a copy of weights that have them.
        self.compact_copies: dict[int, torch.Tensor] = {}
        self.moves = 0  #: counts the calls of `bind_weights`
        self._names: set[str] = set()
        self._addresses: dict[int, int] = {}  #: by index; not of tables or scattered weights
        self._held: dict[int, torch.UntypedStorage] = {}

    def fits(self, entry: Entry) -> bool:
        """False if the list has this parameter, but with another name, type, shape or layout."""
        if (index := self.index.get(id(entry.weights))) is None:
            return True
        known = self.entries[index]
        same = known[2:] == entry[2:] and (entry.outside or known.name == entry.name)
        return same and form_of(entry.weights) == self.forms[index]

    def target(self, index: int) -> torch.Tensor:
        """The tensor that the library reads and writes."""
        return self.compact_copies.get(index, self.entries[index].weights)

    def extend(self, entries: Iterable[Entry]) -> None:
        """Adds the entries that it lacks. Collective. After a failure the list is unusable."""
        if not (new := [each for each in entries if id(each.weights) not in self.index]):
            return
        # The library refuses overlaps, and a new tensor may lie where an old one used to.
        known = self._addresses.items()
        self.bind_weights([i for i, address in known if self.target(i).data_ptr() != address])
        for entry in new:
            self._add(entry)
        self.parameters.commit()

    def _add(self, entry: Entry) -> None:
        weights, name, index = entry.weights, entry.name, len(self.entries)
        require_trainable(weights, name)
        if name in self._names:
            name = f"{name} ({index})"
        if member := scattered.get(id(weights)) or tables.get(id(weights)):
            self.parameters.add_sharded(name, member.sharding, member.index)
        else:
            self._add_whole(entry, name, index)
        self.entries.append(entry)
        self._names.add(name)
        self.forms.append(form_of(weights))
        self.index[id(weights)] = index

    def _add_whole(self, entry: Entry, name: str, index: int) -> None:
        target = weights = entry.weights
        if not is_aligned(weights):
            weights.data = weights.data.clone()
        if not is_compact(weights) or (entry.sparse and not weights.is_contiguous()):
            target = self.compact_copies[index] = weights.new_empty(weights.shape)
        form = target.data_ptr(), target.dtype, target.shape, target.stride()
        tensor = Tensor.from_address(*form, owner=None, cuda_device=gpu_of(target))
        self.parameters.add(name, tensor, sparse=entry.sparse, local=entry.local)
        self._addresses[index] = target.data_ptr()

    def bind_weights(self, indices: Sequence[int]) -> None:
        """Points the library at weights, and holds their memory for as long as it does."""
        for index in indices:
            target = self.target(index)
            self._held[index], self._addresses[index] = target.untyped_storage(), target.data_ptr()
        self.parameters.bind(indices, weights=[self._addresses[index] for index in indices])
        self.moves += 1
