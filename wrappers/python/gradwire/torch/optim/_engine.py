"""The library's optimizer over some entries of a parameter list, and its state in torch's form."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ... import native
from ...context import Context
from ...errors import ArgumentError, UnsupportedError
from ...group import Group
from ...optimizer import Optimizer
from ...tensor import stream_code
from .._compat import profiled
from .._devices import first_gpu, gpu_of, stream_on
from .._replica.binding import Binding
from .._replica.param_info import info_of
from .._replica.parameter_list import Entry, ParameterList
from .._sharding.parameter import Member as Sharded
from .._sharding.parameter import scattered, tables
from .._tensors import from_torch, to_torch
from .._threads import lend_threads
from ._rules import GroupRule

ParamState = Mapping[str, Any]  #: of one parameter, as torch has it
_OPTIONAL = {"master", "max_exp_avg_sq", "momentum_buffer"}


def lone_context() -> Context:
    """The context for parameters that no wrapper has. It takes as many threads as torch has."""
    threads = 0 if os.environ.get("GRADWIRE_THREADS") else torch.get_num_threads()
    return _lone_context(os.getpid(), threads)


@functools.cache
def _lone_context(_process: int, threads: int) -> Context:
    return Context(rank=0, ranks=1, threads=threads)


class Member(NamedTuple):
    """One of an optimizer's parameters, and the number of its group."""

    entry: Entry
    group: int


def shapes_of(weights: torch.Tensor, rule: GroupRule) -> dict[str, torch.Size]:
    """A parameter's state arrays, by torch's names."""
    shapes = dict.fromkeys(rule.state, weights.shape)
    if rule.rule == "rowwise_adagrad":
        shapes["sum"] = weights.shape[:1]
    return shapes | {"master": weights.shape} if weights.itemsize == 2 else shapes


def check_state(name: str, weights: torch.Tensor, rule: GroupRule, state: ParamState) -> None:
    """Refuses arrays of the wrong shape, which torch's copy_ would broadcast in silence."""
    for key, shape in shapes_of(weights, rule).items():
        value = state.get(key)
        if value is None and key in _OPTIONAL:
            continue
        found = list(value.shape) if isinstance(value, torch.Tensor) else value
        if found != list(shape):
            raise ArgumentError(
                f'parameter "{name}" needs {key} of shape {list(shape)}, but has {found}'
            )


def _is_in_first_copy(weights: torch.Tensor) -> bool:
    replica = info.owner() if (info := info_of(weights)) else None
    return replica is None or replica.is_in_first_copy(weights)


class Engine:
    """Groups can be added to it. Any other change needs a new one, which copies its state."""

    def __init__(
        self, listed: ParameterList, *, shard: bool, stages: Group | None, **options: Any
    ) -> None:
        self.listed, self.shard = listed, shard
        self.members: list[Member] = []
        self.rules: list[GroupRule] = []
        self._waits_for_stages = stages is not None
        self._offload = bool(options.get("offload"))
        self._layouts: dict[int, torch.Tensor] = {}  #: of the weights, as they were when added
        self._tables: dict[int, Sharded] = {}  #: by index
        self.optimizer = Optimizer(listed.parameters, shard=shard, stages=stages, **options)

    def index(self, member: Member) -> int:
        return self.listed.index[id(member.entry.weights)]

    def extend(self, members: Sequence[Member], rules: Sequence[GroupRule]) -> None:
        """Adds the groups that are new. Collective if sharded."""
        indices: dict[int, list[int]] = {group: [] for group in range(len(self.rules), len(rules))}
        for member in members[len(self.members) :]:
            indices[member.group].append(self.index(member))
            target = self.listed.target(self.index(member))
            self._layouts[self.index(member)] = torch.empty_strided(
                target.shape, target.stride(), dtype=target.dtype, device="meta"
            )
            if table := tables.get(id(member.entry.weights)):
                self._tables[self.index(member)] = table
        for group, own in indices.items():
            self.optimizer.add_group(rules[group].rule, own, **rules[group].to_add())
            self.rules.append(rules[group]._replace(values={}))
        self.members = list(members)
        self.set_rules(rules)
        # `sliced` parameters get their gradients from the reducer, and `whole` ones from `.grad`.
        infos = (info_of(member.entry.weights) for member in members)
        is_sharded = [
            self.shard and info is not None and info.sharded is not None for info in infos
        ]
        pairs = [
            (self.index(member), sliced)
            for member, sliced in zip(members, is_sharded, strict=True)
            # The library has the others itself.
            if id(member.entry.weights) not in scattered and self.index(member) not in self._tables
        ]
        self.whole = Binding(self.listed, [index for index, sliced in pairs if not sliced])
        self.sliced = Binding(self.listed, [index for index, sliced in pairs if sliced])
        self.gpu = first_gpu(member.entry.weights for member in members)
        sharded = filter(None, (scattered.get(id(member.entry.weights)) for member in members))
        self._offload |= any(each.sharding.offload for each in sharded)

    @property
    def steps_on_gpu(self) -> bool:
        """Such a step is only queued, and asking for its report would wait for it."""
        return self.gpu is not None and not self._offload

    def can_take(self, rules: Sequence[GroupRule]) -> bool:
        """Whether its groups differ from the first of these only in their hyperparameters."""
        forms = [(rule.rule, rule.state, rule.state_bits) for rule in rules[: len(self.rules)]]
        return forms == [(rule.rule, rule.state, rule.state_bits) for rule in self.rules]

    def require_unconverted(self) -> None:
        for member in self.members:
            weights, was = member.entry.weights, self.listed.forms[self.index(member)]
            if (weights.dtype, weights.shape, weights.device) != was[:3]:
                raise UnsupportedError(
                    f'parameter "{member.entry.name}" was {was[0]}{list(was[1])} on {was[2]} '
                    f"when it was sharded, and is now {weights.dtype}{list(weights.shape)} on "
                    f"{weights.device}: convert the model before making the optimizer"
                )

    def set_rules(self, rules: Sequence[GroupRule], *, always: bool = False) -> None:
        for group, rule in enumerate(rules):
            if always or rule != self.rules[group]:
                self.optimizer.set_hyperparameters(group, **rule.values)
                self.rules[group] = rule

    @profiled("step")
    def step(self) -> None:
        """The replicas have just passed a barrier, so only another stage can keep this waiting."""
        lend_threads()
        if self._waits_for_stages:
            self.optimizer.step(stream=stream_on(self.gpu))
        else:
            native.gw_optimizer_step(self.optimizer.handle, stream_code(stream_on(self.gpu)), None)

    def arrays(self, member: Member) -> dict[str, torch.Tensor]:
        """Views of its state, or copies on the host if packed. If sharded, this rank's slices."""
        index = self.index(member)
        keys = shapes_of(self._layouts[index], self.rules[member.group])
        get = self.optimizer.get_state if self.is_packed(member) else self.optimizer.state
        return {key: to_torch(get(index, key)) for key in keys}

    def is_packed(self, member: Member) -> bool:
        """Whether its state has 8 bits."""
        is_wanted = self.rules[member.group].state_bits == 8
        return is_wanted and self.optimizer.state_bits(self.index(member)) == 8

    def put_back(self, member: Member, key: str, own: torch.Tensor) -> None:
        """After a change to one of `arrays`."""
        if self.is_packed(member):
            self.optimizer.set_state(self.index(member), key, from_torch(own.detach()))

    def _whole_like(
        self, member: Member, key: str, own: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, slice | torch.Tensor]:
        """Zeros for a whole state array, the same in storage order, and where `own` lies there."""
        index = self.index(member)
        layout, elements = self._layouts[index], self.optimizer.slice(index)
        shape = shapes_of(layout, self.rules[member.group])[key]
        flat = own.new_zeros(shape.numel())
        whole = flat.as_strided(shape, layout.stride()) if shape == layout.shape else flat
        if table := self._tables.get(index):
            rows = to_torch(table.sharding.own_rows(table.index)).to(own.device)
            return whole, flat.view(len(layout), -1), rows
        first = elements.start // max(layout.numel() // max(shape.numel(), 1), 1)
        return whole, flat, slice(first, first + len(own))

    def take_over(self, member: Member, old: Engine, kept: Member) -> None:
        """Copies a member's state from an older engine. A table's is never made whole for that."""
        index, before = self.index(member), old.index(kept)
        if (table := self._tables.get(index)) is None or table is not old._tables.get(before):
            if state := old.export(kept):
                self.absorb(member, state)
            return
        earlier, arrays = old.arrays(kept), self.arrays(member)
        if arrays.keys() - earlier.keys() - _OPTIONAL or any(
            arrays[key].shape != earlier[key].shape for key in arrays.keys() & earlier.keys()
        ):
            raise ArgumentError(f'table "{table.name}" has the state of another rule')
        for key in arrays.keys() & earlier.keys():
            self.put_back(member, key, arrays[key].copy_(earlier[key]))
        started = all(key in earlier for key in self.rules[member.group].state[:1])
        self.optimizer.set_steps(index, old.optimizer.steps(before) if started else 0)

    def export(self, member: Member) -> dict[str, Any]:
        """Its state as torch lays it out. If sharded, that is gathered, which is collective."""
        rule, steps = self.rules[member.group], self.optimizer.steps(self.index(member))
        if not steps and "sum" not in rule.state:  # torch's Adagrad has state from the start
            return {}
        state: dict[str, Any] = self.arrays(member)
        for key, own in state.items() if self.shard else ():
            state[key], flat, part = self._whole_like(member, key, own)
            if _is_in_first_copy(member.entry.weights):
                flat[part] = own.view(-1, *flat.shape[1:])
            if not member.entry.local:
                stream = stream_on(gpu_of(flat))
                self.listed.parameters.group.all_reduce(from_torch(flat), stream=stream)
        was, now = self._layouts[self.index(member)].shape, member.entry.weights.shape
        if was != now and was.numel() == now.numel():  # the weights were viewed otherwise
            state = {
                k: each.reshape(now) if each.shape == was else each for k, each in state.items()
            }
        if not steps:
            state.pop("master", None)
        if rule.rule == "sparse_adam":
            return {"step": steps, **state}
        exact = torch.float32 if steps <= 1 << 24 else torch.float64
        if rule.rule in ("sgd", "muon"):
            return state
        return {"step": torch.tensor(steps, dtype=exact), **state}

    def absorb(self, member: Member, state: ParamState) -> None:
        """Copies in state of the form that `export` gives, with no cast to the parameter's type."""
        rule = self.rules[member.group]
        check_state(member.entry.name, member.entry.weights, rule, state)
        for key, own in self.arrays(member).items():
            if state.get(key) is None:
                continue
            if self.shard:
                whole, flat, part = self._whole_like(member, key, own)
                whole.copy_(state[key].detach())
                own.copy_(flat[part].view(-1))
            else:
                own.copy_(state[key].detach())
            self.put_back(member, key, own)
        # Torch's SGD counts no steps: its first is the one that finds no buffer.
        started = not rule.state or state.get(rule.state[0]) is not None
        self.optimizer.set_steps(self.index(member), int(state.get("step", 1)) if started else 0)
