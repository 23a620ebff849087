"""Reads an array of any library as a NumPy array, and makes a result of that library's kind."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

import numpy
from numpy.typing import NDArray

from ..errors import ArgumentError
from ..tensor import DType, Tensor, as_tensor


@dataclass(frozen=True)
class ArrayLeaf:
    kind: str
    dtype: str
    data: NDArray[Any]  #: on the host, and never written; for bfloat16, the bits as uint16
    restore: Callable[[NDArray[Any]], Any]  #: takes over a new array of the same form

    @property
    def description(self) -> str:
        return f"a {self.kind} of {self.dtype}{list(self.data.shape)}"


def take(value: Any, path: str) -> ArrayLeaf:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    try:
        if isinstance(value, numpy.ndarray | numpy.generic):
            return _of_numpy(value)
        if torch and isinstance(value, torch.Tensor):
            return _of_torch(value, torch)
        if jax and isinstance(value, jax.Array):
            return _of_jax(value, jax)
        if hasattr(value, "__dlpack__"):
            return _of_dlpack(value)
    except Exception as error:  # whatever a library raises, the other ranks must hear of it
        raise ArgumentError(f"{path} cannot be reduced: {error}") from error
    raise ArgumentError(
        f"{path} is a {type(value).__name__}, but must be a bool, int, float, array or None, or a "
        "dict, list or tuple of these"
    )


def _of_numpy(value: Any) -> ArrayLeaf:
    if isinstance(value, numpy.ma.MaskedArray):
        raise ArgumentError("its mask would be lost: use filled()")
    data, is_scalar = numpy.asarray(value), isinstance(value, numpy.generic)
    dtype, name = data.dtype, data.dtype.name
    if name not in get_args(DType):
        raise ArgumentError(f"its dtype is {name}, but must be one of {', '.join(get_args(DType))}")

    def restore(result: NDArray[Any]) -> Any:
        result = result.view(dtype) if name == "bfloat16" else result
        return result[()] if is_scalar else result

    data = data.view(numpy.uint16) if name == "bfloat16" else data
    return ArrayLeaf("NumPy scalar" if is_scalar else "NumPy array", name, data, restore)


def _of_jax(value: Any, jax: Any) -> ArrayLeaf:
    if isinstance(value, jax.core.Tracer):
        raise ArgumentError("JAX is tracing it: call all_reduced outside jit, grad and vmap")
    host = _of_numpy(numpy.asarray(value))
    place = value.sharding if value.committed else None
    return ArrayLeaf(
        "JAX array", host.dtype, host.data, lambda new: jax.device_put(host.restore(new), place)
    )


def _bits(tensor: Tensor) -> NDArray[Any]:
    return (tensor.view("uint16") if tensor.dtype == "bfloat16" else tensor).numpy()


def _of_torch(value: Any, torch: Any) -> ArrayLeaf:
    dtype = str(value.dtype).removeprefix("torch.")
    host = value.detach().cpu()
    # Unlike DLPack, numpy() refuses subclasses that have no memory of their own, such as DTensor.
    data = (host.resolve_neg().view(torch.uint16) if dtype == "bfloat16" else host).numpy(
        force=True
    )

    def restore(result: NDArray[Any]) -> Any:
        made = torch.from_numpy(result)
        return (made.view(torch.bfloat16) if dtype == "bfloat16" else made).to(value.device)

    return ArrayLeaf("torch tensor", dtype, _of_numpy(data).data, restore)


def _of_dlpack(value: Any) -> ArrayLeaf:
    tensor = as_tensor(value)
    dtype, device = tensor.dtype, tensor.cuda_device
    library = sys.modules.get(type(value).__module__.partition(".")[0])
    if hasattr(value, "__array_namespace__"):
        library = value.__array_namespace__()

    def restore(result: NDArray[Any]) -> Any:
        made = Tensor(result).view("bfloat16") if dtype == "bfloat16" else Tensor(result)
        if device is not None:
            host, made = made, Tensor.zeros(made.shape, made.dtype, cuda_device=device)
            made.copy_from(host)
        return getattr(library, "from_dlpack", as_tensor)(made)

    data = _bits(tensor if device is None else tensor._copy(None))
    return ArrayLeaf(type(value).__name__, dtype, data, restore)
