"""Calls that another thread makes for the main one, so that the main one can handle signals."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")

# Python handles signals only between foreign calls, so the main thread waits in slices.
SLICE_SECONDS = 0.1

_idle: list[SimpleQueue[Errand[Any]]] = []
"""The inbox of each thread that has nothing to do, which is kept for the next call."""
os.register_at_fork(after_in_child=_idle.clear)

unfinished: set[Callable[[], None]] = set()
"""For each call of the main thread's that another thread is working on, how to wait for its end."""
os.register_at_fork(after_in_child=unfinished.clear)


def takes_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def finish_interrupted_calls() -> None:
    """Makes a signal handler wait for the call that it interrupted, which is using handles."""
    if unfinished and takes_signals():
        for finish in list(unfinished):
            finish()


def _serve(inbox: SimpleQueue[Errand[Any]]) -> None:
    while True:
        inbox.get().run(lambda: _idle.append(inbox))


class Errand(Generic[_Result]):
    def __init__(self, call: Callable[[], _Result]) -> None:
        self._calls = [call]
        self._results: list[_Result] = []
        self._errors: list[BaseException] = []
        self._withdrawn = self._ended = False
        self._running = threading.Lock()
        self._running.acquire()

    def _hand_over(self) -> None:
        try:
            inbox = _idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            try:
                threading.Thread(target=_serve, args=[inbox], name="gradwire", daemon=True).start()
            except RuntimeError:  # no threads start in an atexit function
                self.run(lambda: None)
                return
        inbox.put(self)

    def finish(self) -> None:
        """Has the call made, and waits for it. A signal handler may call this again meanwhile."""
        if self._calls:
            self._hand_over()
        while not self.wait(SLICE_SECONDS):
            pass
        unfinished.discard(self.finish)

    def run(self, before_ending: Callable[[], None]) -> None:
        try:
            call = self._calls.pop()
        except IndexError:  # it was withdrawn, or handed over twice
            before_ending()
            return
        try:
            self._results.append(call())
        except BaseException as error:
            self._errors.append(error)
        del call
        before_ending()
        self._ended = True
        self._running.release()

    def begun(self) -> bool:
        """Whether the call has begun. If not, it never will."""
        try:
            self._calls.pop()
            self._withdrawn = self._ended = True
        except IndexError:
            pass
        return not self._withdrawn

    def wait(self, seconds: float) -> bool:
        if not self._ended and self._running.acquire(timeout=seconds):
            self._running.release()  # for the wait that a signal handler interrupted
        return self._ended

    def result(self) -> _Result:
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()
