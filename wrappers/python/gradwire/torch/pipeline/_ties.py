"""Weights that several ranks of one model hold a copy of."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import torch

from ...errors import ArgumentError, MismatchError, StateError
from ...group import Group
from .._agreement import first_difference, gather_values
from .._replica.param_info import Slot, slot_of
from .._replica.replica import Replica
from .._replica.torch_optimizers import settings_of
from .._tensors import broadcast_tensors
from ..backend._collectives import sum_in_place

_SAMPLED_ELEMENTS = 64


def _slot(name: str, weights: torch.Tensor) -> Slot:
    slot = slot_of(weights) if isinstance(weights, torch.Tensor) else None
    if slot is None or slot.local:
        raise ArgumentError(f'"{name}" is tied, but is not a parameter of this rank\'s stages')
    return slot


def _describe(slot: Slot) -> str:
    layout = "sparse" if slot.sparse else "dense"
    return f"{slot.weights.dtype}{list(slot.weights.shape)} with {layout} gradients"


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


def _sample(weights: torch.Tensor, turn: int) -> list[float]:
    """Some elements, others on each turn."""
    step = max(weights.numel() // _SAMPLED_ELEMENTS, 1)
    places = torch.arange(turn % step, weights.numel(), step, device=weights.device)
    values: list[float] = weights.detach().take(places).tolist()
    return values


class Ties:
    """Makes the copies equal to that of the first holder. All is collective over `model`."""

    def __init__(self, model: Group, replica: Replica, tied: Mapping[str, torch.Tensor]) -> None:
        if len(set(map(id, tied.values()))) < len(tied):
            raise ArgumentError("a parameter is tied under two names")
        slots = {name: _slot(name, weights) for name, weights in tied.items()}
        forms = gather_values(model, {name: _describe(slot) for name, slot in slots.items()})
        groups: dict[tuple[int, ...], Group | None] = {}
        #: In one order on all ranks, so that calls on overlapping groups cannot deadlock.
        self.by_holders: dict[Group, dict[str, Slot]] = {}
        for name in sorted({name for own in forms for name in own}):
            if (ranks := _holders_of(name, forms)) not in groups:
                groups[ranks] = model.split(0 if model.rank in ranks else None)
            if (holders := groups[ranks]) is not None:
                broadcast_tensors(holders, [tied[name]], 0)
                replica.tie(slots[name], holders)
                self.by_holders.setdefault(holders, {})[name] = slots[name]
        self._turn = 0

    def _compare(
        self, holders: Group, call: str, describe: Callable[[str, Slot], Mapping[str, object]]
    ) -> None:
        ties = self.by_holders[holders]
        for name, slot in ties.items():
            if slot_of(slot.weights) is not slot:
                raise StateError(f'tied weight "{name}" has been replaced: make a new Pipeline')
        facts = {(n, fact): v for n, slot in ties.items() for fact, v in describe(n, slot).items()}
        samples = {name: _sample(slot.weights, self._turn) for name, slot in ties.items()}
        all_facts, all_samples = zip(*gather_values(holders, (facts, samples), call), strict=True)
        if difference := first_difference(all_facts):
            key, rank = difference
            raise MismatchError(
                f'the copies of tied weight "{key[0]}" would drift apart: {key[1]} is '
                f"{all_facts[0].get(key)} on rank {holders.job_rank(0)}, but "
                f"{all_facts[rank].get(key)} on rank {holders.job_rank(rank)}"
            )
        for name, first in all_samples[0].items():
            within = 1e-5 * max((abs(each) for each in first if math.isfinite(each)), default=0)
            for rank, other in enumerate(all_samples):
                if any(abs(a - b) > within for a, b in zip(first, other[name], strict=True)):
                    raise MismatchError(
                        f'tied weight "{name}" differs between rank {holders.job_rank(0)} and rank '
                        f"{holders.job_rank(rank)}: change all of its copies alike"
                    )

    def meet(self, call: str) -> None:
        """Each call of the whole pipeline starts here, so that a holder never waits elsewhere."""
        self._turn += 1
        for holders in self.by_holders:
            self._compare(
                holders,
                call,
                lambda _, slot: {
                    "its form": _describe(slot),
                    "requires_grad": slot.weights.requires_grad,
                },
            )

    def before_step(
        self, optimizer: torch.optim.Optimizer, members: Collection[Slot], *, always: bool
    ) -> None:
        def describe(_: str, slot: Slot) -> dict[str, object]:
            for group in optimizer.param_groups if slot in members else ():
                if slot.weights.grad is not None and any(
                    w is slot.weights for w in group["params"]
                ):
                    kind = group.get("rule", type(optimizer).__name__)
                    return {"its optimizer": kind, **settings_of(optimizer, group), "rule": None}
            return {"its optimizer": None}

        for holders, ties in self.by_holders.items():
            if always or any(s in members and s.weights.grad is not None for s in ties.values()):
                self._compare(holders, "optimizer.step()", describe)

    def begin(self) -> None:
        """What earlier steps left in `.grad` is a sum already, which only one holder may keep."""
        for holders, ties in self.by_holders.items():
            for slot in ties.values():
                gradient, exact = slot.weights.grad, slot.float32_sum
                if gradient is not None and exact is not None and exact.is_average:
                    exact.resume(gradient, keeps_average=holders.rank == 0)
                elif holders.rank != 0:
                    slot.weights.grad = None

    def finish(self) -> None:
        """Sums each gradient over its holders. One that no holder has stays absent."""
        for holders, ties in self.by_holders.items():
            for slot in ties.values():
                weights = slot.weights
                present = torch.tensor(weights.grad is not None, device="cpu")
                sum_in_place(holders, present)
                if not present:
                    continue
                if weights.grad is None:
                    zeros = torch.zeros_like(weights)
                    weights.grad = zeros.to_sparse(1) if slot.sparse else zeros
                    if slot.float32_sum is not None:
                        slot.float32_sum.reset()
                sum_in_place(holders, weights.grad)
                if slot.float32_sum is not None:
                    slot.float32_sum.averaged(weights.grad)
