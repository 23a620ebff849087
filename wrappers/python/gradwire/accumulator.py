"""Summing fully sharded gradients as they arrive."""

from . import native
from ._interrupts import interruptibly
from .handle import Handle, require
from .parameters import Key, Keys, Parameters
from .tensor import Array, as_tensor


class Accumulator(Handle):
    """Takes the reducer's place for some dense parameters, whose ranks all share one host.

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

    def end_pass(self) -> None:
        """Ends a backward pass, so that no rank waits for a gradient that this one lacks."""
        native.gw_accumulator_end_pass(self.handle)

    def clear(self, keys: Keys = None) -> None:
        """Forgets these gradients, which a step does not. All ranks must call it equally often."""
        indices = self._indices if keys is None else self.parameters.indices(keys)
        native.gw_accumulator_clear(self.handle, len(indices), indices)

    def finish(self) -> None:
        """Makes the list's gradients the averages. More passes may follow. Collective."""
        handle = self.handle
        interruptibly(self._groups, lambda: native.gw_accumulator_finish(handle))
