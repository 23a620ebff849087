"""Lets the ranks of a new context meet through one of torch's stores."""

from __future__ import annotations

import time

from torch._C._distributed_c10d import Store

from ..errors import DeadlineError


class StoreExchange:
    """An all-gather that rank 0 relays, so that messages grow only as the ranks do.

    A store outlives torchrun's restarts, which each host counts differently, and holds what dead
    ranks left. So rank 0 opens a new session, and tells it to whoever has drawn a ticket.
    """

    def __init__(self, store: Store, rank: int, ranks: int) -> None:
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
        whole = self._store.get(key)
        return [whole[start : start + len(mine)] for start in range(0, len(whole), len(mine))]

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
