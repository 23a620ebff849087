"""Gives a model's tensors their memory and first values, one at a time: no rank holds them all.

Rank 0 writes each value, and the others get it by a commit or, later, by the replica's broadcast.
"""

from __future__ import annotations

import contextlib
import gc
import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import nn

from ...errors import ArgumentError, Error, MismatchError, StateError, UnsupportedError
from ...group import Group
from ...sharding import Sharding, ShardRanks
from .. import _compat
from .._agreement import all_or_none, broadcast_value, find_difference
from .._devices import first_gpu, gpu_of
from .._replica.param_info import info_of
from .._sharding.calls import Calls
from .._sharding.parameter import scattered
from .._sharding.units import Roots, UnitChoice, UnitPlan
from .._sharding.weights import ShardedWeights, replace
from .._tensors import FLOATS, has_own_dispatch
from ._initialize import initialize, mark_unfilled, named_tensors, plain_name
from ._safetensors import SavedWeights

_CALL = "FullyShardedDataParallel()"


@dataclass
class Layout:
    """The arguments of FullyShardedDataParallel that say where weights go, and come from."""

    shard_weights: bool = True
    weights: str | os.PathLike[str] | None = None
    init: Callable[[nn.Module], object] | None = None
    strict: bool = True
    device: torch.device | str | int | None = None
    units: UnitChoice = None
    shard_ranks: ShardRanks = None
    offload_weights: bool = False


@dataclass(eq=False)
class _Item:
    """A parameter or a buffer."""

    tensor: torch.Tensor
    is_empty: bool  #: it was on the meta device, or its shards are lost
    is_local: bool = False
    names: list[str] = field(default_factory=list)  #: several if it is tied
    is_sharded: bool = False
    key: str | None = None  #: in the saved weights

    @property
    def is_parameter(self) -> bool:
        return isinstance(self.tensor, nn.Parameter)


def _items_of(module: nn.Module) -> dict[int, _Item]:
    modules = {path and f"{path}.": each for path, each in module.named_modules()}
    ignored = set(map(plain_name, _compat.ignored_names(modules)))
    items: dict[int, _Item] = {}
    for name, tensor in named_tensors(module):
        item = items.setdefault(
            id(tensor), _Item(tensor, tensor.is_meta or id(tensor) in scattered)
        )
        item.names.append(name)
        item.is_local |= name in ignored or _compat.is_ignored(tensor)
    return items


def _require_supported(item: _Item) -> None:
    tensor, name = item.tensor, f'"{item.names[0]}"'
    if nn.parameter.is_lazy(tensor):
        raise UnsupportedError(f"{name} has no shape yet: run one forward pass first")
    if not tensor.is_meta:
        gpu_of(tensor, name)
    if item.is_empty and item.is_local:
        raise UnsupportedError(f"{name} is each rank's own, so it cannot be on the meta device")
    if item.is_parameter and not (item.is_local or _is_plain(tensor)):
        raise UnsupportedError(f"parameter {name} is not a plain dense tensor")


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not has_own_dispatch(tensor)


def _require_movable(module: nn.Module, items: Mapping[int, _Item]) -> None:
    """A tensor of the model's that views a sharded one would be left with the old values."""
    named = {key: (item.names[0], item.tensor) for key, item in items.items()}
    for path, each in module.named_modules():
        if isinstance(each, nn.Embedding | nn.EmbeddingBag) and each.max_norm is not None:
            raise UnsupportedError(
                f'"{path}" has max_norm, so its forward pass writes weights: pass '
                "shard_weights=False"
            )
        for name, value in vars(each).items():
            if isinstance(value, torch.Tensor):
                named.setdefault(id(value), (f"{path}.{name}".lstrip("."), value))
    spans = []
    for key, (name, tensor) in named.items():
        has_memory = not tensor.is_meta and key not in scattered
        if has_memory and _is_plain(tensor) and tensor.numel():
            last = sum(map(operator.mul, (size - 1 for size in tensor.shape), tensor.stride()))
            start, moves = tensor.data_ptr(), key in items and items[key].is_sharded
            spans.append((start, start + (last + 1) * tensor.itemsize, name, moves))
    reaching: list[tuple[int, int, str, bool]] = []
    for span in sorted(spans):
        reaching = [each for each in reaching if each[1] > span[0]]
        if first := next((each for each in reaching if each[3] or span[3]), None):
            raise UnsupportedError(
                f'"{first[2]}" and "{span[2]}" share memory: tie them by using one Parameter, or '
                "take spectral_norm from torch.nn.utils.parametrizations"
            )
        reaching.append(span)


def _key_in(saved: SavedWeights, item: _Item) -> str | None:
    if (key := saved.find(item.names)) is None:
        return None
    name, tensor, (dtype, shape) = item.names[0], item.tensor, saved.form(key)
    if shape != list(tensor.shape):
        raise MismatchError(f'"{name}" has shape {list(tensor.shape)}, but {shape} in {saved.path}')
    if item.is_parameter and tensor.dtype in FLOATS and dtype not in ("F64", "F32", "F16", "BF16"):
        raise MismatchError(f'"{name}" is {tensor.dtype}, but quantized to {dtype} in {saved.path}')
    return key


def _match(
    items: list[_Item], saved: SavedWeights | None, *, has_init: bool, strict: bool
) -> list[str | None]:
    """Each item's key. All that can be refused is refused here, before the model changes."""
    keys = [_key_in(saved, item) if saved else None for item in items]
    if saved and not any(keys):
        raise MismatchError(f"{saved.path} has none of the model's tensors")
    for item in (item for item, key in zip(items, keys, strict=True) if key is None):
        name = item.names[0]
        if saved and strict and item.is_parameter:
            unused = ", ".join(f'"{key}"' for key in saved.others(keys)[:3]) or "none"
            raise MismatchError(
                f'"{name}" is not in {saved.path}, whose unused keys start with: {unused}. Pass '
                "strict=False only if it is new. If from_pretrained renames it, load the model so"
            )
        if item.tensor.is_meta and not has_init:
            cure = "init=" if saved else "weights= or init="
            raise ArgumentError(f'"{name}" is on the meta device: pass {cure} to fill it')
    return keys


def _leave_older_sharding(items: Iterable[_Item]) -> None:
    """Its ranks must have failed, as before a shrink, since the weights' values stay behind."""
    older = {m.sharding: m for item in items if (m := scattered.get(id(item.tensor)))}
    for sharding, member in older.items():
        try:
            sharding.group.barrier()
        except Error:
            if (info := info_of(member.weights)) and (replica := info.owner()) and replica.sharded:
                replica.sharded.remove_hooks()
        else:
            raise StateError(
                f'"{member.name}" is fully sharded already: save it with gwt.save, and load it '
                "into a new model"
            )


def _device_for(items: Iterable[_Item], layout: Layout) -> torch.device:
    if layout.device is None:
        gpu = first_gpu(item.tensor for item in items if item.is_parameter)
        return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
    probe = torch.empty(1, device=layout.device)
    gpu_of(probe, "the model's device")
    return probe.device


def _choose_sharded(
    module: nn.Module, items: Iterable[_Item], sharding: Sharding, device: torch.device | None
) -> None:
    """`device` is where they must be already, unless it is None."""
    takes_tables = sharding.is_single_copy and sharding.ranks == sharding.group.size
    dense = {
        id(weights)
        for each in module.modules()
        if not (isinstance(each, nn.Embedding | nn.EmbeddingBag) and each.sparse)
        for weights in each.parameters(recurse=False)
    }
    for item in items:
        tensor = item.tensor
        item.is_sharded = (
            item.is_parameter
            and tensor.numel() > 0
            and (sharding.is_single_copy or tensor.dtype in FLOATS)
            and (takes_tables or id(tensor) in dense)
            and (device is None or tensor.is_meta or tensor.device == device)
        )


def _compare(group: Group, items: Iterable[_Item], layout: Layout, plan: UnitPlan) -> None:
    forms = {
        item.names[0]: f"{item.tensor.dtype}{list(item.tensor.shape)}"
        + " on the meta device" * item.is_empty
        + f' in unit "{plan.unit_of.get(id(item.tensor))}"' * item.is_sharded
        for item in items
        if item.is_empty or item.is_parameter
    }
    if difference := find_difference(group, {"init=": layout.init is not None, **forms}, _CALL):
        raise MismatchError(f'"{difference.key}" is {difference.values}')


def _find_keys(
    module: nn.Module, group: Group, items: list[_Item], layout: Layout
) -> SavedWeights | None:
    """Only rank 0 opens the files."""
    saved, keys = None, []
    with all_or_none(group, _CALL):
        if group.rank == 0:
            prefix = getattr(_compat.uncompiled(module), "base_model_prefix", "")
            saved = None if layout.weights is None else SavedWeights(layout.weights, prefix)
            keys = _match(items, saved, has_init=layout.init is not None, strict=layout.strict)
    found = {item.names[0]: key for item, key in zip(items, keys, strict=False)}
    found = broadcast_value(group, found, 0)
    for item in items:
        item.key = found.get(item.names[0])
    return saved


def _shard(
    sharding: Sharding, gpu: int | None, items: Mapping[int, _Item], plan: UnitPlan
) -> ShardedWeights:
    units: dict[str, list[tuple[str, torch.Tensor]]] = {}
    for key, item in items.items():
        if item.is_sharded:
            units.setdefault(plan.unit_of[key], []).append((item.names[0], item.tensor))
    sharded = ShardedWeights(sharding, gpu, units)
    for unit in sharded.units:
        own = {member: items[id(member.weights)] for member in unit.members}
        kept = [member for member, item in own.items() if not item.is_empty and item.key is None]
        with sharded.adopt(unit, kept):
            for item in own.values() if sharding.group.rank == 0 else ():
                if item.is_empty and item.key is None:
                    mark_unfilled(item.tensor)
    return sharded


def _read(group: Group, saved: SavedWeights | None, items: Iterable[_Item]) -> None:
    """Only rank 0 has `saved`."""
    with all_or_none(group, _CALL), torch.no_grad():
        for item in items:
            if saved is not None and item.key is not None:
                item.tensor.copy_(saved.read(item.key))


def _read_sharded(calls: Calls, saved: SavedWeights | None, items: Mapping[int, _Item]) -> None:
    """A single copy is filled a tensor at a time, and scattered weights a unit at a time."""
    for unit in calls.weights.units:
        wanted = [each for each in unit.members if items[id(each.weights)].key is not None]
        for members in [wanted] if calls.weights.is_scattered else ([each] for each in wanted):
            with calls.writing(members) if members else contextlib.nullcontext():
                _read(calls.weights.sharding.group, saved, [items[id(m.weights)] for m in members])


def materialize(
    module: nn.Module,
    roots: Roots,
    group: Group,
    layout: Layout,
    whole: Collection[torch.Tensor] = (),
) -> Calls | None:
    """Returns the sharded weights, if any. `roots` are what is called of `module`. Collective."""
    gc.collect()  # a sharded model that was deleted is in a cycle with its replica
    items, sharding = _items_of(module), None
    common = [item for item in items.values() if not item.is_local]
    _leave_older_sharding(common)
    with all_or_none(group, _CALL):
        for item in items.values():
            _require_supported(item)
        if not layout.shard_weights and (layout.shard_ranks or layout.offload_weights):
            raise ArgumentError("shard_ranks and offload_weights need shard_weights=True")
        device, plan = _device_for(common, layout), UnitPlan(roots, layout.units)
        gpu = device.index if device.type == "cuda" else None
        if layout.offload_weights and gpu is None:
            raise UnsupportedError("offload_weights=True is for a model on a GPU: pass device=")
    if difference := find_difference(group, {"shard_weights": layout.shard_weights}, _CALL):
        raise MismatchError(f"shard_weights is {difference.values}")
    if layout.shard_weights:
        ranks, offload = layout.shard_ranks, layout.offload_weights
        sharding = Sharding(group=group, ranks=ranks, cuda_device=gpu, offload=offload)
        with all_or_none(group, _CALL):
            left_out = set(map(id, whole))
            candidates = [item for item in common if id(item.tensor) not in left_out]
            place = device if layout.device is None else None
            _choose_sharded(module, candidates, sharding, place)
            _require_movable(module, items)
    _compare(group, common, layout, plan)
    saved = _find_keys(module, group, common, layout)
    lost = [item for item in common if id(item.tensor) in scattered and item.key is None]

    sharded = None
    if sharding is not None and any(item.is_sharded for item in common):
        sharded = _shard(sharding, gpu, items, plan)
    for item in (item for item in items.values() if not item.is_sharded):
        if id(item.tensor) in scattered:
            raise StateError(f'"{item.names[0]}" has lost its shards: make a new model')
        if item.is_empty:
            replace(item.tensor, torch.zeros_like(item.tensor, device=device))
        elif layout.device is not None:
            replace(item.tensor, item.tensor.detach().to(device))
    if layout.init is not None:
        empty = {i.names[0]: i.tensor for i in common if i.is_empty and i.key is None}
        kept = [item.tensor for item in items.values() if not item.is_empty and item.key is None]
        initialize(module, group, sharded, layout.init, empty, kept)
        now = dict(named_tensors(module))
        for item in common:  # it may have replaced buffers
            item.tensor = now.get(item.names[0], item.tensor)
    elif sharded is not None and lost:
        sharded.unfilled = f'the shards of "{lost[0].names[0]}" were lost with their ranks'
    calls = Calls(sharded, plan.needs) if sharded else None  # after `init`, which may call modules
    if calls is not None:
        _read_sharded(calls, saved, items)
    _read(group, saved, [item for item in common if not item.is_sharded])
    return calls
