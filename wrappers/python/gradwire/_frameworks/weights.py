"""A model's weights as frameworks handle them: converted, and loaded once they are sharded."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from .. import torch as gwt
from ..errors import MismatchError
from ..torch._agreement import all_or_none
from ..torch.parallel._wrapping import Attached

_KEPT = "_gradwire_wrapper"


def keep_wrapper(wrapper: gwt.FullyShardedDataParallel) -> None:
    """Its module stays sharded, so the next trainer must find it."""
    vars(wrapper.module)[_KEPT] = Attached(wrapper)


def wrapper_of(module: nn.Module) -> gwt.FullyShardedDataParallel | None:
    if isinstance(module, gwt.FullyShardedDataParallel):
        module = module.module
    kept = vars(module).get(_KEPT)
    return kept.value if isinstance(kept, Attached) else None


def cast_weights(module: nn.Module, dtype: torch.dtype) -> None:
    """Buffers keep their type, as rotary frequencies must, and so do the weights of a norm that has
    running statistics, and those that a Hugging Face model says need float32."""
    lists = "_keep_in_fp32_modules_strict", *["_keep_in_fp32_modules"] * (dtype == torch.float16)
    exact = {
        name for each in module.modules() for key in lists for name in getattr(each, key, ()) or ()
    }
    for path, each in module.named_modules():
        if isinstance(getattr(each, "running_mean", None), torch.Tensor):
            continue
        for name, weights in each.named_parameters(path, recurse=False):
            stays = any(f".{part}." in f".{name}." for part in exact)
            if weights.is_floating_point() and weights.dtype != dtype and not stays:
                weights.data = weights.data.to(dtype)


def load_weights(module: nn.Module, state: dict[str, Any], strict: bool = True) -> Any:
    """As `load_state_dict`, but a tied weight needs only one of its keys. Sharded weights are
    written a unit at a time, with rank 0's values. Collective then."""
    wrapper = wrapper_of(module)
    sharded = wrapper._replica.sharded if wrapper else None
    named = dict(module.named_parameters(remove_duplicate=False))
    given = {id(each): key for key, each in named.items() if key in state}
    own = {key for key, each in named.items() if sharded and sharded.weights.has(each)}
    for key in sorted(own & state.keys()):
        if (saved := list(state[key].shape)) != (wanted := list(named[key].shape)):
            raise MismatchError(f'"{key}" has shape {wanted}, but {saved} in the checkpoint')
    rest = copy.copy(state)  # with the modules' versions
    for key in own & state.keys():
        del rest[key]
    found = type(module).load_state_dict(module, rest, False)
    found.missing_keys[:] = [key for key in found.missing_keys if id(named.get(key)) not in given]
    if strict and (odd := found.missing_keys or found.unexpected_keys):
        raise MismatchError(f'"{odd[0]}" is in only one of the model and the checkpoint')
    if sharded is not None:
        for unit in sharded.weights.units:
            members = [each for each in unit.members if id(each.weights) in given]
            group = sharded.weights.group
            with sharded.writing(members), all_or_none(group, "loading"), torch.no_grad():
                for each in members if group.rank == 0 else ():
                    each.weights.copy_(state[given[id(each.weights)]])
    return found


@contextlib.contextmanager
def loading_by_unit(module: nn.Module) -> Iterator[None]:
    """Inside it a framework's own code can load a module, even if its weights are sharded."""
    methods = {}
    if wrapper_of(module) is not None:
        methods["load_state_dict"] = functools.partial(load_weights, module)
        methods["state_dict"] = functools.partial(module.state_dict, keep_vars=True)
    vars(module).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(module)[name]
