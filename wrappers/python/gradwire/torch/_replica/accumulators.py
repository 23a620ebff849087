"""Fully sharded gradients: each joins the ranks' common sum as soon as autograd has made it."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch

from ..._call_names import named_call
from ...accumulator import Accumulator
from ...errors import StateError
from ...lookup import Lookup
from ...sharding import Sharding
from .._compat import after_backward, hook_not_compiled, is_lazy_zeros, profiled
from .._devices import gpu_of, stream_on
from .._sharding.calls import Calls
from .._tensors import from_torch, table_like, to_torch
from .accumulation import require_layout
from .param_info import ParamInfo, info_of
from .parameter_list import ParameterList
from .placeholder import Placeholder


class _Sum:
    """What one placeholder stands for: a parameter's sum, from one zero_grad() to the next."""

    advice = (
        "it is fully sharded. Use one of gwt.optim's optimizers, the wrapper's clip_grad_norm_, "
        "and the optimizer's loss_scale in place of GradScaler"
    )

    def __init__(self, name: str) -> None:
        self.name, self.is_zeroed = name, False

    def zero(self) -> None:
        self.is_zeroed = True

    def add(self, gradient: torch.Tensor) -> None:
        """Autograd adds to a placeholder only once its wrapper's hooks are gone."""
        raise self.gone()

    def gone(self) -> StateError:
        return StateError(
            f'the fully sharded gradient of "{self.name}" is gone, since it was moved or the model '
            "was changed or wrapped again: call zero_grad()"
        )


@dataclass
class _Member:
    accumulator: Accumulator
    index: int
    #: The sum counts for as long as `.grad` is this. None before the first pass.
    placeholder: Placeholder | None = None
    has_terms: bool = False  #: of this rank's
    is_from_backward: bool = False  #: one of them is
    is_arriving: bool = False  #: `.grad` is None or a new term, on top of the sum


def _is_zeroed(gradient: torch.Tensor | None) -> bool:
    return isinstance(gradient, Placeholder) and getattr(gradient.gradient, "is_zeroed", False)


def _zeros_for(infos: list[ParamInfo]) -> list[tuple[ParamInfo, torch.Tensor]]:
    """They may all be held at once, so they share their memory."""
    zeros: dict[object, torch.Tensor] = {}
    terms = []
    for info in sorted(infos, key=lambda each: -each.weights.numel()):
        weights = info.weights
        if info.sparse:
            terms.append((info, to_torch(table_like(weights))))
            continue
        if (key := (weights.dtype, weights.device)) not in zeros:
            zeros[key] = weights.new_zeros(weights.numel())
        strides = torch.empty_strided(weights.shape, weights.stride(), device="meta")
        like = torch.empty_like(strides)  # the same, unless the weights have gaps
        terms.append((info, zeros[key].as_strided(like.shape, like.stride())))
    return terms


@hook_not_compiled
def _call(method: Callable[[], None]) -> None:
    method()


class Accumulators:
    """A replica's. Parameters that start to train later get another, so that no sum is lost.

    All ranks must clear a sum equally often. So a pass makes every `.grad` a placeholder, used or
    not, and each rank sees each zero_grad(): at its next pass or `finish`.
    """

    def __init__(self, bucket_bytes: int) -> None:
        self._listed: ParameterList | None = None
        self._dense: dict[Accumulator, int | None] = {}  #: with the GPU of each
        #: The same for those of tables, which send nothing before they finish.
        self._of_tables: dict[Accumulator, int | None] = {}
        self._bucket_bytes: float = bucket_bytes
        self._held_bytes = 0  #: since the last flush
        self._streams: set[torch.cuda.Stream] = set()  #: in which the terms of this pass were made
        self._members: dict[ParamInfo, _Member] = {}
        self._ending: weakref.ref[Callable[[], None]] | None = None  #: autograd holds it

    def __bool__(self) -> bool:
        return bool(self._members)

    def has_tables(self) -> bool:
        return bool(self._of_tables)

    def follow(self, calls: Calls) -> None:
        """Sends after each unit. By size, ranks with other gradients would not meet a gather."""
        calls.on_backward, calls.on_next_unit = self.begin_pass, self.flush
        self._bucket_bytes = math.inf

    def update(
        self,
        listed: ParameterList,
        infos: Iterable[ParamInfo],
        sharding_of: Callable[[torch.Tensor], Sharding | None],
    ) -> None:
        """Gives each of these an accumulator on `listed`. Collective if any has none yet."""
        if listed is not self._listed:
            self.release()
            self._listed = listed
        alike: dict[tuple[int | None, bool, Sharding | None], dict[ParamInfo, int]] = {}
        for info in (info for info in infos if info not in self._members):
            place = gpu_of(info.weights), info.sparse, sharding_of(info.weights)
            alike.setdefault(place, {})[info] = listed.index[id(info.weights)]
        for (gpu, are_tables, _), indices in alike.items():
            accumulator = Accumulator(listed.parameters, list(indices.values()))
            (self._of_tables if are_tables else self._dense)[accumulator] = gpu
            self._members.update((info, _Member(accumulator, at)) for info, at in indices.items())

    def release(self) -> None:
        """Drops the sums. Their placeholders stay, so that using one is an error."""
        self._dense, self._of_tables, self._members = {}, {}, {}

    def begin_pass(self) -> None:
        """Does nothing if this backward pass has begun already."""
        if self._ending is None or self._ending() is None:
            self._take_changes()
            callback = functools.partial(_call, self._end_pass)
            self._ending = weakref.ref(callback)
            after_backward(callback)

    def _take_changes(self) -> None:
        """Follows what the user has done to each `.grad`. A tensor there is this rank's term."""
        changed = [
            (info, member, found)
            for info, member in self._members.items()
            if (found := info.weights.grad) is None
            or found is not member.placeholder
            or _is_zeroed(found)
        ]
        for info, _, found in changed:
            if isinstance(found, Placeholder) and not _is_zeroed(found):
                raise _Sum(info.name).gone()
        cleared: dict[Accumulator, list[int]] = {}
        terms, zeroed = [], []
        for info, member, found in changed:
            if isinstance(found, Placeholder):  # zeros are a gradient, unlike None
                had_one = member.has_terms or member.accumulator.shard(member.index) is not None
                zeroed += [info] if had_one else []
            elif found is not None:
                terms.append((info, found.clone()))
                if member.is_arriving and found.any():  # a hook failed, and nobody has zeroed it
                    continue
            if member.placeholder is not None:
                cleared.setdefault(member.accumulator, []).append(member.index)
            member.has_terms = member.is_from_backward = member.is_arriving = False
            info.weights.grad = member.placeholder = Placeholder(_Sum(info.name), info.weights)
        for accumulator, indices in cleared.items():
            accumulator.clear(indices)
        for info, term in (*terms, *_zeros_for(zeroed)):
            self._add(info, term)

    def before_accumulating(self, info: ParamInfo) -> None:
        """With no `.grad`, autograd leaves there a tensor that nobody else will change."""
        self.begin_pass()
        info.weights.grad, self._members[info].is_arriving = None, True

    def after_accumulating(self, info: ParamInfo) -> None:
        self._members[info].is_from_backward = True
        self._add(info, info.weights.grad)
        if self._held_bytes >= self._bucket_bytes:
            self.flush()

    def _add(self, info: ParamInfo, term: torch.Tensor | None) -> None:
        member = self._members[info]
        info.weights.grad, member.is_arriving = member.placeholder, False
        if term is None:
            return
        require_layout(info.name, term, info.sparse)
        assert self._listed is not None
        target = self._listed.target(member.index)
        if info.sparse:
            term = term.detach().clone()  # its indices may be the program's own ids
        elif term.stride() != target.stride() or term.is_neg() or is_lazy_zeros(term):
            term = term.new_empty_strided(target.shape, target.stride()).copy_(term.detach())
        member.accumulator.add(member.index, from_torch(term))
        self._held_bytes += 0 if info.sparse else term.nbytes
        self._note(member, term)

    def add_lookup(self, weights: torch.Tensor, lookup: Lookup, gradient: torch.Tensor) -> bool:
        """Adds a table's term, given the gradient of a look-up's output, if the table is here."""
        if (info := info_of(weights)) is None or (member := self._members.get(info)) is None:
            return False
        self.begin_pass()
        member.accumulator.add_lookup(member.index, lookup, from_torch(gradient))
        member.is_from_backward = True
        self._note(member, gradient)
        return True

    def _note(self, member: _Member, term: torch.Tensor) -> None:
        member.has_terms = True
        if term.is_cuda:
            self._streams.add(torch.cuda.current_stream(term.device))

    @profiled("reduce_scatter_gradients")
    @named_call("backward()")
    def _send(self, method: Callable[..., None], chosen: Mapping[Accumulator, int | None]) -> None:
        """The library orders its work by the current stream, so any others follow that."""
        self._held_bytes = 0
        for accumulator, gpu in chosen.items():
            current = None if gpu is None else torch.cuda.current_stream(gpu)
            others = self._streams - {current} if current else ()
            for other in others:
                current.wait_stream(other)  # type: ignore[union-attr]
            method(accumulator, stream=stream_on(gpu))
            for other in others:
                other.wait_stream(current)  # type: ignore[arg-type]

    def flush(self) -> None:
        self._send(Accumulator.flush, self._dense)

    def _end_pass(self) -> None:
        self._ending = None
        self._send(Accumulator.end_pass, self._dense)

    def finish(self) -> None:
        """Completes the averages, for a step or for `shards`. Collective."""
        self._take_changes()
        # Tables come first: that is where ranks hear of another's failed look-up.
        self._send(Accumulator.finish, self._of_tables | self._dense)
        self._streams.clear()

    def has_had_a_pass(self) -> bool:
        """Whether a backward pass of this rank's has added to any sum."""
        return any(member.is_from_backward for member in self._members.values())

    def shards(self) -> dict[ParamInfo, torch.Tensor]:
        """After `finish`, this rank's part of each gradient that there is."""
        found = ((info, each.accumulator.shard(each.index)) for info, each in self._members.items())
        return {info: to_torch(shard) for info, shard in found if shard is not None}
