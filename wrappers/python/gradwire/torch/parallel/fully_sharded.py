"""FullyShardedDataParallel: the ranks hold one copy of the weights, gradients and state."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import nn

from ..._call_names import named_call
from ...errors import UnsupportedError
from ...sharding import ShardRanks
from .._devices import first_gpu
from .._replica.replica import Replica
from .._sharding.units import UnitChoice
from ..optim._tracking import optimizers_of
from . import DistributedDataParallel
from ._clipping import clip_gradients
from ._materialize import Layout, materialize
from ._scopes import WeightScopes
from ._wrapping import Attached, PassesOnAttributes


class FullyShardedDataParallel(DistributedDataParallel, WeightScopes, PassesOnAttributes):  # type: ignore[override]
    """Shards `module` in place. Parameters keep their names, shapes and identity. Collective.

    On the CPUs of one host every rank can read all weights, and only steps are collective. Anywhere
    else each unit is gathered while its module runs, so all ranks must call the same units.

    Args:
        shard_weights: If false, each rank keeps all weights, as in ZeRO stage 2. Nothing is then
            gathered, so ranks may take any paths through the model.
        weights: A safetensors file, an index of several or their folder, to fill the model from.
        init: Is called on each module, as by `apply`, to fill what is on the meta device and not
            in `weights`.
        strict: If false, `weights` may lack parameters, which keep their values or get `init`'s.
        device: Where the model goes, a unit at a time, and its inputs too. By default they stay,
            and the meta device means the CPU.
        units: The modules, or classes of them, that are gathered as one. By default, its blocks.
        shard_ranks: How many consecutive ranks hold one copy, or "host" for those of each host. By
            default, all. The copies' gradients are averaged once a step.
        offload_weights: On GPUs, the shards of weights, gradients and state stay on the host.
        table_device: Where the weights of embeddings with `sparse=True` go. Those are split by row
            over all ranks, and looked up without being gathered.
        wire_dtype: As for `DistributedDataParallel`.
    """

    @named_call("FullyShardedDataParallel()")
    def __init__(
        self,
        module: nn.Module,
        *,
        process_group: dist.ProcessGroup | None = None,
        shard_weights: bool = True,
        weights: str | os.PathLike[str] | None = None,
        init: Callable[[nn.Module], object] | None = None,
        strict: bool = True,
        device: torch.device | str | int | None = None,
        units: UnitChoice = None,
        shard_ranks: ShardRanks = None,
        offload_weights: bool = False,
        table_device: torch.device | str | int | None = None,
        wire_dtype: torch.dtype | None = None,
    ) -> None:
        self._layout = Layout(
            shard_weights,
            weights,
            init,
            strict,
            device,
            units,
            shard_ranks,
            offload_weights,
            table_device,
        )
        super().__init__(
            module, process_group=process_group, forward_sync_buffers=False, wire_dtype=wire_dtype
        )
        if device is not None and (gpu := first_gpu(module.parameters())) is not None:
            self.device_ids = [gpu]

    def _make_replica(self, *, broadcast: bool, shard: Any = None) -> Replica:
        """A copy of the wrapper has whole weights of its own, and shards only its gradients."""
        layout = vars(self).pop("_layout", None)
        replica = super()._make_replica(
            broadcast=broadcast,
            shard=lambda group: layout
            and materialize(self.module, {"": self.module}, group, layout),
        )
        vars(self.module)["_gradwire"] = Attached(replica)  # it may train without the wrapper
        return replica

    @named_call("clip_grad_norm_()")
    def clip_grad_norm_(self, max_norm: float, norm_type: float = 2.0) -> torch.Tensor:
        """As torch's function, on the averaged gradients. Returns their norm. Collective.

        The optimizer's `max_grad_norm` is faster, and takes a loss scale too.
        """
        if any(each._options["loss_scale"] for each in optimizers_of(self._replica)):
            raise UnsupportedError(
                "clip_grad_norm_ would clip scaled gradients: give the optimizer with loss_scale "
                "max_grad_norm too"
            )
        self._replica.refresh()
        return clip_gradients(self._replica.weights, max_norm, norm_type)

    def join(self, *_: object, **__: object) -> NoReturn:
        raise UnsupportedError(
            "FullyShardedDataParallel has no join(): give a rank that has no batch one whose loss "
            "counts for nothing, or on the CPUs of one host, let it just call optimizer.step()"
        )
