"""Blocking calls that Ctrl-C can end.

Python runs signal handlers on the main thread, and only between bytecodes. The library's interrupt
callback gives it that chance during a wait. But a handler that runs there cannot wait for the call
below it on the stack, which one that uses Gradwire must. So if the program has a handler of its
own, the call is made on a worker thread instead.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` takes 20 times as long, for its enums
import contextlib
import functools
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from . import abi
from ._call_names import keeping_name
from ._library import library
from .errors import Error, StateError

if TYPE_CHECKING:
    from .group import Group

_Result = TypeVar("_Result")
_Calls = SimpleQueue[Callable[[], object]]

#: The main thread waits for at most this long at a time, and handles signals in between.
SLICE_SECONDS = 0.1

#: For each call that the main thread is in, what a signal handler must do before it uses a handle.
unfinished: set[Callable[[], object]] = set()
os.register_at_fork(after_in_child=unfinished.clear)


def takes_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def finish_interrupted_calls() -> None:
    """Makes a signal handler wait for the call that it interrupted, which is using handles."""
    if unfinished and takes_signals():
        for finish in list(unfinished):
            finish()


def may_delay_signals(groups: Sequence[Group]) -> bool:
    """Whether a call in these groups could keep a signal waiting on another rank's account."""
    for group in groups:
        if group.size > 1:
            return takes_signals()
    return False


def abort_groups(groups: Sequence[Group], cause: BaseException) -> None:
    for group in groups:
        with contextlib.suppress(Error):
            group.abort(f"interrupted by {type(cause).__name__}")


def interruptibly(
    groups: Sequence[Group] | None, call: Callable[[], _Result], grace: float = 0
) -> _Result:
    """Makes a call that blocks and has no request. `groups` is None for joining a job.

    An interruption aborts `groups`, which ends the call, unless it ends by itself within `grace`
    seconds. Only then is the interruption passed on.
    """
    finish_interrupted_calls()
    if not (takes_signals() if groups is None else may_delay_signals(groups)):
        return call()
    handlers = filter(callable, map(_signal.getsignal, range(1, _signal.NSIG)))
    make = _call_in_place if all(map(_never_uses_gradwire, handlers)) else _call_on_worker
    return make(groups or (), call, grace)


def _never_uses_gradwire(handler: Any) -> bool:
    """True for Python's SIGINT handler, and for DataLoader's, which calls the one before it."""
    if getattr(handler, "__module__", None) == "torch.utils.data._utils.signal_handling":
        return all(_never_uses_gradwire(cell.cell_contents) for cell in handler.__closure__ or ())
    return handler is _signal.default_int_handler or not callable(handler)


def _with_callback(interrupt: Callable[[int], int], call: Callable[[], _Result]) -> _Result:
    """`interrupt` is given 1. Not through `native`, whose Python code a signal could cut short."""
    callback = abi.gw_interrupt_fn(interrupt)
    try:
        library.gw_set_interrupt(callback, 1)
        return call()
    finally:
        library.gw_set_interrupt(None, None)


def _run_handlers(
    groups: Sequence[Group], grace: float, raised: list[BaseException]
) -> Generator[int, None, None]:
    """The callback, which yields 0 for as long as the call may go on.

    A function would run handlers at its first bytecode, before any `try`, and ctypes would swallow
    what they raise. A generator resumes inside its `try`.
    """
    try:
        try:
            for _ in itertools.count():  # with `while True`, some Pythons raise outside the `try`
                yield 0
        except GeneratorExit:
            return
        except BaseException as interruption:
            raised.append(interruption)
        deadline = time.monotonic() + grace
        while time.monotonic() < deadline:
            yield 0
    except GeneratorExit:
        return
    except BaseException as second_interruption:
        raised.append(second_interruption)
    abort_groups(groups, raised[0])


def _call_in_place(groups: Sequence[Group], call: Callable[[], _Result], grace: float) -> _Result:
    raised: list[BaseException] = []
    answers = _run_handlers(groups, grace, raised)

    def refuse_nested_use() -> None:
        if answers.gi_running:  # type: ignore[attr-defined]
            raise StateError("a signal handler or finalizer used Gradwire inside one of its calls")

    try:
        unfinished.add(refuse_nested_use)
        next(answers, 1)
        return _with_callback(functools.partial(next, answers), call)
    finally:
        unfinished.discard(refuse_nested_use)
        answers.close()
        if raised:
            raise raised.pop() from None


@functools.cache
def _worker() -> _Calls:
    """Starts the worker. concurrent.futures takes locks on which a handler could deadlock."""
    calls: _Calls = SimpleQueue()

    def serve() -> None:
        while True:
            calls.get()()

    threading.Thread(target=serve, name="gradwire", daemon=True).start()
    return calls


os.register_at_fork(after_in_child=_worker.cache_clear)


def _await_idle(worker: _Calls, seconds: float = math.inf) -> bool:
    idle, deadline = threading.Lock(), time.monotonic() + seconds
    idle.acquire()
    worker.put(idle.release)
    while not idle.acquire(timeout=min(seconds, SLICE_SECONDS)):
        if time.monotonic() >= deadline:
            return False
    return True


def _call_on_worker(groups: Sequence[Group], call: Callable[[], _Result], grace: float) -> _Result:
    try:
        worker = _worker()
    except RuntimeError:
        if threading.main_thread().is_alive():
            raise
        return _call_in_place(groups, call, grace)  # no threads start in an atexit function
    results: list[_Result] = []
    errors: list[BaseException] = []
    finish = functools.partial(_await_idle, worker)
    stop = False

    def run() -> None:
        try:
            # Only joining needs the callback, since it has no group to abort.
            results.append(call() if groups else _with_callback(lambda _: stop, call))
        except BaseException as error:
            errors.append(error)
        unfinished.discard(finish)

    try:
        unfinished.add(finish)
        worker.put(keeping_name(run))
        finish()
    except BaseException as interruption:
        try:
            finish(grace)
        finally:
            if not (results or errors):
                abort_groups(groups, interruption)
                stop = True
                finish()
                unfinished.discard(finish)  # in case the call was never queued
        raise
    if errors:
        raise errors.pop()
    return results.pop()
