"""Gives each of torch's process groups a context, and keeps both defaults on the same ranks.

If the program has made torch's default group, the default context has that group's ranks. If not,
we make an implicit default group on the default context, which init_process_group later replaces.
"""

from __future__ import annotations

import inspect
import os
import sys
import traceback
import weakref
from typing import Any

import torch.distributed as dist

from ...context import Context, default_context, reconcile_with_torch
from ...errors import ArgumentError, MismatchError, StateError
from ...group import Group
from .._compat import intercept
from . import ProcessGroupGradwire
from ._bootstrap import LazyStore, bootstrap_from

_contexts: weakref.WeakKeyDictionary[dist.ProcessGroup, Context] = weakref.WeakKeyDictionary()
#: Contexts that a process group has had. A new group gets a new one, to get past a failure.
_used: weakref.WeakSet[Context] = weakref.WeakSet()
#: Contexts whose ranks came from a process group, and perhaps not from a launcher.
_joined: weakref.WeakSet[Context] = weakref.WeakSet()
_store = LazyStore()


def _implicit_group() -> ProcessGroupGradwire | None:
    group = dist.group.WORLD
    return group if isinstance(group, ProcessGroupGradwire) and group.is_implicit else None


def programs_group() -> dist.ProcessGroup | None:
    """Torch's default group, if the program made it."""
    return None if _implicit_group() else dist.group.WORLD


def _set_implicit_group(context: Context | None) -> None:
    """Makes torch's default group one on `context`. With None, leaves torch with no group."""
    if group := _implicit_group():
        if context is not None and group.world is context.world:
            return
        dist.destroy_process_group()
    _store.disconnect()
    if context is None:
        return
    rank, ranks, hook = context.world.rank, context.world.size, sys.excepthook
    _init_process_group("gradwire", rank=rank, world_size=ranks, store=_store, pg_options=context)
    sys.excepthook = hook  # torch's puts the rank before each line, which nobody has asked for
    assert dist.group.WORLD is not None
    _contexts[dist.group.WORLD] = context


def _difference(context: Context, group: dist.ProcessGroup) -> str | None:
    world = context.world
    if (world.rank, world.size) == (group.rank(), group.size()):
        return None
    return (
        f"this process is rank {world.rank} of {world.size} in Gradwire's default context, but "
        f"rank {group.rank()} of {group.size()} in torch's default group: call "
        "init_process_group before making models, optimizers, channels or contexts"
    )


def _is_open(context: Context) -> bool:
    try:
        context.counters()
    except StateError:  # inherited through fork
        return False
    return not context._is_closed


def _known(group: dist.ProcessGroup) -> Context | None:
    context = _contexts.get(group)
    return context if context is not None and context._address is not None else None


def join(group: dist.ProcessGroup) -> Context:
    """The context of a process group. The first call is collective."""
    if (context := _known(group)) is None:
        context = _contexts[group] = bootstrap_from(group)
        _used.add(context)
        _joined.add(context)
    return context


def context_of(process_group: dist.ProcessGroup | None = None) -> Context:
    """The context whose `world` is a process group's ranks. The first call is collective.

    None means torch's default group, or, if there is none, the ranks that the launcher started.
    """
    if process_group is None or process_group is dist.group.WORLD:
        return default_context()
    if not isinstance(process_group, dist.ProcessGroup):
        raise ArgumentError("process_group must be a process group that this rank belongs to")
    return join(process_group)


def shrink(process_group: dist.ProcessGroup | None = None) -> Group:
    """Goes on without the ranks that are gone, and returns the survivors. Collective over them.

    Models, optimizers and channels made before take no more work; those made afterwards use the
    survivors. So does torch's default group, unless the program made it itself.
    """
    return context_of(process_group).shrink()


def impose(context: Context | None) -> None:
    """Makes `context` that of torch's default group, unless that group has other ranks."""
    if (group := programs_group()) is None:
        if context is not None:
            _joined.discard(context)
        _set_implicit_group(context)
    elif context is None:
        _contexts.pop(group, None)
    elif difference := _difference(context, group):
        raise MismatchError(difference)
    else:
        _contexts[group] = context
        _used.add(context)


def reconcile(default: Context | None) -> Context | None:
    """The default context, now that torch's group may have changed. None if it must be made."""
    if (group := programs_group()) is None:
        # A launcher's job outlives the group that it was joined through; that of mp.spawn does not.
        if default is not None and default in _joined:
            default = default if os.environ.get("WORLD_SIZE") == str(default.ranks) else None
        _set_implicit_group(default)
        return default
    if group in _contexts or default is None or default in _used or not _is_open(default):
        return _known(group)
    if difference := _difference(default, group):
        default.abort(difference)  # or what was made on it would go on with the wrong ranks
        return None
    impose(default)
    return default


def _init_replacing_implicit(*arguments: Any, **options: Any) -> None:
    if _implicit_group():
        _set_implicit_group(None)
    try:
        _init_process_group(*arguments, **options)
    finally:
        reconcile_with_torch()


def _new_group_with_store(*arguments: Any, **options: Any) -> Any:
    """Other backends need a real store, which rank 0 may serve even if it is no member."""
    backend = inspect.signature(_new_group).bind(*arguments, **options).arguments.get("backend")
    if _implicit_group() and backend and backend.lower() != "gradwire":
        _store.connect()
    return _new_group(*arguments, **options)


_init_process_group = intercept(dist.init_process_group, _init_replacing_implicit)
_new_group = intercept(dist.new_group, _new_group_with_store)
# The default context may be older than the import of torch. But if init_process_group is importing
# the backend, it is halfway through making the default group.
if all(frame.f_code is not _init_process_group.__code__ for frame, _ in traceback.walk_stack(None)):
    reconcile_with_torch()
