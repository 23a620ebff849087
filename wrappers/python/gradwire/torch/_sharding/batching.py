"""Puts a forward pass's look-ups off until a result is used, so that they share an exchange.

A result that is put off has memory and an autograd node, but no values yet. Its class sees the
first torch function that needs them. TorchScript and C++ would get past that, so the first pass
runs each look-up at once, and only watches. From then on a table's look-ups are put off if, on all
ranks, each of its results was seen being used.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from ...lookup import Lookup
from ...sharding import Sharding
from .. import _compat
from .._devices import stream_on
from .._tensors import from_torch, tensors_in
from .parameter import Member, needs_values

_VIEWS = {"view", "squeeze", "unsqueeze", "transpose", "permute", "detach"}
_VIEWS_IF_CONTIGUOUS = {"reshape", "flatten", "contiguous"}
# What a rank has found of a table. The least counts.
_MISSED, _SEEN, _UNUSED = range(3)


@dataclass(eq=False)
class Job:
    """A look-up that has yet to run, or whose result is being watched."""

    table: Member
    lookup: Lookup
    rows: torch.Tensor  #: that it fills, beside the table
    output: torch.Tensor  #: the same tensor, unless the ids are on another device
    is_seen: bool = False
    results: list[torch.Tensor] = field(default_factory=list)  #: the caller's, and views of it


def run(jobs: Sequence[Job]) -> None:
    """They are of one sharding."""
    unit = jobs[0].table.unit
    unit.sharding.look_up([each.lookup for each in jobs], stream=stream_on(unit.gpu))
    for each in jobs:
        if each.output is not each.rows:
            each.output.data.copy_(each.rows)


#: By the id of each pending result.
_owners: dict[int, tuple[Batch, Job]] = {}


class Pending(torch.Tensor):
    @classmethod
    @_compat.not_compiled
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        named, name = named or {}, getattr(function, "__name__", "")
        first = _owners.get(id(arguments[0])) if arguments else None
        with _compat.DisableTorchFunctionSubclass():
            if first and (
                name in _VIEWS or (name in _VIEWS_IF_CONTIGUOUS and arguments[0].is_contiguous())
            ):
                result = function(*arguments, **named)
                if _compat.storage_id(result) == _compat.storage_id(arguments[0]):
                    return first[0].mark(first[1], result)
            elif first and not name.startswith("new") and not needs_values(function, name, (), {}):
                return function(*arguments, **named)
        for each in _compat.tree_leaves((arguments, named)):
            if isinstance(each, Pending):
                if found := _owners.get(id(each)):
                    found[0].use(found[1])
                each.__class__ = torch.Tensor  # type: ignore[assignment]
        # Another class, such as a dropped parameter's, must still get its turn.
        with _compat.DisableTorchFunctionSubclass() if len(types) == 1 else nullcontext():
            return function(*arguments, **named)


class Batch:
    """For the tables of one scattered sharding."""

    def __init__(self, sharding: Sharding, tables: Sequence[Member]) -> None:
        self._sharding, self._found = sharding, dict.fromkeys(tables, _UNUSED)
        self._has_watched = False
        self._deferred: set[Member] | None = None  #: until the ranks have agreed
        self._jobs: list[Job] = []

    def add(self, job: Job, result: torch.Tensor, *, may_wait: bool) -> None:
        """It `may_wait` in a forward pass whose end will be reported."""
        if self._deferred is None and self._has_watched:
            self._agree()
        if self._deferred is None:
            run([job])
            if may_wait:
                self._jobs.append(job)
                self.mark(job, result)
            return
        same = (each for each in self._jobs if each.table is job.table)
        if any(each.lookup.has_max_norm or job.lookup.has_max_norm for each in same):
            self._flush()  # so that rows are rescaled in the program's order
        self._jobs.append(job)
        if may_wait and job.table in self._deferred:
            job.output.data.fill_(math.nan)
            self.mark(job, result)
        else:
            self._flush()

    def will_defer(self, table: Member) -> bool:
        return self._has_watched if self._deferred is None else table in self._deferred

    def _agree(self) -> None:
        found = torch.tensor(list(self._found.values()), device="cpu")
        self._sharding.group.all_reduce(from_torch(found), "min")
        pairs = zip(self._found, found.tolist(), strict=True)
        self._deferred = {table for table, each in pairs if each == _SEEN}

    def mark(self, job: Job, result: torch.Tensor) -> torch.Tensor:
        job.results.append(result)
        _owners[id(result)] = self, job
        result.__class__ = Pending
        return result

    def use(self, job: Job) -> None:
        if self._deferred is None:
            job.is_seen = True
            _unmark(job)
        else:
            self._flush()

    def _flush(self) -> None:
        if jobs := self.discard():
            run(jobs)

    def discard(self) -> list[Job]:
        """Results that have not been filled stay NaN."""
        jobs, self._jobs = self._jobs, []
        for each in jobs:
            _unmark(each)
        return jobs

    def end_pass(self, output: object) -> None:
        if self._deferred is not None:
            self._flush()
            return
        jobs = self._jobs
        for each in tensors_in(output) if jobs else ():
            if found := _owners.get(id(each)):
                found[1].is_seen = True
        self._has_watched |= bool(self.discard())
        for job in jobs:
            outcome = _SEEN if job.is_seen and len(jobs) > 1 else _MISSED
            self._found[job.table] = min(self._found[job.table], outcome)


def _unmark(job: Job) -> None:
    while job.results:
        result = job.results.pop()
        result.__class__ = torch.Tensor
        _owners.pop(id(result), None)
