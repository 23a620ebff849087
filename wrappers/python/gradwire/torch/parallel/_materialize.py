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
from .._devices import device_of, first_gpu, gpu_of
from .._replica.param_info import info_of
from .._sharding import rows
from .._sharding.calls import Calls
from .._sharding.parameter import scattered
from .._sharding.units import Roots, UnitChoice, UnitPlan
from .._sharding.weights import ShardedWeights, replace
from .._tensors import FLOATS, has_own_dispatch, sparse_weight_of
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
    table_device: torch.device | str | int | None = None


@dataclass(eq=False)
class _Item:
    """A parameter or a buffer."""

    tensor: torch.Tensor
    is_empty: bool  #: it was on the meta device, or its shards are lost
    is_local: bool = False
    names: list[str] = field(default_factory=list)  #: several if it is tied
    is_sharded: bool = False
    table_device: torch.device | None = None  #: set if it is sharded by row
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
            item = items.get(id(each.weight))
            if item is None or not (item.table_device or item.is_local):
                raise UnsupportedError(
                    f'"{path}" has max_norm, so its forward pass writes weights: give it '
                    "sparse=True and leave it untied, or pass shard_weights=False"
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
        return device_of(first_gpu(item.tensor for item in items if item.is_parameter))
    return _resolved(layout.device, "the model's device")


def _resolved(device: torch.device | str | int, what: str) -> torch.device:
    return device_of(gpu_of(torch.empty(1, device=device), what))


def _table_device(layout: Layout, device: torch.device, table: torch.Tensor) -> torch.device:
    if layout.table_device is not None:
        return _resolved(layout.table_device, "table_device")
    if layout.offload_weights:
        return torch.device("cpu")
    return device if table.is_meta or layout.device is not None else table.device


def _choose_sharded(
    module: nn.Module,
    items: Iterable[_Item],
    sharding: Sharding,
    device: torch.device,
    layout: Layout,
) -> None:
    """A table is a weight that only embeddings with sparse=True have."""
    dense = {
        id(weights)
        for each in module.modules()
        for weights in each.parameters(recurse=False)
        if weights is not sparse_weight_of(each)
    }
    for item in (item for item in items if item.is_parameter and item.tensor.numel()):
        tensor = item.tensor
        if id(tensor) in dense:
            is_there = layout.device is not None or tensor.is_meta or tensor.device == device
            item.is_sharded = is_there and (sharding.is_single_copy or tensor.dtype in FLOATS)
        elif tensor.dtype in FLOATS and tensor.dim() == 2:
            item.is_sharded, item.table_device = True, _table_device(layout, device, tensor)


def _compare(group: Group, items: Iterable[_Item], layout: Layout, plan: UnitPlan) -> None:
    forms = {
        item.names[0]: f"{item.tensor.dtype}{list(item.tensor.shape)}"
        + " on the meta device" * item.is_empty
        + f' in unit "{plan.unit_of.get(id(item.tensor))}"'
        * (item.is_sharded and not item.table_device)
        + f" in a table on {item.table_device and item.table_device.type}" * bool(item.table_device)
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
    tables: dict[torch.device, list[tuple[str, torch.Tensor]]] = {}
    for key, item in items.items():
        if item.table_device:
            tables.setdefault(item.table_device, []).append((item.names[0], item.tensor))
        elif item.is_sharded:
            units.setdefault(plan.unit_of[key], []).append((item.names[0], item.tensor))
    sharded = ShardedWeights(group := sharding.group)
    if units:
        sharded.add_units(sharding, gpu, units)
    for device, named in tables.items():
        sharded.add_tables(Sharding(group=group, cuda_device=device.index), device.index, named)
    for unit in sharded.units:
        own = {member: items[id(member.weights)] for member in unit.members}
        kept = [member for member, item in own.items() if not item.is_empty and item.key is None]
        if unit.is_table:
            if kept:
                rows.fill(kept[0], kept[0].weights.detach, _CALL)
            sharded.adopt_table(unit.members[0])
            continue
        with sharded.adopt(unit, kept):
            for item in own.values() if group.rank == 0 else ():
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
    """A single copy is filled by tensor, scattered weights by unit, and tables by slice."""
    for unit in calls.weights.units:
        wanted = [each for each in unit.members if items[id(each.weights)].key is not None]
        if unit.is_table and wanted:
            key = items[id(wanted[0].weights)].key
            rows.fill(wanted[0], lambda key=key: saved.read(key), _CALL)  # type: ignore[misc,union-attr]
            continue
        for members in [wanted] if unit.is_scattered else ([each] for each in wanted):
            with calls.writing(members) if members else contextlib.nullcontext():
                _read(calls.weights.group, saved, [items[id(m.weights)] for m in members])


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
        places = layout.shard_ranks or layout.offload_weights or layout.table_device is not None
        if places and not layout.shard_weights:
            raise ArgumentError(
                "shard_ranks, offload_weights and table_device need shard_weights=True"
            )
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
            _choose_sharded(module, candidates, sharding, device, layout)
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
