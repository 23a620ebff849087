"""Asynchronous work. The main thread waits for it in slices, so that Ctrl-C works."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from . import abi, native
from ._interrupts import (
    SLICE_SECONDS,
    abort_groups,
    interruptibly,
    may_delay_signals,
    takes_signals,
    unfinished,
)
from .errors import ArgumentError, Error
from .handle import Handle
from .tensor import has_seen_a_gpu, stream_code

if TYPE_CHECKING:
    from .group import Group


class Request(Handle):
    """Work in flight. Its arrays stay alive until it ends, even if the request is dropped."""

    _groups: Sequence[Group] = ()  #: those that an interrupted `wait_stream` aborts

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the work and raises its error, if any. False if `timeout` seconds pass first.

        After Ctrl-C the work goes on, and may be waited for again.
        """
        left = math.inf if timeout is None else timeout
        if not left >= 0:
            raise ArgumentError(f"timeout is {timeout}, but must be 0 or more, or None")
        if timeout is None and not takes_signals():
            return native.gw_request_wait(self._handle_now, abi.GW_UNTIL_DONE) == abi.GW_OK
        deadline = time.monotonic() + left
        while native.gw_request_wait(self._handle_now, min(left, SLICE_SECONDS)) == abi.GW_PENDING:
            left = deadline - time.monotonic()
            if left <= 0:
                return False
        return True

    def wait_stream(self, stream: int | None = None) -> None:
        """Makes later work in a CUDA stream wait for this, and does not wait for the GPU itself.

        Work on host memory is waited for. A failure on the GPU is raised by the group's next call.
        """
        handle, code = self._handle_now, stream_code(stream)
        interruptibly(self._groups, lambda: native.gw_request_wait_stream(handle, code))

    def done(self) -> bool:
        """Whether the work has ended. Raises its error, if any."""
        return self.wait(0)


class _Finished(Request):
    def wait(self, timeout: float | None = None) -> bool:
        return True

    def wait_stream(self, stream: int | None = None) -> None:
        pass


FINISHED = _Finished()


def _await_end(request: ctypes.c_void_p) -> None:
    with contextlib.suppress(Error):
        while request and native.gw_request_wait(request, SLICE_SECONDS) == abi.GW_PENDING:
            pass


def _launch(groups: Sequence[Group], function: Callable[..., int], *arguments: object) -> int:
    return interruptibly(groups, lambda: function(*arguments))


def start(
    groups: Sequence[Group], wait: bool, function: Callable[..., int], *arguments: object
) -> Request:
    """Calls a function whose last argument is a request, and waits if asked to.

    An interrupted caller has no request with which to learn when its arrays are its own again,
    so `groups` are aborted and the work has ended before the interruption is passed on.
    """
    if has_seen_a_gpu() and may_delay_signals(groups):  # a launch waits for the other ranks
        function = functools.partial(_launch, groups, function)
    if not wait:
        started = Request._from(function, *arguments)
        started._groups = groups
        return started
    if not may_delay_signals(groups):
        function(*arguments, None)
        return FINISHED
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
            abort_groups(groups, interruption)
            finish()
        raise
    finally:
        unfinished.discard(finish)
        native.gw_release(request)
    return FINISHED
