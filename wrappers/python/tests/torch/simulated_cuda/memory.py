"""Tensors in the test device's memory."""

import ctypes
import functools
import weakref
from typing import NamedTuple

import torch
from torch._C import DisableTorchFunctionSubclass
from torch._C import _DisableTorchDispatch as without_modes
from torch.utils.dlpack import DLDeviceType

from .device import CARD, controls
from .streams import Stream, current_stream, enqueue

_HOST = torch.device("cpu")
_users = {}  # for the address of each of torch's allocations, the streams given to record_stream
_freeing_stream = functools.cache(Stream)

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
#: Of the device's type and of the deleter, in DLManagedTensor and DLManagedTensorVersioned.
_DLPACK_OFFSETS = {b"dltensor": (8, 56), b"dltensor_versioned": (40, 16)}


def has_own_dispatch(kind):
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def card_of(tensor):
    """-1 for the host."""
    if has_own_dispatch(type(tensor)):
        return CARD
    if tensor.is_meta:
        return -1
    with without_modes(), DisableTorchFunctionSubclass():
        dense = tensor._values() if tensor.is_sparse else tensor
        return controls.owner(dense.untyped_storage().data_ptr(), 0)


def _over(storage, dtype, offset, shape, strides):
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)


class Borrowed(NamedTuple):
    """A dense tensor as a kernel gets it: this does not keep the memory alive."""

    address: int
    nbytes: int
    form: tuple
    is_conj: bool
    is_neg: bool

    @classmethod
    def of(cls, tensor):
        storage = tensor.untyped_storage()
        form = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
        return cls(storage.data_ptr(), storage.nbytes(), form, tensor.is_conj(), tensor.is_neg())

    def tensor(self):
        # Without protection keys, freed memory need not fault.
        assert controls.owner(self.address, self.nbytes) >= 0, "its memory was freed before it ran"
        storage = torch._C._construct_storage_from_data_pointer(self.address, _HOST, self.nbytes)
        tensor = _over(storage, *self.form)
        torch._C._set_conj(tensor, self.is_conj)
        torch._C._set_neg(tensor, self.is_neg)
        return tensor


def meta_like(tensor):
    with without_modes(), DisableTorchFunctionSubclass():
        storage = torch.UntypedStorage(tensor.untyped_storage().nbytes(), device="meta")
        return _over(storage, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())


def _bytes_spanned(dtype, shape, strides):
    """At least one element's, since only its address tells where an empty tensor is."""
    last = sum((size - 1) * step for size, step in zip(shape, strides, strict=True) if size)
    return (last + 1) * dtype.itemsize


def _view(address, dtype, shape, strides, *release):
    """`release` is a function and its arguments, for when torch has dropped the memory."""
    memory = (ctypes.c_char * _bytes_spanned(dtype, shape, strides)).from_address(address)
    weakref.finalize(memory, *release).atexit = False
    with without_modes():
        storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
        return _over(storage, dtype, 0, shape, strides)


def allocate_like(tensor):
    """Freed behind the current stream, as torch's allocator would reuse it there."""
    form, stream = (tensor.dtype, tensor.shape, tensor.stride()), current_stream()
    address = controls.allocate(CARD, stream.cuda_stream, _bytes_spanned(*form))
    if not address:
        raise torch.OutOfMemoryError("the test device is out of memory")
    _users[address] = set()
    return _view(address, *form, _free, address, stream)


def _free(address, stream):
    if others := _users.pop(address) - {stream}:
        for each in (stream, *others):  # as in torch, none of them waits for another
            _freeing_stream().wait_stream(each)
        stream = _freeing_stream()
    controls.free(CARD, stream.cuda_stream, address)


def record_stream(tensor, stream):
    """As in torch, it does nothing for memory that came from elsewhere."""
    for each in (tensor._indices(), tensor._values()) if tensor.is_sparse else [tensor]:
        _users.get(each.untyped_storage().data_ptr(), set()).add(stream)


def empty_like(tensor):
    """Earlier work in the stream may still write to reused memory, so this does: NaNs."""
    made = allocate_like(tensor)
    address, nbytes, *_ = Borrowed.of(made)
    enqueue("an allocation", functools.partial(ctypes.memset, address, 0xFF, nbytes))
    return made


def each_part(move, tensor):
    """`move(tensor)`, or for a sparse one the same of its indices and values."""
    with without_modes(), torch.no_grad():
        if not tensor.is_sparse:
            return move(tensor)
        rows, coalesced = (move(tensor._indices()), move(tensor._values())), tensor.is_coalesced()
        return torch.sparse_coo_tensor(
            *rows, tensor.shape, is_coalesced=coalesced, check_invariants=False
        )


def upload(tensor):
    """Of a dense tensor, whose values are taken at the call."""
    staged = tensor.clone()
    made = allocate_like(staged)
    target = Borrowed.of(made)
    enqueue("a copy to the device", lambda: target.tensor().copy_(staged))
    return made


def from_capsule(capsule, _take=torch._C._from_dlpack):
    """Torch reads the capsule as the host's, and is kept from its deleter.

    It may call that with the GIL held, and freeing pinned memory waits for every stream.
    """
    name = _capsule_name(capsule)
    managed = _capsule_pointer(capsule, name)
    device_at, deleter_at = _DLPACK_OFFSETS[name]
    device = ctypes.c_int32.from_address(managed + device_at)
    deleter = ctypes.c_void_p.from_address(managed + deleter_at)
    kind, delete = device.value, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(deleter.value)
    device.value, deleter.value = DLDeviceType.kDLCPU, None
    with without_modes():
        read = _take(capsule)
    address, dtype, shape, strides = read.data_ptr(), read.dtype, read.shape, read.stride()
    del read
    device.value = kind
    if 0 not in shape:
        return _view(address, dtype, shape, strides, delete, managed)
    delete(managed)
    return torch.empty(shape, dtype=dtype, device="cpu" if kind == DLDeviceType.kDLCPU else "cuda")
