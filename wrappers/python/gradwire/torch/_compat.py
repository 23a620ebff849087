"""Every private API of torch that Gradwire uses. Check this file against each release of torch.

The one exception: the backend's classes override methods whose names start with an underscore.
"""

from __future__ import annotations

import functools
import inspect
import operator
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import torch
from torch import nn
from torch._C import DisableTorchFunctionSubclass as DisableTorchFunctionSubclass
from torch._C import _distributed_c10d
from torch._C._dynamo import eval_frame
from torch._compile import _disable_dynamo  # torch.compiler.disable takes seconds to import
from torch.distributed.utils import _recursive_to
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

_Function = TypeVar("_Function", bound=Callable[..., Any])

core_library: str = torch._C.__file__

# Tensors.

indices_of, values_of, nnz_of = torch.Tensor._indices, torch.Tensor._values, torch.Tensor._nnz
set_coalesced = torch.Tensor._coalesced_
is_lazy_zeros = torch.Tensor._is_zerotensor  #: such a tensor has no memory
#: Counts the in-place changes of a tensor and of its views, but not those through `.data`.
version_of: Callable[[torch.Tensor], int] = operator.attrgetter("_version")
no_torch_function: Any = torch._C._disabled_torch_function_impl
have_compatible_types = torch._has_compatible_shallow_copy_type  #: as `Module.to` asks
foreach_zero = torch.ops.aten._foreach_zero_.default


def storage_id(tensor: torch.Tensor) -> int:
    """The same for all tensors on one storage, and 0 for one that has none."""
    return int(tensor.untyped_storage()._cdata) if torch._C._has_storage(tensor) else 0


def tensor_without_memory(subclass: Any, like: torch.Tensor, device: torch.device) -> Any:
    make = torch.Tensor._make_wrapper_subclass
    return make(subclass, like.shape, like.stride(), dtype=like.dtype, device=device)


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


#: swap_tensors without its checks, and without swapping classes and attributes.
swap_contents: Callable[[torch.Tensor, torch.Tensor], None] = torch._C._swap_tensor_impl
without_dispatch: Any = torch._C._DisableTorchDispatch


def swap_keeping_hooks(tensor: torch.Tensor, other: torch.Tensor) -> None:
    """swap_tensors leaves `tensor` its tables of hooks, but autograd no longer looks at them."""
    torch.utils.swap_tensors(tensor, other)
    for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
        if (hooks := getattr(tensor, name)) is not None:
            setattr(tensor, name, hooks)


def moved_to(value: Any, device: torch.device) -> Any:
    """`value` with each tensor in it on `device`."""
    return _recursive_to(value, device, False)[0]


# Autograd and torch.compile.

current_node: Callable[[], Any] = torch._C._current_autograd_node  #: that autograd is running
sequence_number = operator.methodcaller("_sequence_nr")  #: of a node: later ones have higher ones
next_sequence_number: Callable[[], int] = torch.autograd._get_sequence_nr  # type: ignore[attr-defined]
#: Identifies the backward pass that is running, of which a nested one has its own; or -1.
backward_id: Callable[[], int] = torch._C._current_graph_task_id


def saving_hooks() -> tuple[Any, Any]:
    """Those of the innermost `saved_tensors_hooks`, or None twice."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) or (None, None)


def saved_by(node: Any, name: str) -> Any:
    """What an autograd node has saved for the backward pass under this name, or None."""
    return getattr(node, f"_saved_{name}", None)


def output_shape(node: Any, number: int = 0) -> list[int]:
    """The shape of an output of the forward operation that made an autograd node."""
    return list(node._input_metadata[number].shape)


def in_backward() -> bool:
    return backward_id() != -1


def backward_fills_grad() -> bool:
    """False in autograd.grad(), which leaves `.grad` alone."""
    return bool(torch.autograd._is_checkpoint_valid())


def backward_keeps_graph() -> bool:
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def will_accumulate(node: Any) -> bool:
    """Whether the running backward pass adds to the `.grad` of this AccumulateGrad node."""
    return backward_fills_grad() and bool(torch._C._will_engine_execute_node(node))


def gradient_hooks_of(weights: torch.Tensor) -> int:
    """How many hooks see its gradient."""
    tables = weights._backward_hooks, weights._post_accumulate_grad_hooks
    return sum(len(each) for each in tables if each)


def written_arguments(operator: Any, arguments: Any, named: Any) -> list[Any]:
    """The tensors that a call of this operator changes, in order."""
    schema = operator._schema.arguments
    given = {each.name: value for each, value in zip(schema, arguments, strict=False)} | named
    return tree_leaves([given.get(each.name) for each in schema if each.is_write])


def in_function_forward() -> bool:
    """Whether it is an autograd.Function's forward that has turned gradients off."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def is_being_traced() -> bool:
    """Whether torch.compile is looking at a function, and not running it."""
    return torch._guards.CompileContext.try_get() is not None


def after_backward(callback: Callable[[], None]) -> None:
    """If the backward pass fails, the callback is dropped."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def is_stepped_in_backward(weights: torch.Tensor) -> bool:
    return bool(getattr(weights, "_in_backward_optimizers", None))


def not_compiled(function: _Function) -> _Function:
    """Keeps torch.compile out of a function that compiled code may call."""
    return cast(_Function, _disable_dynamo(function))


def hook_not_compiled(function: _Function) -> _Function:
    """Keeps torch.compile out of an autograd hook. Unlike `not_compiled`, it adds no wrapper."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def profiled(name: str) -> Callable[[_Function], _Function]:
    """Shows a function's calls in torch.profiler. It costs next to nothing when none runs."""
    span, label = torch._C._profiler._RecordFunctionFast, f"gradwire:{name}"

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        @hook_not_compiled
        def wrapped(*arguments: Any, **named: Any) -> Any:
            with span(label):
                return function(*arguments, **named)

        return cast(_Function, wrapped)

    return decorate


# Optimizers.


def carry_over_optimizer(before: Mapping[str, Any], optimizer: torch.optim.Optimizer) -> None:
    """Gives a remade optimizer the hooks and the user's own attributes that it had `before`."""
    for name, value in before.items():
        if name.endswith("_hooks") or (name != "step" and name not in vars(optimizer)):
            vars(optimizer)[name] = value
    if hasattr(before.get("step"), "_wrapped_by_lr_sched"):  # it would call the old class's
        reference = weakref.ref(optimizer)

        def step(*arguments: Any, **named: Any) -> Any:
            found: Any = reference()
            found._opt_called = True
            return type(found).step(found, *arguments, **named)

        step._wrapped_by_lr_sched = True  # type: ignore[attr-defined]
        vars(optimizer)["step"] = step


# Modules.

COMPILED_CHILD = "_orig_mod"  #: under which torch.compile holds the module that it was given
_CHECKPOINTED_CHILD = "_checkpoint_wrapped_module"  # the same for checkpoint_ and offload_wrapper
_STATE_DICT_METHODS = (
    *("state_dict", "_save_to_state_dict", "get_extra_state"),
    *("load_state_dict", "_load_from_state_dict", "set_extra_state"),
)
#: A module's own dicts. They are faster than its generators, and include entries that are None.
buffers_of = operator.attrgetter("_buffers")
member_dicts = operator.attrgetter("_parameters", "_modules")
module_version = operator.attrgetter("_version")
STATE_DICT_VERSIONS = "_metadata"  #: the attribute of a state dict that has its modules' versions


def uncompiled(module: nn.Module) -> nn.Module:
    """What torch.compile was given."""
    return dict(module.named_children()).get(COMPILED_CHILD, module)


def uncompiled_name(name: str) -> str:
    """A parameter's or buffer's name without what torch.compile adds."""
    return name.replace(f".{COMPILED_CHILD}.", ".").removeprefix(f"{COMPILED_CHILD}.")


def inside_activation_wrapper(module: nn.Module) -> nn.Module:
    """What torch's checkpoint_wrapper or offload_wrapper was given."""
    return dict(module.named_children()).get(_CHECKPOINTED_CHILD, module)


def without_activation_wrappers(name: str) -> str:
    """A name as a state dict has it: those wrappers take themselves out."""
    return name.replace(f"{_CHECKPOINTED_CHILD}.", "")


def ignored_names(modules: Mapping[str, nn.Module]) -> set[str]:
    """The parameters and buffers that these modules list as each rank's own, after their keys."""
    return {
        prefix + name
        for prefix, module in modules.items()
        for name in getattr(module, "_ddp_params_and_buffers_to_ignore", ())
    }


def is_ignored(weights: torch.Tensor) -> bool:
    """Whether the parameter itself is marked as each rank's own."""
    return bool(getattr(weights, "_ddp_ignored", False))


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


# torch.distributed, which is patched where it offers no hook.

c10d = _distributed_c10d
BackendOptions = c10d._DistributedBackendOptions
store_of = torch.distributed.distributed_c10d._get_process_group_store


def is_registered(group: torch.distributed.ProcessGroup) -> bool:
    """Whether torch has finished making the group, and has not destroyed it."""
    return group in torch.distributed.distributed_c10d._world.pg_map


def _redirect(*arguments: Any, _target: Callable[..., Any], **options: Any) -> Any:
    return _target(*arguments, **options)


def intercept(function: Callable[..., Any], target: Callable[..., Any]) -> Callable[..., Any]:
    """Sends the calls of `function` to `target`, and returns a function that does what it did.

    It is changed in place, since programs may hold it already, after `from ... import`.
    """
    inner = inspect.unwrap(function)
    original = types.FunctionType(inner.__code__, inner.__globals__, None, inner.__defaults__)
    original.__kwdefaults__ = inner.__kwdefaults__
    inner.__code__, inner.__kwdefaults__ = _redirect.__code__, {"_target": target}
    inner.__wrapped__ = original  # for help()
    return original


def let_reducers_keep_their_work() -> None:
    """Under `join()`, torch's DDP hands a `Work` to C++ and drops it.

    C++ keeps only the base class of one that was written in Python, and that never completes.
    """
    original = c10d.Reducer._set_forward_pass_work_handle
    kept: weakref.WeakKeyDictionary[c10d.Reducer, c10d.Work] = weakref.WeakKeyDictionary()

    @functools.wraps(original)
    def keep(reducer: c10d.Reducer, work: c10d.Work, is_static: bool) -> None:
        original(reducer, work, is_static)
        kept[reducer] = work

    c10d.Reducer._set_forward_pass_work_handle = keep  # type: ignore[assignment, method-assign]


def is_profiling() -> bool:
    return torch.autograd.profiler._is_profiler_enabled


def record_until(ended: torch.futures.Future[None], name: str, inputs: list[torch.Tensor]) -> None:
    """Starts an event in the profiler, which the thread that completes `ended` ends."""
    record = torch._C._autograd._record_function_with_args_enter(name, *inputs)
    with DisableTorchFunctionSubclass():
        torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(record, ended)


def before_profilers_stop(callback: Callable[[], None]) -> Callable[[], None]:
    profiler: Any = torch.autograd.profiler
    original = profiler._disable_profiler

    def stop() -> Any:
        callback()
        return original()

    profiler._disable_profiler = stop
    return callback
