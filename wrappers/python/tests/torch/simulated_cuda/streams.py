"""Streams and events, and Python functions as work in a stream."""

import atexit
import contextlib
import gc
import itertools
import os
import sys
import threading
import time
import traceback
import weakref

import torch

from .device import CARD, Body, controls

_IDLE_SECONDS, _EXIT_SECONDS = 0.1, 10

_thread = threading.local()
_tickets = itertools.count(1)
_work = {}  # that has not started, by ticket
_queued = {}  # the stream of each ticket whose work has not ended
_failures = []  # of queued work, until a synchronization raises them
_holds = set()  # for each stream that is held, the event that lets it go
_spare_streams = []
_exiting = threading.Event()


class Stream:
    device, device_index = torch.device("cuda", CARD), CARD

    def __init__(self, device=None, priority=0, *, handle=None):
        self.cuda_stream = controls.new_stream(CARD) if handle is None else handle

    def synchronize(self):
        controls.finish(CARD, self.cuda_stream)
        _raise_failure()

    def query(self):
        """Only an event sees the library's work, and even an idle stream takes a moment for one."""
        if self in list(_queued.values()):
            return False
        end, deadline = self.record_event(), time.monotonic() + _IDLE_SECONDS
        while not (reached := end.query()) and time.monotonic() < deadline:
            time.sleep(0.001)
            self.record_event()  # or the next poll would count as a host wait
        return reached

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        event.wait(self)

    def wait_stream(self, other):
        self.wait_event(other.record_event())


class _Mark:
    """One record of an event. Another thread may still use it when the next replaces it."""

    def __init__(self, stream):
        self._as_parameter_ = controls.mark(CARD, stream.cuda_stream)
        weakref.finalize(self, controls.forget, self._as_parameter_).atexit = False


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self._mark = None

    def record(self, stream=None):
        self._mark = _Mark(stream or current_stream())

    def wait(self, stream=None):
        if self._mark:
            controls.wait(CARD, (stream or current_stream()).cuda_stream, self._mark)

    def query(self):
        reached = not self._mark or controls.is_reached(self._mark)
        _raise_failure()
        return reached

    def synchronize(self):
        try:  # an idle stream, so as to wait for nothing else
            idle = _spare_streams.pop()
        except IndexError:
            idle = Stream()
        self.wait(idle)
        idle.synchronize()
        _spare_streams.append(idle)


DEFAULT = Stream(handle=0)


def current_stream(device=None):
    card = device if isinstance(device, int | None) else torch.device(device).index
    assert card in (CARD, None), f"a stream of GPU {card} was asked for"
    return getattr(_thread, "stream", DEFAULT)


@contextlib.contextmanager
def using(stream):
    before = current_stream()
    _thread.stream = stream or before
    try:
        yield
    finally:
        _thread.stream = before


def synchronize(device=None):
    controls.finish_all()
    _raise_failure()


@contextlib.contextmanager
def stream_held(stream=None, *, seconds=20):
    """Keeps a stream, by default the current one, standing still while the body runs.

    If the body waits for it, it goes on after `seconds` and the exit raises. An operator's first
    use waits too, so run the body once before.
    """
    release, expired = threading.Event(), threading.Event()

    def hold():
        if not release.wait(seconds):
            expired.set()

    _holds.add(release)
    try:
        enqueue("a hold", hold, stream)
        yield
    finally:
        release.set()
        _holds.discard(release)
    assert not expired.is_set(), f"the host waited for a stream that was held for {seconds} s"


@contextlib.contextmanager
def on_this_thread(stream=None):
    """Waits for the stream, and lets the body touch device memory."""
    (stream or current_stream()).synchronize()
    controls.open_memory(True)
    try:
        yield
    finally:
        controls.open_memory(False)


def enqueue(name, work, stream=None):
    """Has the stream's thread call `work`. No dispatch mode is active there.

    That thread also drops it, so it may hold nothing whose finalizer calls the device.
    """
    stream, ticket = stream or current_stream(), next(_tickets)
    _work[ticket], _queued[ticket] = (name, work), stream  # first, so that exit cannot miss it
    if _exiting.is_set():
        del _work[ticket], _queued[ticket]
        with on_this_thread(stream):
            work()
    elif not controls.enqueue(CARD, stream.cuda_stream, _run, ticket):
        del _work[ticket], _queued[ticket]
        raise RuntimeError(f"the test device refused {name}")


@Body
def _run(ticket):
    name, work = _work.pop(ticket)
    try:
        work()
    except BaseException:
        _failures.append(f"{name} failed in its stream:\n{traceback.format_exc()}")
    del work  # dropping a tensor releases the GIL, and exit must wait for that too
    del _queued[ticket]


def _raise_failure():
    """Raises the first, of whichever stream. The later ones may only follow from it."""
    if failures := _failures[:]:
        del _failures[: len(failures)]
        raise RuntimeError(failures[0])


def collect_young_garbage():
    """Stands in for the automatic collector, which `start` turns off.

    That one would also run on a stream's thread, where a finalizer that waits for the device waits
    for itself. During a hold, such a wait would be blamed on the body.
    """
    (young, older, _), (most_young, most_older, _) = gc.get_count(), gc.get_threshold()
    if young > most_young and not _holds:
        gc.collect(1 if older > most_older else 0)


def _drain():
    """A thread that asks for the GIL while Python ends is killed, and its stream with it."""
    _exiting.set()
    for release in list(_holds):
        release.set()
    deadline = time.monotonic() + _EXIT_SECONDS
    while _queued and time.monotonic() < deadline:
        time.sleep(0.001)
    if _queued or _failures:  # an exception here would not change the exit status
        sys.stdout.flush()
        print(_failures[0] if _failures else "a stream is stuck", file=sys.stderr, flush=True)
        os._exit(1)


def start():
    gc.disable()
    atexit.register(_drain)
    os.register_at_fork(after_in_child=_queued.clear)  # the child has no streams to run it
