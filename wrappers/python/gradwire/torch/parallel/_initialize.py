"""Runs a model's init function on rank 0, a module at a time, so that no rank holds all weights."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ...errors import ArgumentError
from ...group import Group
from .. import _compat
from .._agreement import all_or_none, broadcast_value
from .._sharding import rows
from .._sharding.parameter import Member
from .._sharding.weights import ShardedWeights, Unit, units_of
from ._sliced_tables import by_slices

_CALL = "FullyShardedDataParallel()"
#: Put in a tensor's last element, to see whether `init` fills it: NaN, or an unlikely number.
_MARK = [0xA7, 0xFF] * 8
_MOST_HELD = 2  # units; so one may be filled from another


def plain_name(name: str) -> str:
    return _compat.without_activation_wrappers(_compat.uncompiled_name(name))


def named_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Parameters and buffers, under each name that a state dict gives them."""
    for name, tensor in itertools.chain(
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
    ):
        yield plain_name(name), tensor


def _last_bytes(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Those of its last element, and the mark for them."""
    last = tensor.detach()[(-1,) * tensor.dim()].view(1).view(torch.uint8)
    return last, torch.tensor(_MARK[: len(last)], dtype=torch.uint8, device=last.device)


def mark_unfilled(tensor: torch.Tensor) -> None:
    if tensor.numel():
        torch.Tensor.copy_(*_last_bytes(tensor))


def _refuse_unfilled(name: str) -> ArgumentError:
    return ArgumentError(f'"{name}" is on the meta device, and init left it out')


def _require_filled(group: Group, named: Mapping[str, torch.Tensor]) -> None:
    with all_or_none(group, _CALL):
        for name, tensor in named.items() if group.rank == 0 else ():
            if tensor.numel() and torch.equal(*_last_bytes(tensor)):
                raise _refuse_unfilled(name)


class _LedByRank0:
    """Only rank 0 learns which scattered units and rows `init` touches, so it tells the others."""

    def __init__(self, weights: ShardedWeights, kept: Collection[Member]) -> None:
        self._weights, self._kept, self._group = weights, kept, weights.group
        self._held: list[Unit] = []

    def _obey(self, action: str, number: int, *arguments: Any) -> Any:
        unit = self._weights.units[number]
        if action == "read":
            return rows.read_rows(unit.members[0], *arguments or [range(0)])
        if action == "write":
            return rows.write_rows(unit.members[0], *arguments or (0, None))
        if len(self._held) == _MOST_HELD:
            self._commit_oldest()
        self._weights.hold(unit)
        self._held.append(unit)
        return None

    def _commit_oldest(self) -> None:
        unit = self._held.pop(0)
        _commit(self._weights, unit.members, self._kept)
        self._weights.release(unit)

    def lead(self, action: str, member: Member, *arguments: Any) -> Any:
        command = action, self._weights.units.index(member.unit)
        return self._obey(*broadcast_value(self._group, command, 0), *arguments)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """The other ranks get to the block only once rank 0 has left it."""
        before = self._weights.on_read
        self._weights.on_read = functools.partial(self.lead, "hold")
        try:
            while self._group.rank and (command := broadcast_value(self._group, None, 0)):
                self._obey(*command)
            yield
        finally:
            self._weights.on_read = before
            if self._group.rank == 0:
                broadcast_value(self._group, None, 0)
            while self._held:
                self._commit_oldest()


def _commit(weights: ShardedWeights, members: Collection[Member], kept: Collection[Member]) -> None:
    weights.commit([each for each in members if each in kept], None)
    weights.commit([each for each in members if each not in kept])


def initialize(
    module: nn.Module,
    group: Group,
    weights: ShardedWeights | None,
    init: Callable[[nn.Module], object],
    empty: Mapping[str, torch.Tensor],
    kept: Collection[torch.Tensor],
) -> None:
    """As `module.apply(init)`, for the modules that have an `empty` tensor in them or below.

    `init` may write to all of a module's tensors, but the `kept` ones keep their values. The empty
    ones that are sharded, but for tables, have had `mark_unfilled`.
    """
    whole = {name: each for name, each in empty.items() if not (weights and weights.has(each))}
    for tensor in whole.values():
        mark_unfilled(tensor)
    empty_ids, kept_ids = set(map(id, empty.values())), set(map(id, kept))
    kept_members = set(weights.members_among(kept)) if weights else set()
    parameters = dict(module.named_parameters())

    def run(each: nn.Module, own: Collection[torch.Tensor]) -> None:
        private = [t for t in own if id(t) in kept_ids and not (weights and weights.has(t))]
        with torch.no_grad():
            before = [(tensor, tensor.clone()) for tensor in private]
            init(each)
            for tensor, values in before:
                tensor.copy_(values)

    everyone: list[nn.Module] = []
    module.apply(everyone.append)
    owned = ((each, [*each.parameters(), *each.buffers()]) for each in everyone)
    wanted = ((each, own) for each, own in owned if not empty_ids.isdisjoint(map(id, own)))
    tables = weights.tables if weights else []
    to_fill = [each for each in tables if id(each.weights) in empty_ids]
    for table in to_fill:
        last = torch.full_like(table.form[-1:], math.nan, device="cpu")
        rows.write_rows(table, len(table.form) - 1, last)
    # Writes to a single copy stay on rank 0 until they are committed, so that is done often.
    is_often = weights is None or not all(each.is_scattered for each in weights.units)
    for batch in ([each] for each in wanted) if is_often else [list(wanted)]:
        with all_or_none(group, _CALL), contextlib.ExitStack() as scopes:
            if weights is not None:
                scopes.enter_context((led := _LedByRank0(weights, kept_members)).following())
                scopes.enter_context(by_slices(tables, to_fill, led.lead))
            for each, own in batch if group.rank == 0 else ():
                run(each, own)
        if weights is not None and is_often:
            members = weights.members_among(batch[0][1])
            shared = [m for m in members if not (m.unit.is_scattered or m.unit.is_table)]
            _commit(weights, shared, kept_members)

    with all_or_none(group, _CALL):
        for name, tensor in module.named_parameters():
            if parameters.get(name, tensor) is not tensor:
                raise ArgumentError(f'init replaced "{name}", but must fill it in place')
    now = dict(named_tensors(module))
    _require_filled(group, {name: now.get(name, each) for name, each in whole.items()})
    for table in to_fill:
        last = rows.read_rows(table, range(len(table.form))[-1:])
        with all_or_none(group, _CALL):
            if last.isnan().any():
                raise _refuse_unfilled(table.name)
    for unit in units_of(weights.members_among(empty.values())) if weights else ():
        if unit.is_table:
            continue
        with unit.owner.holding(unit):
            _require_filled(
                group, {m.name: m.weights for m in unit.members if id(m.weights) in empty_ids}
            )
