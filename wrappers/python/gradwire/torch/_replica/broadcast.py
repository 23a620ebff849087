"""Copies one replica's weights and buffers to the others."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import nn

from ...errors import MismatchError
from ...group import Group
from .._agreement import broadcast_tensors, digest_of, find_difference, gather_values
from .._compat import buffers_of, is_held_by_torch
from .._tensors import require_dense
from .barrier import Barrier, Call, Outcome


def _forms(tensors: Mapping[str, torch.Tensor]) -> dict[str, str]:
    for name, tensor in tensors.items():
        require_dense(tensor, f'"{name}"')
    return {
        name: f"{each.dtype}{list(each.shape)} on {'the host' if each.is_cpu else 'a GPU'}"
        for name, each in tensors.items()
    }


def broadcast_weights(group: Group, weights: Mapping[str, torch.Tensor], root: int) -> None:
    forms = dict(sorted(_forms(weights).items()))
    if not weights or group.size == 1:
        return
    if difference := find_difference(group, forms, "taking in new parameters"):
        raise MismatchError(f'parameter "{difference.key}" is {difference.values}')
    broadcast_tensors(group, [weights[name] for name in forms], root)


class Buffers:
    """Broadcasts a model's buffers, except those whose type or shape differs between ranks."""

    def __init__(self, barrier: Barrier) -> None:
        self._barrier = barrier
        self._modules: Sequence[tuple[str, nn.Module]] = ()
        self._ignored: Collection[str] = ()
        #: A batch norm saves these for backward, but reads them there only in eval mode.
        self._statistics: Collection[str] = ()
        self._seen: object = None
        self._forms: dict[str, str] = {}
        self._digest = 0

    def scan(self, modules: Sequence[tuple[str, nn.Module]], ignored: Collection[str]) -> None:
        self._modules, self._ignored = modules, ignored
        norms = (path for path, each in modules if getattr(each, "track_running_stats", False))
        self._statistics = {
            path + name for path in norms for name in ("running_mean", "running_var")
        }

    def _find(self) -> dict[str, torch.Tensor] | None:
        """None if the model declares no buffers. One may be None on some ranks only."""
        places = {
            path + name: tensor
            for path, owner in self._modules
            for name, tensor in buffers_of(owner).items()
            if path + name not in self._ignored
        }
        found = {name: tensor for name, tensor in places.items() if tensor is not None}
        seen = [(name, t.dtype, t.shape, t.layout, t.is_cpu) for name, t in found.items()]
        if seen != self._seen:
            self._forms = _forms(found)
            self._seen, self._digest = seen, digest_of(sorted(self._forms.items()))
        return found if places else None

    def broadcast(self) -> None:
        """From rank 0, or under join() from the last rank that has data. Collective."""
        if (found := self._find()) is not None and self._barrier.group.size > 1:
            flags = bool(self._held(found)), False, False
            self._copy(found, self._barrier.enter(Call.FORWARD, digest=self._digest, flags=flags))

    def follow(self, outcome: Outcome) -> None:
        """Shadows the others' `broadcast`, on a rank that has joined."""
        self._copy(self._find() or {}, outcome)

    def _copy(self, found: Mapping[str, torch.Tensor], outcome: Outcome) -> None:
        group, names = self._barrier.group, sorted(found)
        root = outcome.last_active if self._barrier.joining else 0
        if outcome.digests_differ or outcome.some_joined:
            forms = gather_values(group, self._forms)
            names = [n for n in names if all(each.get(n) == self._forms[n] for each in forms)]
        held = self._held(found) if outcome.flags[0] else ()
        before = {name: found[name].detach().clone() for name in held}
        broadcast_tensors(group, [found[name] for name in names], root)
        if outcome.flags[0]:  # autograd must see the change of a saved buffer, on all ranks
            changed = [name for name, old in before.items() if not _is_same(found[name], old)]
            anywhere = set(names).intersection(itertools.chain(*gather_values(group, changed)))
            torch.autograd.graph.increment_version([found[name] for name in anywhere])

    def _held(self, found: Mapping[str, torch.Tensor]) -> list[str]:
        """The buffers that autograd may have saved for an earlier forward pass's backward."""
        held = (name for name, tensor in found.items() if is_held_by_torch(tensor))
        return [name for name in held if name not in self._statistics]


def _is_same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(((first == second) | ((first != first) & (second != second))).all())
