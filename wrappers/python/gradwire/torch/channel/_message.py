"""Torch's tensors as the entries of a message, and back, where the extension does not do it.

Python's calls are most of a small message's time, so dense host tensors get no `Tensor` object.
"""

import ctypes
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from ... import abi, native
from ..._dlpack import hand_over
from ..._library import library
from ...channel import Message
from ...tensor import Tensor
from .. import _extension
from .._tensors import from_torch, to_torch, wrap_dense

_INFO_BYTES = ctypes.sizeof(abi.gw_tensor_info)


def fill(
    message: Message,
    tensors: Sequence[torch.Tensor | None],
    values: Sequence[object],
    partitioned: Collection[int],
) -> int | None:
    """Adds the `tensors` that stand for `values`, and gives the GPU of the first that is on one."""
    handle, gpu = message.handle, None
    for at, tensor in enumerate(tensors):
        if tensor is None:
            native.gw_message_add(handle, None, 0)
            continue
        flags = abi.GW_NEEDS_GRADIENT if getattr(values[at], "requires_grad", False) else 0
        if at in partitioned:
            flags |= abi.GW_PARTITIONED
        if tensor.is_cpu and not tensor.is_sparse:
            entry = wrap_dense(tensor, None)
            try:
                native.gw_message_add(handle, entry, flags)
            finally:
                library.gw_release(entry)
        else:
            view = from_torch(tensor, f"value {at}")
            native.gw_message_add(handle, view.handle, flags)
            gpu = view.cuda_device if gpu is None else gpu
    return gpu


def read(message: Message) -> tuple[list[Any], list[int], int]:
    """A tensor or None for each entry, where those that need a gradient are, and the last flags."""
    if _extension.loaded and (found := _extension.loaded.read(message.handle)):
        return found  # type: ignore[no-any-return]
    handle, number, info = message.handle, ctypes.c_int32(), abi.gw_tensor_info(_INFO_BYTES)
    native.gw_message_count(handle, number)
    tensors: list[Any] = [None] * number.value
    wanting = []
    for at in range(len(tensors)):
        entry = ctypes.c_void_p()
        native.gw_message_get(handle, at, entry, number)
        if not (address := entry.value):
            continue
        library.gw_release(address)  # the message still holds it
        if number.value & abi.GW_NEEDS_GRADIENT:
            wanting.append(at)
        native.gw_tensor_describe(address, info)
        if info.layout == abi.GW_DENSE and info.device == abi.GW_DEVICE_CPU:
            tensors[at] = from_dlpack(hand_over(address, False))
        else:
            native.gw_retain(address)
            tensors[at] = to_torch(Tensor.adopt(address))
    return tensors, wanting, number.value
