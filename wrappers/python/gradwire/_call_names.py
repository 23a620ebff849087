"""Makes timeouts, mismatches and notices of a stall name the call that the user made."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ._library import library

_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Current(threading.local):
    name = ""


_current = _Current()


def call_as(
    name: str, function: Callable[..., _Result], /, *arguments: Any, **options: Any
) -> _Result:
    """Gives the function's collectives this name, unless it runs inside a call that has one."""
    if _current.name:
        return function(*arguments, **options)
    try:
        _current.name = name
        library.gw_set_call_name(name.encode())
        return function(*arguments, **options)
    finally:
        _current.name = ""
        library.gw_set_call_name(None)


def named_call(name: str) -> Callable[[_Function], _Function]:
    """The same for every call of a function."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def wrapped(*arguments: Any, **options: Any) -> Any:
            return call_as(name, function, *arguments, **options)

        return cast(_Function, wrapped)

    return decorate


def keeping_name(function: Callable[[], _Result]) -> Callable[[], _Result]:
    """For another thread to call on this one's behalf."""
    return functools.partial(call_as, _current.name, function) if _current.name else function
