"""What a channel carries beyond the library's tensors: Python's scalars, and torch's other types.

Each such value travels as a plain tensor or as None, and its encoding says how to turn it back. A
message with encodings ends with one more entry, flagged GW_METADATA, which has them as JSON.
"""

import json
import math
from typing import Any

import torch

from ...errors import ArgumentError, UnsupportedError
from .._compat import set_coalesced
from .._tensors import (
    LIBRARY_DTYPES,
    as_bytes,
    as_tensor,
    from_rows,
    in_library_dtype,
    is_one_byte_float,
    to_rows,
)

Encoding = dict[str, Any]


def _encoding_of(value: object, what: str) -> Encoding:
    if value is None:
        return {}
    if isinstance(value, bool | int | float | str):
        return {"value": value}
    if not isinstance(value, torch.Tensor):
        raise UnsupportedError(
            f"{what} is a {type(value).__name__}, but must be a tensor, None, a number or a string"
        )
    is_special = value.is_nested or value.is_quantized
    if is_special or value.layout not in (torch.strided, torch.sparse_coo):
        raise UnsupportedError(f"{what} must be a plain dense tensor, or a sparse COO one")
    if value.is_sparse:
        sizes = list(value.shape[: value.sparse_dim()])
        is_plain = len(sizes) == 1 and not value.is_coalesced()
        return {} if is_plain else {"sparse": sizes, "coalesced": value.is_coalesced()}
    if value.is_complex():
        return {"complex": True}
    if is_one_byte_float(value.dtype):
        if value.requires_grad:
            raise UnsupportedError(f"{what} is {value.dtype}, which cannot need a gradient")
        return {"bits": str(value.dtype).removeprefix("torch.")}
    if value.dtype not in LIBRARY_DTYPES:
        raise ArgumentError(f"{what} is {value.dtype}, which a channel cannot carry")
    return {}


def _make_plain(tensor: torch.Tensor, encoding: Encoding) -> torch.Tensor:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if "sparse" not in encoding:
        return in_library_dtype(tensor) if encoding else tensor
    sizes = encoding["sparse"]
    if tensor.is_sparse:
        return to_rows(tensor)
    return tensor.reshape(math.prod(sizes), *tensor.shape[len(sizes) :])


def is_plain(value: object) -> bool:
    """Whether it travels as it is. Most tensors do, and are spared `pack`."""
    return (
        type(value) is torch.Tensor
        and value.dtype in LIBRARY_DTYPES
        and value.layout is torch.strided
        and not (value.is_nested or value.is_neg())
    )


def pack(value: object, what: str) -> tuple[torch.Tensor | None, Encoding]:
    encoding = _encoding_of(value, what)
    return _make_plain(value, encoding) if isinstance(value, torch.Tensor) else None, encoding


def pack_gradient(gradient: torch.Tensor, encoding: Encoding) -> torch.Tensor:
    """In the form in which its value travelled."""
    if gradient.layout != torch.strided:
        fits = gradient.is_sparse and gradient.sparse_dim() == len(encoding.get("sparse", [0]))
        gradient = gradient if fits and not gradient.is_complex() else gradient.to_dense()
    return _make_plain(gradient, encoding)


def unpack(tensor: torch.Tensor | None, encoding: Encoding, *, is_gradient: bool = False) -> Any:
    if tensor is None:
        return None if is_gradient else encoding.get("value")
    if "complex" in encoding:
        return torch.view_as_complex(tensor)
    if "bits" in encoding:
        return tensor.view(getattr(torch, encoding["bits"]))
    if "sparse" not in encoding:
        return tensor
    if not tensor.is_sparse:
        return tensor.view((*encoding["sparse"], *tensor.shape[1:]))
    is_coalesced = encoding["coalesced"] and not is_gradient
    return set_coalesced(from_rows(tensor, encoding["sparse"]), is_coalesced)


def to_entry(encodings: dict[int, Encoding]) -> torch.Tensor:
    return as_tensor(json.dumps(list(encodings.items())).encode())


def from_entry(tensor: torch.Tensor) -> dict[int, Encoding]:
    return dict(json.loads(as_bytes(tensor)))
