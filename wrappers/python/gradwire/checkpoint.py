"""Saving and loading, whatever the number of ranks."""

import ctypes
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import abi, native
from ._convert import filled, options, output, text
from ._interrupts import interruptibly
from .context import group_or_world
from .errors import ArgumentError
from .group import Group
from .handle import Handle, require
from .optimizer import Optimizer
from .parameters import Parameters
from .request import FINISHED, Request
from .tensor import _DTYPES, Array, DType, as_tensor, dtype_code


def _value(function: Callable[..., int], owner: Handle, key: str) -> str | None:
    value = ctypes.c_char_p()
    function(owner.handle, text(key, "key"), value)
    return None if value.value is None else value.value.decode()


def _path(folder: str | os.PathLike[str]) -> bytes:
    return text(os.fsencode(folder), "folder")


def latest_checkpoint(parent: str | os.PathLike[str], group: Group | None = None) -> Path | None:
    """The folder of the latest whole one that `Checkpoint.save_numbered` has made. Collective."""
    ranks, path = group_or_world(group), _path(parent)
    number = interruptibly(
        (ranks,),
        lambda: output(ctypes.c_int64, native.gw_checkpoint_find_latest, ranks.handle, path),
    )
    return None if number < 0 else Path(os.fsdecode(parent), f"step-{number}")


@dataclass(frozen=True, slots=True)
class SavedTensor:
    """A tensor of a saved checkpoint."""

    dtype: DType
    shape: tuple[int, ...]  #: of the whole tensor, even if it was saved in slices
    is_state: bool  #: whether it is an optimizer's state array


class CheckpointReader(Handle):
    """A saved checkpoint, held open: later saves to its folder do not change what it gives.

    Making one is collective.
    """

    group: Group

    def __init__(self, folder: str | os.PathLike[str], group: Group | None = None) -> None:
        self.group = group_or_world(group)
        arguments = self.group.handle, _path(folder)
        interruptibly(
            (self.group,), lambda: self._create(native.gw_checkpoint_reader_create, *arguments)
        )

    @functools.cached_property
    def tensors(self) -> Mapping[str, SavedTensor]:
        """Every saved tensor, by key."""
        found = {}
        for index in range(output(ctypes.c_int32, native.gw_checkpoint_reader_count, self.handle)):
            saved = filled(abi.gw_saved_tensor, native.gw_checkpoint_reader_get, self.handle, index)
            found[saved.key.decode()] = SavedTensor(
                _DTYPES.names[saved.dtype],
                tuple(saved.shape[: saved.dimensions]),
                bool(saved.is_state),
            )
        return found

    def value(self, key: str) -> str | None:
        """A saved value."""
        return _value(native.gw_checkpoint_reader_get_value, self, key)

    @property
    def version(self) -> int:
        """Of its format. Plain safetensors files have 0."""
        return int(
            filled(
                abi.gw_checkpoint_reader_info, native.gw_checkpoint_reader_describe, self.handle
            ).version
        )

    @functools.cached_property
    def values(self) -> Mapping[str, str]:
        """Every saved value, by key."""
        count = filled(
            abi.gw_checkpoint_reader_info, native.gw_checkpoint_reader_describe, self.handle
        ).values
        found, key = {}, ctypes.c_char_p()
        for index in range(count):
            native.gw_checkpoint_reader_value_key(self.handle, index, key)
            name = (key.value or b"").decode()
            found[name] = self.value(name) or ""
        return found

    def verify(self) -> None:
        """Reads all of it, on this rank alone, and raises CorruptError if any is damaged."""
        native.gw_checkpoint_reader_verify(self.handle)

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        dtype: DType | None = None,
        max_file_bytes: int | None = None,
    ) -> None:
        """Writes the whole weights as files that `from_pretrained` reads, on this rank alone."""
        code = None if dtype is None else dtype_code(dtype)
        chosen = options(abi.gw_export_options, dtype=code, max_file_bytes=max_file_bytes)
        native.gw_checkpoint_reader_export(self.handle, _path(folder), chosen)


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

    def add_optimizer(
        self,
        optimizer: Optimizer,
        prefix: str = "optimizer.",
        names: Sequence[str | None] | None = None,
    ) -> None:
        """Adds masters, moments, step counts, hyperparameters and the loss scale.

        With `names`, parameter i of its list is saved and loaded under `names[i]`, or left out if
        that is None.
        """
        arguments = self.handle, text(prefix, "prefix"), optimizer.handle
        if names is None:
            native.gw_checkpoint_add_optimizer(*arguments)
            return
        texts = (ctypes.c_char_p * len(names))()
        texts[:] = [None if name is None else text(name, "a name") for name in names]
        native.gw_checkpoint_add_optimizer_as(*arguments, len(texts), texts)

    def add_tensor(self, key: str, array: Array) -> None:
        """Adds any dense array with no gaps or overlaps. Loading writes to it in place."""
        tensor = as_tensor(array)
        native.gw_checkpoint_add_tensor(self.handle, text(key, "key"), tensor.handle)

    def set_value(self, key: str, value: str) -> None:
        """Sets a value of the caller's own, such as the position in the data."""
        native.gw_checkpoint_set_value(self.handle, text(key, "key"), text(value, "value"))

    def value(self, key: str) -> str | None:
        """A value that was set or loaded."""
        return _value(native.gw_checkpoint_get_value, self, key)

    def _save(self, function: Callable[..., int], *arguments: object, background: bool) -> Request:
        if background:
            return interruptibly(
                (self.group,), lambda: Request._from(function, self.handle, *arguments)
            )
        interruptibly((self.group,), lambda: function(self.handle, *arguments))
        return FINISHED

    def save(self, folder: str | os.PathLike[str], *, background: bool = False) -> Request:
        """Saves to a folder that all ranks can reach, over any checkpoint there. Collective.

        In the `background`, it returns once the state has been copied. A failure after that is
        raised by `wait()`, or else by the next save or load, or else ends the process at exit.
        """
        function = (
            native.gw_checkpoint_save_in_background if background else native.gw_checkpoint_save
        )
        return self._save(function, _path(folder), background=background)

    def save_numbered(
        self,
        parent: str | os.PathLike[str],
        number: int,
        *,
        keep: int | None = None,
        background: bool = False,
    ) -> Request:
        """Saves to parent/step-NUMBER, and then removes those before it but for `keep` in all."""
        if keep is not None and keep < 1:
            raise ArgumentError(f"keep is {keep}, but must be 1 or more, or None for all")
        arguments = _path(parent), number, keep or 0, *([] if background else [None])
        return self._save(native.gw_checkpoint_save_numbered, *arguments, background=background)

    def allow_new_rows(self) -> None:
        """Lets loads fill only the first rows of an array whose first dimension has grown."""
        native.gw_checkpoint_allow_new_rows(self.handle)

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Loads what was added, and all values. A refused load changes nothing. Collective."""
        path = _path(folder)
        interruptibly((self.group,), lambda: native.gw_checkpoint_load(self.handle, path))

    def read(self, reader: CheckpointReader) -> None:
        """`load`, from a checkpoint that is open. A reader serves any number of reads."""
        require(reader, CheckpointReader, "reader")
        interruptibly((self.group,), lambda: native.gw_checkpoint_read(self.handle, reader.handle))
