"""Asynchronous work, and waiting in a way that Ctrl-C can end."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from . import abi, native
from ._errand import SLICE_SECONDS, Errand, finish_interrupted_calls, takes_signals, unfinished
from .errors import ArgumentError, Error
from .handle import Handle

if TYPE_CHECKING:
    from .group import Group

_Result = TypeVar("_Result")


class Request(Handle):
    """Work in flight. Its arrays stay alive until it ends, even if the request is dropped."""

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the work and raises its error, if any. False if `timeout` seconds pass first.

        After Ctrl-C the work goes on, and may be waited for again.
        """
        if timeout is None:
            seconds = SLICE_SECONDS if takes_signals() else abi.GW_UNTIL_DONE
            while native.gw_request_wait(self._handle_now, seconds) == abi.GW_PENDING:
                pass
            return True
        if not timeout >= 0:
            raise ArgumentError(f"timeout is {timeout}, but must be 0 or more, or None")
        deadline = time.monotonic() + timeout
        while (
            native.gw_request_wait(self._handle_now, min(timeout, SLICE_SECONDS)) == abi.GW_PENDING
        ):
            timeout = deadline - time.monotonic()
            if timeout <= 0:
                return False
        return True

    def done(self) -> bool:
        """Whether the work has ended. Raises its error, if any."""
        return self.wait(0)


class _Finished(Request):
    def wait(self, timeout: float | None = None) -> bool:
        return True


_FINISHED = _Finished()


def _needs_watching(groups: Sequence[Group]) -> bool:
    """Whether a call could keep a signal waiting on another rank's account."""
    for group in groups:
        if group.size > 1:
            return takes_signals()
    return False


def _abort(groups: Sequence[Group], cause: BaseException) -> None:
    for group in groups:
        with contextlib.suppress(Error):
            group.abort(f"interrupted by {type(cause).__name__}")


def _await_end(request: ctypes.c_void_p) -> None:
    with contextlib.suppress(Error):
        while request and native.gw_request_wait(request, SLICE_SECONDS) == abi.GW_PENDING:
            pass


def start(
    groups: Sequence[Group], wait: bool, function: Callable[..., int], *arguments: object
) -> Request:
    """Calls a function whose last argument is a request, and waits if asked to.

    An interrupted caller has no request with which to learn when its arrays are its own again,
    so `groups` are aborted and the work has ended before the interruption is passed on.
    """
    if not wait:
        return Request._from(function, *arguments)
    if not _needs_watching(groups):
        function(*arguments, None)
        return _FINISHED
    request = ctypes.c_void_p()
    finish = functools.partial(_await_end, request)
    try:
        unfinished.add(finish)
        function(*arguments, request)
        while native.gw_request_wait(request, SLICE_SECONDS) == abi.GW_PENDING:
            pass
    except Error:
        raise
    except BaseException as interruption:
        if request:
            _abort(groups, interruption)
            finish()
        raise
    finally:
        unfinished.discard(finish)
        native.gw_release(request)
    return _FINISHED


def interruptibly(
    groups: Sequence[Group] | None, call: Callable[[], _Result], grace: float = 0
) -> _Result:
    """Makes a call that blocks and has no request, on another thread, so that Ctrl-C works.

    An interruption aborts `groups`, which ends the call, unless it ends by itself within `grace`
    seconds. With None, it is left to time out. A signal handler that uses a handle meanwhile
    waits for the call to end first.
    """
    finish_interrupted_calls()
    if not (takes_signals() if groups is None else _needs_watching(groups)):
        return call()
    errand = Errand(call)
    try:
        if groups is not None:
            unfinished.add(errand.finish)
        errand.finish()
    except BaseException as interruption:
        if groups is not None and not (errand.begun() and errand.wait(grace)):
            _abort(groups, interruption)
        finish_interrupted_calls()
        raise
    return errand.result()
