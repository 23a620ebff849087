"""Torch's tensors as Gradwire's, and back."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import torch
from torch.utils.dlpack import from_dlpack

from .. import _dlpack, abi
from ..errors import UnsupportedError
from ..group import Group
from ..tensor import Tensor, strided_form, wrap
from . import _extension
from ._devices import DeviceMemoryOwner, gpu_of, stream_on

_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_PACK_BYTES = 1 << 20
form_of = functools.lru_cache(maxsize=4096)(strided_form)


def from_torch(tensor: torch.Tensor, what: str = "a tensor") -> Tensor:
    """A view that keeps the memory alive. A sparse tensor's rows are copied only if scattered."""
    if _extension.loaded and (handle := _extension.loaded.wrap(tensor)):
        return Tensor.adopt(handle)
    gpu = gpu_of(tensor, what)
    if tensor.layout is torch.strided:
        if tensor.is_neg():
            raise UnsupportedError(f"{what} has a pending negation: call resolve_neg()")
        # Not DLPack, which refuses a tensor that requires a gradient and is several times slower.
        form = form_of(tensor.dtype, tensor.shape, tensor.stride())
        return Tensor.adopt(
            wrap(tensor.data_ptr(), form, tensor.untyped_storage(), False, gpu).value
        )
    table = table_like(tensor)
    set_rows(table, tensor, what)
    return table


def table_like(tensor: torch.Tensor) -> Tensor:
    """A sparse Tensor with its shape, type and place, and no rows."""
    return Tensor.sparse(tensor.shape, tensor.dtype, cuda_device=gpu_of(tensor))


def set_rows(table: Tensor, rows: torch.Tensor, what: str) -> None:
    """Points a sparse Tensor at a torch one's rows, which may repeat and are never written."""
    if rows.is_sparse and not rows._nnz():  # torch gives zeros any number of sparse dimensions
        rows = torch.sparse_coo_tensor(
            rows._indices().new_empty((1, 0)),
            rows._values().new_empty((0, *rows.shape[1:])),
            rows.shape,
            check_invariants=False,
        )
    if not rows.is_sparse or rows.sparse_dim() != 1:
        raise UnsupportedError(f"{what} must be sparse by rows: COO, with one sparse dimension")
    indices, values = rows._indices()[0].contiguous(), rows._values().contiguous()
    table.set_rows(from_torch(indices, what), from_torch(values, what))


def to_torch(tensor: Tensor, *, coalesced: bool = False) -> torch.Tensor:
    """A view that keeps the memory alive. `coalesced` says that sparse rows ascend strictly."""
    if _extension.loaded and (view := _extension.loaded.unwrap(tensor.handle)) is not None:
        return view
    info = tensor.describe()
    if info.layout == abi.GW_DENSE:
        if info.device == abi.GW_DEVICE_CPU:
            return from_dlpack(_dlpack.hand_over(tensor.handle, versioned=bool(info.read_only)))
        form = tensor.address, tensor.dtype, tensor.shape, tensor.strides
        gpu = info.device_index
        return from_dlpack(
            Tensor.from_address(*form, owner=DeviceMemoryOwner(tensor, gpu), cuda_device=gpu)
        )
    indices, values = map(to_torch, tensor.rows())
    return torch.sparse_coo_tensor(
        indices[None], values, tensor.shape, is_coalesced=coalesced, check_invariants=False
    )


def require_trainable(weights: torch.Tensor, name: str) -> None:
    what = f'parameter "{name}"'
    gpu_of(weights, what)
    if torch.nn.parameter.is_lazy(weights):
        raise UnsupportedError(f"{what} has no shape yet: run one forward pass first")
    if weights.dtype not in _FLOATS:
        known = ", ".join(map(str, _FLOATS))
        raise UnsupportedError(f"{what} is {weights.dtype}, but must be one of {known}")
    if weights.layout != torch.strided:
        raise UnsupportedError(f"{what} is {weights.layout}, but weights must be dense")
    if weights.is_neg():
        raise UnsupportedError(f"{what} has a pending negation: call resolve_neg()")
    if type(weights).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise UnsupportedError(f"{what} is a {type(weights).__name__}, not a plain tensor")


def is_compact(tensor: torch.Tensor) -> bool:
    """Whether it has no gaps or overlaps, in whatever order its dimensions are stored."""
    if tensor.is_contiguous():
        return True
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.permute(order).is_contiguous()


def broadcast_tensors(group: Group, tensors: Iterable[torch.Tensor], root: int) -> None:
    """Overwrites dense tensors of any type and strides with `root`'s, unseen by autograd."""
    if group.size == 1:
        return
    small: dict[tuple[torch.dtype, bool], list[torch.Tensor]] = {}
    packs = []
    for tensor in tensors:
        if tensor.nbytes < _PACK_BYTES:
            small.setdefault((tensor.dtype, tensor.is_cpu), []).append(tensor.data)
        else:
            packs.append([tensor.data])
    for pack in (*packs, *small.values()):
        in_place = len(pack) == 1 and pack[0].is_contiguous()
        flat = pack[0].view(-1) if in_place else torch.cat([each.reshape(-1) for each in pack])
        if flat.numel():
            data = from_torch(flat.as_strided(flat.shape, (1,)).view(torch.uint8))
            group.broadcast(data, root, stream=stream_on(gpu_of(flat)))
        if group.rank != root and not in_place:
            for each, part in zip(pack, torch.split(flat, [t.numel() for t in pack]), strict=True):
                each.copy_(part.view(each.shape))
