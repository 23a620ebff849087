"""Weights in memory that the ranks of a host share, so that a sharded step can write to all."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence

import torch

from ...context import Context
from ...errors import UnsupportedError
from ...tensor import Tensor
from .._tensors import from_torch, is_compact, to_torch
from ._engine import Member

_in_use: weakref.WeakSet[SharedWeights] = weakref.WeakSet()


class SharedWeights:
    """A home for each member's weights. They move in with `settle`."""

    def __init__(self, context: Context, members: Sequence[Member]) -> None:
        self._members = members
        places = [_allocate(context, member.weights) for member in members]
        self.tensors, self._homes = [each for each, _ in places], [home for _, home in places]
        #: A forked child shares these, and can have no use for those on a GPU.
        self._on_host = [
            (member.weights, home)
            for member, home in zip(members, self._homes, strict=True)
            if home.is_cpu
        ]
        self._snapshot: list[torch.Tensor] = []
        _in_use.add(self)

    def settle(self) -> None:
        """Brings in weights whose storage is elsewhere, as after `p.data = ...` or `.to()`."""
        self._snapshot = []
        for (weights, name, *_), home in zip(self._members, self._homes, strict=True):
            if (
                weights.device == home.device
                and weights.dtype == home.dtype
                and weights.is_set_to(home)
            ):
                continue
            if (weights.shape, weights.dtype, weights.device) != (
                home.shape,
                home.dtype,
                home.device,
            ):
                raise UnsupportedError(
                    f'parameter "{name}" was {home.dtype}{list(home.shape)} on {home.device} when '
                    f"it was sharded, and is now {weights.dtype}{list(weights.shape)} on "
                    f"{weights.device}: convert the model before making the optimizer"
                )
            aliased = weights.untyped_storage().data_ptr() == home.untyped_storage().data_ptr()
            weights.data = home.copy_(weights.data.clone() if aliased else weights.data)

    def take_snapshot(self) -> None:
        """Workers that are forked one after another share one copy."""
        homes = [home for _, home in self._on_host]
        if not self._snapshot or not all(map(torch.equal, self._snapshot, homes)):
            self._snapshot = [home.clone() for home in homes]

    def leave(self) -> None:
        for (weights, home), copy in zip(self._on_host, self._snapshot, strict=True):
            if weights.is_cpu and weights.is_set_to(home):
                weights.data = copy


def _allocate(context: Context, like: torch.Tensor) -> tuple[Tensor, torch.Tensor]:
    """Shared tensors are row-major and the host's. Other weights are published by copy."""
    if like.is_cpu and (like.is_contiguous() or not is_compact(like)):
        shared = Tensor.zeros(like.shape, like.dtype, shared=context)
        return shared, to_torch(shared)
    home = like.data if like.is_cuda and is_compact(like) else torch.empty_like(like)
    return from_torch(home), home


def _before_fork() -> None:
    for each in _in_use:
        each.take_snapshot()


def _in_child() -> None:
    for each in _in_use:
        each.leave()
    _in_use.clear()


# A fork does not copy shared memory: a child would see later steps, and could spoil the parent's.
os.register_at_fork(before=_before_fork, after_in_child=_in_child)
