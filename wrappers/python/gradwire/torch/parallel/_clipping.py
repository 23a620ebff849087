"""Clips averaged gradients by a call of the program's own, whether they are whole or sharded."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import torch
from torch.linalg import vector_norm

from ..._call_names import named_call
from ...errors import ArgumentError, UnsupportedError
from ...group import Group
from .._compat import not_compiled, values_of
from .._devices import device_of, first_gpu, stream_on
from .._replica.param_info import ParamInfo, info_of
from .._replica.replica import Replica
from .._tensors import from_torch


def _norm_of(tensors: Iterable[torch.Tensor], order: float, device: torch.device) -> torch.Tensor:
    norms = [
        vector_norm(each, order, dtype=torch.promote_types(each.dtype, torch.float32))
        for each in tensors
        if each.numel()
    ]
    if not norms:
        return torch.zeros((), dtype=torch.float64, device=device)
    norm: torch.Tensor = vector_norm(torch.stack([n.to(device).double() for n in norms]), order)
    return norm


def _gather_norms(group: Group, own: torch.Tensor, gpu: int | None) -> torch.Tensor:
    """Each rank fills one element, so that all compute the same bits, and keep a NaN."""
    norms, stream = own.new_zeros(group.size), stream_on(gpu)
    norms[group.rank] = own
    group.all_reduce(from_torch(norms), wait=gpu is None, stream=stream).wait_stream(stream)
    return norms


def _shards_of(replica: Replica, infos: set[ParamInfo]) -> dict[ParamInfo, torch.Tensor]:
    replica.refresh()
    for info in infos:
        if info.trains and not info.accumulated:
            raise UnsupportedError(
                f'the gradient of "{info.name}" is sparse or each rank\'s own, which '
                "clip_grad_norm_ cannot take: give the optimizer max_grad_norm"
            )
    replica.capture.accumulators.finish()
    return {
        info: each for info, each in replica.capture.accumulators.shards().items() if info in infos
    }


@not_compiled
@named_call("clip_grad_norm_()")
def clip_gradients(
    parameters: Iterable[torch.Tensor], max_norm: float, order: float, scale: float = 1.0
) -> torch.Tensor:
    """As torch's clip_grad_norm_, for gradients that are `scale` times too large. Collective."""
    if not (order := float(order)) > 0:
        raise ArgumentError(f"norm_type is {order}, but must be positive")
    sharded: dict[Replica, set[ParamInfo]] = {}
    whole = []
    for each in {id(each): each for each in parameters}.values():
        if (info := info_of(each)) and (replica := info.owner()) and replica.shards_gradients:
            sharded.setdefault(replica, set()).add(info)
        elif each.grad is not None:
            whole.append(each.grad)
    shards = {replica: _shards_of(replica, infos) for replica, infos in sharded.items()}
    gradients = [*whole, *(each for own in shards.values() for each in own.values())]
    gpu = first_gpu(gradients)
    device = device_of(gpu)
    norm_of = functools.partial(_norm_of, order=order, device=device)
    parts = [values_of(each.coalesce()) if each.is_sparse else each for each in whole]
    for replica, own in shards.items():
        counted = (each for info, each in own.items() if replica.is_in_first_copy(info.weights))
        parts.append(_gather_norms(replica.group, norm_of(counted), gpu))
    norm = norm_of(parts) / scale
    factor = (max_norm / (norm + 1e-6)).clamp(max=1)
    if gpu is not None or factor != 1:  # a GPU is not waited for
        for each in gradients:
            each.detach().mul_(factor.to(each.device))
        for replica in shards:
            replica.group.named_barrier("clip_grad_norm_()")
    return norm.float()
