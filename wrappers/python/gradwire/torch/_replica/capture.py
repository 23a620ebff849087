"""Takes a model's gradients from autograd, and averages them while it computes the rest."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch

from ..._call_names import named_call
from ...errors import StateError, UnsupportedError
from ...lookup import Lookup
from .._compat import after_backward, backward_fills_grad, hook_not_compiled, version_of
from .._sharding.lookups import Lookups
from .._tensors import tensors_in
from .accumulation import joined_rows, require_layout
from .accumulators import Accumulators
from .autograd_hooks import GradientHooks, Gradients, remove_all
from .barrier import Barrier, Call
from .buckets import Buckets
from .param_info import ParamInfo
from .placeholder import Placeholder, ShardedGradient


def refuse_step_in_backward(name: str) -> UnsupportedError:
    return UnsupportedError(
        f'parameter "{name}" is stepped, or its gradient taken, inside backward(), before the '
        "ranks have averaged it: call optimizer.step() after backward()"
    )


@hook_not_compiled
def _before_accumulating(reference: weakref.ref[Capture], info: ParamInfo, _: Gradients) -> None:
    if (capture := reference()) is not None:
        capture.accumulators.before_accumulating(info)


@hook_not_compiled
def _after_accumulating(
    reference: weakref.ref[Capture], info: ParamInfo, _: Gradients, gradients: Gradients
) -> None:
    if (capture := reference()) is not None:
        with capture._lock:
            capture._on_gradient(info, gradients[0] is not None)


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
    """Owns a model's gradients. Each has one of four placements:

    - fully sharded: it goes to `accumulators` at once, and leaves a placeholder;
    - sharded: a sharded optimizer has claimed it, and it adds up behind a placeholder;
    - partial: it is this rank's alone, because `automatic` is false or `paused` true;
    - replicated: `finish` has averaged it.

    `finish` averages whatever `.grad` holds on each rank. The hooks only start that work early, so
    one that is lost or fires twice cannot spoil the sum.
    """

    def __init__(self, barrier: Barrier, bucket_bytes: int, *, ends_with_backward: bool) -> None:
        self.automatic, self.paused = ends_with_backward, False
        self.buckets: Buckets | None = None
        self.accumulators = Accumulators(bucket_bytes)
        self.averaged: list[ParamInfo] = []  #: those that `finish` averages
        self.bucket_bytes = bucket_bytes
        self._barrier, self._ends_with_backward = barrier, ends_with_backward
        #: The partial gradients, each with its id and version after autograd last wrote it.
        self._partial: dict[ParamInfo, tuple[int, int]] = {}
        self._hooks: dict[ParamInfo, GradientHooks] = {}
        self._lock = threading.Lock()  # autograd has a thread for the host and one for each GPU
        #: Under join(): one averaged gradient and its version, to detect zero_grad().
        self._last_average: tuple[torch.Tensor, torch.Tensor, int] | None = None
        self._continues = False  #: under join(): this window adds to the last average
        weakref.finalize(self, remove_all, self._hooks)
        self._reset()

    def _reset(self) -> None:
        self._ready: dict[ParamInfo, torch.Tensor] = {}  #: in their buckets, but not sent yet
        self._ready_bytes = 0
        self._streams: set[torch.cuda.Stream] = set()  #: those that write what is ready
        self._sent: set[ParamInfo] = set()
        self._summed: list[ParamInfo] = []  #: sharded and in their buckets, but not expected yet
        self._graphs: dict[ParamInfo, torch.Tensor] = {}  #: gradients from create_graph=True
        self._ending: weakref.ref[Any] | None = None  #: the callback that autograd holds

    def hook(self, infos: Iterable[ParamInfo]) -> None:
        """Hooks exactly these. A frozen one keeps its hooks, since an older graph may reach it."""
        wanted = dict.fromkeys(infos)
        for info in self._hooks.keys() - wanted.keys():
            self._hooks.pop(info).remove()
        for info in wanted:
            if info in self._hooks:
                self._hooks[info].detach()
            elif info.weights.requires_grad:
                before = functools.partial(_before_accumulating, weakref.ref(self), info)
                after = functools.partial(_after_accumulating, weakref.ref(self), info)
                self._hooks[info] = GradientHooks(info, before, after)

    def take_lookups(self, lookups: Lookups) -> None:
        """Takes the gradients of a model's tables as they are, without a row for each id."""
        accumulators, lock = self.accumulators, self._lock

        def add(weights: torch.Tensor, lookup: Lookup, gradient: torch.Tensor) -> bool:
            with lock:
                return accumulators.add_lookup(weights, lookup, gradient)

        lookups.on_gradient, lookups.is_trained = add, accumulators.has_tables

    def recover(self) -> None:
        """Cleans up after a backward pass that failed. Call it before the next one starts."""
        if self._sent:
            cause = "the last backward pass failed after some of its gradients had been sent"
            self._barrier.group.abort(cause)
            raise StateError(cause)
        if self._ending is not None or self._ready:
            for info in self._ready:
                self.mark_partial(info)
            self._reset()

    def watch(self, output: object) -> None:
        """Makes a backward pass through `output` end with `finish`.

        Reentrant checkpointing nests backward passes, and a callback runs at the end of the one
        that queues it. So it is queued from the outputs, which the outermost pass reaches.
        """
        for each in tensors_in(output):
            if each.grad_fn is not None:
                each.grad_fn.register_prehook(functools.partial(_call, self._await_end))

    def _await_end(self) -> None:
        if self.accumulators and backward_fills_grad():
            self.accumulators.begin_pass()
        if not self.paused and (self.averaged or self._scatters_early()) and backward_fills_grad():
            self.automatic = True  # whatever later forward passes asked for
            self.look_for_zero_grad()
            self._queue_finish()

    def _queue_finish(self) -> None:
        if self._ends_with_backward and (self._ending is None or self._ending() is None):
            self.recover()
            callback = functools.partial(_call, self.finish if self.averaged else self._end_sharded)
            self._ending = weakref.ref(callback)
            after_backward(callback)

    def _on_gradient(self, info: ParamInfo, has_gradient: bool) -> None:
        """Autograd has just added to a parameter's `.grad`."""
        self._last_average = None
        if has_gradient and info.weights.grad is None:
            raise refuse_step_in_backward(info.name)
        if info.accumulated:
            self.accumulators.after_accumulating(info)
        elif info.sharded is not None:
            self._put_behind_placeholder(info)
            if not self.paused and self.automatic and self._scatters_early():
                self._expect(info)
        elif self.paused or not self.automatic or not self.averaged:
            self.mark_partial(info)
        else:
            self._queue_finish()
            if torch.is_grad_enabled():
                self._keep_graph(info)
            if info not in self._sent and not info.repeats:
                self._take(info)
                if self._ready_bytes * 4 >= self.bucket_bytes:
                    self._send(start=not self._is_joining_on_gpu())

    def _is_joining_on_gpu(self) -> bool:
        """Joined ranks launch only after the barrier, so no kernel may wait for them before."""
        return self._barrier.joining and self.buckets is not None and self.buckets.gpu is not None

    def _scatters_early(self) -> bool:
        """Whether sharded sums travel during backward(). Averaged ones would end their window."""
        on_gpu = self.buckets is not None and self.buckets.gpu is not None
        is_free = self._ends_with_backward and not (self.averaged or self._barrier.joining)
        return on_gpu and is_free and self._barrier.group.size > 1

    def _expect(self, info: ParamInfo) -> None:
        assert self.buckets is not None and info.sharded is not None
        self._queue_finish()
        if info.weights.is_cuda and info.view is not None and info.sharded.sum is info.view:
            self._summed.append(info)
            self._ready_bytes += info.view.nbytes
            self._streams.add(torch.cuda.current_stream(self.buckets.gpu))
            if self._ready_bytes * 4 >= self.bucket_bytes:
                self._send_summed(last=False)

    @named_call("backward()")
    def _send_summed(self, *, last: bool) -> None:
        assert self.buckets is not None
        self._join_streams()
        self.buckets.expect(self._summed, last=last)
        self._summed, self._ready_bytes = [], 0

    def _end_sharded(self) -> None:
        """Launches the rest, so that a rank which waits for its GPU now needs no other's host."""
        self._send_summed(last=True)
        self._reset()

    def _keep_graph(self, info: ParamInfo) -> None:
        if (gradient := info.weights.grad) is None or not gradient.requires_grad:
            return
        if info.sparse:
            raise UnsupportedError(
                f'parameter "{info.name}" has sparse gradients, which create_graph=True cannot take'
            )
        earlier = self._graphs.get(info) if info in self._sent or info in self._ready else None
        self._graphs[info] = gradient if earlier is None else earlier + gradient

    def _into_bucket(self, info: ParamInfo, gradient: torch.Tensor) -> torch.Tensor:
        """Returns what replaces `gradient`, so that torch's copy is freed while it is in cache."""
        require_layout(info.name, gradient, info.sparse)
        if info.view is None or self.buckets is None:
            return gradient.detach()
        if not gradient.is_set_to(info.view):
            self.buckets.copy_in(info, gradient)
        return info.view

    def _take(self, info: ParamInfo) -> None:
        """Moves a parameter's `.grad` into its bucket, for the next `_send`."""
        assert self.buckets is not None
        weights, exact = info.weights, info.float32_sum
        if (gradient := weights.grad) is None:
            self.buckets.reclaim(info)
            if exact is not None:
                exact.reset()
            return
        taken = self._ready[info] = self._into_bucket(info, gradient)
        if taken is info.view:
            self._ready_bytes += taken.nbytes
        if exact is not None:
            exact.resume(taken)
        if weights.is_cuda:
            self._streams.add(torch.cuda.current_stream(self.buckets.gpu))

    def _join_streams(self) -> None:
        assert self.buckets is not None
        while self._streams:
            current = torch.cuda.current_stream(self.buckets.gpu)
            if (other := self._streams.pop()) != current:
                current.wait_stream(other)

    @named_call("backward()")
    def _send(self, *, start: bool) -> None:
        assert self.buckets is not None
        self._join_streams()
        self.buckets.submit(self._ready, start=start)
        for info in self._ready:
            info.weights.grad = None  # a late gradient must not land in a bucket in flight
        self._sent.update(self._ready)
        self._ready, self._ready_bytes = {}, 0

    @named_call("backward()")
    def finish(self) -> None:
        """Leaves the average of every rank's `.grad` in `.grad`. Collective."""
        if not self.averaged:
            return
        late = [info for info in self._sent if info.weights.grad is not None]
        for info in late:
            info.repeats = True
        flags = bool(late), self._continues, False
        assert self.buckets is not None
        if self.buckets.gpu is None or self._barrier.joining:
            self._average(self._barrier.enter(Call.BACKWARD, flags=flags).flags[0], counted=True)
            return
        # Launches come first: another rank's host may be waiting for a kernel that needs them.
        used: list[bool] = []
        outcome = self._barrier.enter_during(
            Call.BACKWARD, flags, lambda: used.extend(self._reduce(counted=True))
        )
        self._average(outcome.flags[0], counted=True, used=used)

    def _reduce(self, *, counted: bool) -> list[bool]:
        assert self.buckets is not None
        for info in self.averaged:
            if info not in self._sent:
                self._take(info)
        self._send(start=False)
        return self.buckets.finish(counted=counted)

    def _average(self, again: bool, *, counted: bool, used: Sequence[bool] = ()) -> None:
        """A gradient is late if it arrives again after its bucket has left. If any rank had one,
        all average `again`: mean(mean(a) + b) is mean(a + b). `used` is from a first `_reduce`.
        """
        assert self.buckets is not None
        graphs = self._graphs
        for is_last in (False, True) if again else (True,):
            used = used or self._reduce(counted=counted)
            for info in self.averaged:
                if not used[info.index]:
                    continue
                average = self.buckets.average(info)
                late, exact = info.weights.grad, info.float32_sum
                if late is not None:
                    average = joined_rows(average, late) if info.sparse else average + late.detach()
                if exact is not None and is_last:
                    exact.averaged(average)
                elif exact is not None:
                    exact.reset()
                info.weights.grad, info.average = average, id(average)
            self._reset()
            used = ()
        with torch.enable_grad():
            for info, term in graphs.items():
                info.weights.grad = _WithGraph.apply(term, info.weights.grad)  # type: ignore[no-untyped-call]
        self._partial.clear()
        self._remember_average()

    def _remember_average(self) -> None:
        self._last_average, self._continues = None, False
        for info in self.averaged if self._barrier.joining else ():
            if (gradient := info.weights.grad) is not None:
                self._last_average = info.weights, gradient, version_of(gradient)
                return

    def look_for_zero_grad(self) -> None:
        """Finds out whether the last average is still in `.grad`. Joined ranks must do alike."""
        if self._last_average is not None:
            weights, gradient, version = self._last_average
            self._continues = weights.grad is gradient and version_of(gradient) == version

    def shadow_backward(self, flags: Sequence[bool], *, counted: bool) -> None:
        """On a rank that has joined, takes part in the others' `finish`, which set `flags`."""
        if not (flags[1] and counted):
            self.drop_gradients()
        self._average(flags[0], counted=counted)

    def drop_gradients(self) -> None:
        for info in self.averaged:
            info.weights.grad = None

    def mark_partial(self, info: ParamInfo) -> None:
        if (gradient := info.weights.grad) is not None:
            self._partial[info] = id(gradient), version_of(gradient)

    def partial_among(self, infos: Collection[ParamInfo]) -> tuple[list[ParamInfo], bool]:
        """Those whose gradient is partial, and whether the user has changed any of them."""
        found, edited = [], False
        for info, mark in self._partial.items():
            if info in infos and (gradient := info.weights.grad) is not None:
                found.append(info)
                edited |= mark != (id(gradient), version_of(gradient))
        return found, edited

    def mark_replicated(self, infos: Iterable[ParamInfo]) -> None:
        for info in infos:
            self._partial.pop(info, None)

    def _put_behind_placeholder(self, info: ParamInfo) -> None:
        assert info.sharded is not None
        gradient = info.weights.grad
        if gradient is not None and not isinstance(gradient, Placeholder):
            info.sharded.start(info, self._into_bucket(info, gradient))

    def sharded_sums(self, infos: Iterable[ParamInfo]) -> dict[ParamInfo, torch.Tensor]:
        """This rank's sums, in their buckets. A tensor that the user put in `.grad` counts too."""
        sums = {}
        for info in infos:
            self._put_behind_placeholder(info)
            if isinstance(placeholder := info.weights.grad, Placeholder):
                gradient = placeholder.gradient
                if not isinstance(gradient, ShardedGradient):
                    raise StateError(f'the gradient of "{info.name}" is gone: call zero_grad()')
                assert gradient.sum is not None
                gradient.require_unspent()
                if gradient.sum is not info.view:
                    gradient.sum = self._into_bucket(info, gradient.sum)
                sums[info] = gradient.sum
        if self.buckets is not None and self._scatters_early():  # even if no backward pass has
            rest = [
                i for i, each in sums.items() if each is i.view and i not in self.buckets.expected
            ]
            self.buckets.expect(rest, last=True)
        return sums

    def scatter(self, sums: Mapping[ParamInfo, torch.Tensor], *, counted: bool) -> list[bool]:
        """Reduces `sharded_sums` for their optimizer's step, which uses them up. Collective."""
        assert self.buckets is not None
        changed = []
        for info in sums:
            assert info.sharded is not None
            info.sharded.spent = True
            if self.buckets.expected.get(info, info.sharded.version) != info.sharded.version:
                changed.append(info)
        if changed:
            self.buckets.expect(changed, last=False)
        self.buckets.submit(sums, start=False)
        return self.buckets.finish(counted=counted)
