"""Dense and row-sparse arrays, on the host or a GPU. Nothing is copied unless that is asked for."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, Protocol

from . import _dlpack, abi, native
from ._convert import Choices, assign, filled, integers, options
from .errors import ArgumentError, Error, UnsupportedError
from .handle import Handle

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .context import Context

    Form = tuple[int, int, ctypes.Array[ctypes.c_int64], ctypes.Array[ctypes.c_int64] | None]

DType = Literal[
    "float64", "float32", "float16", "bfloat16",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool",
]  # fmt: skip
_DTYPES = Choices[DType]("dtype", DType)


class Array(Protocol):
    """Anything with DLPack: a Tensor, or an array of NumPy, PyTorch and others."""

    def __dlpack__(self) -> Any: ...


_gpus_seen: set[int] = set()


def dtype_code(dtype: object) -> int:
    """Takes a name, or a type of NumPy's or PyTorch's."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    return _DTYPES.code(name.removeprefix("torch.").removesuffix("_"))


def _item_bytes(dtype: DType) -> int:
    return 1 if dtype == "bool" else int(dtype.lstrip("bfilnoatu")) // 8


def _form(dtype: object, shape: Sequence[int]) -> tuple[int, int, ctypes.Array[ctypes.c_int64]]:
    sizes = integers(ctypes.c_int64, shape, "shape")
    return dtype_code(dtype), len(sizes), sizes


def strided_form(dtype: object, shape: Sequence[int], strides: Sequence[int] | None) -> Form:
    """As gw_tensor_wrap takes them."""
    code, dimensions, sizes = _form(dtype, shape)
    steps = None if strides is None else integers(ctypes.c_int64, strides, "strides")
    if steps is not None and len(steps) != dimensions:
        raise ArgumentError(f"there are {len(steps)} strides for {dimensions} dimensions")
    return code, dimensions, sizes, steps


@functools.cache
def _wrap_options(read_only: bool, cuda_device: int | None) -> bytes:
    how = options(abi.gw_wrap_options)
    how.read_only, how.deleter = read_only, _dlpack.let_go
    if cuda_device is not None:
        assign(how, dict(zip(("device", "device_index"), _device_of(cuda_device), strict=True)))
    return bytes(how)


def wrap(
    address: int, form: Form, owner: object, read_only: bool, cuda_device: int | None
) -> ctypes.c_void_p:
    """A new C handle over raw memory, which holds `owner`."""
    how = abi.gw_wrap_options.from_buffer_copy(_wrap_options(read_only, cuda_device))
    how.deleter_user = held = id(owner)
    made = ctypes.c_void_p()
    _dlpack.hold(held)
    try:
        native.gw_tensor_wrap(address, *form, how, made)
    except (Error, ctypes.ArgumentError):
        _dlpack.let_go(held)
        raise
    return made


def _wrap_numpy(array: Any) -> int | None:
    """A handle over a boolean or read-only array, which NumPy before 2.1 does not export."""
    numpy = sys.modules.get("numpy")
    if not numpy or not isinstance(array, numpy.ndarray):
        return None
    if array.flags.writeable and array.dtype.kind != "b":
        return None
    if str(array.dtype) not in _DTYPES.names.values() or not array.flags.aligned:
        return None  # DLPack says what is wrong with it
    form = strided_form(array.dtype, array.shape, [s // array.itemsize for s in array.strides])
    return wrap(array.ctypes.data, form, array, not array.flags.writeable, None).value


def has_seen_a_gpu() -> bool:
    return bool(_gpus_seen)


def _device_of(cuda_device: int | None) -> tuple[int, int]:
    if cuda_device is not None:
        _gpus_seen.add(cuda_device)
    return (abi.GW_DEVICE_CPU, 0) if cuda_device is None else (abi.GW_DEVICE_CUDA, cuda_device)


class Tensor(Handle):
    """A view of an array's memory, which it keeps alive for as long as the library uses it."""

    def __init__(self, array: Array) -> None:
        if wrapped := _wrap_numpy(array):
            self._own(wrapped)
        else:
            self._own(_dlpack.import_array(array))
            _device_of(self.cuda_device)

    @classmethod
    def zeros(
        cls,
        shape: Sequence[int],
        dtype: object = "float32",
        *,
        shared: Context | None = None,
        cuda_device: int | None = None,
    ) -> Tensor:
        """A row-major tensor. If `shared`, that context's ranks on a host reduce it in place."""
        if shared is None:
            place = _device_of(cuda_device)
            return cls._from(native.gw_tensor_create_on, *place, abi.GW_DENSE, *_form(dtype, shape))
        if cuda_device is not None:
            raise ArgumentError("shared memory is the host's, so it cannot be on a cuda_device")
        return cls._from(native.gw_tensor_create_shared, shared.handle, *_form(dtype, shape))

    @classmethod
    def sparse(
        cls, shape: Sequence[int], dtype: object = "float32", *, cuda_device: int | None = None
    ) -> Tensor:
        """A sparse tensor for a table of this shape, with no rows yet."""
        place = _device_of(cuda_device)
        return cls._from(native.gw_tensor_create_on, *place, abi.GW_SPARSE, *_form(dtype, shape))

    @classmethod
    def from_rows(cls, indices: Array, values: Array, table_rows: int) -> Tensor:
        """A sparse tensor over these rows, as `set_rows` takes them."""
        block = as_tensor(values)
        made = cls.sparse(
            (table_rows, *block.shape[1:]), block.dtype, cuda_device=block.cuda_device
        )
        made.set_rows(indices, block)
        return made

    @classmethod
    def from_address(
        cls,
        address: int,
        dtype: object,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        *,
        owner: object,
        read_only: bool = False,
        cuda_device: int | None = None,
    ) -> Tensor:
        """Wraps raw memory, and keeps `owner` alive while it is used. Strides are in elements."""
        form = strided_form(dtype, shape, strides)
        return cls.adopt(wrap(address, form, owner, read_only, cuda_device).value)

    def describe(self) -> abi.gw_tensor_info:
        """Every property in one call. Its pointers last until this is released or gets new rows."""
        return filled(abi.gw_tensor_info, native.gw_tensor_describe, self.handle)

    @property
    def dtype(self) -> DType:
        return _DTYPES.names[self.describe().dtype]

    @property
    def shape(self) -> tuple[int, ...]:
        """For a sparse tensor, the shape of the whole table."""
        info = self.describe()
        return tuple(info.shape[: info.dimensions])

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        info = self.describe()
        return tuple(info.strides[: info.dimensions])

    @property
    def address(self) -> int:
        """Of the first element; may be 0 if there is none."""
        return self.describe().data or 0

    @property
    def cuda_device(self) -> int | None:
        """The index of its GPU, or None if it is on the host."""
        info = self.describe()
        return info.device_index if info.device == abi.GW_DEVICE_CUDA else None

    @property
    def is_sparse(self) -> bool:
        return self.describe().layout == abi.GW_SPARSE

    @property
    def read_only(self) -> bool:
        return bool(self.describe().read_only)

    def copy_from(self, source: Array, *, stream: int | None = None) -> None:
        """Copies a dense array of the same type, shape and strides, wherever each lies."""
        tensor = as_tensor(source)
        native.gw_tensor_copy(tensor.handle, self.handle, stream_code(stream))

    def accumulate(
        self, term: Array, master: Array, context: Context, *, stream: int | None = None
    ) -> None:
        """Adds `term` to this 16-bit sum, and keeps in the float32 `master` what rounding loses."""
        given, wide = as_tensor(term), as_tensor(master)
        native.gw_tensor_accumulate(
            context.handle, given.handle, self.handle, wide.handle, stream_code(stream)
        )

    def set_rows(self, indices: Array, values: Array) -> None:
        """Points a sparse tensor at int64 `indices` [rows] and `values` [rows, ...].

        Rows may repeat and come in any order. Neither array is ever written.
        """
        rows, block = as_tensor(indices), as_tensor(values)
        native.gw_tensor_set_rows(self.handle, rows.handle, block.handle)

    def rows(self) -> tuple[Tensor, Tensor]:
        """A sparse tensor's indices and values. They stay as they are when it gets new rows."""
        indices, values = ctypes.c_void_p(), ctypes.c_void_p()
        native.gw_tensor_get_rows(self.handle, indices, values)
        return Tensor.adopt(indices.value), Tensor.adopt(values.value)

    def _require_dense(self) -> abi.gw_tensor_info:
        info = self.describe()
        if info.layout != abi.GW_DENSE:
            raise UnsupportedError("a sparse tensor has no dense view: use rows()")
        return info

    def view(self, dtype: object) -> Tensor:
        """The same bits as another type of the same width: NumPy holds bfloat16 as uint16."""
        info, name = self._require_dense(), _DTYPES.names[dtype_code(dtype)]
        if _item_bytes(name) != _item_bytes(self.dtype):
            raise ArgumentError(f"cannot view {self.dtype} as {name}, whose width differs")
        return Tensor.from_address(
            self.address,
            name,
            self.shape,
            self.strides,
            owner=self._twin(),
            read_only=bool(info.read_only),
            cuda_device=self.cuda_device,
        )

    def numpy(self) -> NDArray[Any]:
        """A NumPy array over the same memory, which it keeps alive."""
        import numpy

        info, name = self._require_dense(), self.dtype
        if name == "bfloat16":
            raise UnsupportedError('NumPy has no bfloat16: use view("uint16") for the bits')
        if info.device != abi.GW_DEVICE_CPU:
            raise UnsupportedError("NumPy cannot view device memory: use copy_from()")
        if not info.elements:
            return numpy.empty(self.shape, name)
        interface = {
            "version": 3,
            "typestr": numpy.dtype(name).str,
            "shape": self.shape,
            "strides": tuple(step * _item_bytes(name) for step in self.strides),
            "data": (info.data, bool(info.read_only)),
        }
        return numpy.asarray(SimpleNamespace(__array_interface__=interface, owner=self._twin()))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.numpy()
        if copy is False and dtype is not None and dtype != array.dtype:
            raise ArgumentError(f"cannot turn {array.dtype} into {dtype} without a copy")
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def _copy(self, cuda_device: int | None) -> Tensor:
        """A writable copy, on the host or where this is."""
        self._require_dense()
        made = Tensor.zeros(self.shape, self.dtype, cuda_device=cuda_device)
        if self.cuda_device is None:  # NumPy follows any strides
            bits = f"uint{8 * _item_bytes(self.dtype)}"
            made.view(bits).numpy()[...] = self.view(bits).numpy()
            return made
        alike = Tensor.from_address(
            made.address, self.dtype, self.shape, self.strides, owner=made, cuda_device=cuda_device
        )
        alike.copy_from(self)
        return alike

    def __dlpack_device__(self) -> tuple[int, int]:
        info = self.describe()
        return info.device, info.device_index

    def _hold_back(self, stream: int) -> None:
        """Makes a consumer's stream wait for the steps that may still write to this tensor."""
        ready = ctypes.c_void_p()
        try:
            native.gw_tensor_ready(self.handle, ready)
            native.gw_request_wait_stream(ready, stream)
        finally:
            native.gw_release(ready)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        here = self.__dlpack_device__()
        there = here if dl_device is None else tuple(dl_device)
        moves = there != here
        if moves and (copy is False or there != _device_of(None)):
            raise BufferError(f"a tensor on device {here} can only be copied, and only to the host")
        copied, versioned = bool(copy or moves), max_version is not None and max_version[0] >= 1
        try:
            tensor = self._copy(None if moves else self.cuda_device) if copied else self
            # -1 asks for no ordering, and None and 1 are the default stream, which has it already.
            if here[0] == abi.GW_DEVICE_CUDA and isinstance(stream, int) and stream > 1:
                tensor._hold_back(stream)
            return _dlpack.export(tensor.handle, versioned, copied)
        except (ArgumentError, UnsupportedError) as error:
            raise BufferError(str(error)) from error

    def __repr__(self) -> str:
        try:
            form = f"{'sparse ' * self.is_sparse}{self.dtype}{list(self.shape)}"
            place = "" if self.cuda_device is None else f" on GPU {self.cuda_device}"
            return f"<gradwire.Tensor {form}{place}>"
        except Error as error:
            return f"<gradwire.Tensor: {error}>"


def as_tensor(array: Array) -> Tensor:
    """`array` itself if it is a Tensor, else a Tensor over its memory."""
    return array if isinstance(array, Tensor) else Tensor(array)


def optional_tensor(address: ctypes.c_void_p) -> Tensor | None:
    return Tensor.adopt(address.value) if address else None


def tensor_array(arrays: Sequence[Array | None]) -> ctypes.Array[ctypes.c_void_p]:
    """A C array of handles, null for None. It holds its own reference to each."""
    tensors = [
        each._twin() if isinstance(each, Tensor) else None if each is None else Tensor(each)
        for each in arrays
    ]
    made = integers(ctypes.c_void_p, [each.handle if each else 0 for each in tensors], "tensors")
    vars(made)["tensors"] = tensors
    return made


def stream_code(stream: int | None) -> int:
    """None is the default stream, as in DLPack. An import orders that behind the array's own."""
    return 0 if stream is None else stream
