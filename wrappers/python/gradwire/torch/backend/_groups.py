"""From torch's process groups to Gradwire's contexts."""

from __future__ import annotations

import functools
import os

import torch
import torch.distributed as dist

from ...context import Context, default_context
from ...errors import ArgumentError
from ...group import Group
from ._world import join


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


def lone_context() -> Context:
    """A context of this process alone. It takes as many threads as torch was given."""
    threads = 0 if os.environ.get("GRADWIRE_THREADS") else torch.get_num_threads()
    return _lone_context(os.getpid(), threads)


@functools.cache
def _lone_context(_process: int, threads: int) -> Context:
    return Context(rank=0, ranks=1, threads=threads)
