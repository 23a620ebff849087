"""Torch's embedding and embedding_bag, for a table that is sharded by row."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..._call_names import call_as
from ...errors import ArgumentError, UnsupportedError
from ...lookup import Lookup
from .. import _compat
from .._agreement import all_or_none
from .._devices import device_of, stream_on
from .._tensors import from_torch, row_major, table_like, to_torch
from .batching import Batch, Job, run
from .parameter import LookedUp, Member, class_of, tables
from .weights import ShardedWeights, refuse_changed

Given = dict[str, torch.Tensor | None]


def _bags(ids: torch.Tensor, named: Mapping[str, Any]) -> tuple[torch.Tensor, Given, int, bool]:
    """The ids, the other tensors, how many bags there are, and whether an offset ends the last."""
    offsets, weights = named["offsets"], named["per_sample_weights"]
    ends = bool(named["include_last_offset"])
    if ids.dim() != (2 if offsets is None else 1):
        raise ValueError(
            "embedding_bag takes ids with two dimensions, or with one and offsets, but they have "
            f"{ids.dim()} and {'no ' * (offsets is None)}offsets"
        )
    count = len(ids) if offsets is None else max(offsets.numel() - ends, 0)
    return ids, {"offsets": offsets, "sample_weights": weights}, count, ends


def _options(table: Member, named: Mapping[str, Any], trains: bool) -> dict[str, Any]:
    padding, max_norm = named["padding_idx"], named["max_norm"]
    if trains and (named["scale_grad_by_freq"] or not named["sparse"]):
        raise UnsupportedError(
            f'table "{table.name}" is sharded by row, so it needs sparse=True, without '
            "scale_grad_by_freq"
        )
    if max_norm is not None and not max_norm > 0:
        raise ArgumentError(f'max_norm of table "{table.name}" is {max_norm}, but must be positive')
    if padding is not None and -len(table.form) <= padding < 0:
        padding += len(table.form)
    return {"padding_index": padding, "max_norm": max_norm, "norm_type": named["norm_type"]}


class _LookUp(torch.autograd.Function):
    """Only gives a job's output its node. The job runs afterwards."""

    @staticmethod
    def forward(
        context: Any,
        weights: torch.Tensor,
        sample_weights: torch.Tensor | None,
        owner: Lookups,
        job: Job,
    ) -> torch.Tensor:
        context.owner, context.table, context.lookup = owner, job.table, job.lookup
        if sample_weights is not None:
            context.form, context.version = sample_weights.shape, _compat.version_of(weights)
            context.device = sample_weights.device
        return job.output.data

    @staticmethod
    @_compat.hook_not_compiled
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        table, lookup = context.table, context.lookup
        if torch.is_grad_enabled():
            raise UnsupportedError(
                f'table "{table.name}" is sharded by row, so its gradient cannot be taken with '
                "create_graph=True"
            )
        if lookup is None:
            raise RuntimeError("Trying to backward through the graph a second time")
        if not _compat.backward_keeps_graph():
            context.lookup = None
        device, weights = device_of(table.unit.gpu), table.weights
        # A copy, since it is held until the step.
        gradient = gradients[0].to(device, copy=True, memory_format=torch.contiguous_format)
        rows = factors = None
        with _compat.DisableTorchFunctionSubclass():
            if context.needs_input_grad[1]:
                if _compat.version_of(weights) != context.version:
                    raise refuse_changed(f'parameter "{table.name}"')
                factors = gradient.new_empty(context.form)
            # Whoever else may see the table's gradient gets a real one. One hook is the wrapper's.
            if context.needs_input_grad[0] and not (
                _compat.will_accumulate(context.next_functions[0][0])
                and _compat.gradient_hooks_of(weights) <= 1
                and context.owner.on_gradient(weights, lookup, gradient)
            ):
                rows = table_like(weights)
        if rows is not None or factors is not None:
            wanted = None if factors is None else from_torch(factors)
            stream = stream_on(table.unit.gpu)
            compute = functools.partial(lookup.gradients, table=rows, sample_weights=wanted)
            call_as("backward()", compute, from_torch(gradient), stream=stream)
        return (
            None if rows is None else to_torch(rows),
            None if factors is None else factors.to(context.device),
            None,
            None,
        )


def _change_class(table: Member, kind: type[torch.Tensor]) -> None:
    if tables.get(id(table.weights)) is table:  # unless a newer wrapper has it
        table.weights.__class__ = kind


class Lookups:
    """A model's. A table on the host gives its results to the GPU that the ids are on."""

    def __init__(self, weights: ShardedWeights, is_in_pass: Callable[[], bool]) -> None:
        #: Takes the gradient of a look-up's output for a table's weights, or returns False.
        self.on_gradient: Callable[[torch.Tensor, Lookup, torch.Tensor], bool] = lambda *_: False
        #: Whether a step would hear of a look-up that fails on this rank alone.
        self.is_trained: Callable[[], bool] = bool
        #: For each module that is running, its tables in place and whether gradients were on.
        self._running: list[tuple[Sequence[Member], bool]] = []
        self._weights, self._is_in_pass = weights, is_in_pass
        self._batches = {
            sharding: Batch(sharding, [t for t in weights.tables if t.sharding is sharding])
            for sharding in dict.fromkeys(each.sharding for each in weights.tables)
            if not sharding.is_single_copy
        }
        weights.on_lookup = self._look_up

    def enter(self, in_place: Sequence[Member]) -> None:
        """Makes look-ups in these tables come here, until the outermost module's `leave`."""
        self._running.append((in_place, torch.is_grad_enabled()))
        for each in in_place:
            _change_class(each, class_of(LookedUp, each.kind))

    def leave(self) -> None:
        in_place = self._running.pop()[0] if self._running else ()
        for each in in_place if not self._running else ():
            _change_class(each, each.kind)

    @_compat.profiled("look_up")
    def _look_up(
        self, table: Member, function: Any, ids: torch.Tensor, named: Mapping[str, Any]
    ) -> torch.Tensor:
        self._weights.require_filled()
        batch, is_training = self._batches.get(table.sharding), torch.is_grad_enabled()
        with _compat.DisableTorchFunctionSubclass():
            self._weights.require_in_place(table)
            options = _options(table, named, is_training and table.weights.requires_grad)
        shape, given = ids.shape, Given()
        if function is nn.functional.embedding_bag:
            ids, given, count, options["include_last_offset"] = _bags(ids, named)
            shape, options["pooling"] = torch.Size([count]), named["mode"]
        factors = given.get("sample_weights")
        options["trains_sample_weights"] = is_training and getattr(factors, "requires_grad", False)
        is_alone = not (self._weights.is_scattered or options["max_norm"])
        is_in_step = is_training or _compat.in_function_forward()
        is_in_step |= any(had_gradients for _, had_gradients in self._running)
        options["is_training"] = is_in_step and is_alone and self.is_trained()
        copies = batch is not None and batch.will_defer(table)
        job = self._describe(table, shape, {"ids": ids, **given}, options, copies=copies)
        result: torch.Tensor = _LookUp.apply(table.weights, factors, self, job)  # type: ignore[no-untyped-call]
        if batch is not None:
            return batch.add(job, result, may_wait=self._is_in_pass())
        if is_alone:
            if not self._run_alone(job, is_in_step=is_in_step):
                return torch.zeros_like(result).requires_grad_(result.requires_grad).clone()
        else:  # the ranks' passes go in step, so none may leave its pass alone
            with all_or_none(self._weights.group, "look_up"):
                run([job])
        return result

    def _describe(
        self, table: Member, shape: torch.Size, given: Given, options: Any, *, copies: bool
    ) -> Job:
        """With `copies`, the program may change its ids before the look-up runs."""
        ids, gpu, form = given["ids"], table.unit.gpu, table.form
        assert ids is not None
        rows = output = torch.empty(
            (*shape, form.shape[1]), dtype=form.dtype, device=device_of(gpu)
        )
        if ids.is_cuda and gpu is None:
            output = torch.empty_like(rows, device=ids.device)
        for key, each in given.items():
            if each is not None:
                place = each.device if each.is_cpu else rows.device
                options[key] = from_torch(row_major(each.detach().to(place, copy=copies)))
        lookup = Lookup(table.sharding, table.index, output=from_torch(rows), **options)
        return Job(table, lookup, rows, output)

    def _run_alone(self, job: Job, *, is_in_step: bool) -> bool:
        """False if it has failed, but this rank must go on with the others to their step."""
        try:
            run([job])
        except ArgumentError as error:
            if is_in_step and self.is_trained():
                message = f"{error}: the result is zeros, and the next step will fail"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                return False
            if is_in_step and self._weights.group.size > 1:
                self._weights.group.abort(str(error))
            raise
        return True

    def end_pass(self, output: object) -> None:
        """When the outermost module has returned `output`. Collective if any look-up is left."""
        try:
            for batch in self._batches.values():
                batch.end_pass(output)
        finally:
            self.discard()

    def settle(self) -> None:
        """After a pass that was interrupted."""
        while self._running:
            self.leave()
        self.discard()

    def discard(self) -> None:
        for batch in self._batches.values():
            batch.discard()
