"""Tied weights: those that several stages of one model hold a copy of.

The library's gw_parameters_sum_tied() does not serve here. It needs copies that are equal bit for
bit, which torch's optimizers do not keep on different processors, and it sees no frozen weights.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import torch

from ...errors import ArgumentError, MismatchError, StateError
from ...group import Group
from .._agreement import broadcast_tensors, compare_within_rounding, find_difference, gather_values
from .._replica.param_info import ParamInfo, info_of
from .._replica.replica import Replica
from .._replica.torch_optimizers import settings_of
from ..backend._collectives import sum_in_place

_SAMPLED_ELEMENTS = 64


def _info(name: str, weights: torch.Tensor) -> ParamInfo:
    info = info_of(weights) if isinstance(weights, torch.Tensor) else None
    if info is None or info.local:
        raise ArgumentError(f'"{name}" is tied, but is not a parameter of this rank\'s stages')
    return info


def _describe(info: ParamInfo) -> str:
    layout = "sparse" if info.sparse else "dense"
    return f"{info.weights.dtype}{list(info.weights.shape)} with {layout} gradients"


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


def _sample(weights: torch.Tensor, turn: int) -> torch.Tensor:
    """Some elements, others on each turn, on the host."""
    step = max(weights.numel() // _SAMPLED_ELEMENTS, 1)
    places = torch.arange(turn % step, weights.numel(), step, device=weights.device)
    return weights.detach().take(places).cpu().double()


class Ties:
    """Makes the copies equal to that of the first holder. All is collective over `model`."""

    def __init__(self, model: Group, replica: Replica, tied: Mapping[str, torch.Tensor]) -> None:
        if len(set(map(id, tied.values()))) < len(tied):
            raise ArgumentError("a parameter is tied under two names")
        infos = {name: _info(name, weights) for name, weights in tied.items()}
        forms = gather_values(model, {name: _describe(info) for name, info in infos.items()})
        groups: dict[tuple[int, ...], Group | None] = {}
        #: In one order on all ranks, so that calls on overlapping groups cannot deadlock.
        self.by_holders: dict[Group, dict[str, ParamInfo]] = {}
        for name in sorted({name for own in forms for name in own}):
            if (ranks := _holders_of(name, forms)) not in groups:
                groups[ranks] = model.split(0 if model.rank in ranks else None)
            if (holders := groups[ranks]) is not None:
                broadcast_tensors(holders, [tied[name]], 0)
                replica.tie(infos[name], holders)
                self.by_holders.setdefault(holders, {})[name] = infos[name]
        self._turn = 0

    def _compare(
        self, holders: Group, call: str, describe: Callable[[ParamInfo], Mapping[str, object]]
    ) -> None:
        ties = self.by_holders[holders]
        for name, info in ties.items():
            if info_of(info.weights) is not info:
                raise StateError(f'tied weight "{name}" has been replaced: make a new Pipeline')
        facts = {(n, fact): v for n, info in ties.items() for fact, v in describe(info).items()}
        if found := find_difference(holders, facts, call):
            name, fact = found.key
            raise MismatchError(
                f'the copies of tied weight "{name}" would drift apart: {fact} is {found.values}'
            )
        samples = {n: _sample(i.weights, self._turn) for n, i in ties.items() if i.weights.numel()}
        if find_difference(holders, {name: each.tolist() for name, each in samples.items()}, call):
            for name, sample in samples.items():
                if ranks := compare_within_rounding(holders, sample)[1]:
                    raise MismatchError(
                        f'tied weight "{name}" differs between {ranks}: change all its copies alike'
                    )

    def check(self, call: str) -> None:
        """Each call of the whole pipeline starts here, so that a holder never waits elsewhere."""

        def describe(info: ParamInfo) -> dict[str, object]:
            return {"its form": _describe(info), "requires_grad": info.weights.requires_grad}

        self._turn += 1
        for holders in self.by_holders:
            self._compare(holders, call, describe)

    def before_step(
        self, optimizer: torch.optim.Optimizer, members: Collection[ParamInfo], *, always: bool
    ) -> None:
        def describe(info: ParamInfo) -> dict[str, object]:
            is_stepped = info in members and info.weights.grad is not None
            for group in optimizer.param_groups if is_stepped else ():
                if any(each is info.weights for each in group["params"]):
                    kind = group.get("rule", type(optimizer).__name__)
                    return {"its optimizer": kind, **settings_of(optimizer, group), "rule": None}
            return {"its optimizer": None}

        for holders, ties in self.by_holders.items():
            if always or any(s in members and s.weights.grad is not None for s in ties.values()):
                self._compare(holders, "optimizer.step()", describe)

    def begin(self) -> None:
        """What earlier steps left in `.grad` is a sum already, which only one holder may keep."""
        for holders, ties in self.by_holders.items():
            for info in ties.values():
                gradient, exact = info.weights.grad, info.float32_sum
                if gradient is not None and exact is not None and exact.is_average:
                    exact.resume(gradient, keeps_average=holders.rank == 0)
                elif holders.rank != 0:
                    info.weights.grad = None

    def finish(self) -> None:
        """Sums each gradient over its holders. One that no holder has stays absent."""
        for holders, ties in self.by_holders.items():
            for info in ties.values():
                weights = info.weights
                present = torch.tensor(weights.grad is not None, device="cpu")
                sum_in_place(holders, present)
                if not present:
                    continue
                if weights.grad is None:
                    zeros = torch.zeros_like(weights)
                    weights.grad = zeros.to_sparse(1) if info.sparse else zeros
                    if info.float32_sum is not None:
                        info.float32_sum.reset()
                sum_in_place(holders, weights.grad)
                if info.float32_sum is not None:
                    info.float32_sum.averaged(weights.grad)
