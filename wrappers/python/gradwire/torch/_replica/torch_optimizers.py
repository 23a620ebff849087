"""Checks the steps of optimizers that are not Gradwire's, through torch's global hooks."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..._call_names import named_call
from ...errors import UnsupportedError
from .._compat import not_compiled
from .binding import Outdated
from .param_info import ParamInfo, info_of, infos
from .replica import Replica
from .step_check import StepCheck, WeightsDifferError, checks_for

#: These only choose between implementations, so ranks may differ in them.
_HINTS = {"foreach", "fused", "capturable"}


def settings_of(optimizer: Optimizer, group: Mapping[str, Any]) -> dict[str, object]:
    """A group's hyperparameters, but for those on a GPU, which would have to be waited for."""

    def plain(value: object) -> object:
        if isinstance(value, tuple | list):
            return list(map(plain, value))
        if isinstance(value, torch.Tensor):
            return float(value) if value.is_cpu and value.numel() == 1 else None
        with contextlib.suppress(TypeError, ValueError):
            return value if isinstance(value, str) else float(value)  # type: ignore[arg-type]
        return None

    keys = sorted((optimizer.defaults.keys() | {"rule"}) & group.keys() - _HINTS)
    return {key: plain(group[key]) for key in keys}


class _Checks:
    """One optimizer's checks, which are remade when its parameters or their replicas change."""

    def __init__(self) -> None:
        self.checks: list[StepCheck] = []
        self._weights: list[torch.Tensor] = []
        self._changes = -1
        self._shared_groups: list[int] = []
        self.checks_again = False

    def _update(self, optimizer: Optimizer) -> None:
        groups = [group["params"] for group in optimizer.param_groups]
        weights = [each for group in groups for each in group]
        same = len(weights) == len(self._weights) and all(map(operator.is_, weights, self._weights))
        if same and self._changes == Replica.changes:
            return
        for changed in Replica.holding([each for each in weights if not info_of(each)]):
            changed.refresh()
        found = [[info for each in group if (info := info_of(each))] for group in groups]
        members = [info for group in found for info in group]
        if sharded := next((info for info in members if info.accumulated), None):
            raise UnsupportedError(
                f'parameter "{sharded.name}" is fully sharded, which {type(optimizer).__name__} '
                "cannot step: use one of gwt.optim's optimizers"
            )
        for replica in {info.owner() for info in members if info.sharded}:
            assert replica is not None
            replica.release_dead_claims(collect=True)
        self.checks, self._weights, self._changes = checks_for(members), weights, Replica.changes
        self._shared_groups = [n for n, each in enumerate(found) if any(not s.local for s in each)]

    def _settings(self, optimizer: Optimizer) -> dict[str, object]:
        return {
            f"{key} of group {number}": value
            for number in self._shared_groups
            for key, value in settings_of(optimizer, optimizer.param_groups[number]).items()
        }

    @not_compiled
    @named_call("optimizer.step()")
    def run(self, optimizer: Optimizer) -> None:
        self._update(optimizer)
        with contextlib.ExitStack() as stack:
            for check in self.checks:
                if check.replica.stages is not None:
                    stack.enter_context(check.replica.stages.abort_on_error())
                check.begin(optimizer)
            self._update(optimizer)
            for check in self.checks:
                try:
                    check.whole.bind_weights()
                except Outdated:
                    check.replica.scan()
            self._update(optimizer)
            for check in self.checks:
                check.bind_and_run(functools.partial(self._settings, optimizer))


_checks: weakref.WeakKeyDictionary[Optimizer, _Checks] = weakref.WeakKeyDictionary()


def stepped_in(replica: Replica) -> dict[int, tuple[Optimizer, set[ParamInfo]]]:
    """By key, each optimizer that has stepped shared parameters of a replica, with those."""
    return {
        check.key: (optimizer, check.members)
        for optimizer, own in _checks.items()
        for check in own.checks
        if check._replica() is replica
    }


def _is_inside_another_step() -> bool:
    """True for ZeroRedundancyOptimizer's inner optimizer, which differs from rank to rank."""
    frame, steps = inspect.currentframe(), 0
    while frame is not None:
        steps += frame.f_code is _STEP_WRAPPER
        frame = frame.f_back
    return steps > 1


_STEP_WRAPPER = Optimizer.profile_hook_step(print).__code__


@not_compiled
def _before_step(
    optimizer: Optimizer, arguments: tuple[Any, ...], named: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    if getattr(optimizer, "_checks_its_own_steps", False) or not infos or _is_inside_another_step():
        return None
    own = _checks.get(optimizer) or _checks.setdefault(optimizer, _Checks())
    is_positional = len(arguments) > 1 and _takes_a_closure_first(type(optimizer).step)
    closure = arguments[1] if is_positional else named.get("closure")
    if not callable(closure):
        own.run(optimizer)
        return None

    def checked(*given: Any, **given_by_name: Any) -> Any:
        loss = closure(*given, **given_by_name)
        try:
            own.run(optimizer)
        except WeightsDifferError:  # each rank may be trying a point of its own, as under SAM
            own.checks_again = True
        return loss

    if is_positional:
        return (optimizer, checked, *arguments[2:]), named
    return arguments, {**named, "closure": checked}


@functools.cache
def _takes_a_closure_first(step: Callable[..., Any]) -> bool:
    """A wrapper with `*args` is taken to pass them on to torch's."""
    first_two = list(inspect.signature(step).parameters.values())[:2]
    return any(each.name == "closure" or each.kind is each.VAR_POSITIONAL for each in first_two)


@not_compiled
def _after_step(optimizer: Optimizer, _arguments: object, _named: object) -> None:
    if not infos or (own := _checks.get(optimizer)) is None:
        return
    if own.checks_again:
        own.checks_again = False
        own.run(optimizer)
    if own._changes == Replica.changes:
        for check in own.checks:
            check.end()


@functools.cache
def install_hooks() -> None:
    """Called by the first wrapper. The hooks ignore optimizers with no wrapped parameters."""
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
