"""The torch.distributed backend "gradwire". Importing this module registers it."""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any, cast

import torch
import torch.distributed as dist

from ...context import Context
from ...errors import StateError, UnsupportedError
from ...group import Group
from .._compat import (
    BackendOptions,
    c10d,
    hook_not_compiled,
    intercept,
    is_profiling,
    is_registered,
    let_reducers_keep_their_work,
)
from ._bootstrap import StoreExchange, bootstrap, channel_exchange
from ._buffers import Outputs, source
from ._collectives import Call, Tensors, only
from ._monitored_barrier import monitored_barrier
from ._overloads import Overloads
from ._p2p import Receive, TagMatcher
from ._profiling import Span
from ._work import GpuWork, Work, Worker

_DEVICES = ["cpu", "cuda"]


def _abort_at_exit(reference: weakref.ref[Context]) -> None:
    if (context := reference()) is not None:
        context.abort("it exited with work in flight")


class _ReceiveWork(Work):
    receive: Receive

    def _source_rank(self) -> int:
        self.wait()
        assert self.receive.source is not None
        return self.receive.source

    source_rank = _source_rank


def _profiled(operation: str, inputs: Any, start: Callable[[], Work], *, watch: bool) -> Work:
    if not is_profiling():
        return start()
    span = Span(operation, inputs)
    try:
        work = start()
    except BaseException:
        span.end()
        raise
    work.profile(span, watch=watch)
    return work


def _collective(issue: Callable[..., Tensors]) -> Callable[..., Work]:
    """A method of `Call` as one of the process group."""
    resolve = Overloads(issue.__name__)
    operation = issue.__name__.removesuffix("_coalesced").removesuffix("_single")

    @hook_not_compiled  # torch's C++ calls it from inside compiled modules
    def method(self: "ProcessGroupGradwire", *arguments: Any, **named: Any) -> Work:
        data, options = resolve(arguments, named)
        call = Call(self.context.world, options)

        def start() -> Work:
            with self._lock:  # so that none of another thread's collectives come between
                results = issue(call, *data)
            parts = call.waits(), results, self._worker, call.finish
            return Work(*parts) if call.gpu is None else GpuWork(call.gpu, call.requests, *parts)

        work = _profiled(operation, data[1:2] or data, start, watch=not call.wait)
        if call.wait:
            work.wait()
        return self._issued(work)

    return method


class ProcessGroupGradwire(dist.ProcessGroup):
    """A process group on a context's ranks. The implicit default group uses the default context.

    The methods are those that torch.distributed calls. Its C++ knows some by a second name.
    It is also its own `Backend`, a class that Python cannot derive from in torch 2.13.
    """

    supports_coalescing = supports_shrinking = supports_splitting = supports_time_estimate = False

    def __init__(self, context: Context, *, is_implicit: bool = False) -> None:
        super().__init__(context.world.rank, context.world.size)  # type: ignore[call-arg]
        self.is_implicit = is_implicit
        self.world: Group | None = context.world
        self._context: Context | None = context
        self._abort_at_exit = functools.partial(_abort_at_exit, weakref.ref(context))
        self._matcher: TagMatcher | None = TagMatcher(
            context.world, context.info.timeout, self._abort_at_exit
        )
        self._worker = Worker(self._abort_at_exit)
        self._lock = threading.Lock()
        self._coalesced: list[Work] | None = None
        self._name = self._description = ""
        self._barrier_tags = itertools.count(1 << 62)  # torch's own tags have 32 bits

    @property
    def context(self) -> Context:
        if self._context is None:
            raise StateError("this process group has been destroyed")
        return self._context

    def _issued(self, work: Work) -> Work:
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    allreduce = _collective(Call.all_reduce)
    allreduce_coalesced = _collective(Call.all_reduce_coalesced)
    reduce = _collective(Call.reduce)
    reduce_scatter = _collective(Call.reduce_scatter)
    reduce_scatter_single = _reduce_scatter_base = _collective(Call.reduce_scatter_single)
    reduce_scatter_single_coalesced = _collective(Call.reduce_scatter_single_coalesced)
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    broadcast = _collective(Call.broadcast)
    allgather = _collective(Call.all_gather)
    allgather_coalesced = _collective(Call.all_gather_coalesced)
    all_gather_single = _allgather_base = _collective(Call.all_gather_single)
    all_gather_single_coalesced = _collective(Call.all_gather_single_coalesced)
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather = _collective(Call.gather)
    scatter = _collective(Call.scatter)
    alltoall = _collective(Call.all_to_all)
    all_to_all_single = alltoall_base = _collective(Call.all_to_all_single)
    barrier = _collective(Call.barrier)

    def _open_matcher(self) -> TagMatcher:
        assert self.context and self._matcher
        return self._matcher

    @hook_not_compiled
    def send(self, tensors: Tensors, rank: int, tag: int = 0) -> Work:
        def start() -> Work:
            wait = self._open_matcher().send(rank, tag, source(only(tensors)))
            # A worker each, since transfers end in no fixed order. Its thread starts on first use.
            return Work([wait], tensors, Worker(self._abort_at_exit))

        # Watching a transfer would hold its peer to the deadline before the program does.
        return self._issued(_profiled("send", tensors, start, watch=False))

    @hook_not_compiled
    def recv(self, tensors: Tensors, rank: int | None, tag: int = 0) -> Work:
        def start() -> Work:
            outputs, worker = Outputs(), Worker(self._abort_at_exit)
            receive = self._open_matcher().receive(rank, tag, outputs.target(only(tensors)))
            work = _ReceiveWork([receive.wait], tensors, worker, outputs.finish)
            work.receive = receive
            return work

        operation = "recvAnySource" if rank is None else "recv"  # Gloo's names
        return self._issued(_profiled(operation, tensors, start, watch=False))

    @hook_not_compiled
    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self.recv(tensors, None, tag)

    @hook_not_compiled
    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        seconds = self.context.info.timeout if timeout is None else timeout.total_seconds()
        tag = next(self._barrier_tags)
        monitored_barrier(self.context.world, self._open_matcher(), tag, seconds, wait_all_ranks)

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: torch.device) -> Work:
        works, self._coalesced = self._coalesced or [], None
        if works and all(isinstance(each, GpuWork) for each in works):
            return GpuWork.of_all(cast("list[GpuWork]", works))
        return Work([], [], self._worker, [work.wait_on_host for work in works])

    def abort(self) -> None:
        self.context.abort("its process group was aborted")

    def shutdown(self) -> None:
        """Waits for nobody. Work in flight keeps what it needs."""
        self._context = self.world = self._matcher = None

    @property
    def _device_types(self) -> list[torch.device]:
        # To a new group with devices torch 2.16 attaches a recorder, which needs a C++ backend.
        return [torch.device(each) for each in _DEVICES] if is_registered(self) else []

    def _get_backend(self, device: torch.device) -> "ProcessGroupGradwire":
        if (kind := torch.device(device).type) not in _DEVICES:
            raise UnsupportedError(f"the gradwire backend takes no tensors on {kind}")
        return self

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def getBackendName(self) -> str:
        return "gradwire"

    # Torch keeps a group's names in its C++ backends, of which this has none.
    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def average_hook(
    process_group: dist.ProcessGroup | None, bucket: c10d.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """A communication hook for torch's DDP, which otherwise divides in the gradients' own type."""
    work = dist.all_reduce(bucket.buffer(), dist.ReduceOp.AVG, process_group, async_op=True)
    average: torch.futures.Future[torch.Tensor] = work.get_future().then(lambda f: f.value()[0])
    return average


def _create(options: BackendOptions, default: object) -> ProcessGroupGradwire:
    """`default` is torch's `pg_options`: the default context, for the implicit default group."""
    if isinstance(default, Context):
        return ProcessGroupGradwire(default, is_implicit=True)
    rank, size, parent = options.group_rank, options.group_size, dist.group.WORLD
    is_chosen = options.timeout != dist.default_pg_timeout
    timeout = options.timeout.total_seconds() if is_chosen else None
    if not (isinstance(parent, ProcessGroupGradwire) and parent.is_implicit):
        exchange = StoreExchange(options.store, rank, size)
        return ProcessGroupGradwire(bootstrap(exchange, rank, size, timeout))
    # The implicit group's store would open a port, so its channels are used instead.
    members, name = options.global_ranks_in_group, f"torch.distributed group {options.group_id}"
    with channel_exchange(parent.context.world, members, name) as channels:
        return ProcessGroupGradwire(bootstrap(channels, rank, size, timeout))


def _monitored_barrier_on_any(
    group: dist.ProcessGroup | None = None,
    timeout: timedelta | float | None = None,
    wait_all_ranks: bool = False,
) -> None:
    """Torch 2.13 refuses every backend but Gloo, by its name."""
    if isinstance(chosen := group or dist.group.WORLD, ProcessGroupGradwire):
        timeout = timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout
        chosen.monitored_barrier(timeout, wait_all_ranks)
    else:
        _torchs_monitored_barrier(group, timeout, wait_all_ranks)


def register() -> None:
    """The entry point in `torch.distributed.backends`."""
    dist.Backend.register_backend("gradwire", _create, extended_api=True, devices=_DEVICES)


register()
_torchs_monitored_barrier = intercept(dist.monitored_barrier, _monitored_barrier_on_any)
let_reducers_keep_their_work()
