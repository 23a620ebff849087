"""The all-gathers through which the ranks of a process group bootstrap a context."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from ...channel import Channel
from ...context import Context, Exchange
from ...errors import DeadlineError
from ...group import Group
from .._compat import c10d, store_of
from .._tensors import as_tensor, from_torch


def bootstrap(exchange: Exchange, rank: int, ranks: int, timeout: float | None = None) -> Context:
    context = Context(rank=rank, ranks=ranks, timeout=timeout, exchange=exchange)
    context.world.barrier()  # rank 0 may serve a store, and must not exit while others read it
    return context


def bootstrap_from(group: dist.ProcessGroup) -> Context:
    rank, ranks = group.rank(), group.size()
    if dist.get_backend(group) in ("mpi", "gradwire"):  # whose groups may have no store
        return bootstrap(functools.partial(_gather_over, group), rank, ranks)
    return bootstrap(StoreExchange(store_of(group), rank, ranks), rank, ranks)


def _gather_over(group: dist.ProcessGroup, mine: bytes) -> list[bytes]:
    parts = [b""] * group.size()
    dist.all_gather_object(parts, mine, group)
    return parts


def _cut(whole: bytes, size: int) -> list[bytes]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]


@contextlib.contextmanager
def channel_exchange(group: Group, members: Sequence[int], name: str) -> Iterator[Exchange]:
    """An all-gather among some `members` of a group, which the first of them relays."""

    def receive(channel: Channel) -> bytes:
        return b"".join(ctypes.string_at(t.address, t.shape[0]) for t in channel.receive() if t)

    def gather(mine: bytes) -> list[bytes]:
        sent = b"".join([mine, *map(receive, channels)]) if relays else mine
        for channel in channels:
            channel.send([from_torch(as_tensor(sent))])
        return _cut(sent if relays else receive(channels[0]), len(mine))

    relays = group.rank == members[0]
    peers = members[1:] if relays else members[:1]
    with contextlib.ExitStack() as stack:
        channels = [stack.enter_context(Channel(peer, name, group=group)) for peer in peers]
        yield gather


class LazyStore(c10d.Store):
    """The store that init_process_group makes by default. It opens its port only when used."""

    _connected: c10d.Store | None = None

    def connect(self) -> c10d.Store:
        if self._connected is None:
            store, _, _ = next(rendezvous("env://", dist.get_rank(), dist.get_world_size()))
            self._connected = c10d.PrefixStore("gradwire", store)
        return self._connected

    def disconnect(self) -> None:
        self._connected = None

    def _forward(self, method: str, *arguments: Any) -> Any:
        return getattr(self.connect(), method)(*arguments)


for _method in (
    "set",
    "get",
    "add",
    "compare_set",
    "delete_key",
    "wait",
    "check",
    "num_keys",
    "clone",
):
    setattr(LazyStore, _method, functools.partialmethod(LazyStore._forward, _method))


class StoreExchange:
    """An all-gather through a store. Rank 0 relays it, so that traffic grows linearly.

    A store outlives torchrun's restarts, which each host counts differently, and still has dead
    ranks' keys. So rank 0 starts a new session, whose number it gives to each rank that draws a
    ticket from a counter.
    """

    def __init__(self, store: c10d.Store, rank: int, ranks: int) -> None:
        self._store, self._rank, self._ranks = store, rank, ranks
        self._session = self._round = 0

    def __call__(self, mine: bytes) -> list[bytes]:
        self._session = self._session or self._find_session()
        self._round += 1
        key = f"gradwire/{self._session}/{self._round}"
        if self._rank == 0:
            parts = [mine, *self._collect([f"{key}/{rank}" for rank in range(1, self._ranks)])]
            self._set(key, b"".join(parts))
            return parts
        self._set(f"{key}/{self._rank}", mine)
        return _cut(self._store.get(key), len(mine))

    def _set(self, key: str, value: bytes) -> None:
        self._store.set(key, value)  # type: ignore[arg-type]

    def _find_session(self) -> int:
        if self._rank == 0:
            return self._store.add("gradwire/sessions", 1)
        return int(self._store.get(f"gradwire/ticket/{self._store.add('gradwire/drawn', 1)}"))

    def _answer_tickets(self) -> None:
        answered, drawn = (self._store.add(f"gradwire/{name}", 0) for name in ("answered", "drawn"))
        for ticket in range(answered, drawn):
            self._set(f"gradwire/ticket/{ticket + 1}", b"%d" % self._session)
        self._store.add("gradwire/answered", drawn - answered)

    def _collect(self, keys: list[str]) -> list[bytes]:
        start = time.monotonic()
        patience = self._store.timeout.total_seconds()  # type: ignore[attr-defined]
        while self._round == 1 and not self._store.check(keys):
            waited = time.monotonic() - start
            if 0 < patience < waited:
                late = [
                    f"rank {n}" for n, key in enumerate(keys, 1) if not self._store.check([key])
                ]
                raise DeadlineError(f"{', '.join(late)} did not join within {patience:g} s")
            self._answer_tickets()
            time.sleep(min(0.001 + waited / 10, 0.1))
        return self._store.multi_get(keys)
