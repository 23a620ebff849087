"""Makes a CPU build of torch act as if the test device were its GPU.

A "CUDA" tensor is a CPU tensor whose memory is the test device's. Each of torch's operations waits
for the current stream, and only then may touch that memory. Memory is freed behind the stream that
it was made on, as torch's allocator reuses it. Gradwire's own code may not mix the two places.

Torch's C++ still sees CPU tensors, so its own DDP, autocast and autograd's streams are not covered.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
import weakref
from ctypes import CFUNCTYPE, c_bool, c_int, c_int64, c_size_t, c_void_p

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from gradwire import Tensor
from gradwire.torch import _extension, _tensors
from gradwire.torch.backend import _work

_extension.loaded = None  # it asks torch's C++ where a tensor lies

#: Not 0, so that a forgotten index shows.
CARD = 1
_PACKAGE = os.path.dirname(_tensors.__file__)
_FACTORIES = "arange empty full ones rand randint randn tensor zeros".split()
_BETWEEN_PLACES = (torch.ops.aten.copy_.default, torch.ops.aten._has_compatible_shallow_copy_type)


class _Controls(ctypes.Structure):
    """test_device_controls of tests/gpu/device/controls.h."""

    _fields_ = (
        *((name, c_void_p) for name in ("counts", "reset_peak", "enqueue")),
        ("owner", CFUNCTYPE(c_int, c_void_p, c_size_t)),
        *((name, c_void_p) for name in ("drop", "report_early", "fail", "break_down")),
        ("select", CFUNCTYPE(None, c_int)),
        ("new_stream", CFUNCTYPE(c_int64, c_int)),
        ("delay", CFUNCTYPE(None, c_int, c_int64, c_int)),
        ("finish", CFUNCTYPE(None, c_int, c_int64)),
        ("allocate", CFUNCTYPE(c_void_p, c_int, c_int64, c_size_t)),
        ("free", CFUNCTYPE(None, c_int, c_int64, c_void_p)),
        ("open_memory", CFUNCTYPE(None, c_bool)),
    )


_device = _Controls.in_dll(ctypes.CDLL(os.environ["GRADWIRE_CUDA_MODULE"]), "test_device")
_thread = threading.local()


class Stream:
    def __init__(self, handle=None):
        self.cuda_stream = _device.new_stream(CARD) if handle is None else handle

    def synchronize(self):
        _device.finish(CARD, self.cuda_stream)

    def wait_stream(self, other):
        other.synchronize()


_DEFAULT = Stream(0)


def _current_stream(card=CARD):
    assert card == CARD, f"a stream of GPU {card} was asked for"
    return getattr(_thread, "stream", _DEFAULT)


@contextlib.contextmanager
def _using(stream):
    before, _thread.stream = _current_stream(), stream
    try:
        yield
    finally:
        _thread.stream = before


def _card(tensor):
    with _disable_current_modes():
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return CARD
        dense = tensor._values() if tensor.is_sparse else tensor
        return _device.owner(dense.untyped_storage().data_ptr(), 0)


@contextlib.contextmanager
def _as_a_kernel():
    _current_stream().synchronize()
    _device.open_memory(True)
    try:
        with _disable_current_modes(), torch.no_grad():
            yield
    finally:
        _device.open_memory(False)


def _view(address, dtype, shape, strides, owner):
    reach = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True) if size)
    memory = (ctypes.c_char * (reach * dtype.itemsize)).from_address(address)
    memory.owner = owner
    with _disable_current_modes():
        storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
        return torch.empty(0, dtype=dtype).set_(storage, 0, shape, strides)


def _on_device(tensor):
    """Call it as a kernel."""
    if _card(tensor) >= 0:
        return tensor
    if tensor.is_sparse:
        rows = _on_device(tensor._indices()), _on_device(tensor._values())
        coalesced = tensor.is_coalesced()
        return torch.sparse_coo_tensor(
            *rows, tensor.shape, is_coalesced=coalesced, check_invariants=False
        )
    tensor, stream, owner = tensor.clone(), _current_stream().cuda_stream, threading.Event()
    address = _device.allocate(CARD, stream, max(tensor.nbytes, tensor.itemsize))
    weakref.finalize(owner, _device.free, CARD, stream, address).atexit = False
    return _view(address, tensor.dtype, tensor.shape, tensor.stride(), owner).copy_(tensor)


class _Kernels(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        given = [each for each in tree_leaves((arguments, named)) if isinstance(each, torch.Tensor)]
        cards = list(map(_card, given))
        if types or max(cards, default=-1) < 0:
            return operator(*arguments, **named or {})
        assert max(cards) == CARD, f"{operator} was given a tensor on GPU {max(cards)}"
        caller = sys._getframe(1)
        while "/torch/_" in caller.f_code.co_filename and _PACKAGE not in caller.f_code.co_filename:
            caller = caller.f_back
        if _PACKAGE in caller.f_code.co_filename and operator not in _BETWEEN_PLACES:
            writes_first = operator._schema.is_mutable
            for at, (each, card) in enumerate(zip(given, cards, strict=True)):
                is_number = each.dim() == 0 and not (at == 0 and writes_first)
                assert card >= 0 or is_number, f"{operator} mixes the host and a GPU"
        with _as_a_kernel():
            results = operator(*arguments, **named or {})
            if operator._schema.is_mutable:
                if given[0].is_sparse and cards[0] >= 0:  # it has new rows
                    given[0].data = _on_device(given[0])
                return results
            return tree_map_only(torch.Tensor, _on_device, results)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, to_device):
        context.to_device = to_device
        with _as_a_kernel():
            return _on_device(tensor.clone()) if to_device else tensor.clone()

    @staticmethod
    def backward(context, gradient):
        return _Move.apply(gradient, not context.to_device), None


def _to(tensor, *arguments, copy=False, _cast=torch.Tensor.to, **named):
    device, dtype, *_ = torch._C._nn._parse_to(*arguments, **named)
    if device is not None and (device.type == "cuda") != tensor.is_cuda:
        tensor, copy = _Move.apply(tensor, device.type == "cuda"), False
    return _cast(tensor, dtype or tensor.dtype, copy=copy)


def _taking_a_device(make):
    @functools.wraps(make)
    def wrapped(*arguments, device=None, **named):
        if device is None or torch.device(device).type != "cuda":
            return make(*arguments, device=device, **named)
        made = make(*arguments, **named)
        return made if made.is_cuda else made.detach().to(device).requires_grad_(made.requires_grad)

    return wrapped


def _from_dlpack(tensor, _from_host=_tensors.from_dlpack):
    if not isinstance(tensor, Tensor):  # a capsule, in which only host memory comes
        return _from_host(tensor)
    dtype = getattr(torch, tensor.dtype)
    if not tensor.address or 0 in tensor.shape:
        return torch.empty(tensor.shape, dtype=dtype, device="cuda")
    return _view(tensor.address, dtype, tensor.shape, tensor.strides, tensor)


def _in_the_mode(run):
    def wrapped(thread):
        with _Kernels():
            run(thread)

    return wrapped


def install():
    """For the rest of this process."""
    torch.set_num_threads(1)
    _device.select(CARD)
    tensor, tolist = torch.Tensor, torch.Tensor.tolist
    tensor.get_device = _card
    tensor.is_cuda = property(lambda self: _card(self) >= 0)
    tensor.is_cpu = property(lambda self: _card(self) < 0)
    tensor.device = property(lambda self: torch.device(f"cuda:{CARD}" if self.is_cuda else "cpu"))
    tensor.to = _to
    tensor.cpu = lambda self: self.to("cpu")
    tensor.tolist = lambda self: tolist(self.cpu())
    tensor._make_wrapper_subclass = staticmethod(_taking_a_device(tensor._make_wrapper_subclass))
    for name in _FACTORIES:
        setattr(torch, name, _taking_a_device(getattr(torch, name)))
    cuda = torch.cuda
    cuda.Stream, cuda.stream, cuda.current_stream = Stream, _using, _current_stream
    cuda.get_device_capability = lambda device: (9, 0)
    cuda.default_stream = lambda card=CARD: _DEFAULT
    cuda.current_device, cuda.is_initialized = lambda: CARD, lambda: True
    generator = torch.Generator()
    cuda.get_rng_state = lambda card: generator.get_state()
    cuda.set_rng_state = lambda state, card: generator.set_state(state)
    cuda._sleep = lambda cycles: _device.delay(CARD, _current_stream().cuda_stream, cycles // 2000)
    _tensors.from_dlpack = _from_dlpack
    _work.Future = lambda devices: torch.futures.Future()
    threading.Thread.run = _in_the_mode(threading.Thread.run)
    _Kernels().__enter__()
