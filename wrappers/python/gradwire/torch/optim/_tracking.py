"""Keeps an optimizer's engine in line with its parameter groups and their models."""

from __future__ import annotations

import gc
import operator
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from ...errors import StateError, UnsupportedError
from .._replica.param_info import ParamInfo, info_of
from .._replica.parameter_list import Entry, ParameterList
from .._replica.replica import Replica
from .._replica.step_check import StepCheck, checks_for
from . import _shared_weights
from ._engine import Engine, Member, lone_context
from ._members import (
    main_replica_of,
    members_of,
    named_weights,
    replicas_of,
    require_matrices,
    weights_in,
)
from ._rules import GroupRule
from ._state import StatefulOptimizer

if TYPE_CHECKING:
    from ._optimizer import Optimizer

_optimizers: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()


def live_optimizers() -> list[Optimizer]:
    """Gradwire's, in the order in which they were made."""
    return list(_optimizers)


def optimizers_of(replica: Replica) -> list[Optimizer]:
    """Those that step any of its shared parameters."""
    everyone = live_optimizers()
    return [each for each in everyone if any(not info.local for info in each._infos_in(replica))]


def _abandoned(listed: ParameterList, entries: Sequence[Entry]) -> set[int]:
    """If `entries` add outside parameters to a list: the ids of those whose optimizers are gone."""
    outside = {id(each.weights) for each in listed.entries if each.outside}
    if not outside or all(id(each.weights) in listed.index for each in entries if each.outside):
        return set()
    gc.collect()  # so that all ranks find the same ones alive
    groups = (group for each in live_optimizers() for group in getattr(each, "param_groups", ()))
    return outside - set(map(id, weights_in(groups)))


class TrackingOptimizer(StatefulOptimizer):
    """Users may change groups, models and tensors at any time, so each step calls `_prepare`."""

    def _start(self, *, shard: bool) -> None:
        super()._start(shard=shard)
        self._is_made = self._is_stepping = False
        self._owner: Replica | None = None  #: of a sharded optimizer's parameters
        self._taken: str | None = None  #: a parameter that a newer optimizer has sharded
        self._built_for: list[list[torch.Tensor]] = []
        self._changes = -1
        self._check: StepCheck | None = None  #: of the main replica
        self._checks: list[StepCheck] = []  #: that one, then those of any other replicas
        self._sliced: list[ParamInfo] = []  #: those with sharded gradients in the reducer
        self._accumulated: list[torch.Tensor] = []  #: weights with fully sharded ones
        self._unshared: list[torch.Tensor] = []  #: weights that have yet to move to shared memory
        _optimizers[self] = None

    def _accept_groups(self, numbers: Sequence[int]) -> None:
        """Checks new groups, and claims their gradients if sharded. The rest waits for a step."""
        self._validate([self._rule_of(number) for number in numbers])
        named = [each for n in numbers for each in named_weights(self.param_groups[n], n)]
        for number in (each for each in numbers if self._rule_of(each).rule == "muon"):
            require_matrices(named_weights(self.param_groups[number], number))
        if not self._is_made and not self._shard:
            replicas = Replica.holding([weights for _, weights in named])
            self._shard = any(each.shards_gradients for each in replicas)
        if not self._shard:
            return
        if not all(info_of(weights) for _, weights in named):
            for replica in Replica.holding([weights for _, weights in named]):
                replica.refresh()
        self._owner = self._owner or next(iter(replicas_of(self.param_groups)), None)
        self._claim([self._require_info(*each) for each in named])

    def _require_info(self, name: str, weights: torch.Tensor) -> ParamInfo:
        if (info := info_of(weights)) is None or info.owner() is not self._owner:
            if self._owner is not None and self._owner.shards_gradients:
                raise UnsupportedError(
                    f'an optimizer of a fully sharded model cannot step "{name}", which is not in '
                    "that model: wrap them together, or give it another optimizer"
                )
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
        owner = self._owner
        private = [each for each in self._unshared if not owner.is_sharded(each)]
        is_alone = owner.group.size == 1
        self._unshared = [] if is_alone else _shared_weights.share(owner.context, private)

    def _give_up_to_newer(self, name: str) -> None:
        """A newer optimizer has claimed one of its parameters."""
        self._taken = name
        self._drop_engine()

    def _infos_in(self, replica: Replica) -> list[ParamInfo]:
        """Its parameters that belong to `replica`."""
        weights = weights_in(self.param_groups)
        found = (replica.infos.get(id(each)) for each in weights if each.is_floating_point())
        return [] if self._taken else [info for info in found if info is not None]

    def _groups_changed(self) -> bool:
        now = [group["params"] for group in self.param_groups]
        return list(map(len, now)) != list(map(len, self._built_for)) or not all(
            all(map(operator.is_, *pair)) for pair in zip(now, self._built_for, strict=True)
        )

    def _prepare(self, rules: Sequence[GroupRule] | None = None, *, to_step: bool = True) -> Engine:
        """Brings the engine up to date with all that the user may have changed. Collective."""
        if self._taken is not None:
            raise StateError(f'a newer optimizer has taken parameter "{self._taken}" over')
        rules = self._rules() if rules is None else rules
        if self._state_was_edited():
            self._drop_engine()
        self._take_copies_back(forget=to_step)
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
        for replica in Replica.holding(weights_in(self.param_groups)):
            replica.refresh()
        if self._owner is not None and self._owner.lost is not None:  # it was wrapped again
            self._owner = next(iter(replicas_of(self.param_groups)), self._owner)
        main = self._owner or main_replica_of(self.param_groups)
        old, before = self._engine, self._engine.members if self._engine else []
        clips = self._options["max_gradient_norm"] is not None
        members = members_of(self.param_groups, main, self._tables, clips=clips)
        self._tables = {id(each.entry.weights) for each in members if each.entry.sparse}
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
        self._checks = [*filter(None, [self._check]), *checks_for(filter(None, in_others))]
        self._sliced = [i for i in own if i.sharded and i.trains and not i.accumulated]
        self._accumulated = [info.weights for info in own if info.accumulated]
        self._built_for = [list(group["params"]) for group in self.param_groups]
        self._changes = Replica.changes
        return engine

    def _claim_exactly(self, members: Sequence[Member], own: Sequence[ParamInfo]) -> None:
        """Claims just these. One that has left the model may stay, but no outside one is added."""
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
            if (replica := info.owner()) is not None and replica.shards_gradients:
                raise StateError(
                    f'parameter "{info.name}" is fully sharded: make its optimizer after '
                    "gwt.FullyShardedDataParallel, with that model's parameters only"
                )
            if info.sharded is not None and (replica := info.owner()) is not None:
                replica.release_dead_claims(collect=True)
            if info.sharded is not None:
                raise StateError(
                    f'parameter "{info.name}" belongs to an optimizer with shard=True, so no rank '
                    "has its whole gradient: delete that optimizer first"
                )

    def _list_for(self, main: Replica | None, members: Sequence[Member]) -> ParameterList:
        """The main replica's parameter list, or else one of this process alone."""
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
