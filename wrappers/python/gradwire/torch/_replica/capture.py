"""Takes a model's gradients from autograd, and averages them while it computes the rest."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ...errors import StateError, UnsupportedError
from .._compat import after_backward, backward_fills_grad, hook_not_compiled, version_of
from .accumulation import joined_rows, require_layout
from .autograd_hooks import Gradients, Hook, remove_all
from .barrier import Barrier, Call
from .buckets import Buckets
from .intake import Intake
from .param_info import Slot
from .placeholder import Placeholder


def refuse_step_in_backward(name: str) -> UnsupportedError:
    return UnsupportedError(
        f'parameter "{name}" is stepped, or its gradient taken, inside backward(), before the '
        "ranks have averaged it: call optimizer.step() after backward()"
    )


@hook_not_compiled
def _after_accumulating(
    reference: weakref.ref[Capture], slot: Slot, _: Gradients, gradients: Gradients
) -> None:
    if (capture := reference()) is not None:
        with capture._lock:
            capture._arrive(slot, gradients[0] is not None)


@hook_not_compiled
def _call(method: Callable[[], None], *_: object) -> None:
    method()


class _WithGraph(torch.autograd.Function):
    """The average's value, with the derivatives of this rank's term. Those are averaged in turn."""

    @staticmethod
    def forward(context: Any, term: torch.Tensor, average: torch.Tensor) -> torch.Tensor:
        return average.clone()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Gradients:
        return gradients[0], None


class Capture:
    """The one owner of a model's gradients. Each has a placement:

    - sharded, if a sharded optimizer has claimed it: it adds up behind a placeholder;
    - partial, if it is this rank's alone: while `automatic` is false, or `paused` true;
    - replicated, once `finish` has averaged it.

    `.grad` is the only record of a window: `finish` averages whatever it holds on each rank. Hooks
    just start that work early, so a hook that is lost or fires twice cannot spoil the sum.
    """

    def __init__(self, barrier: Barrier, bucket_bytes: int, *, ends_with_backward: bool) -> None:
        self.automatic, self.paused = ends_with_backward, False
        self.buckets: Buckets | None = None
        self.averaged: list[Slot] = []  #: those that `finish` averages
        self.bucket_bytes = bucket_bytes
        self._barrier, self._ends_with_backward = barrier, ends_with_backward
        #: With the id and version that each gradient had when autograd left it.
        self._partial: dict[Slot, tuple[int, int]] = {}
        self._hooks: dict[Slot, Hook] = {}
        self._lock = threading.Lock()  # autograd has a thread for the host and one for each GPU
        self._intake = Intake()
        #: Under join(): an average as it was left, and whether this window adds to it.
        self._witness: tuple[torch.Tensor, torch.Tensor, int] | None = None
        self._continues = False
        weakref.finalize(self, remove_all, self._hooks)
        self._reset()

    def _reset(self) -> None:
        self._ready: dict[Slot, torch.Tensor] = {}
        self._ready_bytes = 0
        self._streams: set[torch.cuda.Stream] = set()  #: those that write what is ready
        self._sent: set[Slot] = set()
        self._graphs: dict[Slot, torch.Tensor] = {}  #: gradients from create_graph=True
        self._ending: weakref.ref[Any] | None = None  #: the callback that autograd holds

    def hook(self, slots: Iterable[Slot]) -> None:
        """A slot that is frozen keeps its hook, since a graph from before may still reach it."""
        wanted = dict.fromkeys(slots)
        for slot in self._hooks.keys() - wanted.keys():
            self._hooks.pop(slot).remove()
        for slot in wanted:
            if slot in self._hooks:
                self._hooks[slot].detach()
            elif slot.weights.requires_grad:
                self._hooks[slot] = Hook(
                    slot, functools.partial(_after_accumulating, weakref.ref(self), slot)
                )

    def recover(self) -> None:
        """Outside a backward pass, or at the start of one: takes in that the last one failed."""
        if self._sent:
            cause = "the last backward pass failed after some of its gradients had been sent"
            self._barrier.group.abort(cause)
            raise StateError(cause)
        if self._ending is not None or self._ready:
            for slot in self._ready:
                self.mark_partial(slot)
            self._reset()

    def watch(self, output: object) -> None:
        """Has a backward pass through `output` end with `finish`.

        Reentrant checkpointing nests backward passes, and a callback belongs to the one that
        queues it. Outputs are reached by the outermost.
        """
        found, seen = [(output, 0)], set()
        for each, depth in found:
            if isinstance(each, torch.Tensor):
                if each.grad_fn is not None:
                    each.grad_fn.register_prehook(functools.partial(_call, self._await_end))
            elif depth < 8 and id(each) not in seen and not isinstance(each, nn.Module):
                seen.add(id(each))
                named = each if isinstance(each, Mapping) else getattr(each, "__dict__", {})
                parts = each if isinstance(each, list | tuple) else named.values()
                found += [(part, depth + 1) for part in parts]

    def _await_end(self) -> None:
        if not self.paused and self.averaged and backward_fills_grad():
            self.automatic = True  # whatever later forward passes asked for
            self.look_for_zero_grad()
            self._queue_finish()

    def _queue_finish(self) -> None:
        if self._ends_with_backward and (self._ending is None or self._ending() is None):
            self.recover()
            callback = functools.partial(_call, self.finish)
            self._ending = weakref.ref(callback)
            after_backward(callback)

    def _arrive(self, slot: Slot, has_gradient: bool) -> None:
        self._witness = None
        if has_gradient and slot.weights.grad is None:
            raise refuse_step_in_backward(slot.name)
        if slot.sharded is not None:
            self._hide(slot)
        elif self.paused or not self.automatic or not self.averaged:
            self.mark_partial(slot)
        else:
            self._queue_finish()
            if torch.is_grad_enabled():
                self._keep_graph(slot)
            if slot not in self._sent and not slot.repeats:
                self._take(slot)
                if self._ready_bytes * 4 >= self.bucket_bytes:
                    self._send(start=True)

    def _keep_graph(self, slot: Slot) -> None:
        if (gradient := slot.weights.grad) is None or not gradient.requires_grad:
            return
        if slot.sparse:
            raise UnsupportedError(
                f'parameter "{slot.name}" has sparse gradients, which create_graph=True cannot take'
            )
        earlier = self._graphs.get(slot) if slot in self._sent or slot in self._ready else None
        self._graphs[slot] = gradient if earlier is None else earlier + gradient

    def _into_bucket(self, slot: Slot, gradient: torch.Tensor) -> torch.Tensor:
        """Moving a dense gradient frees torch's copy while it is in cache."""
        require_layout(slot.name, gradient, slot.sparse)
        if (view := slot.view) is None:
            return gradient.detach()
        return view if gradient.is_set_to(view) else self._intake.move(gradient, view)

    def _take(self, slot: Slot) -> None:
        assert self.buckets is not None
        weights, exact = slot.weights, slot.float32_sum
        if (gradient := weights.grad) is None:
            self.buckets.reclaim(slot)
            if exact is not None:
                exact.reset()
            return
        require_layout(slot.name, gradient, slot.sparse)
        if (taken := slot.view) is None:
            taken = gradient.detach()
        else:
            if not gradient.is_set_to(taken):
                self.buckets.reclaim(slot)
                assert slot.view is not None
                taken = self._intake.move(gradient, slot.view)
                weights.grad = taken.detach()
            self._ready_bytes += taken.nbytes
        self._ready[slot] = taken
        if exact is not None:
            exact.resume(taken)
        if weights.is_cuda:
            self._streams.add(torch.cuda.current_stream(self.buckets.card))

    def _send(self, *, start: bool) -> None:
        assert self.buckets is not None
        while self._streams:
            current = torch.cuda.current_stream(self.buckets.card)
            if (other := self._streams.pop()) != current:
                current.wait_stream(other)
        self.buckets.submit(self._ready, start=start)
        for slot in self._ready:
            slot.weights.grad = None  # a late gradient must not land in a moving bucket
        self._sent.update(self._ready)
        self._ready, self._ready_bytes = {}, 0

    def finish(self) -> None:
        """Leaves the average of every rank's `.grad` in `.grad`. Collective."""
        if not self.averaged:
            return
        late = [slot for slot in self._sent if slot.weights.grad is not None]
        for slot in late:
            slot.repeats = True
        flags = bool(late), self._continues, False
        self._average(self._barrier.enter(Call.BACKWARD, flags=flags).flags[0], counted=True)

    def _average(self, again: bool, *, counted: bool) -> None:
        """If any rank had late gradients, it averages again: mean(mean(a) + b) is mean(a + b)."""
        assert self.buckets is not None
        graphs = self._graphs
        for is_last in (False, True) if again else (True,):
            for slot in self.averaged:
                if slot not in self._sent:
                    self._take(slot)
            self._send(start=False)
            used = self.buckets.finish(counted=counted)
            for slot, average in self.buckets.averages(self.averaged, used):
                late, exact = slot.weights.grad, slot.float32_sum
                if late is not None:
                    average = joined_rows(average, late) if slot.sparse else average + late.detach()
                if exact is not None and is_last:
                    exact.averaged(average)
                elif exact is not None:
                    exact.reset()
                slot.weights.grad, slot.average = average, id(average)
            self._reset()
        with torch.enable_grad():
            for slot, term in graphs.items():
                slot.weights.grad = _WithGraph.apply(term, slot.weights.grad)  # type: ignore[no-untyped-call]
        self._partial.clear()
        self._intake.end_step()
        self._leave_witness()

    def _leave_witness(self) -> None:
        self._witness, self._continues = None, False
        for slot in self.averaged if self._barrier.joining else ():
            if (gradient := slot.weights.grad) is not None:
                self._witness = slot.weights, gradient, version_of(gradient)
                return

    def look_for_zero_grad(self) -> None:
        """A rank that is out of data must keep the last average if the others do."""
        if self._witness is not None:
            weights, gradient, version = self._witness
            self._continues = weights.grad is gradient and version_of(gradient) == version

    def stand_in(self, flags: Sequence[bool], *, counted: bool) -> None:
        """Takes part in a window with no gradients of its own. `flags` are those of `finish`."""
        if not (flags[1] and counted):
            self.drop_gradients()
        self._average(flags[0], counted=counted)

    def drop_gradients(self) -> None:
        for slot in self.averaged:
            slot.weights.grad = None

    def mark_partial(self, slot: Slot) -> None:
        if (gradient := slot.weights.grad) is not None:
            self._partial[slot] = id(gradient), version_of(gradient)

    def partial_among(self, slots: Collection[Slot]) -> tuple[list[Slot], bool]:
        """Those whose gradient is partial, and whether the user has changed any of them."""
        found, edited = [], False
        for slot, mark in self._partial.items():
            if slot in slots and (gradient := slot.weights.grad) is not None:
                found.append(slot)
                edited |= mark != (id(gradient), version_of(gradient))
        return found, edited

    def mark_replicated(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            self._partial.pop(slot, None)

    def _hide(self, slot: Slot) -> None:
        assert slot.sharded is not None
        gradient = slot.weights.grad
        if gradient is not None and not isinstance(gradient, Placeholder):
            first = self._into_bucket(slot, gradient)
            slot.sharded.start(slot.weights, slot.name, first, slot.float32_sum)

    def sharded_sums(self, slots: Iterable[Slot]) -> dict[Slot, torch.Tensor]:
        """In their buckets. A tensor that the user put in `.grad` counts too."""
        sums = {}
        for slot in slots:
            self._hide(slot)
            if isinstance(placeholder := slot.weights.grad, Placeholder):
                (gradient := placeholder.gradient).require_unspent()
                assert gradient.sum is not None
                if gradient.sum is not slot.view:
                    gradient.sum = self._into_bucket(slot, gradient.sum)
                sums[slot] = gradient.sum
        return sums

    def scatter(self, sums: Mapping[Slot, torch.Tensor], *, counted: bool) -> list[bool]:
        """Reduces `sharded_sums` for their optimizer's step, which uses them up. Collective."""
        assert self.buckets is not None
        for slot in sums:
            assert slot.sharded is not None
            slot.sharded.spent = True
        self._intake.end_step()
        self.buckets.submit(sums, start=False)
        return self.buckets.finish(counted=counted)
