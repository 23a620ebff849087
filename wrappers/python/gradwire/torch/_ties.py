"""Weights that several ranks of one model hold a copy of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from ..errors import ArgumentError, MismatchError
from ..group import Group
from ._collectives import sum_in_place
from ._replica import Placement, Replica, placement_of
from ._tensors import broadcast_tensors
from .grid import gather_values


class _Tie(NamedTuple):
    weights: torch.Tensor
    placement: Placement
    holders: Group


def _describe(name: str, weights: torch.Tensor) -> str:
    placement = placement_of(weights) if isinstance(weights, torch.Tensor) else None
    if placement is None:
        raise ArgumentError(f'"{name}" is tied, but is not a parameter of this rank\'s stages')
    layout = "sparse" if placement.sparse else "dense"
    return f"{weights.dtype}{list(weights.shape)} with {layout} gradients"


def _holders_of(name: str, forms: Sequence[Mapping[str, str]]) -> tuple[int, ...]:
    ranks = tuple(rank for rank, own in enumerate(forms) if name in own)
    for rank in ranks:
        if forms[rank][name] != forms[ranks[0]][name]:
            raise MismatchError(
                f'tied weight "{name}" is {forms[ranks[0]][name]} on one rank, but '
                f"{forms[rank][name]} on another"
            )
    if len(ranks) == 1 and len(forms) > 1:
        raise MismatchError(
            f'only one rank ties "{name}": check its spelling. Stages on the same rank need no '
            "tie, since they can share the parameter itself"
        )
    return ranks


class Ties:
    """Makes the copies equal to that of the first holder. All is collective over `model`."""

    def __init__(self, model: Group, replica: Replica, tied: Mapping[str, torch.Tensor]) -> None:
        if len(set(map(id, tied.values()))) < len(tied):
            raise ArgumentError("a parameter is tied under two names")
        forms = gather_values(model, {name: _describe(name, each) for name, each in tied.items()})
        groups: dict[tuple[int, ...], Group | None] = {}
        self._ties: list[_Tie] = []
        # One order on all ranks, so that sums over overlapping groups cannot deadlock.
        for name in sorted({name for own in forms for name in own}):
            if (ranks := _holders_of(name, forms)) not in groups:
                groups[ranks] = model.split(0 if model.rank in ranks else None)
            if (holders := groups[ranks]) is not None:
                placement = placement_of(tied[name])
                assert placement is not None
                broadcast_tensors(holders, [tied[name]], 0)
                replica.tie(tied[name], holders)
                self._ties.append(_Tie(tied[name], placement, holders))
        self.groups = [group for group in groups.values() if group is not None]

    def _unsharded(self) -> list[_Tie]:
        """A sharded optimizer sums its own, in its step."""
        return [tie for tie in self._ties if tie.placement.sharded is None]

    def begin(self) -> None:
        """What earlier steps left in `.grad` is a sum already, which only one holder may keep."""
        for tie in self._unsharded():
            if tie.holders.rank != 0:
                tie.weights.grad = None

    def finish(self) -> None:
        """Sums each gradient over its holders. One that no holder has stays absent."""
        for weights, placement, holders in self._unsharded():
            present = torch.tensor(weights.grad is not None)
            sum_in_place(holders, present)
            if not present:
                continue
            if weights.grad is None:
                zeros = torch.zeros_like(weights)
                weights.grad = zeros.to_sparse(1) if placement.sparse else zeros
            sum_in_place(holders, weights.grad)
