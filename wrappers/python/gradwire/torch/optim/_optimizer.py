"""The step of all of Gradwire's torch optimizers. Subclasses name a rule and its arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch.optim.optimizer import ParamsT

from ..._call_names import named_call
from ...errors import ArgumentError, Error, StateError, UnsupportedError
from ...optimizer import Rule
from .._agreement import broadcast_value
from .._compat import not_compiled
from .._replica.binding import Outdated
from .._replica.param_info import ParamInfo
from .._replica.replica import Replica
from .._tensors import to_torch
from . import _shared_weights
from ._engine import Engine
from ._members import replicas_of, weights_in
from ._rules import HINTS, defaults_of, refuse_foreign_keys, register, takes_state_bits
from ._tracking import TrackingOptimizer, optimizers_of

_FIRST_DYNAMIC_SCALE = 65536.0


@dataclass(frozen=True)
class Report:
    """What the last step did."""

    skipped: bool  #: whether it changed nothing
    grad_norm: float | None  #: unscaled and before clipping, if the step computed it
    loss_scale: float  #: what `scale` multiplies the next loss by
    non_finite: str | None  #: the first parameter whose gradient was not finite


class Optimizer(TrackingOptimizer):
    """The base of the optimizers. Beside torch's arguments, each takes these.

    `foreach` and `fused` change nothing. `capturable` and `differentiable` are refused.

    Args:
        max_grad_norm: Clips all its gradients together to this L2 norm, inside the step.
        loss_scale: A number or "dynamic". Call `backward()` on `scale(loss)`.
        min_loss_scale: A dynamic scale falls no further than this; by default 1.
        max_skips: This many skipped steps in a row raise `DivergedError`; 0 means never.
        shard: Each rank keeps state for its slice only, and `.grad` is a placeholder. It is implied
            for a fully sharded model.
        offload: The parameters are on a GPU, but their state stays on the host, which updates them.
        state_bits: 8 keeps the state of Adam, SGD and Lion in a quarter of the memory. A parameter
            group may have its own. `state` and `state_dict()` then hold float32 copies on the host.
            Those are valid until the next step, which takes in any edit of them.
    """

    _checks_its_own_steps: ClassVar[bool] = True

    def __init_subclass__(
        cls, rule: Rule | None = None, state: tuple[str, ...] = (), **fixed: Any
    ) -> None:
        if rule is None:  # a user's subclass
            return super().__init_subclass__(**fixed)
        register(cls, rule, state, fixed)

    def _defaults_in(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Those of a constructor's arguments that belong in each parameter group."""
        keys = *defaults_of(self._RULE), *HINTS
        return {key: arguments[key] for key in keys if key in arguments}

    def __init__(
        self,
        params: ParamsT,
        defaults: dict[str, Any],
        *,
        max_grad_norm: float | None = None,
        loss_scale: float | Literal["dynamic"] | None = None,
        max_skips: int | None = None,
        shard: bool = False,
        offload: bool = False,
        min_loss_scale: float | None = None,
        state_bits: int = 32,
    ) -> None:
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ArgumentError(f"max_grad_norm is {max_grad_norm}, but must be positive, or None")
        dynamic = loss_scale == "dynamic"
        if isinstance(loss_scale, str) and not dynamic:
            raise ArgumentError(f'loss_scale is {loss_scale!r}, but must be a number or "dynamic"')
        self._options = {
            "max_gradient_norm": max_grad_norm,
            "loss_scale": _FIRST_DYNAMIC_SCALE if dynamic else loss_scale,
            "dynamic_loss_scale": dynamic,
            "min_loss_scale": min_loss_scale,
            "max_skips": max_skips,
            "offload": offload,
        }
        self._start(shard=shard)
        super().__init__(
            params, defaults | ({} if state_bits == 32 else {"state_bits": state_bits})
        )
        names = [group.get("rule", self._RULE) for group in self.param_groups]
        if state_bits != 32 and not any(map(takes_state_bits, names)):
            raise ArgumentError(f"state_bits is {state_bits}, but {names[0]} has only 32")
        if offload and not any(each.is_cuda for each in weights_in(self.param_groups)):
            raise UnsupportedError("offload=True is for parameters on a GPU, but none is on one")
        self._accept_groups(range(len(self.param_groups)))
        self._is_made = True

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """As in torch. The key "rule" gives the group another optimizer's rule and defaults."""
        if isinstance(param_group, dict):
            name = param_group.get("rule", self._RULE)
            inherited = (
                self.defaults.keys()
                if name != self._RULE
                else self.defaults.keys() & {"state_bits"}
            )
            refuse_foreign_keys({k: v for k, v in param_group.items() if k not in inherited}, name)
            if name != self._RULE:
                for key, value in defaults_of(name).items():
                    param_group.setdefault(key, value)
        super().add_param_group(param_group)
        if self._is_made:
            try:
                self._accept_groups([len(self.param_groups) - 1])
            except BaseException:
                self.param_groups.pop()
                raise

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Unscales, checks, clips and updates, or skips: `report` tells which."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step()
        return loss

    @not_compiled
    @named_call("optimizer.step()")
    def _step(self) -> None:
        self._is_stepping = True
        try:
            if self._owner is not None and (self._engine is None or self._groups_changed()):
                # Making the engine is collective, and other ranks may still be sending gradients.
                self._owner.capture.accumulators.finish()
            self._prepare()
            if (stages := self._check.replica.stages if self._check else None) is None:
                ready = self._check_step()
            else:
                with stages.abort_on_error():
                    ready = self._check_step()
            self._apply(*ready, counted=True)
            for check in self._checks:
                check.end()
        finally:
            self._is_stepping = False

    def _check_step(self) -> tuple[Engine, dict[ParamInfo, torch.Tensor]]:
        """Binds the engine, and raises on every rank unless the replicas will stay equal."""
        for check in self._checks:
            check.begin(self)
        if self._changes != Replica.changes:
            self._prepare()
        for check in self._checks:
            if check is not self._check:
                check.bind_and_run()
        if self._owner is not None and self._accumulated:
            self._owner.capture.accumulators.finish()
        failure, sums = None, {}
        try:
            if self._owner is not None and self._owner.sharded is not None:
                self._owner.sharded.settle()
            sums = self._bind()
            self._require_scaled(sums)
        except Error as error:
            if self._check is None:
                raise
            failure = error
        assert self._engine is not None
        if self._check is not None and (outcome := self._check.run(failure)).some_joined:
            replica = self._check.replica  # whose joined ranks must learn which optimizer steps
            number = optimizers_of(replica).index(self)
            broadcast_value(replica.group, (number, self._engine.rules), outcome.last_active)
        return self._engine, sums

    def _bind(self, *, gradients: bool = True) -> dict[ParamInfo, torch.Tensor]:
        """Gives the library this step's addresses. Returns this rank's sharded gradients."""
        try:
            return self._bind_as_built(gradients=gradients)
        except Outdated:
            for replica in replicas_of(self.param_groups):
                replica.scan()
            self._changes = -1
            self._prepare()
            return self._bind_as_built(gradients=gradients)

    def _bind_as_built(self, *, gradients: bool) -> dict[ParamInfo, torch.Tensor]:
        engine = self._engine
        assert engine is not None
        if engine.whole.weights:
            engine.whole.bind_weights()
            if gradients:
                engine.whole.bind_gradients()
        if self._owner is None:
            return {}
        if engine.sliced.bind_weights():
            self._unshared = list(engine.sliced.weights)
        if not gradients:
            return {}
        _shared_weights.forget_snapshots()
        if self._unshared:
            self._share_weights()
            engine.sliced.bind_weights()
        return self._owner.capture.sharded_sums(self._sliced)

    def _require_scaled(self, sums: dict[ParamInfo, torch.Tensor]) -> None:
        """A pipeline checks this itself, since only its last stage has a loss."""
        assert self._engine is not None
        if not self._options["dynamic_loss_scale"] or self._scale_was_read:
            return
        if self._check and self._check.replica.stages:
            return
        has_gradients = bool(sums or self._engine.whole.with_gradients)
        if self._owner is not None and self._accumulated:
            has_gradients |= self._owner.capture.accumulators.has_had_a_pass()
        if has_gradients:
            raise StateError(
                'loss_scale is "dynamic", but no loss has been multiplied by it: call '
                "optimizer.scale(loss).backward()"
            )

    def _apply(self, engine: Engine, sums: dict[ParamInfo, torch.Tensor], *, counted: bool) -> None:
        """Reduces any sharded gradients, and has the library update the weights."""
        changing = engine.whole.with_gradients + self._accumulated
        if self._owner is not None and self._sliced:
            used = self._owner.capture.scatter(sums, counted=counted)
            changing = changing + [info.weights for info in self._sliced if used[info.index]]
            if engine.whole.weights:  # the reducer has just replaced the list's gradients
                engine.whole.bind_gradients()
        self._exported = None
        if not engine.listed.entries and self._check is None:
            return
        scale = self._report.loss_scale
        engine.step()
        changed = engine.steps_on_gpu or not self._last_report().skipped
        self._scale_was_read &= self._report.loss_scale <= scale
        engine.whole.finish(changed=changed)
        engine.sliced.finish(changed=changed)
        if changed:
            torch.autograd.graph.increment_version(changing)

    def scale(self, loss: torch.Tensor) -> torch.Tensor:
        """The loss to call backward() on. The step divides the scale out of the gradients."""
        self._scale_was_read = True
        if self._engine is not None and self._engine.steps_on_gpu:
            # A copy, since autograd keeps the factor and the next step overwrites the original.
            return loss * to_torch(self._engine.optimizer.loss_scale()).to(loss.device, copy=True)
        factor = self._report.loss_scale
        return loss if factor == 1 else loss * factor

    @property
    def report(self) -> Report:
        """On a GPU, this waits for the step."""
        self._scale_was_read = True
        found = self._last_report()
        return Report(found.skipped, found.gradient_norm, found.loss_scale, found.non_finite)
