"""This rank's copy of a model, or of its stages of one, as its parameters change."""

from __future__ import annotations

import contextlib
import gc
import itertools
import operator
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import nn

from ...context import Context
from ...errors import ArgumentError, StateError
from ...group import Group
from ...sharding import Sharding
from ...tensor import DType
from .. import _compat
from .._agreement import gather_values
from .._sharding.calls import Calls
from .._sharding.parameter import tables
from .._tensors import FLOATS, sparse_weight_of
from .._threads import lend_threads
from . import max_norm
from .accumulation import Float32Sum
from .barrier import Barrier
from .broadcast import Buffers, broadcast_weights
from .buckets import Buckets
from .capture import Capture, refuse_step_in_backward
from .param_info import ParamInfo, info_of, infos, removed
from .parameter_list import Entry, ParameterList
from .placeholder import Placeholder, ShardedGradient

BUCKET_BYTES = 25 << 20
_form_of = operator.attrgetter("requires_grad", "dtype", "shape", "device")
_replicas: weakref.WeakKeyDictionary[Replica, None] = weakref.WeakKeyDictionary()  # oldest first


class Stages(Protocol):
    """What a replica needs from its pipeline, whose other stages take part in each step."""

    model: Group  #: the ranks that hold the other parts of this copy
    parts: int

    def abort_on_error(self) -> contextlib.AbstractContextManager[None]: ...

    def before_step(
        self, optimizer: torch.optim.Optimizer, members: Collection[ParamInfo], *, is_ours: bool
    ) -> None: ...


def _count_change() -> None:
    Replica.changes += 1


class Replica:
    """Owns the model's one parameter list, on the group of the ranks that hold the other copies.

    Making it is collective over those `ranks`. `roots` are the model's modules, by the prefix of
    their parameters' names. Replicas with the same `ranks_key` have the same ranks. With
    `shard`, dense gradients are fully sharded, except for the parameters that `stay_whole`. It is
    called with the replica's group, and may shard the weights too.
    """

    changes = 0  #: counts changes to any replica's parameters, so a step need not look at each

    def __init__(
        self,
        context: Context,
        ranks: Group,
        roots: Mapping[str, nn.Module],
        *,
        ranks_key: Hashable,
        bucket_bytes: int = BUCKET_BYTES,
        accumulate_dtype: torch.dtype = torch.float32,
        wire_dtype: torch.dtype | None = None,
        stages: Stages | None = None,
        shard: Callable[[Group], Calls | None] | None = None,
        stay_whole: Iterable[torch.Tensor] = (),
    ) -> None:
        if accumulate_dtype not in (torch.float32, torch.bfloat16, torch.float16):
            raise ArgumentError(
                f"accumulate_dtype is {accumulate_dtype!r}, but must be torch.float32, "
                "torch.bfloat16 or torch.float16"
            )
        if wire_dtype not in (None, torch.float32, torch.bfloat16):
            raise ArgumentError(f"wire_dtype is {wire_dtype!r}, but must be torch.bfloat16 or None")
        self._wire: DType = "bfloat16" if wire_dtype == torch.bfloat16 else "float32"
        lend_threads()
        group = ranks.split(0)
        assert group is not None
        self.context, self.group, self.ranks_key, self.stages = context, group, ranks_key, stages
        self.roots, self._accumulate_dtype = roots, accumulate_dtype
        self.shards_gradients, self._stay_whole = shard is not None, set(map(id, stay_whole))
        self.barrier = Barrier(group)
        self.sharded = shard(group) if shard else None  #: its fully sharded weights
        self.capture = Capture(self.barrier, bucket_bytes, ends_with_backward=stages is None)
        if self.sharded is not None and self.sharded.weights.is_scattered:
            self.capture.accumulators.follow(self.sharded)
        if self.sharded is not None:
            self.capture.take_lookups(self.sharded.lookups)
        self.buffers = Buffers(self.barrier)
        self.max_norm_tables = max_norm.MaxNormTables(self.barrier)
        self.listed = ParameterList(group, self._wire)
        self.infos: dict[int, ParamInfo] = {}  #: by the id of the weights, in the model's order
        self.steps: dict[int, int] = {}  #: how many steps were checked, by the optimizer's key
        self.lost: str | None = None  #: a parameter that a newer replica has taken
        self._claimants: set[weakref.ref[Any]] = set()  #: the sharded optimizers
        self._dicts: list[Mapping[str, object]] = []
        self.weights: list[torch.Tensor] = []
        self._seen: object = None
        self._has_buckets = False
        _replicas[self] = None
        weakref.finalize(self, _count_change).atexit = False

    @staticmethod
    def holding(weights: Iterable[torch.Tensor]) -> list[Replica]:
        """The replicas whose models have any of these, even if added since their last scan."""
        found = {id(each): info_of(each) for each in weights}
        owners = {info.owner() for info in found.values() if info}
        unknown = {key for key, info in found.items() if info is None}

        def has_gained(replica: Replica) -> bool:
            own = (each for root in replica.roots.values() for each in root.parameters())
            return replica.lost is None and not unknown.isdisjoint(map(id, own))

        return [r for r in list(_replicas) if r in owners or (unknown and has_gained(r))]

    def is_sharded(self, weights: torch.Tensor) -> bool:
        """Whether these weights are fully sharded."""
        return self.sharded is not None and self.sharded.weights.has(weights)

    def is_in_first_copy(self, weights: torch.Tensor) -> bool:
        """False if a lower rank has the same shards of these weights, as in a grid."""
        sharding = self._sharding_of(weights)
        return sharding is None or self.group.rank < sharding.ranks

    def _sharding_of(self, weights: torch.Tensor) -> Sharding | None:
        if self.sharded is None or not self.is_sharded(weights):
            return None
        return self.sharded.weights.members[id(weights)].sharding

    def _snapshot(self) -> object:
        members = [member for each in self._dicts for member in each.values()]
        return list(map(id, members)), list(map(_form_of, self.weights))

    def refresh(self) -> None:
        """Scans the model if parameters were added, unfrozen or converted. That is collective."""
        if _compat.in_backward():
            return
        self.require_usable()
        if self._snapshot() != self._seen:
            self.scan()
        self.assign_buckets()

    def require_usable(self) -> None:
        if self.lost is not None:
            raise StateError(
                f'parameter "{self.lost}" now belongs to a newer wrapper: models that share '
                "parameters need one wrapper around them all"
            )
        self.capture.recover()
        self.release_dead_claims()

    def scan(self, *, broadcast: bool = True) -> None:
        """Finds the model's parameters and buffers. It rebuilds only what has changed."""
        modules = [
            (_compat.uncompiled_name(f"{prefix}{path}." if path else prefix), each)
            for prefix, root in self.roots.items()
            for path, each in root.named_modules()
        ]
        named: dict[int, tuple[str, torch.Tensor]] = {}
        dense = set()
        for path, each in modules:
            for name, weights in each.named_parameters(recurse=False):
                named.setdefault(id(weights), (path + name, weights))
                if weights is not sparse_weight_of(each):
                    dense.add(id(weights))
        if not all(isinstance(weights, nn.Parameter) for _, weights in named.values()):
            return  # torch.func has swapped others in for this call
        self._seen = None
        ignored = set(map(_compat.uncompiled_name, _compat.ignored_names(self.roots)))
        before, self.infos = self.infos, {}
        for key, (name, weights) in named.items():
            info = self.infos[key] = before.get(key) or self._adopt(weights, name)
            self._describe(info, name, sparse=key not in dense, ignored=name in ignored)
        for key in before.keys() - self.infos.keys():
            self._release(before[key])
            infos.pop(key, None)
            removed[before[key].weights] = True
        _count_change()
        self._has_buckets = False
        self.update_list([])
        self.capture.hook(self.infos.values())
        self.buffers.scan(modules, ignored)
        self.max_norm_tables.scan([each for _, each in modules])
        if broadcast:
            new = [info for key, info in self.infos.items() if key not in before and not info.local]
            new = [info for info in new if not self.is_sharded(info.weights)]
            self._broadcast_new(new, were_added=bool(before))
        self._dicts = [own for _, each in modules for own in _compat.member_dicts(each)]
        self.weights = [info.weights for info in self.infos.values()]
        self._seen = self._snapshot()

    def _broadcast_new(self, new: Sequence[ParamInfo], *, were_added: bool) -> None:
        """Skips one that has a gradient: it was used as it is, so the step's check compares it."""
        weights = {info.name: info.weights for info in new}
        if weights and were_added:
            used = [name for name, each in weights.items() if each.grad is not None]
            everyone = gather_values(self.group, used, "taking in new parameters")
            for name in itertools.chain(*everyone):
                weights.pop(name, None)
        broadcast_weights(self.group, weights, 0)

    def _adopt(self, weights: torch.Tensor, name: str) -> ParamInfo:
        if _compat.is_stepped_in_backward(weights):
            raise refuse_step_in_backward(name)
        if (old := info_of(weights)) is not None and (older := old.owner()) is not self:
            assert older is not None
            older.lost = old.name
            older.capture.hook([])
            older.capture.accumulators.release()
            older._release(old)
            if older.sharded is not None:
                older.sharded.weights.give_up_tables()
        info = infos[id(weights)] = ParamInfo(weights, weakref.ref(self))
        return info

    def _describe(self, info: ParamInfo, name: str, *, sparse: bool, ignored: bool) -> None:
        weights = info.weights
        is_table = id(weights) in tables
        info.name, info.sparse = name, sparse or is_table
        info.local = ignored or _compat.is_ignored(weights)
        if not info.trains and (weights.requires_grad or weights.grad is not None):
            info.trains = True
            stays = (sparse and not is_table) or info.local or id(weights) in self._stay_whole
            if self.shards_gradients and not stays:
                info.accumulated = True
            else:
                self.capture.mark_partial(info)  # it may have a gradient that no hook has seen
        is_narrow = weights.dtype in (torch.float16, torch.bfloat16) and not sparse
        if not is_narrow or info.accumulated or self._accumulate_dtype != torch.float32:
            info.float32_sum = None
        elif info.float32_sum is None:
            info.float32_sum = Float32Sum(self.context)

    def update_list(self, entries: Sequence[Entry], *, unwanted: Collection[int] = ()) -> None:
        """Makes the parameter list hold what the model trains, and an optimizer's `entries`.

        `unwanted` are the ids of outside entries that may go. Collective if the list changes.
        """
        own = [entry_of(info) for info in self.infos.values()]
        listed = self.listed
        still_there = all(
            listed.fits(each) and id(each.weights) not in unwanted
            if each.outside
            else id(each.weights) in self.infos
            for each in listed.entries
        )
        if not (still_there and all(map(listed.fits, (*own, *entries)))):
            listed = ParameterList(self.group, self._wire)
        count = len(listed.entries)
        # A step checks for writes to the listed weights, so frozen sharded ones are listed too.
        trained = [
            entry_of(info)
            for info in self.infos.values()
            if not info.local
            and (info.trains or (self.is_sharded(info.weights) and info.weights.dtype in FLOATS))
        ]
        try:
            listed.extend({id(each.weights): each for each in (*trained, *entries)}.values())
        except BaseException:
            listed, self._seen = ParameterList(self.group, self._wire), None
            raise
        finally:
            if listed is not self.listed or len(listed.entries) != count:
                self.listed, self._has_buckets = listed, False
                _count_change()
        for key, info in self.infos.items():
            if info.holders is not None and listed.index.get(key, -1) >= count:
                listed.parameters.tie(listed.index[key], info.holders)
        self.assign_buckets()

    def tie(self, info: ParamInfo, holders: Group) -> None:
        """Makes a parameter count once in a gradient norm, though `holders` all have it."""
        info.holders = holders
        if id(info.weights) in self.listed.index:
            self.listed.parameters.tie(self.listed.index[id(info.weights)], holders)

    def assign_buckets(self) -> None:
        """Makes a new reducer if the parameters or their order have changed. Collective then."""
        if self._has_buckets:
            return
        capture, order = self.capture, self._sort()
        accumulated = [info for info in self.infos.values() if info.accumulated]
        capture.accumulators.update(self.listed, accumulated, self._sharding_of)
        old = capture.buckets
        # A sharded optimizer needs a reducer that has seen all of its parameters, frozen ones too.
        fits = old and old.listed is self.listed and old.infos == order
        if old and not (fits and (not self._claimants or old.count == len(self.listed.entries))):
            capture.buckets = None
            old.release()
        needs_reducer = self.listed.entries and (capture.averaged or self._claimants)
        if capture.buckets is None and needs_reducer:
            cache_bytes = self.context.info.cache_bytes
            capture.buckets = Buckets(self.listed, order, capture.bucket_bytes, cache_bytes)
            _count_change()
        self._has_buckets = True

    def _sort(self) -> list[ParamInfo]:
        """Buckets fill from the end, so gradients that travel during backward() come last."""
        everyone = self.infos.values()
        trained = [i for i in everyone if i.trains and not (i.local or i.accumulated)]
        whole = [info for info in trained if info.sharded is None]
        self.capture.averaged = whole if self.stages is None or self.group.size > 1 else []
        return [info for info in trained if info.sharded is not None] + whole

    def claim(self, optimizer: Any, members: Iterable[ParamInfo]) -> None:
        """Reserves these gradients for a sharded optimizer, for as long as that lives.

        A tied gradient is summed whole over its stages, so only its optimizer state is sharded.
        """
        for info in members:
            older = info.sharded.optimizer() if info.sharded else None
            if older is optimizer or info.local or info.holders is not None:
                continue
            if older is not None:
                older._give_up_to_newer(info.name)
                self.release_claims_of(older)
            self._release(info)
            info.sharded, self._has_buckets = ShardedGradient(optimizer), False
        self._claimants.add(weakref.ref(optimizer))
        self._sort()
        if self.shards_gradients:  # now, since its next forward pass may be one rank's alone
            self.assign_buckets()

    def release_claims_of(self, optimizer: Any, *, but: Collection[ParamInfo] = ()) -> None:
        """With None, releases the claims of optimizers that have been deleted."""
        for info in self.infos.values():
            if info.sharded and info.sharded.optimizer() is optimizer and info not in but:
                self._release(info)

    def release_dead_claims(self, *, collect: bool = False) -> None:
        """With `collect`, also those of optimizers that only a reference cycle keeps alive."""
        if collect:
            gc.collect()
        if dead := [each for each in self._claimants if each() is None]:
            self._claimants.difference_update(dead)
            self.release_claims_of(None)

    def _release(self, info: ParamInfo) -> None:
        """Gives `.grad` back to torch, with what this rank has added up so far."""
        if (claim := info.sharded) is None:
            return
        info.sharded, self._has_buckets = None, False
        if isinstance(info.weights.grad, Placeholder) and not info.accumulated:
            info.weights.grad = None if claim.spent or claim.sum is None else claim.sum.detach()
            self.capture.mark_partial(info)
        _count_change()


def entry_of(info: ParamInfo) -> Entry:
    return Entry(info.weights, info.name, info.sparse, info.local)
