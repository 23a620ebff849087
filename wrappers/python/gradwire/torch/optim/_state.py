"""An optimizer's state: in the library while it steps, and in torch's form for everyone else."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch

from ...errors import UnsupportedError
from ...optimizer import Optimizer as LibraryOptimizer
from ...optimizer import StepReport
from ...parameters import Parameters
from ._engine import Engine, Member, check_state, lone_context, shapes_of
from ._members import named_weights, weights_in
from ._rules import GroupRule, rule_of

State = defaultdict[torch.Tensor, Any]
Scaler = tuple[float, int, int]
#: The keys of a parameter's state that the engine has. Any other is the user's own.
_KEYS = {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer", "sum", "master"}
_NOT_SAVED = "params", "param_names", "state_bits"


def _fingerprint(state: State) -> list[tuple[int, str, int, int]]:
    """Changes if an entry is replaced or a count edited. An array may be edited in place."""
    return [
        (id(weights), key, id(value), int(value) if key == "step" else 0)
        for weights, entry in state.items()
        for key, value in entry.items()
    ]


class StatefulOptimizer(torch.optim.Optimizer):
    """The engine holds the state. With none, as before the first step, `_state` does."""

    _RULE: ClassVar[str]
    _options: dict[str, Any]

    def _start(self, *, shard: bool) -> None:
        self._shard = shard
        self._engine: Engine | None = None
        self._state: State = defaultdict(dict)
        #: The fingerprint of `_state` when it was filled from the engine; None once out of date.
        self._exported: list[tuple[int, str, int, int]] | None = None
        self._report = self._validate([]).report  #: as last read from the engine
        self._scale_was_read = False
        self._tables: set[int] = set()  #: the ids of the weights known to have sparse gradients
        self._had_momentum: set[int] = set()  #: SGD groups, which keep their buffers at 0

    def _rule_of(self, number: int) -> GroupRule:
        rule = rule_of(self.param_groups[number], self._RULE)
        if rule.rule == "sgd" and number in self._had_momentum:
            return rule._replace(state=("momentum_buffer",))
        return rule

    def _rules(self) -> list[GroupRule]:
        return list(map(self._rule_of, range(len(self.param_groups))))

    def _validate(self, rules: Sequence[GroupRule]) -> LibraryOptimizer:
        """Tries the values on an empty optimizer, so that bad ones are refused before a step."""
        trial = LibraryOptimizer(Parameters(group=lone_context().world), **self._options)
        for rule in rules:
            trial.add_group(rule.rule, [], **(rule.values | {"state_bits": rule.state_bits}))
        return trial

    def _last_report(self) -> StepReport:
        if self._engine is not None:
            self._report = self._engine.optimizer.report
        return self._report

    def _scaler(self) -> Scaler:
        found = self._last_report()
        return found.loss_scale, found.steps_since_growth, found.skips_in_a_row

    def _set_scaler(self, scaler: Scaler) -> None:
        if self._engine is not None:
            self._engine.optimizer.set_loss_scale(*scaler)
        scale, growth, skips = scaler
        self._report = dataclasses.replace(
            self._report, loss_scale=scale, steps_since_growth=growth, skips_in_a_row=skips
        )

    def _state_was_edited(self) -> bool:
        return self._exported is not None and self._exported != _fingerprint(self._state)

    def _drop_engine(self) -> None:
        """Unless it is sharded, its state is kept in `_state`."""
        self._last_report()
        if not self._shard:
            self._export()
        self._engine = self._exported = None

    def _export(self) -> None:
        if self._engine is not None and self._exported is None:
            for member in self._engine.members:
                if entry := self._engine.export(member):
                    self._state[member.entry.weights].update(entry)
            self._exported = _fingerprint(self._state)
            # Held so that the ids in the fingerprint are not used again.
            self._exported_values = [list(each.values()) for each in self._state.values()]

    def _take_copies_back(self, *, forget: bool) -> None:
        """8-bit state is exported as copies, which the user may have edited in place."""
        if (engine := self._engine) is None or self._exported is None:
            return
        packed = [member for member in engine.members if engine.is_packed(member)]
        for member in packed:
            entry = self._state.get(member.entry.weights, {})
            for key in entry.keys() & _KEYS - {"step"}:
                engine.put_back(member, key, entry[key])
        if packed and forget:
            self._forget_arrays(packed)

    def _extend(
        self, engine: Engine, members: Sequence[Member], rules: Sequence[GroupRule]
    ) -> None:
        """Adds the new groups, with the state that the user or the last engine has for them."""
        old, known = self._engine, len(engine.members)
        earlier = {id(m.entry.weights): m for m in old.members} if old and old is not engine else {}
        engine.extend(members, rules)
        for member in members[known:]:
            kept = earlier.get(id(member.entry.weights))
            if old and kept:
                if old.optimizer.steps(old.index(kept)):
                    engine.take_over(member, old, kept)
            elif (state := self._state.get(member.entry.weights)) and not state.keys().isdisjoint(
                _KEYS
            ):
                engine.absorb(member, state)
        self._forget_arrays(members)
        self._had_momentum = {n for n, rule in enumerate(rules) if "momentum_buffer" in rule.state}

    def _forget_arrays(self, members: Sequence[Member]) -> None:
        """The engine has these members' state, so `_state` keeps only the user's own entries."""
        for member in members if self._state else ():
            for key in _KEYS:
                self._state.get(member.entry.weights, {}).pop(key, None)
        self._exported, self._exported_values = None, []

    def _saved_groups(self, keys: Mapping[int, str]) -> dict[str, Any]:
        """What a checkpoint needs beside the library's state. `keys` are by the weights' ids."""
        groups = [
            {key: value for key, value in group.items() if key not in _NOT_SAVED}
            for group in self.param_groups
        ]
        users_state = {
            keys[id(weights)]: {k: v for k, v in entry.items() if k not in _KEYS}
            for weights, entry in self._state.items()
            if id(weights) in keys and entry.keys() - _KEYS
        }
        return {
            "groups": groups,
            "had_momentum": sorted(self._had_momentum),
            "users_state": users_state,
            "tables": [key for weights, key in keys.items() if weights in self._tables],
        }

    def _replace_engine(
        self, engine: Engine, members: Sequence[Member], rules: Sequence[GroupRule]
    ) -> None:
        if not self._shard:
            self._drop_engine()  # so that parameters which leave keep their state, as in torch
        self._extend(engine, members, rules)
        engine.optimizer.set_loss_scale(*self._scaler())
        self._engine = engine

    @property
    def state(self) -> State:
        """Torch's layout, filled in on demand so that a step does no work for each parameter."""
        if self._shard:
            raise UnsupportedError(
                "with shard=True no rank has the whole state: use gwt.save and gwt.load"
            )
        self._export()
        self._start_sums()
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._last_report()
        self._state, self._engine, self._exported = state, None, None

    def _named_with_rules(self) -> Iterator[tuple[str, torch.Tensor, GroupRule]]:
        for number, rule in enumerate(self._rules()):
            yield from [(*each, rule) for each in named_weights(self.param_groups[number], number)]

    def _array(self, weights: torch.Tensor, shape: torch.Size, rule: GroupRule) -> torch.Tensor:
        wide = torch.promote_types(weights.dtype, torch.float32)
        device = "cpu" if self._options["offload"] or rule.state_bits == 8 else weights.device
        return torch.empty(shape, dtype=wide, device=device)

    def _start_sums(self) -> None:
        """Torch's Adagrad has state before its first step."""
        if self._engine is not None or not any("sum" in rule.state for rule in self._rules()):
            return
        for _, weights, rule in self._named_with_rules():
            if "sum" in rule.state and "sum" not in self._state[weights]:
                sums = self._array(weights, shapes_of(weights, rule)["sum"], rule)
                sums.fill_(rule.values["initial_accumulator"])
                self._state[weights].update(step=torch.tensor(0.0), sum=sums)

    def state_dict(self) -> dict[str, Any]:
        """Torch's form. A 16-bit parameter also has "master", and a dynamic scale "loss_scale"."""
        saved: dict[str, Any] = super().state_dict()
        saved["state"] = {key: dict(entry) for key, entry in saved["state"].items() if entry}
        if self._options["dynamic_loss_scale"]:
            saved["loss_scale"] = self._scaler()
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes ours or torch's. A refused one changes nothing."""
        before = self.state, self.param_groups, self._had_momentum
        held: dict[str, Any] = {}

        # Torch would cast the state to each parameter's type, ruining masters and moments.
        def hold_back(_: object, loaded: dict[str, Any]) -> dict[str, Any]:
            held.update(loaded)
            return {**loaded, "state": {}}

        def install(_: object) -> None:
            for group, old in zip(self.param_groups, before[1], strict=True):
                group.pop("state_bits", None)  # the state is converted to this optimizer's
                group.update(each for each in old.items() if each[0] == "state_bits")
            try:
                self._install(held)
            except BaseException:
                self.state, self.param_groups, self._had_momentum = before
                raise

        with (
            self.register_load_state_dict_pre_hook(hold_back),
            self.register_load_state_dict_post_hook(install, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _install(self, loaded: dict[str, Any]) -> None:
        keys, tensors = weights_in(loaded["param_groups"]), weights_in(self.param_groups)
        pairs, state = zip(keys, tensors, strict=True), loaded["state"]
        self.state = defaultdict(dict, {w: dict(state[key]) for key, w in pairs if key in state})
        for group in self.param_groups:
            group.update({**self.defaults, **group})
            if self._RULE == "AdamW" and "rule" not in group:  # as torch's does with Adam's state
                group["decoupled_weight_decay"] = True
        self._find_momentum()
        trial = self._validate(self._rules())
        for name, weights, rule in self._named_with_rules():
            if entry := self._state.get(weights):
                check_state(name, weights, rule, entry)
                for key, shape in shapes_of(weights, rule).items():
                    if entry.get(key) is not None:
                        entry[key] = self._array(weights, shape, rule).copy_(entry[key].detach())
                if isinstance(entry.get("step"), torch.Tensor):
                    entry["step"] = entry["step"].clone()
        if self._options["dynamic_loss_scale"] and "loss_scale" in loaded:
            trial.set_loss_scale(*loaded["loss_scale"])
            self._set_scaler(loaded["loss_scale"])
            self._scale_was_read = False

    def _find_momentum(self) -> None:
        self._had_momentum = {
            number
            for number, group in enumerate(self.param_groups)
            for weights in group["params"]
            if self._state.get(weights, {}).get("momentum_buffer") is not None
        }

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_options": self._options, "scaler": self._scaler()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Torch calls this when loading a state dict, too."""
        copied = "scaler" in state
        if copied:
            self._options = state["_options"]
            self._start(shard=False)
        self.state = state["state"]
        super().__setstate__({k: v for k, v in state.items() if k not in ("state", "scaler")})
        if copied:
            self._is_made = True
            self._find_momentum()
            self._set_scaler(state["scaler"])
