"""Which replica's parameter list an optimizer steps on, and the entries that it needs there."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import torch

from ...errors import ArgumentError, UnsupportedError
from .._compat import is_ignored
from .._replica.param_info import info_of
from .._replica.parameter_list import Entry
from .._replica.replica import Replica, entry_of
from .._tensors import require_trainable
from ._engine import Member


def weights_in(groups: Iterable[Mapping[str, Any]]) -> list[torch.Tensor]:
    return [weights for group in groups for weights in group["params"]]


def named_weights(group: Mapping[str, Any], number: int) -> list[tuple[str, torch.Tensor]]:
    """A parameter group's tensors that can have a gradient. Unsupported ones are refused."""
    named = []
    for position, weights in enumerate(group["params"]):
        if weights.is_floating_point() or weights.is_complex():
            name = f"param_groups[{number}][{position}]"
            if info := info_of(weights):
                name = info.name
            elif "param_names" in group:
                name = group["param_names"][position] or name
            require_trainable(weights, name)
            named.append((name, weights))
    return named


def require_matrices(named: Iterable[tuple[str, torch.Tensor]]) -> None:
    """As torch's Muon does, when it is made."""
    for name, weights in named:
        if weights.dim() < 2:
            raise ArgumentError(
                f'parameter "{name}" has the shape {list(weights.shape)}, but Muon needs matrices: '
                'put it in a group with "rule": "AdamW"'
            )


def replicas_of(groups: Sequence[Mapping[str, Any]]) -> list[Replica]:
    """The main replica, whose list will hold all, comes first: a pipeline's, else the largest."""
    infos = map(info_of, weights_in(groups))
    replicas = list(filter(None, dict.fromkeys(info.owner() for info in infos if info)))
    if sum(each.stages is not None for each in replicas) > 1:
        raise UnsupportedError("an optimizer cannot mix the parameters of two pipelines")
    return sorted(replicas, key=lambda each: (each.stages is None, -each.group.size))


def main_replica_of(groups: Sequence[Mapping[str, Any]]) -> Replica | None:
    """For an unsharded optimizer. None if it has only this rank's own parameters."""
    main = next(iter(replicas_of(groups)), None)
    infos = map(info_of, weights_in(groups))
    is_shared = any(info and not info.local for info in infos)
    return main if main and (is_shared or main.stages) else None


def members_of(
    groups: Sequence[Mapping[str, Any]],
    main: Replica | None,
    tables: Container[int],
    *,
    clips: bool,
) -> list[Member]:
    """`tables` are the ids of the weights that have had sparse gradients."""
    members, places = [], {key: at for at, key in enumerate(main.infos if main else ())}
    for number, group in enumerate(groups):
        # In the model's order, since the group's may have come from a set.
        named = sorted(named_weights(group, number), key=lambda each: places.get(id(each[1]), -1))
        for name, weights in named:
            info = info_of(weights)
            owner = info and info.owner()
            if info and owner is main:
                members.append(Member(entry_of(info), number))
                continue
            sparse = info.sparse if info else id(weights) in tables
            if info is None and weights.grad is not None:
                sparse = weights.grad.is_sparse
            local = info.local if info else is_ignored(weights)
            if main and main.stages and main.stages.parts > 1:
                raise UnsupportedError(
                    f'an optimizer cannot mix "{name}" with a tensor-parallel pipeline\'s '
                    "parameters"
                )
            if main and owner and owner.ranks_key != main.ranks_key:
                if clips:
                    raise UnsupportedError(
                        f'"{name}" is averaged over other ranks than the rest of the optimizer\'s '
                        "parameters, so max_grad_norm would differ between them"
                    )
                local = True
            members.append(Member(Entry(weights, name, sparse, local, outside=True), number))
    return members
