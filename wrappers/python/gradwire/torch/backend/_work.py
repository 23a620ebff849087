"""The `Work` objects of the backend, and the threads that complete their futures."""

import atexit
import contextlib
import functools
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.futures import Future

from ...errors import DeadlineError, Error
from ...request import Request
from .._compat import hook_not_compiled
from .._devices import first_gpu, synchronize
from ._profiling import Span

#: Waits for at most some seconds, and says whether the work has ended, as `Request.wait` does.
Wait = Callable[[float | None], bool]


class Worker:
    """Runs jobs in order on a thread that lives only while there are some.

    A thread that is inside torch when Python exits kills the process. So at exit `interrupt` is
    called to end the current job, and the thread is joined.
    """

    _LINGER_SECONDS = 1.0

    def __init__(self, interrupt: Callable[[], None]) -> None:
        self._interrupt = interrupt
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._process = os.getpid()

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def submit(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._jobs.put(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="gradwire", daemon=True)
                self._thread.start()
                _running.add(self)

    def _serve(self) -> None:
        while True:
            try:
                if (job := self._jobs.get(timeout=self._LINGER_SECONDS)) is None:
                    return
                job()
            except queue.Empty:
                job = None  # it holds tensors, which must be freed while exit still waits for us
                with self._lock:
                    if self._jobs.empty():
                        self._thread = None
                        _running.discard(self)
                        return

    def stop(self) -> None:
        if self._process != os.getpid() or (thread := self._thread) is None:
            return
        self._jobs.put(None)
        thread.join(self._LINGER_SECONDS)
        if thread.is_alive():
            with contextlib.suppress(Error):
                self._interrupt()
            thread.join()


_running: set[Worker] = set()


@atexit.register
def _stop_workers() -> None:
    for worker in list(_running):
        worker.stop()


class Work(dist.Work):
    """Waits for `pending`, then runs `finish` once to put the results where the caller wants."""

    _span: Span | None = None

    def __init__(
        self,
        pending: Sequence[Wait],
        results: list[torch.Tensor],
        worker: Worker,
        finish: Sequence[Callable[[], object]] = (),
    ) -> None:
        super().__init__()
        self._pending, self._results, self._worker, self._finish = pending, results, worker, finish
        self._lock = threading.Lock()
        self._ended = False
        self._error: Exception | None = None
        self._future: Future[list[torch.Tensor]] | None = None

    @hook_not_compiled
    def _wait_for_end(self, timeout: float | None = None) -> bool:
        """Whether the work has ended, well or badly, within `timeout` seconds."""
        if self._ended:
            return True
        until = None if timeout is None else time.monotonic() + timeout
        try:
            for wait in self._pending:
                if not wait(None if until is None else max(until - time.monotonic(), 0)):
                    return False
            with self._lock:
                finish, self._finish = self._finish, ()
                for step in finish:
                    step()
                if finish:  # this may not be the thread, or the stream, that reads the results
                    synchronize(first_gpu(self._results))
        except Exception as error:
            self._error = self._error or error
        if self._span is not None:
            self._span.end()
        self._ended, self._pending = True, ()
        return True

    def profile(self, span: Span, *, watch: bool) -> None:
        """The span ends when a wait sees that the work has. With `watch`, a thread waits."""
        self._span = span
        if watch:
            self._worker.submit(self._wait_for_end)

    @hook_not_compiled
    def wait(self, timeout: timedelta | None = None) -> bool:
        """Raises the work's error. As in torch, a timeout of zero means none."""
        return self.wait_on_host(timeout)

    def wait_on_host(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else None
        if not self._wait_for_end(seconds):
            raise DeadlineError(f"the work has not ended after {seconds} s; it goes on")
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._wait_for_end(0)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self._wait_for_end(0)
        return self._error

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def synchronize(self) -> None:
        """This work ends on the host, so there is no stream to order."""

    @hook_not_compiled
    def get_future(self) -> Future[list[torch.Tensor]]:
        # `Future.set_exception` crashes DDP's backward, and `_create_work_from_future` swallows
        # errors. A callback that raises is the one way of failing that C++ callers see.
        if self._future is None:
            gpu = first_gpu(self._results)
            ended: Future[None] = Future(devices=None if gpu is None else [f"cuda:{gpu}"])
            outcome = [self]  # emptied once used: the collector cannot see a cycle through C++
            self._future = ended.then(lambda _: outcome.pop().result())
            self._complete(ended)
        return self._future

    def _complete(self, ended: "Future[None]") -> None:
        def complete() -> None:
            self._wait_for_end()
            ended.set_result(None)

        # A callback may wait for a future of its own, as DDP's PowerSGD hook does.
        if self._ended or self._worker.is_current():
            complete()
        else:
            self._worker.submit(complete)


class GpuWork(Work):
    """A collective on a GPU. As under NCCL, waiting holds back the current stream, not the host."""

    def __init__(
        self,
        gpu: int,
        requests: Sequence[Request],
        pending: Sequence[Wait],
        results: list[torch.Tensor],
        worker: Worker,
        finish: Sequence[Callable[[], object]],
    ) -> None:
        super().__init__(pending, results, worker, finish)
        self._gpu, self._requests = gpu, requests
        self._origin = torch.cuda.current_stream(gpu)
        self._finished: torch.cuda.Event | None = None  #: behind the steps of `finish`

    @staticmethod
    def of_all(works: Sequence["GpuWork"]) -> "GpuWork":
        requests = [each for work in works for each in work._requests]
        pending = [each for work in works for each in work._pending]
        results = [each for work in works for each in work._results]
        finish = [work.synchronize for work in works if work._finish or work._finished]
        return GpuWork(works[0]._gpu, requests, pending, results, works[0]._worker, finish)

    def profile(self, span: Span, *, watch: bool) -> None:
        """As under NCCL, the host's event covers the launch."""
        span.end_here()

    def synchronize(self) -> None:
        """Orders the current stream behind the work."""
        stream = torch.cuda.current_stream(self._gpu)
        for request in self._requests:
            request.wait_stream(stream.cuda_stream)
        with self._lock:
            finish, self._finish = self._finish, ()
            for step in finish:
                step()
            if finish:
                self._finished = finished = stream.record_event()
                self._pending = [*self._pending, functools.partial(_await_event, finished)]
                self._origin.wait_event(finished)  # its buffers go back to that stream
            if self._finished is not None:
                stream.wait_event(self._finished)

    @hook_not_compiled
    def wait(self, timeout: timedelta | None = None) -> bool:
        """With a timeout the host waits, as in torch."""
        if timeout or self._error is not None:
            return self.wait_on_host(timeout)
        self.synchronize()
        return True

    def _complete(self, ended: "Future[None]") -> None:
        """At once, so that callbacks launch their own collectives in program order."""
        ended.set_result(None)


def _await_event(event: torch.cuda.Event, timeout: float | None) -> bool:
    until = math.inf if timeout is None else time.monotonic() + timeout
    while not (is_reached := event.query()) and time.monotonic() < until:
        time.sleep(1e-4)
    return bool(is_reached)
