"""Turns an optimizer that a program has made into one of ours, in place.

Schedulers and the program itself hold on to the object, so a new one would not do.
"""

from __future__ import annotations

from typing import Any

import torch

from ...errors import StateError
from .. import _compat
from . import SGD, Adagrad, Adam, AdamW, Muon, Optimizer, SparseAdam

_OURS: dict[type, type[Optimizer]] = {
    getattr(torch.optim, each.__name__): each
    for each in (Adam, AdamW, SparseAdam, SGD, Adagrad, Muon)
    if hasattr(torch.optim, each.__name__)  # Muon came with 2.9
}


def can_adopt(optimizer: torch.optim.Optimizer, *, has_sparse: bool) -> bool:
    """Whether ours would give the same results. With sparse gradients, SGD's momentum does not."""
    if isinstance(optimizer, Optimizer):
        return True
    unlike = ("capturable", "differentiable", *["momentum"] * has_sparse)
    groups = optimizer.param_groups
    return (
        type(optimizer) in _OURS
        and not any(group.get(key) for group in groups for key in unlike)
        and not any(each.is_complex() for group in groups for each in group["params"])
    )


def adopt(optimizer: torch.optim.Optimizer, **options: Any) -> Optimizer:
    """Keeps its groups, state and hooks. `options` are `Optimizer`'s, and win over its own."""
    if isinstance(optimizer, Optimizer):
        if optimizer._shard and optimizer._engine is not None:
            raise StateError("this sharded optimizer has stepped, so it cannot be set up again")
        kept = {"max_grad_norm": optimizer._options["max_gradient_norm"], "shard": optimizer._shard}
        kept |= {key: optimizer._options[key] for key in ("max_skips", "offload")}
        options = kept | {key: value for key, value in options.items() if value}
    state = optimizer._state if getattr(optimizer, "_shard", False) else optimizer.state  # type: ignore[attr-defined]
    before, groups, defaults = dict(vars(optimizer)), optimizer.param_groups, optimizer.defaults
    vars(optimizer).clear()
    optimizer.__class__ = _OURS.get(type(optimizer), type(optimizer))
    assert isinstance(optimizer, Optimizer)
    Optimizer.__init__(optimizer, groups, defaults, **options)
    _compat.carry_over_optimizer(before, optimizer)
    # Adagrad starts with sums, which a sharded optimizer would rather not hold whole.
    optimizer._state.update((key, each) for key, each in state.items() if each.get("step", 1))
    optimizer._find_momentum()
    return optimizer


def load_whole_state(optimizer: Optimizer, state_dict: dict[str, Any]) -> None:
    """`load_state_dict`, even if it is sharded: its next step keeps only this rank's part."""
    shard, optimizer._shard, optimizer._engine = optimizer._shard, False, None
    try:
        optimizer.load_state_dict(state_dict)
    finally:
        optimizer._shard = shard
