"""What all handles share: one reference to a C object."""

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, TypeVar

from . import native
from ._interrupts import finish_interrupted_calls, unfinished
from ._library import library
from .errors import ArgumentError, StateError

_Self = TypeVar("_Self", bound="Handle")


class Handle:
    """Released when collected, by `release()`, or at the end of a `with` block, in any order."""

    _address: int | None = None
    _finalize: Callable[[], object] = int

    if not TYPE_CHECKING:
        # A finalizer that runs no Python code: it needs no module at shutdown, and cannot
        # swallow a KeyboardInterrupt as a `def __del__` does.
        __del__ = property(operator.attrgetter("_finalize"))

    def _own(self, address: int | None) -> None:
        self._finalize = functools.partial(library.gw_release, address)
        self._address = address

    def _create(self, function: Callable[..., int], *arguments: object) -> None:
        """Owns the handle that `function` writes to its last argument."""
        made = ctypes.c_void_p()
        function(*arguments, made)
        self._own(made.value)

    @classmethod
    def adopt(cls: type[_Self], address: int | None) -> _Self:
        """Takes over a reference that a function of `gradwire.native` gave."""
        made = cls.__new__(cls)
        made._own(address)
        return made

    @classmethod
    def _from(cls: type[_Self], function: Callable[..., int], *arguments: object) -> _Self:
        made = cls.__new__(cls)
        made._create(function, *arguments)
        return made

    def _twin(self: _Self) -> _Self:
        """Another reference, which outlasts this one's `release()`."""
        native.gw_retain(self.handle)
        return self.adopt(self.handle)

    @property
    def handle(self) -> int:
        """The C handle, for `gradwire.native`. It is valid for as long as this object."""
        if unfinished:
            finish_interrupted_calls()
        return self._address or self._handle_now

    @property
    def _handle_now(self) -> int:
        """For thread-safe functions, which a signal handler may call without waiting."""
        if self._address is None:
            raise StateError(f"this {type(self).__name__} has been released")
        return self._address

    def release(self) -> None:
        """Drops the reference now. It never waits for another rank, and may be repeated."""
        finish_interrupted_calls()
        self._address = None
        vars(self).pop("_finalize", int)()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a gradwire.{type(self).__name__} cannot be copied or pickled")


def require(value: _Self, kind: type[_Self], what: str) -> _Self:
    if not isinstance(value, kind):
        raise ArgumentError(
            f"{what} must be a gradwire.{kind.__name__}, not {type(value).__name__}"
        )
    return value
