"""Gathers scattered units around their modules' forward and backward passes.

Each call of a hooked module holds its units. Autograd runs nodes from the newest to the oldest, so
a hook on the call's outputs holds them again for the backward pass, until a node runs that is older
than the call. That much is the same on all ranks, whichever weights of a unit each uses. Any other
Python that reads a dropped weight, in a call or in a backward pass, gathers it then.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks

from ..._call_names import call_as
from ...errors import UnsupportedError
from .. import _compat
from .._tensors import sparse_weight_of, tensors_in
from .batching import fill
from .lookups import Lookups
from .parameter import Dropped, Member, need
from .weights import ShardedWeights, Unit, refuse_changed, refuse_read, units_of

_WRITING = "writing_weights()"


@dataclass(eq=False)
class _Call:
    module: nn.Module | None
    start: float  #: the sequence number of its first autograd node
    units: list[Unit] = field(default_factory=list)
    saving: saved_tensors_hooks | None = None  #: if it has set the hooks


class _SavedWeights(NamedTuple):
    """What autograd keeps in place of a view of gathered weights, so that they can be dropped."""

    member: Member
    version: int | None
    view: tuple[Any, ...]


class _Hook:
    """Calls a method, but does nothing in a copy of the model."""

    def __init__(self, method: Callable[..., None] | None = None) -> None:
        self._method = method

    @_compat.not_compiled
    def __call__(self, *arguments: Any) -> None:
        if self._method is not None:
            self._method(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()


def _refuse_nested(
    table: Member, _: object, given: Sequence[Any], named: Mapping[str, Any]
) -> None:
    """A nested tensor takes the call for itself, and would read the table's placeholder."""
    if any(getattr(each, "is_nested", False) for each in (*given, *named.values())):
        raise UnsupportedError(
            f'table "{table.name}" is sharded by row, and takes no nested ids: pass their '
            "values(), and to a bag their offsets()"
        )


def _is_gathered_for_calls(unit: Unit) -> bool:
    return unit.is_scattered and not unit.is_table


class Calls:
    """`needs` has the parameters of each module that is to be hooked."""

    def __init__(
        self, weights: ShardedWeights, needs: Mapping[nn.Module, Sequence[torch.Tensor]]
    ) -> None:
        self.weights = weights
        #: Called when a backward pass reaches the model, and when it goes on to another unit.
        self.on_backward: Callable[[], object] = int
        self.on_next_unit: Callable[[], object] = int
        self._stack: list[_Call] = []
        self._open: dict[int, list[_Call]] = {}  #: for their backward passes, by that pass's id
        self._last_unit: Unit | None = None  #: that a backward pass has gathered
        self._hooks = contextlib.ExitStack()
        self._modules = {each for module in needs for each in module.modules()}
        self.lookups = Lookups(weights, self._is_in_pass)
        for module in self._modules:
            table = weights.members.get(id(sparse_weight_of(module)))
            if table is None or not table.unit.is_table:
                continue
            if table.unit.is_scattered:
                check = _Hook(functools.partial(_refuse_nested, table))
                hook = module.register_forward_pre_hook(check, with_kwargs=True)
                self._hooks.callback(hook.remove)
            else:
                self._watch(module, [table])
        if in_place := [each for each in weights.tables if not each.unit.is_scattered]:
            self._watch(max(needs, key=lambda each: len(list(each.modules()))), in_place)
        if not weights.is_scattered:
            return
        self._units = {
            module: [u for u in units_of(weights.members_among(own)) if _is_gathered_for_calls(u)]
            for module, own in needs.items()
        }
        weights.on_read = self._on_read
        for module in needs:
            self._hook(module, self._before, self._after)

    def _hook(
        self, module: nn.Module, before: Callable[..., None], after: Callable[..., None]
    ) -> None:
        self._hooks.callback(module.register_forward_pre_hook(_Hook(before), prepend=True).remove)
        self._hooks.callback(module.register_forward_hook(_Hook(after), always_call=True).remove)

    def _watch(self, module: nn.Module, in_place: Sequence[Member]) -> None:
        self._hook(module, lambda *_: self.lookups.enter(in_place), lambda *_: self.lookups.leave())

    def remove_hooks(self) -> None:
        self._hooks.close()

    # Holding.

    def _hold(self, call: _Call, unit: Unit) -> None:
        is_new = not unit.holds
        self.weights.hold(unit)
        call.units.append(unit)
        if is_new and _compat.in_backward():
            self._await_end()
            last, self._last_unit = self._last_unit, unit
            if last not in (None, unit):
                self.on_next_unit()

    def _release(self, call: _Call) -> None:
        with contextlib.ExitStack() as each:  # so that one's failure leaves no other held
            for unit in call.units:
                each.callback(self.weights.release, unit)

    def _on_read(self, member: Member) -> None:
        if member.unit.is_table and (self._is_in_pass() or not self._stack):
            refuse_read(member)
        elif self._stack:
            self._hold(self._stack[-1], member.unit)
        elif _compat.in_backward():
            self._await_end().append(call := _Call(None, math.inf))
            self._hold(call, member.unit)
        else:
            refuse_read(member)

    # The forward pass.

    def _is_in_pass(self) -> bool:
        return any(call.module is not None for call in self._stack)

    def _enter(self, module: nn.Module | None, units: Sequence[Unit]) -> None:
        if not (self._stack or _compat.in_backward()):
            self._close_all()  # which a backward pass that failed has left
        self._stack.append(call := _Call(module, _compat.next_sequence_number()))
        pack, unpack = _compat.saving_hooks()
        if not any(each.saving and each.saving.pack_hook is pack for each in self._stack):
            # Hooks that are set already, as by activation checkpointing, get all but the weights.
            call.saving = saved_tensors_hooks(
                functools.partial(self._pack, pack), functools.partial(self._unpack, unpack)
            )
            call.saving.__enter__()
        for unit in units:
            self._hold(call, unit)

    def _leave(self) -> None:
        call = self._stack.pop()
        if call.saving is not None and _compat.saving_hooks()[0] is call.saving.pack_hook:
            call.saving.__exit__()
        self._release(call)

    def _before(self, module: nn.Module, inputs: object) -> None:
        self.weights.require_filled()
        if self.weights.tables:  # a block that is compiled whole takes only plain tensors
            fill(inputs)
        self._enter(module, self._units[module])

    def _after(self, module: nn.Module, _: object, output: object) -> None:
        if not self._stack or (call := self._stack[-1]).module is not module:
            return  # an earlier hook has failed
        # An embedding's backward pass reads no weights, and its table may be the largest of all.
        units = [] if type(module) is nn.Embedding else call.units
        if torch.is_grad_enabled():
            hook = functools.partial(self._before_backward, call.start, units)
            for each in tensors_in(output):
                node = each.grad_fn
                if node is not None and _compat.sequence_number(node) >= call.start:
                    node.register_prehook(hook)
        self._leave()
        if self.weights.tables and not self._is_in_pass():
            self.lookups.end_pass(output)

    @contextlib.contextmanager
    def holding(self, units: Sequence[Unit], call: str = "gathered_weights()") -> Iterator[None]:
        """As a call of a module that has these units. Collective."""
        if not self.weights.is_scattered:
            yield
            return
        depth = len(self._stack)
        try:
            call_as(call, self._enter, None, units)
            self.weights.watch(units)
            yield
        finally:
            while len(self._stack) > depth:
                self._leave()

    @contextlib.contextmanager
    def writing(self, members: Collection[Member]) -> Iterator[None]:
        """Commits rank 0's writes to these, unless the block fails on all ranks."""
        # An outer scope would go on seeing what a failed block wrote.
        held = [each.weights for each in members if each.unit.holds and each.unit.is_scattered]
        before = [(each, each.detach().clone()) for each in held]
        with self.holding(units_of(members), _WRITING):
            try:
                yield
            except BaseException:
                for each, values in before:
                    each.detach().copy_(values)
                call_as(_WRITING, self.weights.commit, members, None)
                raise
            call_as(_WRITING, self.weights.commit, members)

    # What autograd saves.

    @_compat.hook_not_compiled
    def _pack(self, outer: Any, tensor: torch.Tensor) -> Any:
        if isinstance(tensor, Dropped):
            need(tensor)
        unit = self.weights.by_storage.get(_compat.storage_id(tensor))
        if unit is None or tensor.is_conj() or tensor.is_neg():
            return outer(tensor) if outer else (tensor.detach(), _compat.version_of(tensor))
        offset = int(tensor.storage_offset()) * tensor.itemsize
        member = unit.members[bisect.bisect(unit.members, offset, key=lambda m: m.offset) - 1]
        view = tensor.dtype, tensor.shape, tensor.stride(), offset
        return _SavedWeights(member, member.version, view)

    @_compat.hook_not_compiled
    def _unpack(self, outer: Any, saved: Any) -> torch.Tensor:
        """With hooks, autograd no longer looks for changes in place itself."""
        if type(saved) is not _SavedWeights:
            tensor: torch.Tensor = outer(saved) if outer else saved[0]
            if not outer and _compat.version_of(tensor) != saved[1]:
                raise refuse_changed(f"a tensor of {tensor.dtype}{list(tensor.shape)}")
            return tensor
        member = saved.member
        if not member.unit.holds:
            self._on_read(member)
        if _compat.version_of(member.weights) != saved.version:
            raise refuse_changed(f'parameter "{member.name}"')
        return member.unit.view(*saved.view)

    # The backward pass.

    def _await_end(self) -> list[_Call]:
        """The calls that the running backward pass has open, all of which its end closes."""
        if (number := _compat.backward_id()) not in self._open:
            self._open[number] = []
            _compat.after_backward(_Hook(functools.partial(self._close, number)))
            if _compat.backward_fills_grad():
                self.on_backward()
        return self._open[number]

    @_compat.not_compiled
    def _before_backward(self, start: float, units: Sequence[Unit], _: object) -> None:
        calls, now = self._await_end(), _compat.sequence_number(_compat.current_node())
        call = _Call(None, start)
        for over in [each for each in calls if each.start > now]:
            calls.remove(over)
            self._release(over)
        calls.append(call)
        for unit in units:
            self._hold(call, unit)

    def _close(self, number: int) -> None:
        for call in self._open.pop(number, ()):
            self._release(call)
        if not self._open:
            self._last_unit = None

    def _close_all(self) -> None:
        for number in list(self._open):
            self._close(number)

    def settle(self) -> None:
        """Before a step or a load: drops what a failed or interrupted pass has left gathered."""
        self._close_all()
        self.lookups.settle()
        while self._stack and self._stack[-1].module is not None:
            self._leave()
        for unit in () if self._stack else self.weights.units:
            while unit.holds:
                self.weights.release(unit)
        self.weights.expect_change(self._modules)
