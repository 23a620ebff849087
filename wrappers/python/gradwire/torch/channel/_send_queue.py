"""A channel's sends that have not completed. Their size is bounded, and exit waits for them."""

import atexit
import contextlib
import os
import sys
import threading
import weakref
from collections import deque

from ...errors import Error
from ...request import FINISHED, Request

MAX_BYTES = 256 << 20
MAX_MESSAGES = 1024

_open: "weakref.WeakSet[SendQueue]" = weakref.WeakSet()
_dropped: set["_Delivery"] = set()
os.register_at_fork(after_in_child=_open.clear)
os.register_at_fork(after_in_child=_dropped.clear)


def _report(error: Error) -> None:
    print(f"gradwire: a message was not delivered: {error}", file=sys.stderr)


class _Delivery(threading.Thread):
    """Waits for the last send of a channel that was dropped. That request keeps it open."""

    def __init__(self, channel_name: str, last: Request) -> None:
        super().__init__(name="gradwire", daemon=True)
        self.channel_name, self._last = channel_name, last

    def run(self) -> None:
        try:
            self._last.wait()
        except Error as error:
            _report(error)
        self._last = FINISHED
        _dropped.discard(self)

    def is_over(self) -> bool:
        with contextlib.suppress(Error):
            return self._last.done()
        return True


def free_name(name: str) -> None:
    """Makes sure that dropped channels of this name are closed, if their sends have completed."""
    for delivery in list(_dropped):
        if delivery.channel_name == name and delivery.is_over():
            delivery.join()


class SendQueue:
    def __init__(self, channel_name: str) -> None:
        self._channel_name = channel_name
        self._sends: deque[tuple[Request, int]] = deque()
        self._bytes = 0
        _open.add(self)

    def add(self, request: Request, copied_bytes: int) -> None:
        self._sends.append((request, copied_bytes))
        self._bytes += copied_bytes

    def _drop_oldest(self, timeout: float | None) -> bool:
        try:
            if not self._sends[0][0].wait(timeout):
                return False
        except Error:
            self._sends.clear()  # the channel has failed, and says so to every later call
            raise
        self._bytes -= self._sends.popleft()[1]
        return True

    def tidy(self) -> bool:
        """Forgets the sends that have completed. True if none is left."""
        while self._sends and self._drop_oldest(0):
            pass
        return not self._sends

    def room(self) -> int:
        """The bytes that may be copied for one more send; negative if there may be none."""
        return MAX_BYTES - self._bytes if len(self._sends) < MAX_MESSAGES else -1

    def make_room(self, size: int) -> None:
        while self._sends and size > self.room():
            self._drop_oldest(None)

    def flush(self) -> None:
        while self._sends:
            self._drop_oldest(None)

    def abandon(self) -> None:
        """The channel was dropped. Its sends go on, and it closes when they end."""
        try:
            if self not in _open or self.tidy():  # the first: inherited through fork
                return
        except Error as error:
            return _report(error)
        delivery = _Delivery(self._channel_name, self._sends[-1][0])
        self._sends.clear()
        _dropped.add(delivery)
        try:
            delivery.start()
        except RuntimeError:  # no threads start in an atexit function
            delivery.run()


@atexit.register
def _deliver_the_rest() -> None:
    """Not after an uncaught exception: peers should hear of that at once."""
    if not hasattr(sys, "last_value"):
        for send_queue in list(_open):
            send_queue.flush()
        for delivery in list(_dropped):
            delivery.join()
