"""Saving and loading, whatever the number of ranks."""

import ctypes
import os
from collections.abc import Callable

from . import native
from ._convert import text
from .context import group_or_world
from .group import Group
from .handle import Handle
from .optimizer import Optimizer
from .parameters import Parameters
from .request import interruptibly
from .tensor import Array, as_tensor


class Checkpoint(Handle):
    """Describe once what belongs in a checkpoint, then save or load it as often as needed.

    `group` is every rank that holds a part of the model. An entry's key is its prefix and name.
    Ranks that add the same key hold copies of one thing, so give each stage its own prefix.
    """

    group: Group

    def __init__(self, group: Group | None = None) -> None:
        self.group = group_or_world(group)
        self._create(native.gw_checkpoint_create, self.group.handle)

    def add_parameters(self, parameters: Parameters, prefix: str = "") -> None:
        """Adds the weights of a list."""
        native.gw_checkpoint_add_parameters(self.handle, text(prefix, "prefix"), parameters.handle)

    def add_optimizer(self, optimizer: Optimizer, prefix: str = "optimizer.") -> None:
        """Adds masters, moments, step counts, hyperparameters and the loss scale."""
        native.gw_checkpoint_add_optimizer(self.handle, text(prefix, "prefix"), optimizer.handle)

    def add_tensor(self, key: str, array: Array) -> None:
        """Adds any dense array with no gaps or overlaps. Loading writes to it in place."""
        tensor = as_tensor(array)
        native.gw_checkpoint_add_tensor(self.handle, text(key, "key"), tensor.handle)

    def set_value(self, key: str, value: str) -> None:
        """Sets a value of the caller's own, such as the position in the data."""
        native.gw_checkpoint_set_value(self.handle, text(key, "key"), text(value, "value"))

    def value(self, key: str) -> str | None:
        """A value that was set or loaded."""
        value = ctypes.c_char_p()
        native.gw_checkpoint_get_value(self.handle, text(key, "key"), value)
        return None if value.value is None else value.value.decode()

    def _visit(self, function: Callable[[int, bytes], int], folder: str | os.PathLike[str]) -> None:
        path = text(os.fsencode(folder), "folder")
        interruptibly((self.group,), lambda: function(self.handle, path))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Saves to a folder that all ranks can reach, over any checkpoint there. Collective."""
        self._visit(native.gw_checkpoint_save, folder)

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Loads what was added, and all values. A refused load changes nothing. Collective."""
        self._visit(native.gw_checkpoint_load, folder)
