"""The private APIs of torch that the wrappers and optimizers need."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import nn
from torch._C._dynamo import eval_frame
from torch._compile import _disable_dynamo  # torch.compiler.disable takes seconds to import
from torch.distributed.utils import _recursive_to

_ACTIVATION_WRAPPED = "_checkpoint_wrapped_module"
_STATE_DICT_METHODS = (
    *("state_dict", "_save_to_state_dict", "get_extra_state"),
    *("load_state_dict", "_load_from_state_dict", "set_extra_state"),
)
_Function = TypeVar("_Function", bound=Callable[..., Any])

#: Counts the changes in place of a tensor and of its views, but not those through `.data`.
version_of: Callable[[torch.Tensor], int] = operator.attrgetter("_version")
#: The one that autograd is running.
current_node: Callable[[], Any] = torch._C._current_autograd_node


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def backward_fills_grad() -> bool:
    """False in autograd.grad(), which leaves `.grad` alone."""
    return bool(torch.autograd._is_checkpoint_valid())


def accumulating_node(weights: torch.Tensor) -> Any:
    """In a hook on `weights`, the node that adds to their `.grad`. None in autograd.grad()."""
    node = current_node()
    return node if getattr(node, "variable", None) is weights else None


def after_backward(callback: Callable[[], None]) -> None:
    """If the backward pass fails, the callback is dropped."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def not_compiled(function: _Function) -> _Function:
    """For a function that compiled code may call."""
    return cast(_Function, _disable_dynamo(function))


def hook_not_compiled(function: _Function) -> _Function:
    """The same at no cost, for a hook that autograd calls under a compiled `backward()`."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def is_held_by_torch(tensor: torch.Tensor) -> bool:
    """Whether autograd has saved it, or a view of it exists."""
    return bool(tensor._use_count() > 1)  # type: ignore[attr-defined]


def tensors_on(storage: torch.UntypedStorage) -> int:
    """How many tensors view this storage."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


def leave_a_copy(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """Gives every tensor on `storage` a copy of its memory, and returns the memory itself."""
    memory = storage.clone()
    storage._swap_data_ptr_(memory)  # type: ignore[attr-defined]
    return cast(torch.UntypedStorage, memory)


def moved_to(value: Any, device: torch.device) -> Any:
    """With each tensor in it on `device`."""
    return _recursive_to(value, device, False)[0]


def uncompiled(module: nn.Module) -> nn.Module:
    """What torch.compile was given."""
    return dict(module.named_children()).get("_orig_mod", module)


def inside_activation_wrapper(module: nn.Module) -> nn.Module:
    """What torch's checkpoint_wrapper or offload_wrapper was given."""
    return dict(module.named_children()).get(_ACTIVATION_WRAPPED, module)


def without_activation_wrappers(name: str) -> str:
    """Their hooks take themselves out of the names in a state dict."""
    return name.replace(f"{_ACTIVATION_WRAPPED}.", "")


def customizes_state_dict(module: nn.Module) -> bool:
    """Whether code of its own takes part in `state_dict()` or `load_state_dict()`."""
    hooks = (
        module._state_dict_hooks,
        module._load_state_dict_pre_hooks,
        module._load_state_dict_post_hooks,
    )
    return any(hooks) or any(
        name in vars(module) or getattr(type(module), name) is not getattr(nn.Module, name)
        for name in _STATE_DICT_METHODS
    )


def is_unset_buffer(module: nn.Module, name: str) -> bool:
    """Whether it is None, and would otherwise be in the state dict."""
    is_none = name in module._buffers and module._buffers[name] is None
    return is_none and name not in module._non_persistent_buffers_set
