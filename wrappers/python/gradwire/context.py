"""Joining a job."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Literal

from . import abi, native
from ._convert import Choices, filled, options, record, text
from ._interrupts import interruptibly
from .errors import ArgumentError, Error
from .group import Group
from .handle import Handle, require

Transport = Literal["auto", "shm", "ucx"]
_TRANSPORTS = Choices[Transport]("transport", Transport, "GW_TRANSPORT_")

#: An all-gather: given this rank's bytes, it returns every rank's, in rank order.
Exchange = Callable[[bytes], Sequence[bytes]]


@dataclass(frozen=True)
class ContextInfo:
    """What a context chose."""

    rank: int
    ranks: int
    local_rank: int
    local_ranks: int
    hosts: int
    threads: int
    timeout: float
    transport: str
    isa: str
    cache_bytes: int  #: of all levels of cache, what one core can count on


@dataclass(frozen=True)
class Counters:
    """Totals since a context was created."""

    bytes_sent: int
    bytes_received: int
    collectives: int
    skipped_steps: int
    wait_seconds: float  #: spent waiting for other ranks to reach a collective
    slowest_rank: int | None  #: the job's rank that most of that time was spent on
    slowest_rank_seconds: float
    messages_sent: int
    connections: int  #: ranks that this one has connected to through UCX
    window_bytes: int  #: memory that is held now to keep slow links full


class Context(Handle):
    """This process's part in a job. Making one is collective.

    By default it joins the job that gradwire run, torchrun, mpirun or srun started; a lone process
    is a job of one rank. With `exchange`, which needs `rank` and `ranks`, ranks join through it.
    Ranks of several hosts may instead join at `rendezvous`, "host:port", if they know its `secret`.
    """

    world: Group
    info: ContextInfo
    _is_closed = False

    def __init__(
        self,
        *,
        rank: int | None = None,
        ranks: int | None = None,
        transport: Transport = "auto",
        threads: int | None = None,
        timeout: float | None = None,
        heartbeat: float | None = None,
        job: str | None = None,
        exchange: Exchange | None = None,
        rendezvous: str | None = None,
        secret: str | None = None,
        network_interface: str | None = None,
    ) -> None:
        names = {
            "job": job,
            "rendezvous": rendezvous,
            "secret": secret,
            "network_interface": network_interface,
        }
        how = options(
            abi.gw_context_options,
            rank=rank,
            ranks=ranks,
            transport=_TRANSPORTS.code(transport),
            threads=threads,
            timeout=timeout,
            heartbeat=heartbeat,
            **{name: text(value, name) for name, value in names.items() if value is not None},
        )
        if exchange is None:
            interruptibly(None, lambda: self._create(native.gw_context_create, how))
        elif rank is None or ranks is None:
            raise ArgumentError("an exchange needs rank and ranks")
        else:
            self._join_through(how, exchange)
        info = filled(abi.gw_context_info, native.gw_context_describe, self.handle)
        self.info = record(ContextInfo, info)
        self.world = Group._from(native.gw_context_world, self.handle)

    def _join_through(self, how: abi.gw_context_options, exchange: Exchange) -> None:
        """Stays on the caller's thread, which MPI may insist on."""
        failures: list[BaseException] = []

        def gather(_user: int, mine: int, size: int, everyone: int) -> int:
            try:
                parts = [bytes(part) for part in exchange(ctypes.string_at(mine, size))]
                if [len(part) for part in parts] != [size] * how.ranks:
                    raise ArgumentError(f"exchange must return {how.ranks} parts of {size} bytes")
                ctypes.memmove(everyone, b"".join(parts), size * how.ranks)
            except BaseException as failure:
                failures.append(failure)
                return 1
            return 0

        how.exchange = abi.gw_exchange_fn(gather)
        try:
            self._create(native.gw_context_create, how)
        except Error:
            if not failures:
                raise
        if failures:
            raise failures[0]

    @property
    def rank(self) -> int:
        return self.info.rank

    @property
    def ranks(self) -> int:
        return self.info.ranks

    def counters(self) -> Counters:
        counters = filled(abi.gw_counters, native.gw_context_counters, self._handle_now)
        slowest = None if counters.slowest_rank < 0 else counters.slowest_rank
        return record(Counters, counters, slowest_rank=slowest)

    def shrink(self) -> Group:
        """Aborts every group, and makes the ranks that are still there the new `world`.

        `rank` and `ranks` remain the job's. Collective over the survivors.
        """
        self.abort("the survivors are forming a new group")
        self.world = self.world.shrink()
        reconcile_with_torch()
        return self.world

    def close(self) -> None:
        """Closes `world`. Collective, and optional: a rank may simply exit."""
        self.world.close()
        self._is_closed = True

    def abort(self, reason: str = "") -> None:
        """Aborts every group of the context. Any thread may call it."""
        native.gw_context_abort(self._handle_now, text(reason, "reason") or None)

    def release(self) -> None:
        """Drops the reference now, and that of `world`."""
        self.world.release()
        super().release()


_default: Context | None = None
_default_lock = threading.RLock()


def _forget_lock() -> None:
    # The context stays: a child that joined afresh would pose as its parent's rank.
    global _default_lock
    _default_lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_lock)


def _torch_world() -> ModuleType | None:
    """`gradwire.torch.backend._world`, if the program has imported PyTorch."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available():
        return None
    return importlib.import_module(".torch.backend._world", __package__)


def reconcile_with_torch() -> None:
    """Call when the default context or torch's default group may have changed its ranks."""
    global _default
    with _default_lock:
        if _default is not None and _default._address is None:
            _default = None
        if torch_world := _torch_world():
            _default = torch_world.reconcile(_default)


def default_context(create: Callable[[], Context] = Context) -> Context:
    """The process-wide context. The first call makes it with `create`, and is collective.

    In a program that has imported PyTorch, it has the ranks of torch's default group. If there is
    no such group yet, one is made of the context's ranks.
    """
    with _default_lock:
        reconcile_with_torch()
        if _default is not None:
            return _default
        torch_world = _torch_world()
        if create is Context and torch_world and (group := torch_world.programs_group()):
            create = functools.partial(torch_world.join, group)
        made = require(create(), Context, "the default context")
        set_default_context(made)
        return made


def set_default_context(context: Context | None) -> Context | None:
    """Replaces or forgets the process-wide context, and returns the one before.

    After torch's init_process_group, a context of other ranks is refused.
    """
    global _default
    if context is not None:
        require(context, Context, "context")
    with _default_lock:
        if torch_world := _torch_world():
            torch_world.impose(context)
        before, _default = _default, context
        return before


def group_or_world(group: Group | None) -> Group:
    """A child's own reference to `group`, or to the default context's ranks."""
    return (default_context().world if group is None else require(group, Group, "group"))._twin()
