"""Gives the library the addresses of some parameters' weights and gradients, for one step."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, cast

import torch

from ...errors import ArgumentError, UnsupportedError
from .. import _extension
from .._compat import is_lazy_zeros
from .._tensors import set_rows, table_like
from .parameter_list import ParameterList, form_of


class Outdated(Exception):
    """A parameter's type, shape or layout is no longer what the parameter list says."""


def _describe(tensors: list[torch.Tensor]) -> object:
    """A value that changes when one of the tensors moves or gets another layout."""
    if _extension.loaded and (description := _extension.loaded.describe(tensors)):
        return description
    cheapest = torch.Tensor.data_ptr, torch.Tensor.is_contiguous, torch.Tensor.numel
    return [list(map(ask, tensors)) for ask in cheapest]


class Binding:
    """Torch can swap a tensor's storage without telling us, so each step reads all addresses."""

    def __init__(self, listed: ParameterList, indices: Sequence[int]) -> None:
        self.listed, self.indices = listed, listed.parameters.indices(indices)
        self.entries = [listed.entries[index] for index in indices]
        self.weights = [entry.weights for entry in self.entries]
        self.moved = True  #: set when weights get other memory, and cleared by the caller
        self._targets = [listed.target(index) for index in indices]
        pairs = zip(self.weights, self._targets, strict=True)
        self._compact_copies = [
            (weights, target) for weights, target in pairs if weights is not target
        ]
        self._description: object = None
        self._target_description: object = None
        self._moves = -1

        self.addresses = (ctypes.c_void_p * len(indices))()  #: of the dense gradients
        self.with_gradients = self.weights
        self.tables = {at: table_like(e.weights) for at, e in enumerate(self.entries) if e.sparse}
        # The cheapest checks that show that a row-major gradient can be read in place.
        self._expected = [
            (t.nbytes, t.is_cpu, t.dtype if t.is_contiguous() and at not in self.tables else None)
            for at, t in enumerate(self._targets)
        ]
        self._copies: list[torch.Tensor] = []

    def bind_weights(self) -> bool:
        """Returns whether any has moved since the last call."""
        listed = self.listed
        if any(map(torch.Tensor.is_neg, self.weights)):
            raise Outdated
        description = _describe(self.weights)
        if has_moved := description != self._description:
            if list(map(form_of, self.weights)) != [listed.forms[index] for index in self.indices]:
                raise Outdated
            self._description, self._target_description = description, _describe(self._targets)
            self.moved, self._moves = True, -1
        if self._moves != listed.moves:
            listed.bind_weights(list(self.indices))
            self._moves = listed.moves
        for weights, compact in self._compact_copies:
            compact.copy_(weights.detach())
        return has_moved

    def bind_gradients(self) -> None:
        gradients: list[torch.Tensor | None] = []
        self._copies = []
        others = self._find_gradients(gradients)
        unusual = sorted({*others, *self.tables})
        for at in unusual:
            self.addresses[at] = self._adapt(at, gradients[at])
        parameters = self.listed.parameters
        parameters.place_addresses(self.indices, self.addresses, "replicated")
        self.with_gradients = self.weights
        if not unusual:
            return
        rows = {self.indices[at]: t for at, t in self.tables.items() if gradients[at] is not None}
        if rows:
            parameters.place_gradients(rows, "replicated")
        if any(gradients[at] is None for at in others):
            pairs = zip(self.weights, gradients, strict=True)
            self.with_gradients = [weights for weights, each in pairs if each is not None]

    def finish(self, *, changed: bool) -> None:
        """After a step, copies the new values back to weights that have gaps."""
        self._copies = []
        for weights, compact in self._compact_copies if changed else ():
            weights.data.copy_(compact)

    def _find_gradients(self, gradients: list[torch.Tensor | None]) -> list[int]:
        """Does what the extension's `find_gradients` does, in Python if need be."""
        if _extension.loaded and isinstance(self._target_description, bytearray):
            known = self.weights, self._target_description, bool(self.tables)
            place = ctypes.addressof(self.addresses)
            return cast("list[int]", _extension.loaded.find_gradients(*known, place, gradients))
        gradients += [weights.grad for weights in self.weights]
        addresses: list[Any] = [
            each.data_ptr()
            if each is not None
            and each.dtype is dtype
            and each.is_contiguous()
            and each.nbytes == size
            and each.is_cpu is on_host
            and not each.is_neg()
            else 0
            for each, (size, on_host, dtype) in zip(gradients, self._expected, strict=True)
        ]
        self.addresses[:] = addresses
        return [at for at, each in enumerate(addresses) if not each] if 0 in addresses else []

    def _adapt(self, at: int, gradient: torch.Tensor | None) -> int:
        """The address of a gradient, or of a copy, laid out as the weights are; 0 if not dense."""
        if gradient is None:
            return 0
        entry, target = self.entries[at], self._targets[at]
        what = f'the gradient of "{entry.name}"'
        if form_of(entry.weights) != self.listed.forms[self.indices[at]]:
            self._description = None
            raise Outdated
        if gradient.is_sparse != entry.sparse and entry.outside:
            raise Outdated
        is_wrongly_sparse = gradient.layout != torch.strided and not entry.sparse
        if gradient.shape != target.shape or is_wrongly_sparse:
            raise ArgumentError(
                f'parameter "{entry.name}" is dense {list(target.shape)}, but its gradient is '
                f"{gradient.layout} {list(gradient.shape)}"
            )
        if entry.sparse:
            set_rows(self.tables[at], _as_rows(gradient), what)
            return 0
        if not is_lazy_zeros(gradient):  # which have no memory
            if gradient.numel() and not gradient.untyped_storage().nbytes():
                raise UnsupportedError(f"{what} has no memory: set it to None to leave it out")
            if form_of(gradient) == form_of(target):
                return gradient.data_ptr()
        self._copies.append(torch.empty_like(target).copy_(gradient.detach()))
        return self._copies[-1].data_ptr()


def _as_rows(gradient: torch.Tensor) -> torch.Tensor:
    """If the user has made a sparse embedding's gradient dense, it counts as having every row."""
    if gradient.layout != torch.strided:
        return gradient
    rows = torch.arange(len(gradient), device=gradient.device)[None]
    return torch.sparse_coo_tensor(rows, gradient.detach(), gradient.shape, check_invariants=False)
