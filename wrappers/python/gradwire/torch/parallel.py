"""The drop-in for torch.nn.parallel.DistributedDataParallel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import nn
from torch._compile import _disable_dynamo  # torch.compiler.disable takes seconds to import
from torch.distributed.utils import _recursive_to

from ..errors import ArgumentError, StateError, UnsupportedError
from ._devices import card_of
from ._groups import context_of
from ._reduction import BUCKET_BYTES, Reduction, in_backward
from ._replica import Event, Replica
from ._tensors import broadcast_tensors, broadcast_value
from .checkpoint import Part


def _check_device_ids(module: nn.Module, device_ids: Any) -> list[int] | None:
    """As in torch, it names the one GPU that the module is on, to which inputs are moved."""
    if not device_ids:
        return None
    given = [torch.device("cuda", each) if isinstance(each, int) else each for each in device_ids]
    wanted = torch.device(given[0])
    for name, weights in module.named_parameters():
        card = card_of(weights, f'parameter "{name}"')
        if (
            len(given) > 1
            or card is None
            or wanted.type != "cuda"
            or wanted.index not in (None, card)
        ):
            raise UnsupportedError(
                f"device_ids is {device_ids}, but must name just the GPU of every parameter, "
                f'and "{name}" is on {weights.device}'
            )
        wanted = weights.device
    return [wanted.index]


class DistributedDataParallel(nn.Module):
    """Leaves in each `.grad` the average over the ranks, after every backward pass.

    The arguments are torch's. Unused parameters are always handled, and `.grad` is always a view
    of its bucket, so the arguments that only tune those have nothing left to change.
    """

    module: nn.Module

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
    ) -> None:
        super().__init__()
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
        self.module, self.process_group = module, process_group
        self.require_backward_grad_sync = True
        self.forward_sync_buffers = (
            broadcast_buffers is not False if forward_sync_buffers is None else forward_sync_buffers
        )
        self.bucket_bytes_cap = (
            BUCKET_BYTES if bucket_cap_mb is None else max(1, int(bucket_cap_mb * 2**20))
        )
        self._buffers_are_due = True
        self._reduction.refresh()
        if init_sync:
            self._broadcast(0, weights=True, buffers=broadcast_buffers is not False)

    @functools.cached_property
    def _reduction(self) -> Reduction:
        """Collective, so a copy makes its own when it first trains: one rank may copy alone."""
        context = context_of(self.process_group)
        return Reduction(self.module, Replica(context, context.world), self.bucket_bytes_cap)

    @property
    def _replica(self) -> Replica:
        return self._reduction.replica

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group not in (None, dist.group.WORLD):
            raise UnsupportedError("only a model on the default process group can be copied")
        state = {**vars(self), "process_group": None, "_buffers_are_due": False}
        state.pop("_reduction", None)
        return state

    def _broadcast(self, root: int, *, weights: bool, buffers: bool) -> None:
        tensors: dict[int, torch.Tensor] = {}
        for path, owner in self._reduction.modules:
            members = (
                *(owner._parameters.items() if weights else ()),
                *(owner._buffers.items() if buffers else ()),
            )
            for name, tensor in members:
                key = f"{path}.{name}" if path else name
                if tensor is not None and key not in self._reduction.ignored:
                    card_of(tensor, f'"{key}"')
                    if tensor.layout != torch.strided:
                        raise UnsupportedError(f'"{key}" is {tensor.layout}, but must be dense')
                    tensors[id(tensor)] = tensor
        broadcast_tensors(self._replica.group, tensors.values(), root)

    @_disable_dynamo
    def _before_forward(self) -> None:
        training = torch.is_grad_enabled()
        if training:
            self._reduction.refresh()
            if not in_backward():
                self._reduction.automatic = self.require_backward_grad_sync
        if self._buffers_are_due and self.forward_sync_buffers:
            root = self._replica.call_roll(Event.FORWARD).leader if self._replica.joining else 0
            self._broadcast(root, weights=False, buffers=True)
        self._buffers_are_due = training and self.require_backward_grad_sync

    @_disable_dynamo
    def _after_forward(self, output: object) -> None:
        if torch.is_grad_enabled() and self.require_backward_grad_sync:
            self._reduction.watch(output)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        self._before_forward()
        if self.device_ids:
            device = torch.device("cuda", self.device_ids[0])
            ((inputs, named),) = _recursive_to((inputs, named), device, False)
        output = self.module(*inputs, **named)
        self._after_forward(output)
        return output

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients add up locally, and the first backward pass afterwards averages their sum."""
        before = self.require_backward_grad_sync, self._reduction.paused
        self.require_backward_grad_sync, self._reduction.paused = False, True
        try:
            yield
        finally:
            self.require_backward_grad_sync, self._reduction.paused = before

    @contextlib.contextmanager
    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> Iterator[None]:
        """Lets ranks have different numbers of batches. Collective.

        At the end all ranks have the weights and buffers of the one that went on longest, and the
        state of its Gradwire optimizers.
        """
        if not enable:
            yield
            return
        replica = self._replica
        if replica.joining:
            raise StateError("join() cannot be nested")
        self._reduction.refresh()
        replica.joining, replica.stop_when_one_is_out = True, throw_on_early_termination
        replica.stepped.clear()
        try:
            yield
            self._follow_others(divide_by_initial_world_size)
        finally:
            replica.joining = replica.stop_when_one_is_out = False

    def _follow_others(self, counted: bool) -> None:
        replica, waited = self._replica, False
        while (roll := replica.call_roll(Event.NOTHING)).event:
            waited = True
            if roll.event == Event.FORWARD:
                self._broadcast(roll.leader, weights=False, buffers=True)
            elif roll.event == Event.REDUCE:
                self._reduction.stand_in(roll.detail, counted=counted)
            else:
                replica.optimizer(roll.detail)._stand_in(roll.leader, counted=counted)
        last = replica.call_roll(Event.NOTHING if waited else Event.FORWARD)
        root = last.leader
        self._buffers_are_due = True
        if last.someone_is_out:
            self._broadcast(root, weights=True, buffers=self.forward_sync_buffers)
            for number in broadcast_value(replica.group, sorted(replica.stepped), root):
                replica.optimizer(number)._catch_up(replica.group, root)

    def _checkpoint_part(self) -> Part:
        """What gwt.save and gwt.load cover."""
        return Part(self._replica.group, self.module)

    def register_comm_hook(self, state: object, hook: object) -> NoReturn:
        raise UnsupportedError("Gradwire's DistributedDataParallel has no communication hooks")
