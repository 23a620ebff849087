"""Summing fully sharded gradients as they arrive."""

import ctypes
from collections.abc import Callable

from . import native
from ._interrupts import interruptibly
from .handle import Handle, require
from .lookup import Lookup
from .parameters import Key, Keys, Parameters
from .tensor import Array, Tensor, as_tensor, stream_code


class Accumulator(Handle):
    """Takes the reducer's place for dense parameters or for tables, of one `Sharding` or of none.

    The ranks hold a single average of each gradient, which a sharded optimizer steps with. They may
    give different gradients, in any order and in different numbers of passes. Making one is
    collective.
    """

    parameters: Parameters

    def __init__(self, parameters: Parameters, keys: Keys = None) -> None:
        self.parameters = require(parameters, Parameters, "parameters")
        self._groups, self._indices = (parameters.group,), parameters.indices(keys)
        arguments = parameters.handle, len(self._indices), self._indices
        interruptibly(self._groups, lambda: self._create(native.gw_accumulator_create, *arguments))

    def add(self, key: Key, gradient: Array) -> None:
        """Adds one backward pass's gradient. Do not change it before `finish`."""
        tensor = as_tensor(gradient)
        native.gw_accumulator_add(self.handle, self.parameters.index(key), tensor.handle)

    def add_lookup(self, key: Key, lookup: Lookup, output_gradient: Array) -> None:
        """The same for a look-up in a table, given the gradient of its output."""
        tensor, handle = as_tensor(output_gradient), require(lookup, Lookup, "lookup").handle
        index = self.parameters.index(key)
        native.gw_accumulator_add_lookup(self.handle, index, handle, tensor.handle)

    def _call(self, function: Callable[..., int], stream: int | None) -> None:
        arguments = self.handle, stream_code(stream)
        interruptibly(self._groups, lambda: function(*arguments))

    def flush(self, *, stream: int | None = None) -> None:
        """Starts sending what it holds, as after each unit's backward pass. Collective."""
        self._call(native.gw_accumulator_flush, stream)

    def end_pass(self, *, stream: int | None = None) -> None:
        """Ends a backward pass. Except on the CPUs of one host, it waits for the others' to end."""
        self._call(native.gw_accumulator_end_pass, stream)

    def clear(self, keys: Keys = None) -> None:
        """Forgets these gradients, which a step does not. All ranks must call it equally often."""
        indices = self._indices if keys is None else self.parameters.indices(keys)
        native.gw_accumulator_clear(self.handle, len(indices), indices)

    def finish(self, *, stream: int | None = None) -> None:
        """Makes the list's gradients the averages. More passes may follow. Collective."""
        self._call(native.gw_accumulator_finish, stream)

    def shard(self, key: Key) -> Tensor | None:
        """After `finish`, this rank's part of an average, with one dimension, if there is one."""
        found = ctypes.c_void_p()
        native.gw_accumulator_shard(self.handle, self.parameters.index(key), found)
        return Tensor.adopt(found.value) if found.value else None
