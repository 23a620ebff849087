"""What a replica knows of each of its parameters, which optimizers and checkpoints look up."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch.utils.weak import WeakIdKeyDictionary

if TYPE_CHECKING:
    from ...group import Group
    from .accumulation import Float32Sum
    from .placeholder import ShardedGradient
    from .replica import Replica


@dataclass(eq=False)
class ParamInfo:
    weights: torch.Tensor
    owner: weakref.ref[Replica]
    name: str = ""
    sparse: bool = False
    local: bool = False  #: each rank has its own, which is never averaged or broadcast
    trains: bool = False  #: it has required a gradient, and keeps its bucket if it is frozen

    index: int = -1  #: in the replica's list, if it has a bucket
    view: torch.Tensor | None = None  #: its place in that bucket, if it is dense
    average: int = 0  #: the id of the last averaged gradient, if it is sparse
    repeats: bool = False  #: its gradient has come twice in a pass, so it is sent at the end
    float32_sum: Float32Sum | None = None
    sharded: ShardedGradient | None = None  #: set while a sharded optimizer takes its gradients
    accumulated: bool = False  #: its gradient is fully sharded

    holders: Group | None = None  #: the ranks, one in each of several stages, that it is tied on
    parts: int = 1  #: the tensor-parallel parts that each compute its whole gradient
    rows_read: torch.Tensor | None = None  #: under max_norm: a flag for each row, on this rank


#: By the id of the weights, which their ParamInfo keeps alive.
infos: weakref.WeakValueDictionary[int, ParamInfo] = weakref.WeakValueDictionary()
#: Parameters that a wrapped model had, until the user took them out.
removed = WeakIdKeyDictionary()


def info_of(weights: torch.Tensor) -> ParamInfo | None:
    """None unless a live wrapper or pipeline has these weights."""
    info = infos.get(id(weights))
    return info if info is not None and info.owner() is not None else None
