"""Carries out the instructions of a schedule: one rank's part in one step of a pipeline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...schedule import Instruction
from ..channel import Channel, Gradients, Incoming, Received, Sent
from ._batches import as_arguments, takes_keywords
from ._split_backward import SplitBackward


class _Enter(torch.autograd.Function):
    """Hides that a received tensor is a leaf, so that a stage may change it in place."""

    @staticmethod
    def forward(context: Any, leaf: torch.Tensor) -> torch.Tensor:
        context.set_materialize_grads(False)
        return leaf.data

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0]


def _needs_gradient(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _enter(value: Any) -> Any:
    return _Enter.apply(value) if _needs_gradient(value) else value  # type: ignore[no-untyped-call]


@dataclass
class Stages:
    """A rank's stages, by their number in the whole model. Channel s joins stages s and s + 1."""

    modules: Mapping[int, Callable[..., Any]]
    channels: Mapping[int, Channel]
    count: int
    partitioned: Collection[int]


@dataclass
class _Pass:
    """One micro-batch in one stage. Each field goes as soon as it is of no more use."""

    arriving: Incoming[Received] | None = None
    received: Received | None = None
    outputs: Sequence[Any] = ()
    sent: Sent | None = None
    returning: Incoming[Gradients] | None = None
    input_gradients: Gradients | None = None
    deferred: SplitBackward | None = None


class StageRun:
    """Has a method for each action. `compute_loss` turns the last stage's output into its loss."""

    def __init__(
        self,
        stages: Stages,
        inputs: Sequence[Any],
        compute_loss: Callable[[int, Any], torch.Tensor | None],
        training: bool,
    ) -> None:
        self._stages, self._inputs, self._compute_loss = stages, inputs, compute_loss
        self._training = training
        self._passes: dict[tuple[int, int], _Pass] = defaultdict(_Pass)

    def execute(self, instruction: Instruction) -> None:
        key = instruction.stage, instruction.microbatch
        getattr(self, f"_{instruction.action}")(self._passes[key], *key)

    def _receive_activations(self, work: _Pass, stage: int, _: int) -> None:
        work.arriving = self._stages.channels[stage - 1].irecv()

    def _forward(self, work: _Pass, stage: int, microbatch: int) -> None:
        module, named = self._stages.modules[stage], {}
        if work.arriving is None:
            inputs = self._inputs[microbatch]
            arguments = as_arguments(inputs)
            if takes_keywords(module, inputs):
                arguments, named = (), inputs
        else:
            received, work.arriving = work.arriving.wait(), None
            arguments = tuple(map(_enter, received))
            work.received = received if self._training else None
        output = module(*arguments, **named)
        is_last = stage == self._stages.count - 1
        work.outputs = (
            (self._compute_loss(microbatch, output),) if is_last else as_arguments(output)
        )

    def _send_activations(self, work: _Pass, stage: int, _: int) -> None:
        stages = self._stages
        # With no backward pass to hold a fast stage back, the channel's bound on copies does.
        # Where the ranks form a ring, waiting for room could deadlock.
        copy = not self._training and len(stages.modules) == 1
        if not copy:  # a stage may fill the same tensor again for its next micro-batch
            work.outputs = [v.clone() if isinstance(v, torch.Tensor) else v for v in work.outputs]
        sent = stages.channels[stage].send(work.outputs, partitioned=stages.partitioned, copy=copy)
        if self._training:
            work.sent = sent
        else:
            work.outputs = ()

    def _receive_gradients(self, work: _Pass, stage: int, _: int) -> None:
        assert work.sent is not None
        work.returning, work.sent = self._stages.channels[stage].irecv_gradients(work.sent), None

    @staticmethod
    def _take_roots(work: _Pass) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The outputs that have a gradient, and those gradients."""
        outputs, returning, work.outputs, work.returning = work.outputs, work.returning, (), None
        gradients = (torch.ones_like(outputs[0]),) if returning is None else returning.wait()
        pairs = [
            (output, gradient)
            for output, gradient in zip(outputs, gradients, strict=True)
            if gradient is not None and output.requires_grad
        ]
        return [output for output, _ in pairs], [gradient for _, gradient in pairs]

    def _backward(self, work: _Pass, *_: int) -> None:
        outputs, gradients = self._take_roots(work)
        if outputs:
            torch.autograd.backward(outputs, gradients)

    def _backward_inputs(self, work: _Pass, *_: int) -> None:
        work.deferred, values = SplitBackward(*self._take_roots(work)), work.received or ()
        found = iter(work.deferred.input_gradients(list(filter(_needs_gradient, values))))
        work.input_gradients = tuple(next(found) if _needs_gradient(v) else None for v in values)

    def _backward_weights(self, work: _Pass, *_: int) -> None:
        assert work.deferred is not None
        work.deferred.weight_gradients()
        work.deferred = None

    def _send_gradients(self, work: _Pass, stage: int, _: int) -> None:
        assert work.received is not None
        channel = self._stages.channels[stage - 1]
        channel.send_gradients(work.received, work.input_gradients, copy=False)
        work.received = work.input_gradients = None
