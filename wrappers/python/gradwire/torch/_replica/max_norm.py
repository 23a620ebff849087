"""Embeddings with max_norm, whose forward pass rescales the rows that each rank happens to read."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .._agreement import gather_values
from .._compat import member_dicts, not_compiled
from .._sharding.parameter import tables
from .barrier import Barrier, Call
from .param_info import ParamInfo, info_of


@not_compiled
def _note_rows(table: nn.Module, inputs: Sequence[Any], named: Mapping[str, Any], _: Any) -> None:
    """A forward hook. Pickled models refer to it by its module and name, so keep both."""
    weights = member_dicts(table)[0].get("weight")
    info = None if weights is None else info_of(weights)
    if info is not None and info.rows_read is not None:
        info.rows_read[(inputs[0] if inputs else named["input"]).reshape(-1).long()] = True


def _length(rows: torch.Tensor) -> torch.Tensor:
    return rows.double().abs().sum(1)


class MaxNormTables:
    def __init__(self, barrier: Barrier) -> None:
        self._barrier = barrier
        self._infos: dict[ParamInfo, None] = {}
        self._hooks = contextlib.ExitStack()
        weakref.finalize(self, self._hooks.close)

    def scan(self, modules: Sequence[nn.Module]) -> None:
        self._hooks.close()
        self._infos = {}
        for each in modules if self._barrier.group.size > 1 else ():
            if not isinstance(each, nn.Embedding | nn.EmbeddingBag) or each.max_norm is None:
                continue
            if (info := info_of(each.weight)) is None or info.local or id(each.weight) in tables:
                continue
            flags = each.weight.new_zeros(len(each.weight), dtype=torch.bool)
            if info.rows_read is not None and info.rows_read.shape == flags.shape:
                flags.copy_(info.rows_read)
            info.rows_read, self._infos[info] = flags, None
            self._hooks.enter_context(each.register_forward_hook(_note_rows, with_kwargs=True))

    def share_rows(self) -> None:
        """Gives all ranks the rows that any has read since the last call. Collective."""
        if self._infos:
            self._barrier.enter(Call.RENORMALIZE)
            self.follow()

    def follow(self) -> None:
        """The rows themselves travel, since rescaling twice may round differently from once.

        The shortest copy wins: a rank may have read a row, and then been given other weights.
        """
        for info in self._infos:
            assert info.rows_read is not None
            weights, ids = info.weights.data, info.rows_read.nonzero().view(-1)
            for rows, values in gather_values(self._barrier.group, (ids.cpu(), weights[ids].cpu())):
                rows, values = rows.to(weights.device), values.to(weights.device)
                is_shorter = _length(values) <= _length(weights[rows])
                weights[rows[is_shorter]] = values[is_shorter]
            info.rows_read.zero_()
