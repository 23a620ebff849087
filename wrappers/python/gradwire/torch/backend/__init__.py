"""The torch.distributed backend "gradwire". Importing this module registers it."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, cast

import torch
import torch.distributed as dist

from ...context import Context
from ...errors import StateError
from ...group import Group
from .._compat import BackendOptions, c10d, let_reducers_keep_their_work
from ._bootstrap import StoreExchange, bootstrap, channel_exchange
from ._buffers import Outputs, source
from ._collectives import Call, Tensors, only
from ._p2p import Receive, TagMatcher
from ._work import GpuWork, Work, Worker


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


def _collective(issue: Callable[..., Tensors]) -> Callable[..., Work]:
    """A method of `Call` as one of the process group, to which torch passes its options last."""
    count = issue.__code__.co_argcount - 1

    def method(self: "ProcessGroupGradwire", *arguments: Any, opts: Any = None) -> Work:
        call = Call(self.context.world, arguments[count] if len(arguments) > count else opts)
        with self._lock:  # so that none of another thread's collectives come between
            results = issue(call, *arguments[:count])
        if call.gpu is None:
            work = Work([each.wait for each in call.requests], results, self._worker, call.finish)
        else:
            work = GpuWork(call.gpu, call.requests, results, self._worker, call.finish)
        if call.wait:
            work.wait()
        return self._issued(work)

    return method


class ProcessGroupGradwire(dist.ProcessGroup):
    """A process group on a context's ranks. The implicit default group uses the default context.

    The methods are those that torch.distributed calls. Its C++ knows some by a second name.
    """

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

    def send(self, tensors: Tensors, rank: int, tag: int = 0) -> Work:
        request = self._open_matcher().send(rank, tag, source(only(tensors)))
        # A worker each, since transfers end in no fixed order. It has no thread until it is used.
        return self._issued(Work([request.wait], tensors, Worker(self._abort_at_exit)))

    def recv(self, tensors: Tensors, rank: int | None, tag: int = 0) -> Work:
        outputs = Outputs()
        receive = self._open_matcher().receive(rank, tag, outputs.target(only(tensors)))
        work = _ReceiveWork([receive.wait], tensors, Worker(self._abort_at_exit), outputs.finish)
        work.receive = receive
        return self._issued(work)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self.recv(tensors, None, tag)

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


dist.Backend.register_backend("gradwire", _create, extended_api=True, devices=["cpu", "cuda"])
let_reducers_keep_their_work()
