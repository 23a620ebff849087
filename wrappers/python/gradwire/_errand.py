"""Calls that another thread makes for the main one. That thread is kept for the next call."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")

_idle: list[SimpleQueue[Errand[Any]]] = []
"""The inbox of each thread that has nothing to do."""
os.register_at_fork(after_in_child=_idle.clear)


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

    def start(self) -> None:
        if _idle:
            inbox = _idle.pop()
        else:
            inbox = SimpleQueue()
            try:
                threading.Thread(target=_serve, args=[inbox], name="gradwire", daemon=True).start()
            except RuntimeError:  # no threads start in an atexit function
                self.run(lambda: None)
                return
        inbox.put(self)

    def run(self, before_ending: Callable[[], None]) -> None:
        try:
            self._results.append(self._calls.pop()())
        except BaseException as error:
            self._errors.append(error)
        before_ending()
        self._ended = True
        self._running.release()

    def begun(self) -> bool:
        """Whether the call has begun. If not, it never will."""
        try:
            self._calls.pop()
            self._withdrawn = True
        except IndexError:
            pass
        return not self._withdrawn

    def wait(self, seconds: float = -1) -> bool:
        return self._ended or self._running.acquire(timeout=seconds)

    def result(self) -> _Result:
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()
