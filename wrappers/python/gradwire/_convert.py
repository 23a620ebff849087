"""Python values to and from C ones. Nothing is truncated or rounded on the way."""

import array
import ctypes
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar, get_args

from . import abi, native
from ._library import out_of_range
from .errors import ArgumentError

_Name = TypeVar("_Name", bound=str)
_Struct = TypeVar("_Struct", bound=ctypes.Structure)
_Record = TypeVar("_Record")


class Choices(Generic[_Name]):
    """The names of a Literal type, and the header's constants that they stand for."""

    def __init__(self, what: str, names: object, prefix: str = "GW_") -> None:
        self._what = what
        self._codes = {name: int(getattr(abi, prefix + name.upper())) for name in get_args(names)}
        self.names: dict[int, _Name] = {code: name for name, code in self._codes.items()}

    def code(self, name: str) -> int:
        try:
            return self._codes[name]
        except (KeyError, TypeError):
            known = ", ".join(self._codes)
            raise ArgumentError(f"{self._what} is {name!r}, but must be one of {known}") from None


def text(value: str | bytes, what: str) -> bytes:
    if not isinstance(value, str | bytes):
        raise ArgumentError(f"{what} must be a string, not {type(value).__name__}")
    try:
        encoded = value.encode() if isinstance(value, str) else value
    except UnicodeError as error:
        raise ArgumentError(f"{what} is not valid text: {error}") from None
    if b"\0" in encoded:
        raise ArgumentError(f"{what} holds a zero byte: {value!r}")
    return encoded


def integers(kind: Any, values: Iterable[int], what: str) -> "ctypes.Array[Any]":
    """A C array. The array module checks ranges, which ctypes does not, and is faster."""
    code = {ctypes.c_int32: "i", ctypes.c_int64: "q", ctypes.c_void_p: "Q"}[kind]
    try:
        packed = array.array(code, values if isinstance(values, list | tuple) else list(values))
    except (OverflowError, TypeError) as error:
        raise ArgumentError(f"{what} must be integers in range: {error}") from None
    made: ctypes.Array[Any] = (kind * len(packed)).from_buffer(packed)
    return made


def output(kind: Any, function: Callable[..., int], *arguments: object) -> int:
    """The integer that `function` writes to its last argument."""
    result: ctypes._SimpleCData[int] = kind()
    function(*arguments, result)
    return result.value


def filled(kind: type[_Struct], function: Callable[..., int], *arguments: object) -> _Struct:
    """The struct that `function` fills in through its last argument."""
    struct = kind(ctypes.sizeof(kind))
    function(*arguments, struct)
    return struct


def assign(struct: _Struct, values: Mapping[str, Any]) -> _Struct:
    """Sets the fields whose value is not None."""
    kinds = dict(entry[:2] for entry in struct._fields_[1:])
    for name, value in values.items():
        if name not in kinds:
            raise ArgumentError(f"there is no option {name!r}")
        if value is None:
            continue
        try:
            setattr(struct, name, value)
        except TypeError as error:
            raise ArgumentError(f"{name} is {value!r}: {error}") from None
        if kinds[name] in (ctypes.c_int32, ctypes.c_int64) and getattr(struct, name) != value:
            raise out_of_range(name, value)
    return struct


def options(kind: type[_Struct], *arguments: int, **values: object) -> _Struct:
    """The defaults that the struct's init function gives for `arguments`, with `values` on top."""
    made = kind()
    getattr(native, f"{kind.__name__}_init")(made, ctypes.sizeof(kind), *arguments)
    return assign(made, values)


def record(kind: type[_Record], struct: ctypes.Structure, **given: object) -> _Record:
    """A dataclass, from the struct's fields of the same names."""
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if field.name not in given:
            value = getattr(struct, field.name)
            given[field.name] = value.decode() if isinstance(value, bytes) else value
    return kind(**given)
