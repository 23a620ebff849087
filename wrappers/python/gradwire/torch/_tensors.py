"""Torch's tensors as the library's, and back."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

import torch
from torch.utils.dlpack import from_dlpack

from .. import _dlpack, abi
from ..errors import ArgumentError, UnsupportedError
from ..tensor import DType, Tensor, strided_form, wrap
from . import _extension
from ._compat import indices_of, member_dicts, nnz_of, values_of
from ._devices import DeviceMemoryOwner, gpu_of

LIBRARY_DTYPES = {getattr(torch, name) for name in get_args(DType)}
FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_strided_form = functools.lru_cache(maxsize=4096)(strided_form)


def wrap_dense(tensor: torch.Tensor, gpu: int | None) -> ctypes.c_void_p:
    """A new handle. DLPack refuses a tensor that requires a gradient, and is much slower."""
    form = _strided_form(tensor.dtype, tensor.shape, tensor.stride())
    return wrap(tensor.data_ptr(), form, tensor.untyped_storage(), False, gpu)


def from_torch(tensor: torch.Tensor, what: str = "a tensor") -> Tensor:
    """A view that keeps the memory alive. A sparse tensor's rows are copied if they have gaps."""
    if _extension.loaded and (handle := _extension.loaded.wrap(tensor)):
        return Tensor.adopt(handle)
    gpu = gpu_of(tensor, what)
    if tensor.layout is torch.strided:
        if tensor.is_neg():
            raise UnsupportedError(f"{what} has a pending negation: call resolve_neg()")
        return Tensor.adopt(wrap_dense(tensor, gpu).value)
    table = table_like(tensor)
    set_rows(table, tensor, what)
    return table


def table_like(tensor: torch.Tensor) -> Tensor:
    """A sparse Tensor with the same shape, type and device, and no rows."""
    return Tensor.sparse(tensor.shape, tensor.dtype, cuda_device=gpu_of(tensor))


def set_rows(table: Tensor, rows: torch.Tensor, what: str) -> None:
    """Points a sparse Tensor at a torch one's rows, which may repeat and are never written."""
    if rows.is_sparse and not nnz_of(rows):  # torch gives zeros any number of sparse dimensions
        empty = indices_of(rows).new_empty((1, 0)), values_of(rows).new_empty((0, *rows.shape[1:]))
        rows = torch.sparse_coo_tensor(*empty, rows.shape, check_invariants=False)
    if not rows.is_sparse or rows.sparse_dim() != 1:
        raise UnsupportedError(f"{what} must be sparse by rows: COO, with one sparse dimension")
    indices, values = indices_of(rows)[0].contiguous(), values_of(rows).contiguous()
    table.set_rows(from_torch(indices, what), from_torch(values, what))


def to_torch(tensor: Tensor, *, coalesced: bool = False) -> torch.Tensor:
    """A view that keeps the memory alive. `coalesced` says that sparse rows ascend strictly."""
    if _extension.loaded and (view := _extension.loaded.unwrap(tensor.handle)) is not None:
        return view  # type: ignore[no-any-return]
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


def as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def as_bytes(tensor: torch.Tensor) -> bytes:
    """The memory of a contiguous tensor on the host."""
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)


def is_aligned(tensor: torch.Tensor) -> bool:
    """A tensor that maps a file may not be, as from_pretrained leaves GPT-2's."""
    return tensor.data_ptr() % tensor.itemsize == 0


def row_major(tensor: torch.Tensor) -> torch.Tensor:
    """Its values in contiguous memory, which is its own if that will do."""
    values = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return values if is_aligned(values) else values.clone()


def is_one_byte_float(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def in_library_dtype(tensor: torch.Tensor) -> torch.Tensor:
    """A view: complex numbers as pairs, and 8-bit floats as bytes."""
    tensor = tensor.detach()
    if tensor.is_complex():
        return torch.view_as_real(tensor)
    return tensor.view(torch.uint8) if is_one_byte_float(tensor.dtype) else tensor


def to_rows(tensor: torch.Tensor) -> torch.Tensor:
    """A sparse tensor with its sparse dimensions merged into one, as the library's rows are."""
    if (count := tensor.sparse_dim()) == 1:
        return tensor
    sizes, rest = tensor.shape[:count], tensor.shape[count:]
    rows = indices_of(tensor).new_zeros(nnz_of(tensor))
    for size, indices in zip(sizes, indices_of(tensor), strict=True):
        if len(indices) and not 0 <= indices.min() <= indices.max() < size:
            raise ArgumentError(f"a sparse tensor of {list(tensor.shape)} has an index outside it")
        rows = rows * size + indices
    shape = (math.prod(sizes), *rest)
    return torch.sparse_coo_tensor(rows[None], values_of(tensor), shape, check_invariants=False)


def from_rows(rows: torch.Tensor, sizes: Sequence[int]) -> torch.Tensor:
    """Undoes `to_rows`, given the sizes of the sparse dimensions."""
    if len(sizes) == 1:
        return rows
    merged = indices_of(rows)[0]
    indices = merged.new_empty(len(sizes), len(merged))
    for dimension in reversed(range(len(sizes))):
        indices[dimension], merged = merged % sizes[dimension], merged // sizes[dimension]
    shape, coalesced = (*sizes, *rows.shape[1:]), rows.is_coalesced()
    return torch.sparse_coo_tensor(
        indices, values_of(rows), shape, is_coalesced=coalesced, check_invariants=False
    )


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    """Such a subclass, as DTensor is, may keep its values anywhere."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def require_dense(tensor: torch.Tensor, what: str) -> None:
    gpu_of(tensor, what)
    if torch.nn.parameter.is_lazy(tensor):
        raise UnsupportedError(f"{what} has no shape yet: run one forward pass first")
    if tensor.layout != torch.strided:
        raise UnsupportedError(f"{what} is {tensor.layout}, but must be dense")


def require_trainable(weights: torch.Tensor, name: str) -> None:
    require_dense(weights, what := f'parameter "{name}"')
    if weights.dtype not in FLOATS:
        known = ", ".join(map(str, FLOATS))
        raise UnsupportedError(f"{what} is {weights.dtype}, but must be one of {known}")
    if weights.is_neg():
        raise UnsupportedError(f"{what} has a pending negation: call resolve_neg()")
    if has_own_dispatch(weights):
        raise UnsupportedError(f"{what} is a {type(weights).__name__}, not a plain tensor")


def tensors_in(output: object) -> Iterator[torch.Tensor]:
    """The tensors in what a module returns: in containers, and in objects' attributes."""
    found, seen = [(output, 0)], set()
    for each, depth in found:
        if isinstance(each, torch.Tensor):
            yield each
        elif depth < 8 and id(each) not in seen and not isinstance(each, torch.nn.Module):
            seen.add(id(each))
            named = each if isinstance(each, Mapping) else getattr(each, "__dict__", {})
            if not named and dataclasses.is_dataclass(each):  # with slots
                named = {at: getattr(each, at.name, None) for at in dataclasses.fields(each)}
            parts = each if isinstance(each, list | tuple) else named.values()
            found += [(part, depth + 1) for part in parts]


def sparse_weight_of(module: torch.nn.Module) -> torch.Tensor | None:
    """The parameter that an embedding with sparse=True looks up."""
    is_sparse = isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and module.sparse
    return member_dicts(module)[0].get("weight") if is_sparse else None


def is_compact(tensor: torch.Tensor) -> bool:
    """Whether it has no gaps or overlaps, in whatever order its dimensions are stored."""
    if tensor.is_contiguous():
        return True
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.permute(order).is_contiguous()
