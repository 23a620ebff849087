"""Puts a forward pass's look-ups off until a result is used, so that they share an exchange.

A result that is put off has memory and an autograd node, but no values yet. The caller gets an
alias of it, whose class sees the first function or operator that needs them, and which then turns
into the result itself. C++ that reads memory would get past that, so the first pass runs each
look-up at once, and only watches. From then on a table's look-ups are put off if, on all ranks,
each of its results was seen being used.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..._call_names import named_call
from ...lookup import Lookup
from ...sharding import Sharding
from .. import _compat
from .._devices import stream_on
from .._tensors import from_torch, tensors_in
from .parameter import Member, needs_values

_PERMUTATIONS = {"transpose", "permute"}
_VIEWS = {"view", "squeeze", "unsqueeze", "detach", *_PERMUTATIONS}
# After a permutation that would depend on the batch's shape, which ranks need not share.
_VIEWS_UNLESS_PERMUTED = {"reshape", "flatten", "contiguous"}
_CHANGING = ("new", "requires_grad_", "retain_grad", "__set__")  # need values, or the very tensor
_NEED_PLAIN = {"numpy", "tolist", "__array__"}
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


@named_call("a look_up in forward()")
def run(jobs: Sequence[Job]) -> None:
    """They are of one sharding."""
    unit = jobs[0].table.unit
    unit.sharding.look_up([each.lookup for each in jobs], stream=stream_on(unit.gpu))
    for each in jobs:
        if each.output is not each.rows:
            each.output.data.copy_(each.rows)


class _Source(NamedTuple):
    batch: Batch
    job: Job
    result: torch.Tensor  #: plain: the job's, or a view of it
    is_permuted: bool


class Pending(torch.Tensor):
    source: _Source | None = None

    def make_plain(self) -> None:
        # A Function would no longer know its own input.
        if self.source is not None and not _compat.in_function_forward():
            result = vars(self).pop("source").result
            _compat.swap_contents(self, result)
            self.__class__, result.__class__ = torch.Tensor, Pending  # type: ignore[assignment]

    @classmethod
    @_compat.not_compiled
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        named, name = named or {}, getattr(function, "__name__", "")
        first = arguments[0].source if arguments and isinstance(arguments[0], Pending) else None
        if first and first.batch.is_waiting(first.job) and not _compat.in_function_forward():
            if name in _VIEWS or (name in _VIEWS_UNLESS_PERMUTED and not first.is_permuted):
                view = function(first.result, *arguments[1:], **named)
                if view is first.result:
                    return arguments[0]
                if _compat.storage_id(view) == _compat.storage_id(first.result):
                    is_permuted = first.is_permuted or name in _PERMUTATIONS
                    return first.batch.mark(first.job, view, is_permuted=is_permuted)
            elif not (name.startswith(_CHANGING) or needs_values(function, name, (), {})):
                return function(first.result, *arguments[1:], **named)
        fill((arguments, named))
        # Another class, such as a dropped parameter's, must still get its turn.
        if len(types) > 1 or name in _NEED_PLAIN:
            arguments, named = _compat.tree_map_only(Pending, _plain, (arguments, named))
            return function(*arguments, **named)
        with _compat.DisableTorchFunctionSubclass():
            return function(*arguments, **named)

    @classmethod
    @_compat.not_compiled
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        """What the method above misses, such as TorchScript and `torch.tensor(result)`."""
        for each in _compat.tree_leaves((arguments, named)):
            if isinstance(each, Pending) and each.source:
                each.source.batch.use(each.source.job)
        with _compat.without_dispatch():
            return operator(*arguments, **named or {})


def _plain(alias: Pending) -> torch.Tensor:
    """For one that is left, where gradients are off."""
    with _compat.DisableTorchFunctionSubclass():
        return alias.detach()


def fill(values: object) -> None:
    """Gives any results among `values` their rows."""
    for each in _compat.tree_leaves(values):
        if isinstance(each, Pending) and (source := each.source):
            source.batch.use(source.job)
            source.batch.make_plain()
            if isinstance(each, Pending):  # it has outlived its pass
                each.make_plain()


class Batch:
    """For the tables of one scattered sharding."""

    def __init__(self, sharding: Sharding, tables: Sequence[Member]) -> None:
        self._sharding, self._found = sharding, dict.fromkeys(tables, _UNUSED)
        self._has_watched = False
        self._deferred: set[Member] | None = None  #: until the ranks have agreed
        self._jobs: list[Job] = []
        self._aliases: list[Pending] = []

    def add(self, job: Job, result: torch.Tensor, *, may_wait: bool) -> torch.Tensor:
        """It `may_wait` in a forward pass whose end will be reported. Returns what to hand out."""
        if self._deferred is None and self._has_watched:
            self._agree()
        if self._deferred is None:
            run([job])
            if may_wait:
                self._jobs.append(job)
            return self.mark(job, result) if may_wait else result
        same = (each for each in self._jobs if each.table is job.table)
        if any(each.lookup._has_max_norm or job.lookup._has_max_norm for each in same):
            self._flush()  # so that rows are rescaled in the program's order
        self._jobs.append(job)
        if may_wait and job.table in self._deferred:
            job.output.data.fill_(math.nan)
            return self.mark(job, result)
        self._flush()
        return result

    def will_defer(self, table: Member) -> bool:
        return self._has_watched if self._deferred is None else table in self._deferred

    @named_call("a look_up in forward()")
    def _agree(self) -> None:
        found = torch.tensor(list(self._found.values()), device="cpu")
        self._sharding.group.all_reduce(from_torch(found), "min")
        pairs = zip(self._found, found.tolist(), strict=True)
        self._deferred = {table for table, each in pairs if each == _SEEN}

    def mark(self, job: Job, result: torch.Tensor, *, is_permuted: bool = False) -> torch.Tensor:
        with torch.enable_grad():  # the caller's mode has had its effect on `result`
            alias = result.as_subclass(Pending)
        alias.source = _Source(self, job, result, is_permuted)
        self._aliases.append(alias)
        return alias

    def is_waiting(self, job: Job) -> bool:
        return not job.is_seen and job in self._jobs

    def use(self, job: Job) -> None:
        if self._deferred is None:
            job.is_seen = True
        elif job in self._jobs:
            self._flush()

    def _flush(self) -> None:
        jobs, self._jobs = self._jobs, []
        if jobs:
            run(jobs)

    def make_plain(self) -> None:
        """The aliases whose results are ready."""
        aliases, self._aliases = self._aliases, []
        for each in aliases:
            if isinstance(each, Pending) and each.source and self.is_waiting(each.source.job):
                self._aliases.append(each)
            elif isinstance(each, Pending):
                each.make_plain()

    def discard(self) -> None:
        """Results that have not been filled stay NaN."""
        self._jobs = []
        self.make_plain()

    def end_pass(self, output: object) -> None:
        if self._deferred is not None:
            self._flush()
            return
        jobs = self._jobs
        fill(list(tensors_in(output)) if jobs else ())
        self._has_watched |= bool(jobs)
        for job in jobs:
            outcome = _SEEN if job.is_seen and len(jobs) > 1 else _MISSED
            self._found[job.table] = min(self._found[job.table], outcome)
