"""A framework's save in the background, and what must wait until it is whole."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable

from ..errors import Error
from ..request import Request


class Saving:
    """Nothing here is collective, so ranks may find the end at different steps."""

    def __init__(self) -> None:
        self._request: Request | None = None
        self._actions: list[Callable[[], object]] = []

    def follow(self, request: Request) -> None:
        self._request = request
        if not self.poll():
            atexit.register(self._finish_at_exit)

    def then(self, action: Callable[[], object]) -> None:
        """Runs it once the save is whole, which may be now, and never if that fails."""
        self._actions.append(action)
        self.poll()

    def poll(self, timeout: float | None = 0) -> bool:
        """Whether it has ended. Raises its failure."""
        if self._request is None and not self._actions:
            return True
        try:
            if self._request is not None and not self._request.wait(timeout):
                return False
        except Error:
            self._end()
            raise
        for action in self._end():
            action()
        return True

    def wait(self) -> None:
        self.poll(None)

    def _end(self) -> list[Callable[[], object]]:
        atexit.unregister(self._finish_at_exit)
        actions, self._actions, self._request = self._actions, [], None
        return actions

    def _finish_at_exit(self) -> None:
        """Python would print the failure of an exit handler, and then exit with 0."""
        try:
            self.wait()
        except Exception as error:
            print(f"gradwire: {error}", file=sys.stderr, flush=True)
            sys.stdout.flush()
            os._exit(1)
