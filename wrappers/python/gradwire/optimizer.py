"""Updating parameters from their gradients."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict, cast

from . import abi, native
from ._convert import Choices, assign, filled, options, output, text
from ._interrupts import interruptibly
from .errors import ArgumentError
from .group import Group
from .handle import Handle, require
from .parameters import Key, Keys, Parameters
from .request import Request, start
from .tensor import Array, Tensor, as_tensor, stream_code

if TYPE_CHECKING:
    from typing_extensions import Unpack

Rule: TypeAlias = abi.Rule
FiniteCheck = Literal["auto", "always", "never"]
_RULES = Choices[Rule]("rule", Rule)
_CHECKS = Choices[FiniteCheck]("finite_check", FiniteCheck, "GW_CHECK_")

# Ctrl-C lets a step that is under way finish, so that the weights can still be saved.
_STEP_GRACE_SECONDS = 1


class Hyperparameters(TypedDict, total=False):
    """Those left out keep torch.optim's defaults. Setting one that the rule lacks is refused."""

    learning_rate: float
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    momentum: float
    dampening: float
    learning_rate_decay: float
    initial_accumulator: float
    nesterov: bool
    amsgrad: bool
    maximize: bool
    state_bits: int
    ns_steps: int
    ns_a: float
    ns_b: float
    ns_c: float
    match_rms_adamw: bool
    matrix_dimensions: int
    transposed: bool


_FLAGS = "nesterov", "amsgrad", "maximize", "match_rms_adamw", "transposed"


@dataclass(frozen=True)
class StepReport:
    """What the last step did."""

    skipped: bool
    non_finite: str | None  #: the first parameter of this list with such a gradient
    gradient_norm: float | None  #: unscaled and before clipping, if it was computed
    loss_scale: float  #: what to multiply the next loss by
    steps_since_growth: int
    skips_in_a_row: int


def _assign(rule: abi.gw_rule_options, values: Hyperparameters) -> abi.gw_rule_options:
    if unknown := values.keys() - Hyperparameters.__optional_keys__:
        known = ", ".join(Hyperparameters.__annotations__)
        raise ArgumentError(f"there is no hyperparameter {min(unknown)!r}, only {known}")
    return assign(rule, values)


class Optimizer(Handle):
    """Steps the groups given to `add_group`. Several may share a list; all ranks pass the same.

    The options are those of gw_optimizer_options, and None is the library's default.
    """

    parameters: Parameters

    def __init__(
        self,
        parameters: Parameters,
        *,
        max_gradient_norm: float | None = None,
        loss_scale: float | None = None,
        dynamic_loss_scale: bool = False,
        growth_factor: float | None = None,
        backoff_factor: float | None = None,
        growth_interval: int | None = None,
        finite_check: FiniteCheck = "auto",
        max_skips: int | None = None,
        shard: bool = False,
        offload: bool = False,
        stages: Group | None = None,
        min_loss_scale: float | None = None,
    ) -> None:
        self.parameters = require(parameters, Parameters, "parameters")
        self._groups = [parameters.group]
        if stages is not None:
            self._groups.append(require(stages, Group, "stages")._twin())
        self._shard = shard
        how = options(
            abi.gw_optimizer_options,
            max_gradient_norm=max_gradient_norm,
            loss_scale=loss_scale,
            dynamic_loss_scale=dynamic_loss_scale,
            growth_factor=growth_factor,
            backoff_factor=backoff_factor,
            growth_interval=growth_interval,
            finite_check=_CHECKS.code(finite_check),
            max_skips=max_skips,
            shard=shard,
            offload=offload,
            stages=None if stages is None else stages.handle,
            min_loss_scale=min_loss_scale,
        )
        self._create(native.gw_optimizer_create, parameters.handle, how)

    def add_group(self, rule: Rule, keys: Keys = None, **values: Unpack[Hyperparameters]) -> int:
        """Adds some or all parameters, and returns the group's number. Collective if sharded."""
        how = _assign(options(abi.gw_rule_options, _RULES.code(rule)), values)
        indices = self.parameters.indices(keys)
        add, arguments = native.gw_optimizer_add_group, (how, len(indices), indices)
        groups = self._groups if self._shard else ()
        return interruptibly(groups, lambda: output(ctypes.c_int32, add, self.handle, *arguments))

    def _rule(self, group: int) -> abi.gw_rule_options:
        return filled(abi.gw_rule_options, native.gw_optimizer_get_rule, self.handle, group)

    def rule(self, group: int = 0) -> Rule:
        return _RULES.names[self._rule(group).rule]

    def hyperparameters(self, group: int = 0) -> Hyperparameters:
        rule = self._rule(group)
        values = {name: getattr(rule, name) for name in Hyperparameters.__annotations__}
        return cast(Hyperparameters, values | {name: bool(values[name]) for name in _FLAGS})

    def set_hyperparameters(self, group: int = 0, **values: Unpack[Hyperparameters]) -> None:
        """Changes some of a group's, as a learning-rate schedule does."""
        native.gw_optimizer_set_rule(self.handle, group, _assign(self._rule(group), values))

    def step(self, *, wait: bool = True, stream: int | None = None) -> Request:
        """Unscales, checks, clips and updates. All ranks apply it or all skip it. Collective.

        On the host the work is done within the call, even if `wait` is false.
        """
        return interruptibly(
            self._groups,
            lambda: start((), wait, native.gw_optimizer_step, self.handle, stream_code(stream)),
            _STEP_GRACE_SECONDS,
        )

    @property
    def report(self) -> StepReport:
        """The last step, once a GPU has finished it; before the first, the loss scale."""
        report = filled(abi.gw_step_report, native.gw_optimizer_report, self.handle)
        unknown = math.isnan(report.gradient_norm)
        return StepReport(  # not by `record`, which would slow every small step
            bool(report.skipped),
            None if report.non_finite < 0 else self.parameters.name(report.non_finite),
            None if unknown and not report.skipped else report.gradient_norm,
            report.loss_scale,
            report.steps_since_growth,
            report.skips_in_a_row,
        )

    def loss_scale(self) -> Tensor:
        """A read-only float32 scalar beside the weights. On a GPU it spares `report`'s wait."""
        return Tensor._from(native.gw_optimizer_loss_scale, self.handle)

    def set_loss_scale(
        self, loss_scale: float, steps_since_growth: int = 0, skips_in_a_row: int = 0
    ) -> None:
        """Restores the loss scale and its counters."""
        native.gw_optimizer_set_loss_scale(
            self.handle, loss_scale, steps_since_growth, skips_in_a_row
        )

    def state(self, key: Key, name: str) -> Tensor:
        """A writable view of state, by torch's name for it, or "master". If sharded, a slice."""
        index = self.parameters.index(key)
        return Tensor._from(native.gw_optimizer_state, self.handle, index, text(name, "name"))

    def get_state(self, key: Key, name: str) -> Tensor:
        """A copy on the host of what `state` views, or would view if it had 32 bits."""
        index = self.parameters.index(key)
        return Tensor._from(native.gw_optimizer_get_state, self.handle, index, text(name, "name"))

    def set_state(self, key: Key, name: str, values: Array) -> None:
        """Takes values on the host, with the type, shape and strides that `get_state` gives."""
        index, given = self.parameters.index(key), as_tensor(values)
        native.gw_optimizer_set_state(self.handle, index, text(name, "name"), given.handle)

    def state_bits(self, key: Key) -> int:
        """8, 32 or 64. With 8, `state` has only "packed"."""
        index = self.parameters.index(key)
        return output(ctypes.c_int32, native.gw_optimizer_state_bits, self.handle, index)

    def slice(self, key: Key) -> range:
        """Which of a parameter's elements, in storage order, this rank keeps state for."""
        begin, end = ctypes.c_int64(), ctypes.c_int64()
        native.gw_optimizer_slice(self.handle, self.parameters.index(key), begin, end)
        return range(begin.value, end.value)

    def steps(self, key: Key) -> int:
        """How many steps have updated a parameter."""
        index = self.parameters.index(key)
        return output(ctypes.c_int64, native.gw_optimizer_get_steps, self.handle, index)

    def set_steps(self, key: Key, steps: int) -> None:
        native.gw_optimizer_set_steps(self.handle, self.parameters.index(key), steps)
