"""The barrier that starts each collective call of a model's replicas.

It checks that all ranks make the same call. Under join() it tells the ranks that have joined, which
is torch's word for running out of data, which call they must shadow.
"""

from __future__ import annotations

import enum
import struct
from collections.abc import Callable
from typing import NamedTuple

import torch

from ...errors import MismatchError, StateError
from ...group import Group
from ...request import Request
from .._agreement import raise_failure_of
from .._tensors import from_torch


class Call(enum.IntEnum):
    """What the ranks that still have data are about to do."""

    NOTHING = 0
    FORWARD = 1
    BACKWARD = 2
    RENORMALIZE = 3
    STEP = 4


_NAMES = ("", "forward()", "backward()", "optimizer.step() with max_norm", "optimizer.step()")
_ABSENT = -(1 << 63)
_VALUES = struct.Struct("12q")
Flags = tuple[bool, bool, bool]


class Outcome(NamedTuple):
    call: int
    key: int  #: identifies the optimizer that steps
    last_active: int  #: the last rank that still has data
    some_joined: bool
    digests_differ: bool
    flags: Flags  #: each is set if it is on any rank


class Barrier:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.joining = False
        self.throw_on_early_termination = False
        self._values = bytearray(_VALUES.size)
        self._tensor = from_torch(torch.frombuffer(self._values, dtype=torch.int64))

    def enter(
        self,
        call: Call,
        *,
        key: int = 0,
        digest: int = 0,
        flags: Flags = (False, False, False),
        failure: Exception | None = None,
    ) -> Outcome:
        """Raises on all ranks if any passes a `failure`. A rank that has joined passes NOTHING."""
        if self.group.size == 1:
            if failure is not None:
                raise failure
            return Outcome(call, key, 0, not call, False, flags)
        self._start(call, key, digest, flags, failure, wait=True)
        return self._outcome(failure)

    def enter_during(self, call: Call, flags: Flags, work: Callable[[], object]) -> Outcome:
        """The same, but does `work` before it waits for the other ranks."""
        if self.group.size == 1:
            work()
            return self.enter(call, flags=flags)
        request = self._start(call, 0, 0, flags, None, wait=False)
        work()
        request.wait()
        return self._outcome(None)

    def _start(
        self,
        call: Call,
        key: int,
        digest: int,
        flags: Flags,
        failure: Exception | None,
        *,
        wait: bool,
    ) -> Request:
        group = self.group
        # The barrier gives each value's maximum, so the negated value gives its minimum.
        rank, failed = group.rank, -1 if failure is None else group.rank
        pairs = (call, -call, key, -key, digest, -digest) if call else (0, *[_ABSENT] * 5)
        _VALUES.pack_into(self._values, 0, *pairs, rank if call else -1, not call, failed, *flags)
        name = "join()" if self.joining else _NAMES[call]
        return group.named_barrier(name, self._tensor, wait=wait)

    def _outcome(self, failure: Exception | None) -> Outcome:
        group, found = self.group, _VALUES.unpack(self._values)
        last, first, key, lowest_key, digest, lowest_digest, last_active, out, failed = found[:9]
        if last and (last, key) != (-first, -lowest_key):
            cause = f"one rank calls {_NAMES[-first]}, but another calls {_NAMES[last]}"
            cause += " on an optimizer of other parameters" if last == -first else ""
            group.abort(cause)
            raise MismatchError(cause)
        if failed >= 0:
            raise_failure_of(group, failed, failure)
        if last and out and self.throw_on_early_termination:
            raise StateError("a rank has run out of data, and throw_on_early_termination is set")
        return Outcome(last, key, last_active, bool(out), digest != -lowest_digest, found[9:])
