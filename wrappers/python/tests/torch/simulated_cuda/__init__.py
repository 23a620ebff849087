"""Makes a CPU build of torch act as if the test device were its GPU.

A "CUDA" tensor is a CPU tensor whose memory is the test device's. An operator on such tensors
allocates its results and returns, and the current stream's thread computes them later. Gradwire's
own code may not mix the two places.

Torch's C++ still sees CPU tensors, so its own DDP, autocast and autograd's streams are not covered.
"""

import functools
import threading

import torch
from torch.utils._device import _device_constructors

from gradwire.torch import _extension
from gradwire.torch.backend import _work

from . import memory, streams
from .device import CARD, controls, counts, open_device
from .memory import card_of
from .operators import Kernels, generator, load
from .streams import stream_held

__all__ = ["CARD", "counts", "install", "stream_held"]

_GPU = torch.device("cuda", CARD)
_FACTORIES = (
    "arange empty empty_strided eye full linspace ones rand randint randn randperm tensor zeros"
).split()
_FACTORIES_LIKE = [f"{name}_like" for name in "empty full ones rand randint randn zeros".split()]
_FACTORY_METHODS = [f"new_{name}" for name in "empty full ones tensor zeros".split()]


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, to_device):
        context.to_device = to_device
        if to_device:
            return memory.each_part(memory.upload, tensor)
        with streams.on_this_thread():
            return memory.each_part(torch.clone, tensor)

    @staticmethod
    def backward(context, gradient):
        if gradient.is_cuda != context.to_device:  # torch's C++ made it, on the host
            return gradient, None
        return _Move.apply(gradient, not context.to_device), None


def _to(tensor, *arguments, copy=False, _cast=torch.Tensor.to, **named):
    device, dtype, _, order = torch._C._nn._parse_to(*arguments, **named)
    if arguments and isinstance(arguments[0], torch.Tensor):
        device = arguments[0].device
    if device is not None and device.type == "meta":
        return _cast(tensor, *arguments, copy=copy, **named)
    if device is not None and (device.type == "cuda") != tensor.is_cuda:
        tensor, copy = _Move.apply(tensor, device.type == "cuda"), False
    return _cast(tensor, dtype or tensor.dtype, copy=copy, memory_format=order)


def _is_gpu(device):
    return isinstance(device, int) or (device is not None and torch.device(device).type == "cuda")


def _taking_a_device(make):
    """The values are made on the host, and arrive in the stream."""
    name = make.__name__

    @functools.wraps(make)
    def wrapped(*arguments, device=None, **named):
        if not _is_gpu(device):
            return make(*arguments, device=device, **named)
        if "rand" in name:
            named["generator"] = named.get("generator") or generator
        made = make(*arguments, device="cpu", **named)
        if made.is_cuda:
            return made
        if "empty" in name:
            return memory.empty_like(made).requires_grad_(made.requires_grad)
        if "tensor" not in name:  # those only copy
            load(make)
        return memory.each_part(memory.upload, made).requires_grad_(made.requires_grad)

    return wrapped


def _following_a_tensor(make):
    """The operator itself would put its result where the tensor is, whatever `device` says."""
    anywhere = _taking_a_device(make)

    @functools.wraps(make)
    def wrapped(like, *arguments, device=None, **named):
        device = like.device if device is None else device
        stays_sparse = like.is_sparse and like.is_cuda and _is_gpu(device)
        if stays_sparse or memory.has_own_dispatch(type(like)):
            return make(like, *arguments, **named)
        if like.is_cuda:
            like = like.cpu() if like.is_sparse else memory.meta_like(like)
        return anywhere(like, *arguments, device=device, **named)

    return wrapped


def _grouped(lists, with_indices=False, _group=torch._C._group_tensors_by_device_and_dtype):
    """For clipping and the foreach optimizers, which move numbers to each group's device."""
    places = {}
    for (_, dtype), (_, indices) in _group(lists, True).items():
        for at in indices:
            places.setdefault((lists[0][at].device, dtype), []).append(at)
    return {
        key: ([[each[at] for at in ats if each] for each in lists], ats if with_indices else [])
        for key, ats in places.items()
    }


def _in_the_mode(run):
    def wrapped(thread):
        with Kernels():
            run(thread)

    return wrapped


def _patch_tensors():
    tensor = torch.Tensor
    tolist, device, is_cpu = tensor.tolist, tensor.device.__get__, tensor.is_cpu.__get__
    tensor.get_device = card_of
    tensor.is_cuda = property(lambda self: card_of(self) >= 0)
    tensor.is_cpu = property(lambda self: is_cpu(self) and not self.is_cuda)
    tensor.device = property(lambda self: _GPU if self.is_cuda else device(self))
    tensor.to = functools.wraps(tensor.to)(_to)
    tensor.cpu = lambda self: self.to("cpu")
    tensor.cuda = lambda self, device=None, non_blocking=False: self.to(_GPU)
    tensor.tolist = lambda self: tolist(self.cpu())
    tensor.record_stream = memory.record_stream
    tensor._make_wrapper_subclass = staticmethod(_taking_a_device(tensor._make_wrapper_subclass))
    _device_constructors()  # caches torch's own, which `with torch.device(...)` looks for
    for name in _FACTORIES:
        setattr(torch, name, _taking_a_device(getattr(torch, name)))
    for owner, names in ((torch, _FACTORIES_LIKE), (tensor, _FACTORY_METHODS)):
        for name in names:
            setattr(owner, name, _following_a_tensor(getattr(owner, name)))
    torch._C._group_tensors_by_device_and_dtype = _grouped
    torch._C._from_dlpack = memory.from_capsule


def _patch_cuda():
    cuda, current = torch.cuda, streams.current_stream
    cuda.Stream, cuda.Event, cuda.stream = streams.Stream, streams.Event, streams.using
    cuda.current_stream, cuda.default_stream = current, lambda device=None: streams.DEFAULT
    cuda.synchronize = streams.synchronize
    cuda.get_device_capability = lambda device: (9, 0)
    cuda.current_device, cuda.is_initialized = lambda: CARD, lambda: True
    generator.manual_seed(torch.initial_seed())
    cuda.manual_seed = cuda.manual_seed_all = generator.manual_seed
    cuda.get_rng_state = lambda card: generator.get_state()
    cuda.set_rng_state = lambda state, card: generator.set_state(state)
    cuda._sleep = lambda cycles: controls.delay(CARD, current().cuda_stream, cycles // 2000)


def install():
    """For the rest of this process."""
    _extension.loaded = None  # it asks torch's C++ where a tensor lies
    torch.set_num_threads(1)
    open_device()
    streams.start()
    _patch_tensors()
    _patch_cuda()
    _work.Future = lambda devices: torch.futures.Future()
    threading.Thread.run = _in_the_mode(threading.Thread.run)  # modes are thread-local
    Kernels().__enter__()
