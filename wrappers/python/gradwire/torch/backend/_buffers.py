"""Fits any torch tensor to a collective, which takes contiguous memory of the library's types."""

import itertools
from collections.abc import Callable, Sequence

import torch

from ...errors import ArgumentError, UnsupportedError
from .._devices import gpu_of
from .._tensors import in_library_dtype, row_major


def copy_into(target: torch.Tensor, source: torch.Tensor) -> None:
    """Works on any thread, whatever mode the thread that made `target` was in."""
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        target.copy_(source if source.is_sparse else source.view(target.shape))


def _is_ready(tensor: torch.Tensor) -> bool:
    """Whether the library can use its memory as it is. Sparse tensors are refused."""
    gpu_of(tensor, "the tensor")
    if tensor.layout != torch.strided:
        raise UnsupportedError(
            f"this operation takes dense tensors, not {tensor.layout}: sparse COO tensors work in "
            "all_reduce and in a gradwire.torch.Channel"
        )
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _common_dtype(tensors: Sequence[torch.Tensor]) -> torch.dtype:
    if len(dtypes := {each.dtype for each in tensors}) != 1:
        raise ArgumentError(
            f"the tensors of a list must have one type, not {sorted(map(str, dtypes))}"
        )
    return dtypes.pop()


def source(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor`'s memory if it will do, else a copy."""
    return in_library_dtype(tensor if _is_ready(tensor) else row_major(tensor))


def joined(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """The tensors end to end."""
    _common_dtype(tensors)
    return torch.cat([source(each).view(-1) for each in tensors])


def may_overlap(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether one dense tensor starts between the first and the last byte of another."""
    extents = []
    for each in tensors:
        if each.layout == torch.strided and each.numel():
            steps = zip(each.shape, each.stride(), strict=True)
            length = 1 + sum((size - 1) * stride for size, stride in steps)
            extents.append((each.data_ptr(), each.data_ptr() + length * each.itemsize))
    return any(start < end for (_, end), (start, _) in itertools.pairwise(sorted(extents)))


class Outputs:
    """The outputs of one call. `finish` lists what remains to do once the library has written."""

    def __init__(self) -> None:
        self.finish: list[Callable[[], object]] = []

    def target(
        self, tensor: torch.Tensor, *, keep: bool = False, apart: bool = False
    ) -> torch.Tensor:
        """Memory to write `tensor`'s new value to. With `keep`, it starts with the old value.

        With `apart`, it is never the tensor's own.
        """
        if _is_ready(tensor) and not apart:
            return in_library_dtype(tensor)
        buffer = tensor.new_empty(tensor.shape)
        if keep:
            buffer.copy_(tensor.detach())
        self.finish.append(lambda: copy_into(tensor, buffer))
        return in_library_dtype(buffer)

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
        return in_library_dtype(buffer)
