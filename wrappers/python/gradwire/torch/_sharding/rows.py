"""Reading and writing a table a slice at a time, on rank 0. All of it is collective."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch

from ...lookup import Lookup
from .._agreement import all_or_none
from .._devices import device_of, stream_on
from .._tensors import from_torch, row_major
from .parameter import Member

_SLICE_BYTES = 16 << 20


def slices_of(table: Member, rows: range | None = None) -> Iterator[range]:
    """Torch draws normal numbers 16 at a time, so these slices get those of one whole tensor."""
    rows = range(len(table.form)) if rows is None else rows
    step = 16 * max(_SLICE_BYTES // table.form[0].nbytes // 16, 1)
    starts = range(0, len(rows) - 15, step) or range(len(rows) > 0)
    return (rows[at : None if at == starts[-1] else at + step] for at in starts)


def read_rows(table: Member, rows: range) -> torch.Tensor:
    """Other ranks get none."""
    sharding, form, gpu = table.sharding, table.form, table.unit.gpu
    rows = rows if sharding.group.rank == 0 else range(0)
    ids = torch.arange(rows.start, rows.stop, device="cpu")
    values = torch.empty((len(rows), form.shape[1]), dtype=form.dtype, device=device_of(gpu))
    lookup = Lookup(sharding, table.index, from_torch(ids), from_torch(values))
    sharding.look_up([lookup], stream=stream_on(gpu))
    return values


def write_rows(table: Member, first: int, values: torch.Tensor | None) -> None:
    """Only rank 0's arguments count."""
    given = None if values is None else from_torch(row_major(values.to("cpu", table.form.dtype)))
    table.sharding.write_rows(table.index, first, given, stream=stream_on(table.unit.gpu))


def fill(table: Member, source: Callable[[], torch.Tensor], call: str) -> None:
    """Rank 0 asks for the values anew for each slice, so that a mapped file can be let go."""
    group = table.sharding.group
    for rows in slices_of(table):
        with all_or_none(group, call):
            values = source()[rows.start : rows.stop] if group.rank == 0 else None
        write_rows(table, rows.start, values)


def whole_on_host(table: Member, call: str) -> torch.Tensor:
    """Other ranks get no rows."""
    group, form = table.sharding.group, table.form
    with all_or_none(group, call):
        whole = torch.empty_like(form[: None if group.rank == 0 else 0], device="cpu")
    for rows in slices_of(table):
        whole[rows.start : rows.stop].copy_(read_rows(table, rows))
    return whole
