"""The entries of a checkpoint: plain tensors, and what `torch.load` reads without running code."""

from __future__ import annotations

import base64
import copy
import ctypes
import hashlib
import io
import pickle
import sys
from collections import Counter, OrderedDict
from typing import Any, NamedTuple

import torch

from ...abi import GW_MAX_DIMENSIONS
from ...checkpoint import Checkpoint, CheckpointReader
from ...errors import ArgumentError, CorruptError
from .._sharding.parameter import scattered
from .._tensors import (
    LIBRARY_DTYPES,
    as_bytes,
    from_torch,
    has_own_dispatch,
    is_aligned,
    is_compact,
    row_major,
)

_DEEPEST = 64
_MOST_BYTES_IN_MANIFEST = 16 << 10
_SCALARS = (type(None), bool, int, float, str, bytes)
_MAPPINGS = (dict, OrderedDict, Counter)


class Savable(NamedTuple):
    value: Any
    digest: bytes  #: equal for equal values, in whatever order a dict or a set has them


def _hash(kind: object, *parts: Any) -> bytes:
    state = hashlib.sha256(str(kind).encode())
    for part in parts:
        state.update(part)
    return state.digest()


def is_dense(value: object) -> bool:
    """Whether it is a tensor whose elements lie in its own memory, with nothing more to it."""
    return (
        isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_nested or value.is_meta or has_own_dispatch(value))
    )


def fits_safetensors(value: Any) -> bool:
    return is_dense(value) and value.dtype in LIBRARY_DTYPES and value.dim() <= GW_MAX_DIMENSIONS


def is_usable_in_place(value: Any) -> bool:
    return id(value) in scattered or (
        fits_safetensors(value) and is_compact(value) and is_aligned(value) and not value.is_neg()
    )


def memory_of(tensor: torch.Tensor) -> object:
    """The same for tensors that are tied."""
    if not is_dense(tensor) or not tensor.numel() or id(tensor) in scattered:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def digest_of_tensor(tensor: torch.Tensor) -> bytes:
    plain = row_major(tensor).cpu()
    data = (ctypes.c_char * plain.nbytes).from_address(plain.data_ptr())
    return _hash((plain.dtype, tuple(plain.shape)), data)


def savable(value: object, what: str) -> Savable:
    """The value with Python's numbers in place of NumPy's. `what` names it in an error."""
    seen: dict[int, tuple[object, Savable]] = {}

    def visit(each: Any, path: tuple[object, ...]) -> Savable:
        if type(each) in _SCALARS:
            return Savable(each, _hash(type(each), pickle.dumps(each)))
        if len(path) > _DEEPEST:
            raise ArgumentError(f"{what}[{path[0]!r}] is nested more than {_DEEPEST} deep")
        if id(each) not in seen:
            seen[id(each)] = each, convert(each, path)
        return seen[id(each)][1]

    def convert(each: Any, path: tuple[object, ...]) -> Savable:
        kind, numpy = type(each), sys.modules.get("numpy")
        if kind in _MAPPINGS:
            pairs = [(visit(k, (*path, k)), visit(v, (*path, k))) for k, v in each.items()]
            made = copy.copy(each)  # a state dict has attributes
            made.clear()
            for key, item in pairs:
                made[key.value] = item.value
            return Savable(made, _hash(dict, *sorted(k.digest + v.digest for k, v in pairs)))
        if kind in (list, tuple, set):
            items = [visit(item, (*path, at)) for at, item in enumerate(each)]
            digests = [item.digest for item in items]
            digest = _hash(kind, *(sorted(digests) if kind is set else digests))
            return Savable(kind(item.value for item in items), digest)
        if (
            numpy
            and isinstance(each, numpy.generic)
            and each.dtype.kind in "biufcSU"
            and type(each.item()) is not kind
        ):
            return visit(each.item(), path)
        if is_dense(each) and kind in (torch.Tensor, torch.nn.Parameter):
            is_part = each.untyped_storage().nbytes() > each.nbytes  # torch would save the whole
            own = each.detach().clone().requires_grad_(each.requires_grad) if is_part else each
            return Savable(own, digest_of_tensor(each))
        data = _loadable(each, what + "".join(f"[{key!r}]" for key in path))
        return Savable(each, _hash(object, data))

    return visit(value, ())


def _loadable(value: object, what: str) -> memoryview:
    """Refuses now what could not be loaded later, and names the part at fault."""
    try:
        file = io.BytesIO()
        torch.save(value, file)
        file.seek(0)
        torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError, RuntimeError) as error:
        parts = enumerate(value) if isinstance(value, list | tuple) else ()
        for key, part in value.items() if isinstance(value, dict) else parts:
            _loadable(part, f"{what}[{key!r}]")
        raise ArgumentError(
            f"{what} is a {type(value).__name__} that torch.load would refuse: extra state and "
            "values must be tensors, plain values or containers of them"
        ) from error
    return file.getbuffer()


def put(
    checkpoint: Checkpoint, key: str, value: object, what: str, *, as_tensor: bool = False
) -> None:
    """Adds what `savable` gave. Every rank reads the manifest, so a large one becomes a tensor."""
    data = _loadable(value, what)
    if as_tensor or len(data) > _MOST_BYTES_IN_MANIFEST:
        checkpoint.add_tensor(key, from_torch(torch.frombuffer(data, dtype=torch.uint8)))
    else:
        checkpoint.set_value(key, base64.b64encode(data).decode())


def fetch(reader: CheckpointReader, keys: list[str]) -> dict[str, torch.Tensor]:
    """Those of `keys` that were saved as tensors, in new memory on the host. Collective."""
    checkpoint, found = Checkpoint(reader.group), {}
    for key in keys:
        if (saved := reader.tensors.get(key)) is not None and key not in found:
            found[key] = torch.empty(saved.shape, dtype=getattr(torch, saved.dtype), device="cpu")
            checkpoint.add_tensor(key, from_torch(found[key]))
    checkpoint.read(reader)
    return found


def decode(key: str, saved: str | torch.Tensor, gpu: int | None) -> Any:
    """What `put` saved. Tensors that were on any GPU come to `gpu`, or else to the host."""

    def place(storage: Any, location: str) -> Any:
        return storage.cuda(gpu) if gpu is not None and location.startswith("cuda") else storage

    try:
        data = base64.b64decode(saved) if isinstance(saved, str) else as_bytes(saved)
        return torch.load(io.BytesIO(data), map_location=place, weights_only=True)
    except (pickle.PickleError, RuntimeError, ValueError, EOFError) as error:
        raise CorruptError(f'the checkpoint\'s value "{key}" cannot be read') from error
