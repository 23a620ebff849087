"""Fully sharded gradients: each joins the ranks' common sum as soon as autograd has made it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch

from ...accumulator import Accumulator
from ...errors import StateError
from .._compat import after_backward, hook_not_compiled, is_lazy_zeros
from .._tensors import from_torch, to_torch
from .accumulation import require_layout
from .param_info import ParamInfo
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


@hook_not_compiled
def _call(method: Callable[[], None]) -> None:
    method()


class Accumulators:
    """A replica's. Parameters that start to train later get another, so that no sum is lost.

    All ranks must clear a sum equally often. So a pass makes every `.grad` a placeholder, used or
    not, and each rank sees each zero_grad(): at its next pass or `finish`.
    """

    def __init__(self) -> None:
        self._listed: ParameterList | None = None
        self._all: list[Accumulator] = []
        self._members: dict[ParamInfo, _Member] = {}
        self._ending: weakref.ref[Callable[[], None]] | None = None  #: autograd holds it

    def __bool__(self) -> bool:
        return bool(self._all)

    def update(self, listed: ParameterList, infos: Iterable[ParamInfo]) -> None:
        """Gives each of these an accumulator on `listed`. Collective if any has none yet."""
        if listed is not self._listed:
            self.release()
            self._listed = listed
        if new := [info for info in infos if info not in self._members]:
            indices = [listed.index[id(info.weights)] for info in new]
            self._all.append(Accumulator(listed.parameters, indices))
            for info, index in zip(new, indices, strict=True):
                self._members[info] = _Member(self._all[-1], index)

    def release(self) -> None:
        """Drops the sums. Their placeholders stay, so that using one is an error."""
        self._all, self._members = [], {}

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
        terms = []
        for info, member, found in changed:
            if isinstance(found, Placeholder):  # zeros are a gradient, unlike None
                had_one = member.has_terms or self._sum(member) is not None
                terms += [(info, torch.zeros_like(info.weights))] if had_one else []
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
        for info, term in terms:
            self._add(info, term)

    def before_accumulating(self, info: ParamInfo) -> None:
        """With no `.grad`, autograd leaves there a tensor that nobody else will change."""
        self.begin_pass()
        info.weights.grad, self._members[info].is_arriving = None, True

    def after_accumulating(self, info: ParamInfo) -> None:
        self._members[info].is_from_backward = True
        self._add(info, info.weights.grad)

    def _add(self, info: ParamInfo, term: torch.Tensor | None) -> None:
        member = self._members[info]
        info.weights.grad, member.is_arriving = member.placeholder, False
        if term is None:
            return
        require_layout(info.name, term, sparse=False)
        assert self._listed is not None
        target = self._listed.target(member.index)
        if term.stride() != target.stride() or term.is_neg() or is_lazy_zeros(term):
            term = torch.empty_like(target).copy_(term.detach())
        member.accumulator.add(member.index, from_torch(term))
        member.has_terms = True

    def _end_pass(self) -> None:
        self._ending = None
        for accumulator in self._all:
            accumulator.end_pass()

    def finish(self) -> None:
        """Completes the averages, for a step or for `averages`. Collective."""
        self._take_changes()
        for accumulator in self._all:
            accumulator.finish()

    def has_had_a_pass(self) -> bool:
        """Whether a backward pass of this rank's has added to any sum."""
        return any(member.is_from_backward for member in self._members.values())

    def _sum(self, member: _Member) -> torch.Tensor | None:
        assert self._listed is not None
        found = self._listed.parameters.gradient(member.index)
        return None if found is None else to_torch(found)

    def averages(self) -> Sequence[torch.Tensor]:
        """After `finish`, the ranks' single copy of each gradient that there is."""
        return [each for each in map(self._sum, self._members.values()) if each is not None]
