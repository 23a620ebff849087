"""What all of Gradwire's torch optimizers do. Subclasses only name a rule and its arguments."""

from __future__ import annotations

import contextlib
import gc
import itertools
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch.optim.optimizer import ParamsT

from ...errors import ArgumentError, Error, StateError, UnsupportedError
from .._agreement import broadcast_value
from .._compat import not_compiled
from .._replica.binding import Binding, Outdated
from .._replica.param_info import ParamInfo, info_of
from .._replica.parameter_list import Entry, ParameterList
from .._replica.replica import Replica
from .._replica.step_check import StepCheck
from .._replica.torch_optimizers import checks_for, run_check
from .._tensors import broadcast_tensors, to_torch
from ..backend._groups import lone_context
from . import _shared_weights
from ._engine import Engine, Member
from ._members import main_replica_of, members_of, named_weights, replicas_of
from ._rules import GroupRule, defaults_of, refuse_foreign_keys
from ._state import StatefulOptimizer

_FIRST_DYNAMIC_SCALE = 65536.0
_optimizers: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def live_optimizers() -> list[Optimizer]:
    """Gradwire's, in the order in which they were made."""
    return list(_optimizers.values())


def optimizers_of(replica: Replica) -> list[Optimizer]:
    """Those that step any of its shared parameters."""
    everyone = live_optimizers()
    return [each for each in everyone if any(not info.local for info in each._infos_in(replica))]


@dataclass(frozen=True)
class Report:
    """What the last step did."""

    skipped: bool
    grad_norm: float | None  #: unscaled and before clipping, if the step computed it
    loss_scale: float  #: what `scale` multiplies the next loss by
    non_finite: str | None  #: the first parameter whose gradient was not finite


def _abandoned(listed: ParameterList, entries: Sequence[Entry]) -> set[int]:
    """When a list gains outside parameters: the ids of those in it whose optimizers are gone."""
    outside = {id(each.weights) for each in listed.entries if each.outside}
    if not outside or all(id(each.weights) in listed.index for each in entries if each.outside):
        return set()
    gc.collect()  # so that all ranks find the same ones alive
    groups = (group for each in live_optimizers() for group in getattr(each, "param_groups", ()))
    return outside - {id(weights) for group in groups for weights in group["params"]}


class Optimizer(StatefulOptimizer):
    """Beside torch's arguments, each optimizer takes these.

    max_grad_norm: clips all its gradients together to this L2 norm.
    loss_scale: a number or "dynamic". Call backward() on `scale(loss)`.
    min_loss_scale: a dynamic scale falls no further than this; by default 1.
    max_skips: this many skipped steps in a row are an error; 0 means never.
    shard: each rank keeps state for its slice only. `.grad` is then a placeholder.
    offload: the parameters are on a GPU, but their state stays on the host, which updates them.
    """

    _checks_its_own_steps: ClassVar[bool] = True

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
        super().__init__(params, defaults)
        if offload and not any(w.is_cuda for group in self.param_groups for w in group["params"]):
            raise UnsupportedError("offload=True is for parameters on a GPU, but none is on one")
        self._accept_groups(range(len(self.param_groups)))
        self._is_made = True

    def _start(self, *, shard: bool) -> None:
        super()._start(shard=shard)
        self._is_made = self._is_stepping = False
        self._owner: Replica | None = None  #: of a sharded optimizer's parameters
        self._taken: str | None = None  #: a parameter that a newer optimizer has sharded
        self._built_for: list[list[torch.Tensor]] = []
        self._changes = -1
        self._check: StepCheck | None = None
        self._other_checks: list[tuple[StepCheck, Binding]] = []
        self._sliced: list[ParamInfo] = []
        self._unshared: list[torch.Tensor] = []
        _optimizers[next(_numbers)] = self

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """As in torch. The key "rule" gives the group another optimizer's rule and defaults."""
        if isinstance(param_group, dict):
            name = param_group.get("rule", self._RULE)
            inherited = self.defaults.keys() if name != self._RULE else ()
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

    def _accept_groups(self, numbers: Sequence[int]) -> None:
        """Checks new groups. Unless sharded that involves no other rank, so the rest waits."""
        self._validate([self._rule_of(number) for number in numbers])
        named = [each for n in numbers for each in named_weights(self.param_groups[n], n)]
        if not self._shard:
            return
        if not all(info_of(weights) for _, weights in named):
            for replica in Replica.holding([weights for _, weights in named]):
                replica.refresh()
        self._owner = self._owner or next(iter(replicas_of(self.param_groups)), None)
        self._claim([self._require_info(*each) for each in named])

    def _require_info(self, name: str, weights: torch.Tensor) -> ParamInfo:
        if (info := info_of(weights)) is None or info.owner() is not self._owner:
            raise UnsupportedError(
                "shard=True needs the parameters of one gwt.DistributedDataParallel or "
                f'gwt.Pipeline, made before the optimizer, but "{name}" is not among them'
            )
        return info

    def _claim(self, infos: Sequence[ParamInfo]) -> None:
        if self._owner is None:
            raise UnsupportedError("shard=True needs a floating-point parameter")
        self._owner.claim(self, infos)
        self._unshared += [info.weights for info in infos if not info.local]
        self._share_weights()

    def _share_weights(self) -> None:
        assert self._owner is not None
        is_alone = self._owner.group.size == 1
        self._unshared = (
            [] if is_alone else _shared_weights.share(self._owner.context, self._unshared)
        )

    def _give_up_to_newer(self, name: str) -> None:
        """A newer optimizer has claimed one of its parameters."""
        self._taken = name
        self._drop_engine()

    def _infos_in(self, replica: Replica) -> list[ParamInfo]:
        weights = (each for group in self.param_groups for each in group["params"])
        found = (replica.infos.get(id(each)) for each in weights if each.is_floating_point())
        return [] if self._taken else [info for info in found if info is not None]

    def _groups_changed(self) -> bool:
        now = [group["params"] for group in self.param_groups]
        return list(map(len, now)) != list(map(len, self._built_for)) or not all(
            all(map(operator.is_, *pair)) for pair in zip(now, self._built_for, strict=True)
        )

    def _prepare(self, rules: Sequence[GroupRule] | None = None) -> Engine:
        """Brings the engine up to date with all that the user may have changed. Collective."""
        if self._taken is not None:
            raise StateError(f'a newer optimizer has taken parameter "{self._taken}" over')
        rules = self._rules() if rules is None else rules
        if self._state_was_edited():
            self._drop_engine()
        engine = self._engine
        if (
            engine is None
            or self._changes != Replica.changes
            or self._groups_changed()
            or not engine.can_take(rules)
        ):
            engine = self._build(rules)
        engine.set_rules(rules)
        return engine

    def _build(self, rules: Sequence[GroupRule]) -> Engine:
        """Makes the engine match the groups and tensors as they are now, and keeps the state."""
        for replica in Replica.holding([w for group in self.param_groups for w in group["params"]]):
            replica.refresh()
        if self._owner is not None and self._owner.lost is not None:  # it was wrapped again
            self._owner = next(iter(replicas_of(self.param_groups)), self._owner)
        main = self._owner or main_replica_of(self.param_groups)
        old, before = self._engine, self._engine.members if self._engine else []
        clips = self._options["max_gradient_norm"] is not None
        members = members_of(self.param_groups, main, before, clips=clips)
        own = [info for m in members if not m.entry.outside and (info := info_of(m.entry.weights))]
        if self._shard:
            self._claim_exactly(members, own)
        else:
            self._require_unclaimed(members)
        listed = self._list_for(main, members)
        is_prefix = len(before) <= len(members) and all(
            new.entry.weights is kept.entry.weights and new.group == kept.group
            for new, kept in zip(members, before, strict=False)
        )
        if (
            old is not None
            and old.listed is listed
            and old.can_take(rules)
            and is_prefix
            and all(each.group >= len(old.rules) for each in members[len(before) :])
        ):
            engine = old
            if len(rules) > len(old.rules):
                self._extend(engine, members, rules)
        else:
            stages = main.stages.model if main and main.stages else None
            engine = Engine(listed, shard=self._shard, stages=stages, **self._options)
            self._replace_engine(engine, members, rules)
        sliced = engine.sliced if self._shard else None
        self._check = StepCheck(main, own, engine.whole, sliced, is_ours=True) if main else None
        in_others = (info_of(each.entry.weights) for each in members if each.entry.outside)
        self._other_checks = checks_for(list(filter(None, in_others)))
        self._sliced = [info for info in own if info.sharded and info.trains]
        self._built_for = [list(group["params"]) for group in self.param_groups]
        self._changes = Replica.changes
        return engine

    def _claim_exactly(self, members: Sequence[Member], own: Sequence[ParamInfo]) -> None:
        """A parameter that has left the model may stay, but no new one may come from outside."""
        assert self._owner is not None
        known = {id(weights) for group in self._built_for for weights in group}
        for (weights, name, *_, outside), _ in members:
            if outside and self._engine and (info_of(weights) or id(weights) not in known):
                self._require_info(name, weights)
        self._owner.release_claims_of(self, but=set(own))
        self._claim(
            [info for info in own if not (info.sharded and info.sharded.optimizer() is self)]
        )
        if self._engine is not None:
            self._engine.require_unconverted()

    def _require_unclaimed(self, members: Sequence[Member]) -> None:
        infos = filter(None, (info_of(member.entry.weights) for member in members))
        for info in infos:
            if info.sharded is not None and (replica := info.owner()) is not None:
                replica.release_dead_claims(collect=True)
            if info.sharded is not None:
                raise StateError(
                    f'parameter "{info.name}" belongs to an optimizer with shard=True, so no rank '
                    "has its whole gradient: delete that optimizer first"
                )

    def _list_for(self, main: Replica | None, members: Sequence[Member]) -> ParameterList:
        entries = [member.entry for member in members]
        if main is not None:
            main.update_list(entries, unwanted=_abandoned(main.listed, entries))
            return main.listed
        listed = self._engine.listed if self._engine and not self._check else None
        wanted = {id(entry.weights) for entry in entries}
        if not (listed and listed.index.keys() <= wanted and all(map(listed.fits, entries))):
            listed = ParameterList(lone_context().world)
        try:
            listed.extend(entries)
        except BaseException:
            self._drop_engine()
            raise
        return listed

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Unscales, checks, clips and updates, or skips: `report` tells which."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step()
        return loss

    @not_compiled
    def _step(self) -> None:
        self._is_stepping = True
        try:
            self._prepare()
            if (stages := self._check.replica.stages if self._check else None) is None:
                ready = self._check_step()
            else:
                with stages.abort_on_error():
                    ready = self._check_step()
            self._apply(*ready, counted=True)
            for check in (self._check, *(each for each, _ in self._other_checks)):
                if check is not None:
                    check.end()
        finally:
            self._is_stepping = False

    def _check_step(self) -> tuple[Engine, dict[ParamInfo, torch.Tensor]]:
        """Binds the engine, and raises on every rank unless the replicas will stay equal."""
        if self._check is not None:
            self._check.begin(self, is_ours=True)
        for check, _ in self._other_checks:
            check.begin(self, is_ours=False)
        if self._changes != Replica.changes:
            self._prepare()
        for check, binding in self._other_checks:
            run_check(check, binding)
        failure, sums = None, {}
        try:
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
        """Returns this rank's sums of the sharded gradients."""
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
        """A pipeline sees to this itself, since only its last stage has a loss."""
        assert self._engine is not None
        if self._scale_was_read or (self._check and self._check.replica.stages):
            return
        if self._options["dynamic_loss_scale"] and (sums or self._engine.whole.with_gradients):
            raise StateError(
                'loss_scale is "dynamic", but no loss has been multiplied by it: call '
                "optimizer.scale(loss).backward()"
            )

    def _apply(self, engine: Engine, sums: dict[ParamInfo, torch.Tensor], *, counted: bool) -> None:
        changing = engine.whole.with_gradients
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

    def _for_checkpoint(self) -> Engine:
        """Up to date, and pointed at the weights as they lie now. Collective."""
        self._prepare()
        self._bind(gradients=False)
        assert self._engine is not None
        return self._engine

    def _begin_load(self, saved: Mapping[str, Any], undo: contextlib.ExitStack) -> None:
        """Takes on `_saved_groups`, since those decide what state there is to load. Collective."""
        self._forget_arrays(self._prepare().members)
        undo.callback(self._put_back, dict(vars(self)), list(map(dict, self.param_groups)))
        for group, values in zip(self.param_groups, saved.get("groups", ()), strict=False):
            # The library refuses another rule, which is better than to become it.
            group.update(
                e for e in values.items() if e[0] not in ("rule", "decoupled_weight_decay")
            )
        self._had_momentum = set(saved.get("had_momentum", ()))
        self._prepare()

    def _put_back(self, attributes: dict[str, Any], groups: Sequence[dict[str, Any]]) -> None:
        vars(self).update(attributes, _changes=-1)
        for group, values in zip(self.param_groups, groups, strict=True):
            group.clear()
            group.update(values)

    def _end_load(self, users_state: Mapping[torch.Tensor, Mapping[str, Any]]) -> None:
        """The library has loaded hyperparameters too, which the groups overrule."""
        assert self._engine is not None
        self._engine.set_rules(self._rules(), always=True)
        self._last_report()
        self._scale_was_read = False
        for weights, entry in users_state.items():
            self._state[weights].update(entry)

    def _shadow_step(self, rules: Sequence[GroupRule], *, counted: bool) -> None:
        """Takes the others' step, for a rank that has run out of data."""
        engine = self._prepare(rules)
        for info in self._sliced:
            info.weights.grad = None
        for entry in engine.whole.entries:
            if entry.local or entry.outside:
                entry.weights.grad = None
        self._apply(engine, self._bind(), counted=counted)

    def _catch_up(self, replica: Replica, root: int) -> None:
        """Takes the state of a rank whose steps may have been of gradients that it had changed."""
        if self._shard:
            return
        engine, group = self._prepare(), replica.group
        is_main = self._check is not None and self._check.replica is replica
        shared = [
            member
            for member in engine.members
            if (
                (info := info_of(member.entry.weights))
                and info.owner() is replica
                and not info.local
            )
            or (is_main and info is None and not member.entry.local)
        ]
        indices = list(map(engine.index, shared))
        mine = list(map(engine.optimizer.steps, indices)), self._scaler()
        steps, scaler = broadcast_value(group, mine, root)
        self._set_scaler(scaler)
        for index, count in zip(indices, steps, strict=True):
            engine.optimizer.set_steps(index, count)
        stepped = [member for member, count in zip(shared, steps, strict=True) if count]
        arrays = [array for member in stepped for array in engine.arrays(member).values()]
        outside = [member.entry.weights for member in shared if not info_of(member.entry.weights)]
        broadcast_tensors(group, [*outside, *arrays], root)
        self._exported = None
