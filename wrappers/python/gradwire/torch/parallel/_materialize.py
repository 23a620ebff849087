"""Gives a model's tensors their memory and first values, one at a time: no rank holds them all.

Rank 0 writes each value, and the others get it by a commit or, later, by the replica's broadcast.
"""

from __future__ import annotations

import itertools
import math
import mmap
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import nn

from ...errors import ArgumentError, MismatchError, UnsupportedError
from ...group import Group
from ...tensor import Tensor
from .. import _compat
from .._agreement import all_or_none, broadcast_value, find_difference
from .._tensors import FLOATS, from_torch, has_own_dispatch, is_compact, to_torch
from ._safetensors import SavedWeights

_CALL = "FullyShardedDataParallel()"
#: Put in a tensor's last element, to see whether `init` fills it: NaN, or an unlikely number.
_MARK = torch.tensor([0xA7, 0xFF] * 8, dtype=torch.uint8, device="cpu")


@dataclass(eq=False)
class _Item:
    """A parameter or a buffer."""

    tensor: torch.Tensor
    is_empty: bool  #: it was on the meta device
    is_local: bool = False
    names: list[str] = field(default_factory=list)  #: several if it is tied
    is_sharded: bool = False
    key: str | None = None  #: in the saved weights

    @property
    def is_parameter(self) -> bool:
        return isinstance(self.tensor, nn.Parameter)


def _items_of(module: nn.Module) -> dict[int, _Item]:
    modules = {path and f"{path}.": each for path, each in module.named_modules()}
    ignored = set(_compat.ignored_names(modules))
    items: dict[int, _Item] = {}
    for name, tensor in itertools.chain(
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
    ):
        item = items.setdefault(id(tensor), _Item(tensor, tensor.is_meta))
        item.names.append(_compat.without_activation_wrappers(_compat.uncompiled_name(name)))
        item.is_local |= name in ignored or _compat.is_ignored(tensor)
    return items


def _require_supported(item: _Item) -> None:
    tensor, name = item.tensor, f'"{item.names[0]}"'
    if nn.parameter.is_lazy(tensor):
        raise UnsupportedError(f"{name} has no shape yet: run one forward pass first")
    if not (tensor.is_cpu or tensor.is_meta):
        raise UnsupportedError(f"{name} is on {tensor.device}, but full sharding needs the CPU")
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
        if tensor.is_cpu and _is_plain(tensor) and tensor.numel():
            last = sum(map(operator.mul, (size - 1 for size in tensor.shape), tensor.stride()))
            start, moves = tensor.data_ptr(), key in items and items[key].is_sharded
            spans.append((start, start + (last + 1) * tensor.itemsize, name, moves))
    reaching: list[tuple[int, int, str, bool]] = []
    for span in sorted(spans):
        reaching = [each for each in reaching if each[1] > span[0]]
        if first := next((each for each in reaching if each[3] or span[3]), None):
            raise UnsupportedError(
                f'"{first[2]}" and "{span[2]}" share memory: tie them by using one Parameter'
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
                "strict=False if it is new"
            )
        if item.is_empty and not has_init:
            cure = "init=" if saved else "weights= or init="
            raise ArgumentError(f'"{name}" is on the meta device: pass {cure} to fill it')
    return keys


def _strides(tensor: torch.Tensor) -> tuple[int, ...]:
    return (
        tensor if is_compact(tensor) else tensor.new_empty(tensor.shape, device="meta")
    ).stride()


def _replace(tensor: torch.Tensor, memory: torch.Tensor) -> None:
    """Keeps the tensor's identity, and so its ties and the user's references to it."""
    if not tensor.is_meta:
        tensor.data = memory
        return
    if isinstance(tensor, nn.Parameter):
        memory = nn.Parameter(memory, tensor.requires_grad)
    memory.__class__, memory.__dict__ = type(tensor), tensor.__dict__
    _compat.swap_keeping_hooks(tensor, memory)


def _commit(group: Group, tensor: torch.Tensor, root: int | None = 0) -> None:
    in_bytes = tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
    from_torch(in_bytes).commit_writes(group, root)


def _allocate(group: Group, items: list[_Item]) -> Tensor | None:
    """Each sharded tensor starts a page, so that a write to one never affects another."""
    sharded = [item for item in items if item.is_sharded]
    pages = (math.ceil(item.tensor.nbytes / mmap.PAGESIZE) for item in sharded)
    offsets = [0, *(count * mmap.PAGESIZE for count in itertools.accumulate(pages))]
    memory = Tensor.sharded(group, (offsets[-1],), "uint8") if sharded else None
    for item, offset in zip(sharded, offsets, strict=False):
        assert memory is not None
        old = item.tensor
        own = Tensor.from_address(memory.address + offset, "uint8", (old.nbytes,), owner=memory)
        new = to_torch(own).view(old.dtype).as_strided(old.shape, _strides(old))
        if not item.is_empty and item.key is None:
            if group.rank == 0:
                new.copy_(old.detach())
            _commit(group, new)
        _replace(old, new)
    for item in items:
        if item.tensor.is_meta:
            _replace(item.tensor, torch.zeros_like(item.tensor, device="cpu"))
    return memory


def _last_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach()[(-1,) * tensor.dim()].view(1).view(torch.uint8)


def _initialize(
    module: nn.Module, group: Group, items: dict[int, _Item], init: Callable[[nn.Module], object]
) -> None:
    """As `module.apply(init)`, for the modules that have an empty tensor in them or below."""
    empty = {key for key, item in items.items() if item.is_empty and item.key is None}
    marked = [item for key, item in items.items() if key in empty and item.tensor.numel()]
    for item in marked if group.rank == 0 else ():
        _last_bytes(item.tensor).copy_(_MARK[: item.tensor.itemsize])
    modules: list[nn.Module] = []
    module.apply(modules.append)
    for each in modules:
        own = [items[id(t)] for t in (*each.parameters(), *each.buffers()) if id(t) in items]
        if not any(id(item.tensor) in empty for item in own):
            continue
        # A tensor that has values keeps them, though `init` may write to all of its module's.
        kept = [item for item in own if not item.is_empty and item.key is None]
        with all_or_none(group, _CALL), torch.no_grad():
            if group.rank == 0:
                before = [(item, item.tensor.clone()) for item in kept if not item.is_sharded]
                init(each)
                for item, values in before:
                    item.tensor.copy_(values)
        for item in own:
            if item.is_sharded:
                _commit(group, item.tensor, None if item in kept else 0)
    with all_or_none(group, _CALL):
        now = {name: each.tensor for each in _items_of(module).values() for name in each.names}
        for item in items.values():
            tensor = now.get(item.names[0], item.tensor)
            if item.is_parameter and tensor is not item.tensor:
                raise ArgumentError(f'init replaced "{item.names[0]}", but must fill it in place')
            item.tensor = tensor
        for item in marked if group.rank == 0 else ():
            if _last_bytes(item.tensor).equal(_MARK[: item.tensor.itemsize]):
                raise ArgumentError(
                    f'"{item.names[0]}" is on the meta device, and init left it out'
                )


def _read(group: Group, saved: SavedWeights | None, items: Iterable[_Item]) -> None:
    """Only rank 0 has `saved`."""
    with all_or_none(group, _CALL), torch.no_grad():
        for item in items:
            if saved is not None and item.key is not None:
                item.tensor.copy_(saved.read(item.key))


def materialize(
    module: nn.Module,
    group: Group,
    shard_weights: bool,
    weights: str | os.PathLike[str] | None,
    init: Callable[[nn.Module], object] | None,
    strict: bool,
) -> Tensor | None:
    """Returns the memory of the sharded weights, if there are any. Collective."""
    saved, keys = None, []
    with all_or_none(group, _CALL):
        items = _items_of(module)
        for item in items.values():
            _require_supported(item)
        common = [item for item in items.values() if not item.is_local]
        if shard_weights:
            for item in common:
                item.is_sharded = item.is_parameter and item.tensor.numel() > 0
            _require_movable(module, items)
    forms = {
        item.names[0]: f"{item.tensor.dtype}{list(item.tensor.shape)}"
        + " on the meta device" * item.is_empty
        + " sharded" * item.is_sharded
        for item in common
        if item.is_empty or item.is_parameter
    }
    if difference := find_difference(group, {"init=": init is not None, **forms}, _CALL):
        raise MismatchError(f'"{difference.key}" is {difference.values}')
    with all_or_none(group, _CALL):
        if group.rank == 0:
            prefix = getattr(_compat.uncompiled(module), "base_model_prefix", "")
            saved = None if weights is None else SavedWeights(weights, prefix)
            keys = _match(common, saved, has_init=init is not None, strict=strict)
    found = {item.names[0]: key for item, key in zip(common, keys, strict=False)}
    found = broadcast_value(group, found, 0)
    for item in common:
        item.key = found.get(item.names[0])
    memory = _allocate(group, common)
    if init is not None:
        _initialize(module, group, items, init)
    for item in (item for item in common if item.is_sharded and item.key is not None):
        _read(group, saved, [item])
        _commit(group, item.tensor)
    _read(group, saved, [item for item in common if not item.is_sharded])
    return memory
