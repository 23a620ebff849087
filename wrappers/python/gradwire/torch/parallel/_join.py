"""join(): ranks that run out of data shadow the others' collective calls until all have."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..._call_names import named_call
from ...errors import MismatchError, StateError
from .._agreement import broadcast_tensors, broadcast_value, gather_values
from .._compat import tree_map_only
from .._replica.barrier import Call, Outcome
from .._replica.broadcast import broadcast_weights
from .._replica.param_info import info_of
from .._replica.parameter_list import Entry
from .._replica.replica import Replica
from .._replica.step_check import averages_first, key_of
from .._replica.torch_optimizers import stepped_in
from ..optim import Optimizer
from ..optim._tracking import optimizers_of


@contextlib.contextmanager
def joining(
    replica: Replica, *, counted: bool, throw_on_early_termination: bool, buffers: bool
) -> Iterator[None]:
    """Collective. `counted`: a rank that has joined still counts in the average's divisor."""
    barrier = replica.barrier
    if barrier.joining:
        raise StateError("join() cannot be nested")
    gc.collect()  # so that all ranks find the same optimizers alive
    replica.refresh()
    for optimizer in optimizers_of(replica):
        optimizer._prepare()  # which may be collective, so it cannot wait for the first step
    barrier.joining, barrier.throw_on_early_termination = True, throw_on_early_termination
    try:
        yield
        waited = _shadow_the_others(replica, counted=counted)
        barrier.throw_on_early_termination = False
        last = barrier.enter(Call.NOTHING if waited else Call.FORWARD)
        if last.some_joined:
            _catch_up(replica, last, buffers=buffers)
    finally:
        barrier.joining = barrier.throw_on_early_termination = False
        replica.steps.clear()


@named_call("join()")
def _shadow_the_others(replica: Replica, *, counted: bool) -> bool:
    """Returns whether any other rank still had data."""
    waited = False
    while (outcome := replica.barrier.enter(Call.NOTHING)).call:
        waited = True
        if outcome.call == Call.FORWARD:
            replica.buffers.follow(outcome)
        elif outcome.call == Call.BACKWARD:
            replica.capture.shadow_backward(outcome.flags, counted=counted)
        elif outcome.call == Call.RENORMALIZE:
            replica.max_norm_tables.follow()
        elif not averages_first(outcome):
            _shadow_optimizer(replica, outcome, counted=counted)
    if waited:
        replica.capture.drop_gradients()
    return waited


def _shadow_optimizer(replica: Replica, outcome: Outcome, *, counted: bool) -> None:
    if outcome.key % 2:  # it is one of Gradwire's; a step of torch's makes no more collective calls
        nothing: Any = None
        number, rules = broadcast_value(replica.group, nothing, outcome.last_active)
        found = optimizers_of(replica)[number : number + 1]
        if not found or key_of(found[0]._infos_in(replica), is_ours=True) != outcome.key:
            cause = "another rank stepped an optimizer that this rank does not have"
            replica.group.abort(cause)
            raise MismatchError(cause)
        optimizer, engine = found[0], found[0]._prepare(rules)
        own = [each.weights for each in engine.whole.entries if each.local or each.outside]
        for weights in own + [info.weights for info in optimizer._sliced]:
            weights.grad = None
        optimizer._apply(engine, optimizer._bind(), counted=counted)
    for info in replica.capture.averaged:
        if info.float32_sum is not None:
            info.float32_sum.reset()


@named_call("join()")
def _catch_up(replica: Replica, last: Outcome, *, buffers: bool) -> None:
    """Copies the model and its optimizers from the rank that went on longest."""
    weights = {info.name: info.weights for info in replica.infos.values() if not info.local}
    broadcast_weights(replica.group, weights, last.last_active)
    if buffers:
        replica.buffers.follow(last)
    for optimizer in optimizers_of(replica):
        if not optimizer._shard:
            _copy_optimizer(optimizer, replica, last.last_active)
    _copy_torch_optimizers(replica, last.last_active)


def _copy_optimizer(optimizer: Optimizer, replica: Replica, root: int) -> None:
    """`root` may have clipped its gradients, so the shadowed steps need not have matched its."""
    engine, group = optimizer._prepare(), replica.group
    is_main = optimizer._check is not None and optimizer._check.replica is replica

    def is_shared(entry: Entry) -> bool:
        info = info_of(entry.weights)
        return info.owner() is replica and not info.local if info else is_main and not entry.local

    shared = [member for member in engine.members if is_shared(member.entry)]
    indices = list(map(engine.index, shared))
    mine = list(map(engine.optimizer.steps, indices)), optimizer._scaler()
    steps, scaler = broadcast_value(group, mine, root)
    optimizer._set_scaler(scaler)
    for index, count in zip(indices, steps, strict=True):
        engine.optimizer.set_steps(index, count)
    stepped = [member for member, count in zip(shared, steps, strict=True) if count]
    arrays = [array for member in stepped for array in engine.arrays(member).values()]
    outside = [member.entry.weights for member in shared if not info_of(member.entry.weights)]
    broadcast_tensors(group, [*outside, *arrays], root)
    optimizer._exported = None


def _copy_torch_optimizers(replica: Replica, root: int) -> None:
    """Those that every rank has stepped. If another differs, the next step's check says so."""
    group, own = replica.group, stepped_in(replica)
    for key in sorted(set(own).intersection(*gather_values(group, list(own), "join()"))):
        optimizer, shared = own[key]
        held = {info.name: optimizer.state.get(info.weights, {}) for info in shared}
        on_host = tree_map_only(torch.Tensor, _OnHost.of, held) if group.rank == root else {}
        received = broadcast_value(group, on_host, root)
        for info in shared if group.rank != root else ():
            place = functools.partial(_OnHost.beside, weights=info.weights)
            optimizer.state[info.weights] = tree_map_only(_OnHost, place, received[info.name])


@dataclass
class _OnHost:
    """A tensor on its way to a rank that has another GPU."""

    tensor: torch.Tensor
    was_on_host: bool

    @classmethod
    def of(cls, tensor: torch.Tensor) -> _OnHost:
        return cls(tensor.cpu(), tensor.is_cpu)

    def beside(self, weights: torch.Tensor) -> torch.Tensor:
        return self.tensor if self.was_on_host else self.tensor.to(weights.device)
