"""Which GPU a tensor is on, and which of torch's streams orders the library's work there."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable

import torch

from ..errors import UnavailableError, UnsupportedError
from ..tensor import Tensor


def gpu_of(tensor: torch.Tensor, what: str = "a tensor") -> int | None:
    """The index of its GPU, or None if it is on the host. Any other device is refused."""
    if tensor.is_cpu:
        return None
    if not tensor.is_cuda:
        raise UnsupportedError(
            f"{what} is on {tensor.device}, but Gradwire supports only the CPU and CUDA"
        )
    return tensor.get_device()


def device_of(gpu: int | None) -> torch.device:
    return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


def first_gpu(tensors: Iterable[object]) -> int | None:
    """The GPU of the first that is a tensor on one."""
    on_gpu = (each for each in tensors if isinstance(each, torch.Tensor) and each.is_cuda)
    return next((each.get_device() for each in on_gpu), None)


def stream_on(gpu: int | None) -> int | None:
    """Torch's current stream on a GPU, as the cudaStream_t that the library takes."""
    return None if gpu is None else torch.cuda.current_stream(gpu).cuda_stream


def synchronize(gpu: int | None) -> None:
    """Waits for the current stream, for a reader that cannot be ordered behind it."""
    if gpu is not None:
        torch.cuda.current_stream(gpu).synchronize()


def current_gpu() -> int | None:
    """Torch's current GPU, if both torch and the library use GPUs. It never starts CUDA."""
    return _opened(torch.cuda.current_device()) if torch.cuda.is_initialized() else None


@functools.cache
def _opened(gpu: int) -> int | None:
    with contextlib.suppress(UnavailableError):
        return Tensor.sparse((0,), cuda_device=gpu).cuda_device
    return None


class DeviceMemoryOwner:
    """Keeps the library's device memory alive under a torch tensor.

    Torch drops a tensor while its stream may still be using the memory, and the library frees on
    the default stream. So the default stream is first made to wait for the tensor's.
    """

    def __init__(self, tensor: Tensor, gpu: int) -> None:
        self._tensor = tensor._twin()
        self._used_on = torch.cuda.current_stream(gpu)
        self._freed_on = torch.cuda.default_stream(gpu)

    def __del__(self) -> None:
        if self._used_on != self._freed_on:
            with contextlib.suppress(RuntimeError):  # CUDA is gone at exit, and in a forked child
                self._freed_on.wait_stream(self._used_on)
