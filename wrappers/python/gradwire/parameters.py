"""The named parameters of a model, shared by its reducer, optimizers and checkpoints."""

from __future__ import annotations

import array
import ctypes
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, TypeAlias

from . import abi, native
from ._convert import Choices, integers, output, text
from ._interrupts import interruptibly
from .context import group_or_world
from .errors import ArgumentError, Error
from .group import Group
from .handle import Handle, require
from .request import Request, start
from .sharding import Sharding
from .tensor import (
    Array,
    DType,
    Tensor,
    as_tensor,
    dtype_code,
    optional_tensor,
    stream_code,
    tensor_array,
)

#: A parameter's name or index.
Key: TypeAlias = str | int
#: Several of them, perhaps prebuilt by `Parameters.indices`. None means all.
Keys: TypeAlias = "Iterable[Key] | ctypes.Array[ctypes.c_int32] | None"
#: Raw addresses with 0 for none, perhaps prebuilt by `address_array`.
Addresses: TypeAlias = "Sequence[int] | ctypes.Array[ctypes.c_void_p]"
#: Gradients by key, or one for each parameter in order, or prebuilt. None means no gradient.
Gradients: TypeAlias = (
    "Mapping[str, Array | None] | Mapping[int, Array | None] | Sequence[Array | None] | Batch"
)
Placement = Literal["replicated", "partial"]
_PLACEMENTS = Choices[Placement]("placement", Placement)


def address_array(addresses: Addresses) -> ctypes.Array[ctypes.c_void_p]:
    """A C array for `Parameters.bind`, whose entries may be changed between calls."""
    if isinstance(addresses, ctypes.Array) and addresses._type_ is ctypes.c_void_p:
        return addresses
    return integers(ctypes.c_void_p, addresses, "addresses")


def _one_each(addresses: Addresses | None, count: int) -> ctypes.Array[ctypes.c_void_p] | None:
    if addresses is not None and len(addresses) != count:
        raise ArgumentError(f"there are {len(addresses)} addresses for {count} parameters")
    return None if addresses is None else address_array(addresses)


class Batch:
    """Gradients wrapped once, by `Parameters.batch`. Each use of them is one foreign call."""

    def __init__(
        self, indices: ctypes.Array[ctypes.c_int32], tensors: ctypes.Array[ctypes.c_void_p]
    ) -> None:
        self._arguments = len(indices), indices, tensors

    @cached_property
    def _present(self) -> tuple[int, ctypes.Array[ctypes.c_int32], ctypes.Array[ctypes.c_void_p]]:
        """`_arguments` without the absent gradients, since to a reducer null means its buffer."""
        count, indices, tensors = self._arguments
        kept = [position for position in range(count) if tensors[position]]
        if len(kept) == count:
            return self._arguments
        return (
            len(kept),
            integers(ctypes.c_int32, [indices[position] for position in kept], "indices"),
            address_array([address for address in tensors if address]),
        )


class Parameters(Handle):
    """A list that every rank of `group` holds a copy of; by default, all ranks of the job.

    Given `weights`, it adds them, with sparse gradients for the names in `sparse`, and commits.
    Add parameters in the order of the forward pass.

    With a `wire_dtype` of "bfloat16", dense float32 gradients cross between hosts in that type.
    """

    group: Group

    def __init__(
        self,
        weights: Mapping[str, Array] | None = None,
        *,
        sparse: Iterable[str] = (),
        group: Group | None = None,
        wire_dtype: DType = "float32",
    ) -> None:
        tables = {sparse} if isinstance(sparse, str) else set(sparse)
        if unknown := tables.difference(weights or ()):
            raise ArgumentError(f"sparse names {sorted(unknown)}, which are not among the weights")
        self.group = group_or_world(group)
        self._committed = 0  # how many parameters are usable
        self._names: list[str] = []
        self._indices: dict[str, int] = {}
        self._local: set[int] = set()
        self._holders: list[Group] = []
        self._create(native.gw_parameters_create, self.group.handle)
        native.gw_parameters_set_wire_dtype(self.handle, dtype_code(wire_dtype))
        if weights is not None:
            for name, each in weights.items():
                self.add(name, each, sparse=name in tables)
            self.commit()

    def add(self, name: str, weights: Array, *, sparse: bool = False, local: bool = False) -> int:
        """Adds floating-point weights, which are updated in place, and returns their index.

        `local` weights are each rank's own: they are never broadcast, reduced or sharded.
        """
        tensor = _named_tensor(name, weights)
        add = native.gw_parameters_add_local if local else native.gw_parameters_add
        index = self._add(add, name, sparse, tensor.handle)
        if local:
            self._local.add(index)
        return index

    def add_sharded(
        self, name: str, sharding: Sharding, tensor: int, *, sparse: bool = False
    ) -> int:
        """Adds a tensor of a committed `Sharding`, which only a sharded optimizer can step."""
        handle = require(sharding, Sharding, "sharding").handle
        return self._add(native.gw_parameters_add_sharded, name, sparse, handle, tensor)

    def _add(self, add: Callable[..., int], name: str, sparse: bool, *weights: int) -> int:
        layout = abi.GW_SPARSE if sparse else abi.GW_DENSE
        index = output(ctypes.c_int32, add, self.handle, text(name, "name"), *weights, layout)
        self._names.append(name)
        self._indices[name] = index
        return index

    def commit(self) -> None:
        """Checks that all ranks added the same, and makes it usable. Collective."""
        interruptibly((self.group,), lambda: native.gw_parameters_commit(self.handle))
        self._committed = len(self)

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def name(self, index: int) -> str:
        return self._names[index]

    def index(self, key: Key) -> int:
        if not isinstance(key, str):
            return operator.index(key)
        if key not in self._indices:
            raise ArgumentError(f"there is no parameter named {key!r}")
        return self._indices[key]

    def indices(self, keys: Keys = None) -> ctypes.Array[ctypes.c_int32]:
        """A C array that any call takes in place of these keys."""
        if isinstance(keys, ctypes.Array) and keys._type_ is ctypes.c_int32:
            return keys
        if isinstance(keys, str):
            keys = [keys]
        numbers = range(len(self)) if keys is None else map(self.index, keys)
        return integers(ctypes.c_int32, numbers, "parameter indices")

    def batch(self, gradients: Gradients) -> Batch:
        """Wraps gradients once, for arrays that are used step after step."""
        if isinstance(gradients, Batch):
            return gradients
        if isinstance(gradients, Mapping):
            indices, arrays = self.indices(list(gradients)), list(gradients.values())
        elif not isinstance(gradients, Sequence) or len(gradients) != len(self):
            raise ArgumentError(f"gradients must be a mapping, or a list of all {len(self)}")
        else:
            indices, arrays = self.indices(), list(gradients)
        try:
            return Batch(indices, tensor_array(arrays))
        except Error:
            for index, each in zip(indices, arrays, strict=True):
                if each is not None and 0 <= index < len(self):
                    _named_tensor(self.name(index), each)
            raise

    def broadcast(self, root: int = 0, *, wait: bool = True, stream: int | None = None) -> Request:
        """Copies rank `root`'s weights to every other rank. Collective."""
        arguments = self.handle, root, stream_code(stream)
        return start((self.group,), wait, native.gw_parameters_broadcast, *arguments)

    def set_gradients(self, gradients: Gradients) -> None:
        """Sets what optimizers read, until it is set again, for parameters with no reducer."""
        native.gw_parameters_set_gradients(self.handle, *self.batch(gradients)._arguments)

    def bind(
        self,
        keys: Keys = None,
        *,
        weights: Addresses | None = None,
        gradients: Addresses | None = None,
    ) -> None:
        """Sets weights, dense gradients or both by address, in one foreign call.

        Each address is of memory laid out as the weights, which the caller keeps alive.
        """
        indices = self.indices(keys)
        arrays = _one_each(weights, len(indices)), _one_each(gradients, len(indices))
        native.gw_parameters_bind(self.handle, len(indices), indices, *arrays)

    def place_gradients(self, gradients: Gradients, placement: Placement) -> None:
        """Like `set_gradients`, also beside a reducer. A step refuses a "partial" gradient."""
        arguments = *self.batch(gradients)._arguments, None, _PLACEMENTS.code(placement)
        native.gw_parameters_place_gradients(self.handle, *arguments)

    def place_addresses(self, keys: Keys, gradients: Addresses, placement: Placement) -> None:
        """The same for dense gradients by address, as `bind` takes them."""
        indices = self.indices(keys)
        arguments = None, _one_each(gradients, len(indices)), _PLACEMENTS.code(placement)
        native.gw_parameters_place_gradients(self.handle, len(indices), indices, *arguments)

    def checksums(
        self,
        keys: Keys = None,
        *,
        gradients: bool = False,
        sample: int = 0,
        stream: int | None = None,
    ) -> array.array[int]:
        """Those of the weights, then with `gradients` of those too, for ranks to compare.

        With a `sample` other than 0, only a small part of host memory is read, which it chooses.
        """
        indices = self.indices(keys)
        count = len(indices)
        sums = array.array("Q", bytes(8 * count * (1 + gradients)))
        half = (ctypes.c_uint64 * count).from_buffer
        halves = half(sums), half(sums, 8 * count) if gradients else None
        native.gw_parameters_checksums(
            self.handle, count, indices, sample, stream_code(stream), *halves
        )
        return sums

    def gradient(self, key: Key) -> Tensor | None:
        """A parameter's gradient as optimizers will see it."""
        gradient = ctypes.c_void_p()
        native.gw_parameters_gradient(self.handle, self.index(key), gradient)
        return optional_tensor(gradient)

    def tie(self, key: Key, holders: Group) -> None:
        """Says that each rank of `holders`, one in each of several stages, has a copy of this."""
        native.gw_parameters_tie(self.handle, self.index(key), holders.handle)
        self._holders.append(holders._twin())

    def sum_tied(self, *, stream: int | None = None) -> None:
        """Sums each tied gradient over its holders. Once a step, after any reducer. Collective."""
        code = stream_code(stream)
        interruptibly(self._holders, lambda: native.gw_parameters_sum_tied(self.handle, code))


def _named_tensor(name: str, given: Array) -> Tensor:
    try:
        return as_tensor(given)
    except Error as error:
        raise type(error)(f'parameter "{name}": {error}') from error
