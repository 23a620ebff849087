"""Fits any torch tensor to a collective, which takes contiguous memory of the library's types."""

import math
from collections.abc import Callable, Sequence

import torch

from ...errors import ArgumentError, UnsupportedError
from .._devices import gpu_of


def is_one_byte_float(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def copy_into(target: torch.Tensor, source: torch.Tensor) -> None:
    """Works on any thread, whatever mode the thread that made `target` was in."""
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        target.copy_(source if source.is_sparse else source.view(target.shape))


def to_rows(tensor: torch.Tensor) -> torch.Tensor:
    """A sparse tensor with its sparse dimensions merged into one, as the library's rows are."""
    if (count := tensor.sparse_dim()) == 1:
        return tensor
    sizes, rest = tensor.shape[:count], tensor.shape[count:]
    rows = tensor._indices().new_zeros(tensor._nnz())
    for size, indices in zip(sizes, tensor._indices(), strict=True):
        if len(indices) and not 0 <= indices.min() <= indices.max() < size:
            raise ArgumentError(f"a sparse tensor of {list(tensor.shape)} has an index outside it")
        rows = rows * size + indices
    shape = (math.prod(sizes), *rest)
    return torch.sparse_coo_tensor(rows[None], tensor._values(), shape, check_invariants=False)


def from_rows(rows: torch.Tensor, sizes: Sequence[int]) -> torch.Tensor:
    """Undoes `to_rows`, given the sizes of the sparse dimensions."""
    if len(sizes) == 1:
        return rows
    merged = rows._indices()[0]
    indices = merged.new_empty(len(sizes), len(merged))
    for dimension in reversed(range(len(sizes))):
        indices[dimension], merged = merged % sizes[dimension], merged // sizes[dimension]
    return torch.sparse_coo_tensor(
        indices,
        rows._values(),
        (*sizes, *rows.shape[1:]),
        is_coalesced=rows.is_coalesced(),
        check_invariants=False,
    )


def _is_ready(tensor: torch.Tensor) -> bool:
    gpu_of(tensor, "the tensor")
    if tensor.layout != torch.strided:
        raise UnsupportedError(
            f"this operation takes dense tensors, not {tensor.layout}: sparse COO tensors work in "
            "all_reduce and in a gradwire.torch.Channel"
        )
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """A view, in a type that the library has."""
    tensor = tensor.detach()
    if tensor.is_complex():
        return torch.view_as_real(tensor)
    return tensor.view(torch.uint8) if is_one_byte_float(tensor.dtype) else tensor


def _common_dtype(tensors: Sequence[torch.Tensor]) -> torch.dtype:
    if len(dtypes := {each.dtype for each in tensors}) != 1:
        raise ArgumentError(
            f"the tensors of a list must have one type, not {sorted(map(str, dtypes))}"
        )
    return dtypes.pop()


def counts(tensors: Sequence[torch.Tensor]) -> list[int]:
    """How many of the library's elements each has."""
    return [each.numel() * (2 if each.is_complex() else 1) for each in tensors]


def source(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor`'s memory if it will do, else a copy."""
    if not _is_ready(tensor):
        tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return _plain(tensor)


def joined(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """The tensors end to end."""
    _common_dtype(tensors)
    return torch.cat([source(each).view(-1) for each in tensors])


class Outputs:
    """The outputs of one call. `finish` lists what remains to do once the library has written."""

    def __init__(self) -> None:
        self.finish: list[Callable[[], object]] = []

    def target(self, tensor: torch.Tensor, *, keep: bool = False) -> torch.Tensor:
        """Memory to write `tensor`'s new value to. With `keep`, it starts with the old value."""
        if _is_ready(tensor):
            return _plain(tensor)
        buffer = tensor.new_empty(tensor.shape)
        if keep:
            buffer.copy_(tensor.detach())
        self.finish.append(lambda: copy_into(tensor, buffer))
        return _plain(buffer)

    def targets(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """Memory to write the new values of all to, end to end."""
        sizes = [each.numel() for each in tensors]
        buffer = torch.empty(sum(sizes), dtype=_common_dtype(tensors), device=tensors[0].device)
        for tensor in tensors:
            _is_ready(tensor)

        def spread() -> None:
            for tensor, part in zip(tensors, buffer.split(sizes), strict=True):
                copy_into(tensor, part)

        self.finish.append(spread)
        return _plain(buffer)
