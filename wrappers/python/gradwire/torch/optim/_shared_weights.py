"""Weights in memory that the ranks of a host share, so that a sharded step can write to all.

The step works on weights wherever they lie. Moving them here only makes it faster.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...context import Context
from ...tensor import Tensor
from .._compat import tensors_on
from .._tensors import is_compact, to_torch

_addresses = WeakIdKeyDictionary()  #: of the shared memory that each parameter was given
_snapshots = WeakIdKeyDictionary()


def _is_shared(weights: torch.Tensor) -> bool:
    return bool(_addresses.get(weights) == weights.data_ptr())


def share(context: Context, parameters: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Moves the weights that no other tensor views. Returns those that had to stay."""
    movable = [w for w in parameters if w.is_cpu and w.numel() and not _is_shared(w)]
    movable = [weights for weights in movable if is_compact(weights) and not weights.is_neg()]
    storages = [weights.untyped_storage() for weights in movable]
    own = Counter(map(id, storages))
    viewed = {id(storage) for storage in storages if tensors_on(storage) > own[id(storage)]}
    stays = [id(storage) in viewed for storage in storages]
    del storages  # so that each is freed once it has been copied
    for weights, is_viewed in zip(movable, stays, strict=True):
        if not is_viewed:
            flat = to_torch(Tensor.zeros((weights.numel(),), weights.dtype, shared=context))
            weights.data = flat.as_strided(weights.shape, weights.stride()).copy_(weights.data)
            _addresses[weights] = weights.data_ptr()
    return [weights for weights, is_viewed in zip(movable, stays, strict=True) if is_viewed]


def forget_snapshots() -> None:
    _snapshots.clear()


def _before_fork() -> None:
    """Copies the weights for the child. Workers that are forked one after another share a copy."""
    for weights in filter(_is_shared, list(_addresses)):
        if weights not in _snapshots or not torch.equal(_snapshots[weights], weights):
            _snapshots[weights] = weights.detach().clone()


def _in_child() -> None:
    for weights in filter(_is_shared, list(_addresses)):
        weights.data = _snapshots[weights]
    _addresses.clear()


# A fork does not copy shared memory: a child would see later steps, and could spoil the parent's.
os.register_at_fork(before=_before_fork, after_in_child=_in_child)
