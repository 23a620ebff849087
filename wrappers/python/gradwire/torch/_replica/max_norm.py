"""Embeddings with max_norm, whose forward pass rescales the rows that each rank happens to read."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .._agreement import gather_values
from .._compat import not_compiled
from .barrier import Barrier, Call
from .param_info import Slot, slot_of


@not_compiled
def _note_rows(table: nn.Module, inputs: Sequence[Any], named: Mapping[str, Any], _: Any) -> None:
    weights = table._parameters.get("weight")
    slot = None if weights is None else slot_of(weights)
    if slot is not None and slot.rows_read is not None:
        slot.rows_read[(inputs[0] if inputs else named["input"]).reshape(-1).long()] = True


def _length(rows: torch.Tensor) -> torch.Tensor:
    return rows.double().abs().sum(1)


def _remove(hooks: list[Any]) -> None:
    while hooks:
        hooks.pop().remove()


class Tables:
    def __init__(self, barrier: Barrier) -> None:
        self._barrier = barrier
        self._slots: dict[Slot, None] = {}
        self._hooks: list[Any] = []
        weakref.finalize(self, _remove, self._hooks)

    def survey(self, modules: Sequence[nn.Module]) -> None:
        _remove(self._hooks)
        self._slots = {}
        for each in modules if self._barrier.group.size > 1 else ():
            if not isinstance(each, nn.Embedding | nn.EmbeddingBag) or each.max_norm is None:
                continue
            if (slot := slot_of(each.weight)) is None or slot.local:
                continue
            flags = each.weight.new_zeros(len(each.weight), dtype=torch.bool)
            if slot.rows_read is not None and slot.rows_read.shape == flags.shape:
                flags.copy_(slot.rows_read)
            slot.rows_read, self._slots[slot] = flags, None
            self._hooks.append(each.register_forward_hook(_note_rows, with_kwargs=True))

    def share_rows(self) -> None:
        """Gives all ranks the rows that any has read since the last call. Collective."""
        if self._slots:
            self._barrier.enter(Call.RENORMALIZE)
            self.follow()

    def follow(self) -> None:
        """The rows themselves travel, since rescaling twice may round otherwise than once.

        The shortest wins: a rank may have read a row, and then been given other weights.
        """
        for slot in self._slots:
            assert slot.rows_read is not None
            weights, ids = slot.weights.data, slot.rows_read.nonzero().view(-1)
            for rows, values in gather_values(self._barrier.group, (ids.cpu(), weights[ids].cpu())):
                rows, values = rows.to(weights.device), values.to(weights.device)
                is_shorter = _length(values) <= _length(weights[rows])
                weights[rows[is_shorter]] = values[is_shorter]
            slot.rows_read.zero_()
