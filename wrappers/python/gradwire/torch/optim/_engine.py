"""The library's optimizer over some torch parameters, and its state in torch's form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ...errors import ArgumentError, UnsupportedError
from ...group import Group
from ...optimizer import Optimizer
from ...parameters import Parameters
from ...tensor import Tensor
from .._devices import first_card, stream_on
from .._replica import Placement, Replica
from .._tensors import to_torch
from ._rules import GroupRule


class Member(NamedTuple):
    weights: torch.Tensor
    name: str
    sparse: bool
    group: int
    placement: Placement | None


def replica_of(members: Sequence[Member]) -> Replica | None:
    """The model that the parameters belong to. One in a pipeline cannot be mixed with others."""
    replicas = [each.placement.replica if each.placement else None for each in members]
    if len(set(replicas)) > 1 and any(each and each.stages is not None for each in replicas):
        raise UnsupportedError("an optimizer cannot mix a pipeline's parameters with others")
    return next(filter(None, replicas), None)


def arrays_of(member: Member, rule: GroupRule) -> tuple[str, ...]:
    return (*rule.state, "master") if member.weights.itemsize == 2 else rule.state


def check_state(member: Member, rule: GroupRule, state: Mapping[str, Any]) -> None:
    """Torch's copy_ would broadcast a wrong shape in silence."""
    for key in arrays_of(member, rule):
        value, shape = state.get(key), list(member.weights.shape)
        if value is None and key in ("master", "max_exp_avg_sq", "momentum_buffer"):
            continue
        if key == "sum" and rule.rule == "rowwise_adagrad":
            shape = shape[:1]
        found = list(value.shape) if isinstance(value, torch.Tensor) else value
        if found != shape:
            raise ArgumentError(
                f'parameter "{member.name}" needs {key} of shape {shape}, but has {found}'
            )


class Engine:
    """What sharded and unsharded optimizers have in common."""

    def __init__(self, ranks: Group, replica: Replica | None, **options: Any) -> None:
        self.replica = replica
        self.members: list[Member] = []
        self.rules: list[GroupRule] = []
        self.card: int | None = None
        self._offload = bool(options.get("offload"))
        self.parameters = Parameters(group=ranks)
        stages = None if replica is None else replica.stages
        self.optimizer = Optimizer(self.parameters, stages=stages, **options)

    def _enlist(self, members: Sequence[Member], tensors: Sequence[Tensor]) -> None:
        for member, tensor in zip(members, tensors, strict=True):
            self.parameters.add(member.name, tensor, sparse=member.sparse)
        self.parameters.commit()
        for index, member in enumerate(members, len(self.members)):
            if member.placement is not None and member.placement.holders is not None:
                self.parameters.tie(index, member.placement.holders)
        self.members += members
        self.card = first_card(member.weights for member in self.members)

    @property
    def steps_on_gpu(self) -> bool:
        """Such a step is only queued, and asking for its report would wait for it."""
        return self.card is not None and not self._offload

    def _step(self) -> bool:
        """Whether the weights may have changed."""
        self.optimizer.step(stream=stream_on(self.card))
        return self.steps_on_gpu or not self.optimizer.report.skipped

    def _add_groups(self, rules: Sequence[GroupRule]) -> None:
        indices: list[list[int]] = [[] for _ in rules]
        for index, member in enumerate(self.members):
            indices[member.group].append(index)
        for group in range(len(self.rules), len(rules)):
            self.optimizer.add_group(rules[group].rule, indices[group], **rules[group].values)
            self.rules.append(rules[group])

    def can_take(self, rules: Sequence[GroupRule]) -> bool:
        """Whether only hyperparameters differ, and the state that is needed does not."""
        return [(r.rule, r.state) for r in rules] == [(r.rule, r.state) for r in self.rules]

    def set_rules(self, rules: Sequence[GroupRule], *, always: bool = False) -> None:
        for group, rule in enumerate(rules):
            if always or rule != self.rules[group]:
                self.optimizer.set_hyperparameters(group, **rule.values)
                self.rules[group] = rule

    def arrays(self, index: int) -> dict[str, torch.Tensor]:
        member = self.members[index]
        keys = arrays_of(member, self.rules[member.group])
        return {key: to_torch(self.optimizer.state(index, key)) for key in keys}

    def export(self) -> dict[torch.Tensor, dict[str, Any]]:
        """Views of the state of each parameter that has stepped, as torch lays it out."""
        state: dict[torch.Tensor, dict[str, Any]] = {}
        for index, member in enumerate(self.members):
            rule, steps = self.rules[member.group].rule, self.optimizer.steps(index)
            if not steps:
                continue
            entry: dict[str, Any] = self.arrays(index)
            if rule == "sparse_adam":
                entry["step"] = steps
            elif rule != "sgd":
                exact = torch.float32 if steps <= 1 << 24 else torch.float64
                entry["step"] = torch.tensor(steps, dtype=exact)
            if entry:
                state[member.weights] = entry
        return state

    def absorb(self, state: Mapping[torch.Tensor, Mapping[str, Any]]) -> None:
        """Copies state into a new engine, with no cast to the parameter's type."""
        for index, member in enumerate(self.members):
            if not (entry := state.get(member.weights)):
                continue
            rule = self.rules[member.group]
            check_state(member, rule, entry)
            for key, array in self.arrays(index).items():
                if entry.get(key) is not None:
                    array.copy_(entry[key].detach())
            # Torch's SGD counts no steps: its first is the one that finds no buffer.
            started = not rule.state or entry.get(rule.state[0]) is not None
            self.optimizer.set_steps(index, int(entry.get("step", 1)) if started else 0)
