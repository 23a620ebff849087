"""Runs torch's operators on device tensors as kernels in the current stream."""

import contextlib
import functools
import os
import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gradwire.torch

from . import memory
from .device import CARD, controls
from .memory import Borrowed, card_of
from .streams import collect_young_garbage, enqueue, on_this_thread

aten = torch.ops.aten
_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_PACKAGE = os.path.dirname(gradwire.torch.__file__)
_BETWEEN_PLACES = (aten.copy_, aten._has_compatible_shallow_copy_type)
_ALLOCATIONS = (aten.empty_like, aten.new_empty, aten.new_empty_strided)
#: These touch no memory, whatever the layout. Other views of sparse tensors may.
_NO_WORK = {
    *(aten.detach, aten._has_compatible_shallow_copy_type, aten.is_same_size, aten.is_set_to),
    *(aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes, aten.is_pinned),
    *(aten._indices, aten._values, aten.indices, aten.values, aten._nnz, aten.sparse_dim),
    *(aten.dense_dim, aten.is_coalesced, aten._coalesced_),
    aten._sparse_coo_tensor_with_dims_and_tensors,
}
#: What these save for the backward pass differs between their meta kernels and the CPU's.
_PLANNED_ON_ZEROS = {
    *(aten.native_batch_norm, aten.native_group_norm, aten.native_layer_norm),
    *(aten._embedding_bag, aten._embedding_bag_forward_only),
    *(aten.mkldnn_rnn_layer, aten.mkldnn_rnn_layer_backward),
}

#: The GPU's own random numbers. Only host threads draw from it, so streams cannot reorder draws.
generator = torch.Generator()


@functools.cache
def load(operator):
    """CUDA loads a kernel at its first use, which waits for the whole GPU."""
    controls.synchronize_with_lock()


def _replace(kind, change, value):
    """Like tree_map_only, which takes longer than most operators here."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([_replace(kind, change, each) for each in value])
    if type(value) is dict:
        return {name: _replace(kind, change, each) for name, each in value.items()}
    return value


def _tensors_in(value):
    found = []
    _replace(torch.Tensor, found.append, value)
    return found


def _written(operator, arguments, named):
    places = [
        arguments[at] if at < len(arguments) else named.get(each.name)
        for at, each in enumerate(operator._schema.arguments)
        if each.alias_info and each.alias_info.is_write
    ]
    return _tensors_in(places)


@functools.cache
def _is_composite(operator):
    """Autograd takes such an operator apart before it comes here, unless autograd is off."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    return has(_COMPOSITE) and not has(torch.DispatchKey.CPU)


def _refuse_mixing(operator, given, cards, caller):
    """Only in Gradwire's own calls: torch's C++ makes host tensors where CUDA would not."""
    while "/torch/_" in caller.f_code.co_filename and _PACKAGE not in caller.f_code.co_filename:
        caller = caller.f_back
    if _PACKAGE in caller.f_code.co_filename and operator.overloadpacket not in _BETWEEN_PLACES:
        writes_first = operator._schema.is_mutable
        for at, (each, card) in enumerate(zip(given, cards, strict=True)):
            is_number = each.dim() == 0 and not (at == 0 and writes_first)
            assert card >= 0 or is_number, f"{operator} mixes the host and a GPU"


def _seeded(operator, named):
    takes_one = any(each.name == "generator" for each in operator._schema.arguments)
    if not takes_one:
        return named
    seed = torch.randint(2**62, (), generator=named.get("generator") or generator).item()
    return named | {"generator": torch.Generator().manual_seed(seed)}


def _plan(operator, arguments, named):
    """Runs it on twins of its tensors, without their values. Returns the results and the twins."""
    twins = {id(each): memory.meta_like(each) for each in _tensors_in((arguments, named))}
    if operator.overloadpacket in _PLANNED_ON_ZEROS:
        twins = {key: torch.zeros_like(each, device="cpu") for key, each in twins.items()}
    arguments, named = _replace(torch.Tensor, lambda each: twins[id(each)], (arguments, named))
    if "device" in named:
        named["device"] = torch.device("meta")
    return operator(*arguments, **named), twins


def _kernel(operator, given, outputs, grad_mode):
    arguments, named = _replace(Borrowed, Borrowed.tensor, given)
    with torch.set_grad_enabled(grad_mode):  # some kernels save less without it
        results = _tensors_in(operator(*arguments, **named))
    for at, output in outputs.items():
        target, result = output.tensor(), results[at]
        planned, made = (target.dtype, target.shape), (result.dtype, result.shape)
        assert planned == made, f"result {at} was planned as {planned}, but is {made}"
        target.copy_(result)


def _launch(operator, arguments, named, planned, twins):
    originals = {id(twins[id(each)]): each for each in _written(operator, arguments, named)}
    for each in originals.values():
        if (twin := twins[id(each)]).shape != each.shape:  # as out= may be
            each.set_(memory.allocate_like(twin))

    def place(meta):
        if id(meta) in originals:
            return originals[id(meta)]
        return memory.allocate_like(torch.empty_like(meta))  # a meta kernel may return a view

    def pass_on(tensor):
        return Borrowed.of(tensor) if card_of(tensor) >= 0 else tensor.detach().clone()

    results = _replace(torch.Tensor, place, planned)
    pairs = enumerate(zip(_tensors_in(planned), _tensors_in(results), strict=True))
    outputs = {at: Borrowed.of(each) for at, (meta, each) in pairs if id(meta) not in originals}
    given = _replace(torch.Tensor, pass_on, (arguments, named))
    enqueue(operator, functools.partial(_kernel, operator, given, outputs, torch.is_grad_enabled()))
    return results


def _on_device(tensor):
    return tensor if card_of(tensor) >= 0 else memory.upload(tensor)


def _run_and_block(operator, arguments, named):
    tables = [each for each in _written(operator, arguments, named) if each.is_sparse]
    tables = [each for each in tables if card_of(each) >= 0]
    with on_this_thread():
        results = operator(*arguments, **named)
    place = functools.partial(memory.each_part, _on_device)
    for each in tables:  # it has new rows
        each.data = place(each)
    return results if operator._schema.is_mutable else _replace(torch.Tensor, place, results)


def _run(operator, arguments, named, is_dense):
    if torch.Tag.nondeterministic_seeded in operator.tags:
        named = _seeded(operator, named)
    writes_to_host = any(card_of(each) < 0 for each in _written(operator, arguments, named))
    plan = None
    if is_dense and operator.namespace == "aten" and not writes_to_host:
        # If it fails, the results depend on the data, or the CPU's kernel will say what is wrong.
        with contextlib.suppress(Exception):
            plan = _plan(operator, arguments, named)
    if plan and operator.overloadpacket in _ALLOCATIONS:
        return memory.empty_like(plan[0])
    load(operator)
    if plan:
        return _launch(operator, arguments, named, *plan)
    return _run_and_block(operator, arguments, named)


class Kernels(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        if any(map(memory.has_own_dispatch, types)):
            return NotImplemented  # the subclass goes first, and its own operators come back here
        collect_young_garbage()
        named = named or {}
        given = _tensors_in((arguments, named))
        cards = list(map(card_of, given))
        if max(cards, default=-1) < 0:
            return operator(*arguments, **named)
        assert max(cards) == CARD, f"{operator} was given a tensor on GPU {max(cards)}"
        _refuse_mixing(operator, given, cards, sys._getframe(1))
        if operator.overloadpacket in _NO_WORK:
            return operator(*arguments, **named)
        if _is_composite(operator):
            with self:
                return operator._op_dk(_COMPOSITE, *arguments, **named)
        is_dense = not any(each.is_sparse for each in given)
        if is_dense and (operator.is_view or torch.Tag.inplace_view in operator.tags):
            return operator(*arguments, **named)
        return _run(operator, arguments, named, is_dense)
