"""From torch's process groups to Gradwire's contexts."""

from __future__ import annotations

import functools
import os
import weakref

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from ..context import Context, Exchange, default_context
from ..errors import ArgumentError

_contexts: weakref.WeakKeyDictionary[dist.ProcessGroup, Context] = weakref.WeakKeyDictionary()


def store_exchange(store: Store, rank: int, ranks: int) -> Exchange:
    """Lets the ranks of a new context meet through one of torch's stores."""
    prefix = f"gradwire/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"

    def exchange(mine: bytes) -> list[bytes]:
        # A store can outlive a group, so it numbers the rounds: no key is ever used twice.
        turn = (store.add(f"{prefix}/arrivals", 1) - 1) // ranks
        store.set(f"{prefix}/{turn}/{rank}", mine)  # type: ignore[arg-type]
        return [store.get(f"{prefix}/{turn}/{peer}") for peer in range(ranks)]

    return exchange


def context_of(process_group: dist.ProcessGroup | None = None) -> Context:
    """The context whose `world` is a process group's ranks. The first call is collective.

    None means torch's default group, or, if there is none, the ranks that the launcher started.
    """
    if process_group is None:
        process_group = dist.group.WORLD if dist.is_initialized() else None
    if process_group is None:
        return default_context()
    if not isinstance(process_group, dist.ProcessGroup):
        raise ArgumentError("process_group must be a process group that this rank belongs to")
    if process_group not in _contexts:
        store = dist.distributed_c10d._get_process_group_store(process_group)
        rank, ranks = process_group.rank(), process_group.size()
        exchange = store_exchange(store, rank, ranks)
        _contexts[process_group] = Context(rank=rank, ranks=ranks, exchange=exchange)
    return _contexts[process_group]


def lone_context() -> Context:
    """A context of this process alone. It takes as many threads as torch was given."""
    threads = 0 if os.environ.get("GRADWIRE_THREADS") else torch.get_num_threads()
    return _lone_context(os.getpid(), threads)


@functools.cache
def _lone_context(_process: int, threads: int) -> Context:
    return Context(rank=0, ranks=1, threads=threads)
