"""FullyShardedDataParallel: the ranks hold one copy of the weights, gradients and state."""

from __future__ import annotations

import contextlib
import gc
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import nn

from ...errors import ArgumentError, UnsupportedError
from .._agreement import all_or_none, gather_values
from .._compat import not_compiled
from .._replica.broadcast import broadcast_weights
from .._replica.replica import Replica
from ..backend._world import context_of
from ..optim._tracking import optimizers_of
from . import DistributedDataParallel
from ._materialize import materialize


class _Attached:
    """Keeps a replica alive for as long as its model, but stays out of the model's copies."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


class FullyShardedDataParallel(DistributedDataParallel):
    """Shards `module` in place, over ranks that share one CPU host. Making it is collective.

    Parameters keep their names, shapes and identity, and every rank can read them all. Only steps
    are collective: ranks may take different paths through the model, or evaluate it alone.

    shard_weights: if false, each rank keeps all weights, as in ZeRO stage 2.
    weights: a safetensors file, an index of several or their folder, to fill the model from.
    init: is called on each module, as by `apply`, to fill what is on the meta device and not there.
    strict: if false, `weights` may lack parameters, which then keep their values or get `init`'s.
    """

    _shards_gradients = True

    def __init__(
        self,
        module: nn.Module,
        *,
        process_group: dist.ProcessGroup | None = None,
        shard_weights: bool = True,
        weights: str | os.PathLike[str] | None = None,
        init: Callable[[nn.Module], object] | None = None,
        strict: bool = True,
    ) -> None:
        self._source = shard_weights, weights, init, strict
        super().__init__(module, process_group=process_group, forward_sync_buffers=False)

    def _make_replica(self, *, broadcast: bool, sharded_weights: Any = None) -> Replica:
        """A copy of the wrapper has whole weights of its own, and shards only its gradients."""
        if broadcast:
            gc.collect()  # a sharded model that was deleted is in a cycle with its replica
            group = context_of(self.process_group).world
            sharded_weights = materialize(self.module, group, *vars(self).pop("_source"))
        replica = super()._make_replica(
            broadcast=broadcast and sharded_weights is None, sharded_weights=sharded_weights
        )
        vars(self.module)["_gradwire"] = _Attached(replica)  # it may train without the wrapper
        return replica

    def __getattr__(self, name: str) -> Any:
        """Falls back to the model's attributes, such as `config` and `generate`."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "module" or name.startswith("_"):
                raise
            return getattr(self.module, name)

    @contextlib.contextmanager
    def writing_weights(self) -> Iterator[None]:
        """Inside it weights and buffers may be changed, and rank 0's count, once. Collective.

        If it ends with an exception on any rank, nothing changes. Until it ends, each rank has a
        copy of the sharded weights that it wrote, and of all that is not sharded.
        """
        replica = self._replica
        group, memory = replica.group, replica.sharded_weights
        tensors = *self.module.parameters(), *self.module.buffers()
        before = [(each, each.detach().clone()) for each in tensors if not replica.is_sharded(each)]
        try:
            with all_or_none(group, "writing_weights()"):
                yield
        except Exception:
            for each, values in before:
                each.data.copy_(values)
            if memory is not None:
                memory.commit_writes(group, None)
            raise
        if memory is not None:
            memory.commit_writes(group, 0)
        replica.refresh()
        shared = [info for info in replica.infos.values() if not info.local]
        private = {i.name: i.weights for i in shared if not replica.is_sharded(i.weights)}
        broadcast_weights(group, private, 0)
        replica.buffers.broadcast()

    @not_compiled
    def clip_grad_norm_(self, max_norm: float, norm_type: float = 2.0) -> torch.Tensor:
        """As torch's function, on the averaged gradients. Returns their norm. Collective.

        The optimizer's `max_grad_norm` is faster, and takes sparse gradients and a loss scale too.
        """
        replica, order = self._replica, float(norm_type)
        if not order > 0:
            raise ArgumentError(f"norm_type is {norm_type}, but must be positive")
        replica.refresh()
        self._require_plain_gradients()
        replica.capture.accumulators.finish()
        group, shards = replica.group, []
        for average in replica.capture.accumulators.averages():
            flat = average.as_strided((average.numel(),), (1,))
            shards.append(flat.tensor_split(group.size)[group.rank])
        own = [float(torch.linalg.vector_norm(each, order)) for each in shards if len(each)]
        norms = [n for each in gather_values(group, own, "clip_grad_norm_()") for n in each]
        norm = float(
            torch.linalg.vector_norm(torch.tensor([0, *norms], dtype=torch.float64), order)
        )
        factor = max_norm / (norm + 1e-6)
        if factor < 1 or math.isnan(factor):
            for each in shards:
                each.mul_(factor)
            group.named_barrier("clip_grad_norm_()")
        return torch.tensor(norm)

    def _require_plain_gradients(self) -> None:
        for info in self._replica.infos.values():
            if info.trains and not info.accumulated:
                raise UnsupportedError(
                    f'the gradient of "{info.name}" is sparse or each rank\'s own, which '
                    "clip_grad_norm_ cannot take: give the optimizer max_grad_norm"
                )
        if any(each._options["loss_scale"] for each in optimizers_of(self._replica)):
            raise UnsupportedError(
                "clip_grad_norm_ would clip scaled gradients: give the optimizer with loss_scale "
                "max_grad_norm too"
            )

    def join(self, *_: object, **__: object) -> NoReturn:
        raise UnsupportedError(
            "FullyShardedDataParallel has no join(): a rank that has no batch only needs to call "
            "optimizer.step()"
        )
