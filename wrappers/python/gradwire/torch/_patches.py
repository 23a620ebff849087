"""Changes to torch itself, where it offers no hook."""

import functools
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any

from torch._C._distributed_c10d import Reducer, Work


def _redirect(*arguments: Any, _target: Callable[..., Any], **options: Any) -> Any:
    return _target(*arguments, **options)


def intercept(function: Callable[..., Any], target: Callable[..., Any]) -> Callable[..., Any]:
    """Sends the calls of `function` to `target`, and returns a function that does what it did.

    It is changed in place, since programs may hold it already, after `from ... import`.
    """
    inner = inspect.unwrap(function)
    original = types.FunctionType(inner.__code__, inner.__globals__, None, inner.__defaults__)
    original.__kwdefaults__ = inner.__kwdefaults__
    inner.__code__, inner.__kwdefaults__ = _redirect.__code__, {"_target": target}
    inner.__wrapped__ = original  # for help()
    return original


def let_reducers_keep_their_work() -> None:
    """Under `join()`, torch's DDP hands a `Work` to C++ and drops it.

    C++ keeps only the base class of one that was written in Python, and that never ends.
    """
    original = Reducer._set_forward_pass_work_handle
    kept: weakref.WeakKeyDictionary[Reducer, Work] = weakref.WeakKeyDictionary()

    @functools.wraps(original)
    def keep(reducer: Reducer, work: Work, is_static: bool) -> None:
        original(reducer, work, is_static)
        kept[reducer] = work

    Reducer._set_forward_pass_work_handle = keep  # type: ignore[assignment, method-assign]
