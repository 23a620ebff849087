"""The drop-in for torch.nn.parallel.DistributedDataParallel."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import nn

from ..._call_names import named_call
from ...errors import ArgumentError, UnsupportedError
from ...group import Group
from .._compat import in_backward, moved_to, not_compiled
from .._devices import gpu_of
from .._replica import torch_optimizers
from .._replica.replica import BUCKET_BYTES, Replica
from .._sharding.calls import Calls
from ..backend._world import context_of
from ._join import joining

_MOST_BUCKET_MB = 2**40


def _bucket_bytes(megabytes: Any) -> int:
    if megabytes is None:
        return BUCKET_BYTES
    if not 0 <= megabytes <= _MOST_BUCKET_MB:
        raise ArgumentError(f"bucket_cap_mb is {megabytes}, but must be from 0 to 2**40")
    return max(1, math.floor(megabytes * 2**20))


def global_ranks(process_group: dist.ProcessGroup | None, group: Group) -> frozenset[int]:
    """The ranks of `group`, which lies within `process_group`, as the whole job numbers them."""
    ranks = map(group.job_rank, range(group.size))
    if process_group is None:
        return frozenset(ranks)
    return frozenset(map(dist.get_process_group_ranks(process_group).__getitem__, ranks))


def _check_device_ids(module: nn.Module, device_ids: Any) -> list[int] | None:
    """As in torch, it names the one GPU that the module is on, to which inputs are moved."""
    if not device_ids:
        return None
    given = [torch.device("cuda", each) if isinstance(each, int) else each for each in device_ids]
    wanted = torch.device(given[0])
    for name, weights in module.named_parameters():
        gpu = gpu_of(weights, f'parameter "{name}"')
        if (
            len(given) > 1
            or gpu is None
            or wanted.type != "cuda"
            or wanted.index not in (None, gpu)
        ):
            raise UnsupportedError(
                f"device_ids is {device_ids}, but must name just the GPU of every parameter, "
                f'and "{name}" is on {weights.device}'
            )
        wanted = weights.device
    return [wanted.index]


class DistributedDataParallel(nn.parallel.DistributedDataParallel):
    """Leaves in each `.grad` the average over the ranks, after every backward pass.

    It takes torch's arguments, and has torch's class so that frameworks unwrap it.

    - Ignored, since they have nothing left to change: `find_unused_parameters`, `static_graph`,
      `gradient_as_bucket_view`, `skip_all_reduce_unused_params`, `batched_grad_copy`,
      `check_reduction` and `output_device`.
    - Refused: `dim`, `mixed_precision`, `bucket_cap_mb_list` and delayed all-reduce.

    `.grad` is a view of a bucket. If you keep it past `zero_grad()`, it is copied out before the
    bucket is used again. So are torch's views of it, but not an array from `.numpy()`.

    Buffers are broadcast from rank 0 before each forward pass, except those whose shape or type
    differs between ranks. If that changes one that an earlier pass saved for backward, autograd
    raises its usual error. Of two wrappers that share a parameter, only the newer can be used.

    Args:
        accumulate_dtype: 16-bit gradients add up over passes in float32, or in their own type if
            this is a 16-bit one.
        wire_dtype: With bfloat16, dense float32 gradients cross between hosts in that type.
    """

    module: nn.Module

    @named_call("DistributedDataParallel()")
    def __init__(
        self,
        module: nn.Module,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: dist.ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: Any = None,
        param_to_hook_all_reduce: Any = None,
        mixed_precision: Any = None,
        device_mesh: Any = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Any = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
        accumulate_dtype: torch.dtype = torch.float32,
        wire_dtype: torch.dtype | None = None,
    ) -> None:
        nn.Module.__init__(self)
        for name, value in {
            "dim": dim or None,
            "delay_all_reduce_named_params": delay_all_reduce_named_params,
            "param_to_hook_all_reduce": param_to_hook_all_reduce,
            "mixed_precision": mixed_precision,
            "bucket_cap_mb_list": bucket_cap_mb_list,
        }.items():
            if value is not None:
                raise UnsupportedError(f"Gradwire's DistributedDataParallel does not take {name}")
        if device_mesh is not None:
            if process_group is not None or device_mesh.ndim != 1:
                raise ArgumentError("device_mesh needs one dimension, and no process_group")
            process_group = device_mesh.get_group(0)
        self.device_ids = _check_device_ids(module, device_ids)
        self.output_device = output_device
        self.module = module
        self.process_group: Any = process_group
        self.require_backward_grad_sync = True
        self.forward_sync_buffers = (
            broadcast_buffers is not False if forward_sync_buffers is None else forward_sync_buffers
        )
        self.bucket_bytes_cap = _bucket_bytes(bucket_cap_mb)
        self.accumulate_dtype, self.wire_dtype = accumulate_dtype, wire_dtype
        self._buffers_are_due = True
        self._replica = self._make_replica(broadcast=init_sync)
        if init_sync and broadcast_buffers is not False:
            self._replica.buffers.broadcast()

    def _make_replica(
        self, *, broadcast: bool, shard: Callable[[Group], Calls | None] | None = None
    ) -> Replica:
        context = context_of(self.process_group)
        replica = Replica(
            context,
            context.world,
            {"": self.module},
            ranks_key=global_ranks(self.process_group, context.world),
            bucket_bytes=self.bucket_bytes_cap,
            accumulate_dtype=self.accumulate_dtype,
            wire_dtype=self.wire_dtype,
            shard=shard,
        )
        replica.scan(broadcast=broadcast)
        torch_optimizers.install_hooks()
        return replica

    @functools.cached_property
    def _replica(self) -> Replica:
        """A copy of the wrapper makes its own when it first trains: one rank may copy it alone."""
        return self._make_replica(broadcast=False)

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group not in (None, dist.group.WORLD):
            raise UnsupportedError("only a model on the default process group can be copied")
        state = {**vars(self), "process_group": None, "_buffers_are_due": False}
        state.pop("_replica", None)
        return state

    __setstate__ = nn.Module.__setstate__

    @not_compiled
    @named_call("forward()")
    def _before_forward(self) -> None:
        training = torch.is_grad_enabled()
        if training and not in_backward():
            self._replica.refresh()
            self._replica.capture.automatic = self.require_backward_grad_sync
            self._replica.capture.look_for_zero_grad()
        if self._buffers_are_due and self.forward_sync_buffers:
            self._replica.buffers.broadcast()
        self._buffers_are_due = training and self.require_backward_grad_sync

    @not_compiled
    def _after_forward(self, output: object) -> None:
        if torch.is_grad_enabled() and self.require_backward_grad_sync:
            self._replica.capture.watch(output)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        self._before_forward()
        if self.device_ids:
            inputs, named = moved_to((inputs, named), torch.device("cuda", self.device_ids[0]))
        output = self.module(*inputs, **named)
        self._after_forward(output)
        return output

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients add up locally, until the next backward pass or step averages their sum."""
        capture = self._replica.capture
        before = self.require_backward_grad_sync, capture.paused
        self.require_backward_grad_sync, capture.paused = False, True
        try:
            yield
        finally:
            self.require_backward_grad_sync, capture.paused = before

    @contextlib.contextmanager
    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> Iterator[None]:
        """Lets ranks have different numbers of batches. Collective.

        At the end all ranks have the weights and buffers of the one that went on longest, and the
        state of its optimizers. One of torch's is copied only if every rank has stepped it.
        Schedulers are not copied, so step them outside. Torch's `Join` does not take this class.
        """
        if not enable:
            yield
            return
        with joining(
            self._replica,
            counted=divide_by_initial_world_size,
            throw_on_early_termination=throw_on_early_termination,
            buffers=self.forward_sync_buffers,
        ):
            yield
        self._buffers_are_due = True

    def join_hook(self, **_: object) -> NoReturn:
        raise UnsupportedError("in place of Join([model]), use model.join()")

    def register_comm_hook(self, state: object, hook: object) -> NoReturn:
        raise UnsupportedError("Gradwire's DistributedDataParallel has no communication hooks")


WRAPPER = nn.parallel.DistributedDataParallel  #: torch's, and ours
