"""The backend's events in torch.profiler."""

import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch.futures import Future

from .._compat import before_profilers_stop, record_until, tree_leaves

_lock = threading.Lock()
_open: set["Span"] = set()


class Span:
    """An event that lasts from a call until its work has ended. Any thread may end it."""

    def __init__(self, operation: str, inputs: Sequence[Any]) -> None:
        tensors = [each for each in tree_leaves(inputs) if isinstance(each, torch.Tensor)]
        self._thread = threading.current_thread()
        self._ended: Future[None] = Future()
        record_until(self._ended, f"gradwire:{operation}", tensors)
        _open.add(self)

    def end(self) -> None:
        """Torch takes an event that ends on its own thread for the parent of all in between."""
        if self._thread is threading.current_thread() and self in _open:
            (other := threading.Thread(target=self.end_here)).start()
            other.join()
        else:
            self.end_here()

    def end_here(self) -> None:
        with _lock:
            if self in _open:
                self._ended.set_result(None)
                _open.remove(self)


@before_profilers_stop
def _end_all() -> None:
    """A profiler frees its events when it stops, so none may end later."""
    for span in list(_open):
        span.end()
