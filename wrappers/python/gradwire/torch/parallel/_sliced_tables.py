"""Lets an init function fill a table that no rank can hold.

It sees a tensor of the table's whole shape, so scales that depend on that are right. Random fills
and other elementwise operations in place are then carried out a slice at a time.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from ...errors import UnsupportedError
from .. import _compat
from .._devices import device_of
from .._sharding.parameter import Member, class_of, needs_values, set_data
from .._sharding.rows import slices_of

aten = torch.ops.aten
#: Carries out "read" with a range, or "write" with a first row and values, on a table.
Access = Callable[..., Any]
_OVERWRITING = {aten.fill_, aten.zero_, aten.copy_}


class _Place(NamedTuple):
    table: Member
    access: Access
    takes_writes: bool  #: false if it has values from elsewhere
    rows: range


class _Rows(torch.Tensor):
    """Consecutive rows of a table, or with one dimension a single row."""

    __torch_function__ = _compat.no_torch_function

    @staticmethod
    def __new__(cls: type[_Rows], place: _Place, shape: Any) -> Any:
        like = place.table.form.new_empty(shape)
        return _compat.tensor_without_memory(cls, like, device_of(place.table.unit.gpu))

    def __init__(self, place: _Place, shape: Any) -> None:
        self.place = place

    def _read(self) -> torch.Tensor:
        table, access, _, rows = self.place
        parts = [access("read", table, each) for each in list(slices_of(table, rows)) or [rows]]
        return torch.cat(parts).view(self.shape)

    def _view(self, operator: Any, arguments: Any) -> _Rows:
        place, packet = self.place, operator.overloadpacket
        like = operator(torch.empty(self.shape, device="meta"), *arguments[1:])
        if like.shape == self.shape and like.is_contiguous():
            return _Rows(place, self.shape)
        if packet in (aten.select, aten.slice) and like.is_contiguous() and self.dim() == 2:
            width = self.shape[1]
            first, count = like.storage_offset() // width, like.numel() // width
            if arguments[1] in (0, -2):
                return _Rows(place._replace(rows=place.rows[first : first + count]), like.shape)
        raise UnsupportedError(
            f'init takes a view of table "{place.table.name}" by {operator}, but may only take '
            "consecutive rows: fill a tensor of its own, and copy_ that into them"
        )

    def _update(self, operator: Any, arguments: Any, named: Any) -> None:
        table, access, takes_writes, rows = self.place
        width, is_random = table.form.shape[1], torch.Tag.nondeterministic_seeded in operator.tags
        overwrites = is_random or operator.overloadpacket in _OVERWRITING
        for each in slices_of(table, rows) if takes_writes else ():

            def part_of(tensor: torch.Tensor, each: range = each) -> torch.Tensor:
                at = slice(each.start - rows.start, each.stop - rows.start)
                if isinstance(tensor, _Rows):
                    if tensor.shape == self.shape:
                        return _Rows(
                            tensor.place._replace(rows=tensor.place.rows[at]), (len(each), width)
                        )._read()
                    tensor = tensor._read()
                return tensor.expand(len(rows), width)[at] if tensor.dim() else tensor

            if overwrites:
                values = torch.empty((len(each), width), dtype=self.dtype, device=self.device)
            else:
                values = access("read", table, each)
            rest, options = _compat.tree_map_only(torch.Tensor, part_of, (arguments[1:], named))
            operator(values, *rest, **options)
            access("write", table, each.start, values)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        named, first = named or {}, arguments[0]
        if operator.is_view:
            return first._view(operator, arguments)
        targets = _compat.written_arguments(operator, arguments, named)
        writes = isinstance(first, _Rows) and len(targets) == 1 and targets[0] is first
        is_elementwise = operator.overloadpacket in _OVERWRITING or not {
            torch.Tag.pointwise,
            torch.Tag.nondeterministic_seeded,
        }.isdisjoint(operator.tags)
        if writes and is_elementwise:
            first._update(operator, arguments, named)
            return first
        # Anything else needs these rows whole.
        arguments, named = _compat.tree_map_only(_Rows, _Rows._read, (arguments, named))
        result = operator(*arguments, **named)
        changed = _compat.written_arguments(operator, arguments, named)
        for target, values in zip(targets, changed, strict=True):
            if isinstance(target, _Rows):
                target.copy_(values)
                result = target if result is values else result
        return result


#: By the id of each table's parameter, while `init` runs.
_standing_in: dict[int, _Rows] = {}


class _Initialized(nn.Parameter):
    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        named = named or {}
        if function == set_data:
            function = torch.Tensor.copy_
        elif not needs_values(function, getattr(function, "__name__", ""), arguments, named):
            with _compat.DisableTorchFunctionSubclass():
                return function(*arguments, **named)
        arguments, named = _compat.tree_map_only(
            _Initialized, lambda each: _standing_in[id(each)], (arguments, named)
        )
        return function(*arguments, **named)


@contextlib.contextmanager
def by_slices(
    tables: Collection[Member], to_fill: Collection[Member], access: Access
) -> Iterator[None]:
    """Inside it, the tables can be used as tensors. Only those `to_fill` take writes."""
    kinds = {each: type(each.weights) for each in tables}
    try:
        for each in tables:
            place = _Place(each, access, each in to_fill, range(len(each.form)))
            _standing_in[id(each.weights)] = _Rows(place, each.form.shape)
            each.weights.__class__ = class_of(_Initialized, each.kind)
        yield
    finally:
        for each, kind in kinds.items():
            each.weights.__class__ = kind
            _standing_in.pop(id(each.weights), None)
