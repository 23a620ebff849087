"""The torch.distributed backend "gradwire". Importing this module registers it."""

import contextlib
import functools
import math
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ...context import Context
from ...errors import ArgumentError, StateError, UnsupportedError
from ...group import Group
from .._compat import BackendOptions, c10d, let_reducers_keep_their_work
from ._bootstrap import ChannelExchange, StoreExchange, bootstrap
from ._buffers import Outputs, joined, source
from ._collectives import Call, Tensors, reduce_op
from ._p2p import Receive, TagMatcher
from ._work import Work, Worker


def _only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise UnsupportedError(f"a call takes one tensor or list for each rank, not {len(items)}")
    return items[0]


def _abort_at_exit(reference: weakref.ref[Context]) -> None:
    if (context := reference()) is not None:
        context.abort("it exited with work in flight")


class _ReceiveWork(Work):
    def __init__(
        self, receive: Receive, tensors: Tensors, worker: Worker, outputs: Outputs
    ) -> None:
        super().__init__([receive], tensors, worker, outputs.finish)
        self._receive = receive

    def _source_rank(self) -> int:
        self.wait()
        assert self._receive.source is not None
        return self._receive.source

    source_rank = _source_rank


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

    def _run(self, options: Any, results: Tensors, issue: Callable[[Call], object]) -> Work:
        """`issue` starts collectives, with none of another thread's between them."""
        call = Call(self.context.world, options)
        with self._lock:
            issue(call)
        work = Work(call.pending, results, self._worker, call.finish)
        if call.wait:
            work.wait()
        return self._issued(work)

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        return self.allreduce_coalesced([_only(tensors)], opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        def issue(call: Call) -> None:
            for each in tensors:
                call.all_reduce(each)

        return self._run(opts, tensors, issue)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        def issue(call: Call) -> None:
            operation = reduce_op(opts, tensor := _only(tensors))
            if self.rank() == opts.rootRank:
                input = output = call.target(tensor, keep=True)
            else:
                input = source(tensor)
                output = input.new_empty(0)
            call.reduce_scatter(operation, input, output, call.at_root(input.numel()))

        return self._run(opts, tensors, issue)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Work:
        def issue(call: Call) -> None:
            output, parts = _only(outputs), _only(inputs)
            operation, sizes = reduce_op(opts, output), call.per_rank(parts)
            call.reduce_scatter(operation, joined(parts), call.target(output), sizes)

        return self._run(opts, outputs, issue)

    def reduce_scatter_single(
        self, output: torch.Tensor, input: torch.Tensor, opts: Any = None
    ) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        def issue(call: Call) -> None:
            for output, input in zip(outputs, inputs, strict=True):
                operation = reduce_op(opts, input)
                call.reduce_scatter(operation, source(input), call.target(output), None)

        return self._run(opts, outputs, issue)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        def issue(call: Call) -> None:
            prepare = source if self.rank() == opts.rootRank else call.target
            call.start(call.group.broadcast, prepare(_only(tensors)), opts.rootRank)

        return self._run(opts, tensors, issue)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        return self.allgather_coalesced([[each] for each in _only(outputs)], [_only(inputs)], opts)

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        """`outputs` has a list for each rank, with a tensor for each input."""

        def issue(call: Call) -> None:
            for input, *parts in list(zip(inputs, *outputs, strict=True)):
                sizes = call.per_rank(parts)
                call.start(call.group.all_gather, source(input), call.targets(parts), counts=sizes)

        return self._run(opts, [each for part in outputs for each in part], issue)

    def all_gather_single(
        self, output: torch.Tensor, input: torch.Tensor, opts: Any = None
    ) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        def issue(call: Call) -> None:
            for output, input in zip(outputs, inputs, strict=True):
                call.start(call.group.all_gather, source(input), call.target(output))

        return self._run(opts, outputs, issue)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        parts = _only(outputs) if self.rank() == opts.rootRank else []

        def issue(call: Call) -> None:
            input = source(_only(inputs))
            got = call.per_rank(parts) if parts else [0] * self.size()
            output = call.targets(parts) if parts else input.new_empty(0)
            call.all_to_all(input, call.at_root(input.numel()), output, got)

        return self._run(opts, parts, issue)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        parts = _only(inputs) if self.rank() == opts.rootRank else []

        def issue(call: Call) -> None:
            output = call.target(_only(outputs))
            sent = call.per_rank(parts) if parts else [0] * self.size()
            input = joined(parts) if parts else output.new_empty(0)
            call.all_to_all(input, sent, output, call.at_root(output.numel()))

        return self._run(opts, outputs, issue)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        def issue(call: Call) -> None:
            sent, got = call.per_rank(inputs), call.per_rank(outputs)
            call.all_to_all(joined(inputs), sent, call.targets(outputs), got)

        return self._run(opts, outputs, issue)

    def all_to_all_single(
        self,
        output: torch.Tensor,
        input: torch.Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any = None,
    ) -> Work:
        def split(tensor: torch.Tensor, rows: list[int]) -> list[int]:
            if not rows and len(tensor) % self.size():
                raise ArgumentError(f"{len(tensor)} rows do not divide among {self.size()} ranks")
            rows = rows or [len(tensor) // self.size()] * self.size()
            return [count * math.prod(tensor.shape[1:]) for count in rows]

        def issue(call: Call) -> None:
            sent, got = source(input), call.target(output)
            call.all_to_all(sent, split(sent, input_rows), got, split(got, output_rows))

        return self._run(opts, [output], issue)

    def barrier(self, opts: Any = None) -> Work:
        return self._run(opts, [], lambda call: call.start(call.group.barrier))

    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _open_matcher(self) -> TagMatcher:
        assert self.context and self._matcher
        return self._matcher

    def send(self, tensors: Tensors, rank: int, tag: int = 0) -> Work:
        request = self._open_matcher().send(rank, tag, source(_only(tensors)))
        # A worker each, since transfers end in no fixed order. It has no thread until it is used.
        return self._issued(Work([request], tensors, Worker(self._abort_at_exit)))

    def recv(self, tensors: Tensors, rank: int | None, tag: int = 0) -> Work:
        outputs = Outputs()
        receive = self._open_matcher().receive(rank, tag, outputs.target(_only(tensors)))
        return self._issued(_ReceiveWork(receive, tensors, Worker(self._abort_at_exit), outputs))

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self.recv(tensors, None, tag)

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: torch.device) -> Work:
        works, self._coalesced = self._coalesced or [], None
        return Work([], [], self._worker, [work.wait for work in works])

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
    with contextlib.closing(ChannelExchange(parent.context.world, members, name)) as channels:
        return ProcessGroupGradwire(bootstrap(channels, rank, size, timeout))


dist.Backend.register_backend("gradwire", _create, extended_api=True, devices=["cpu", "cuda"])
let_reducers_keep_their_work()
