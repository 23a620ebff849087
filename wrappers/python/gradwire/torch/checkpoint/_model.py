"""This rank's part of a model, under the keys that the model's own code gives it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ...errors import ArgumentError, StateError, UnsupportedError
from .. import _compat
from .._devices import first_gpu, gpu_of
from .._replica.param_info import info_of
from .._replica.replica import Replica
from .._sharding.calls import Calls
from .._tensors import has_own_dispatch
from ..backend._world import context_of
from ..optim._tracking import live_optimizers
from ..parallel import WRAPPER, DistributedDataParallel
from ..pipeline import Pipeline

# The keys that Gradwire adds to a checkpoint. A pipeline's stages put a prefix before the last 3.
VALUES = "torch.values"
REPLICAS = "torch.replicas"  #: how many copies of the model there were
STATE = "torch.state"  #: entries that are no plain tensors, and the modules' versions
GROUPS = "torch.groups"
RANK = "torch.rank"  #: followed by a replica's number: what only that one had


def key_of_rank(key: str, rank: int) -> str:
    return f"{key}@rank{rank}"


def _unwrapped(module: nn.Module) -> nn.Module:
    inner = module.module if isinstance(module, WRAPPER) else module
    inner = _compat.inside_activation_wrapper(_compat.uncompiled(inner))
    return module if inner is module else _unwrapped(inner)


class Root:
    """A module whose state dict is saved under `prefix`: the model, or one of its stages."""

    def __init__(self, prefix: str, module: nn.Module) -> None:
        self.prefix, self.module = prefix, _unwrapped(module)
        #: By what starts their keys in the module's state dict.
        self.modules = {
            _compat.without_activation_wrappers(path and f"{path}."): each
            for path, each in self.module.named_modules(remove_duplicate=False)
        }
        self._wrapped = {
            path + ("module" if isinstance(each, WRAPPER) else _compat.COMPILED_CHILD)
            for path, each in self.modules.items()
            if isinstance(each, WRAPPER) or _compat.uncompiled(each) is not each
        }

    def key(self, name: str) -> str:
        """The checkpoint's key for one of the state dict's: without what wrappers add."""
        name = _compat.without_activation_wrappers(name)
        if not self._wrapped:
            return self.prefix + name
        parts = name.split(".")
        paths = itertools.accumulate(parts, "{}.{}".format)
        own = (part for part, path in zip(parts, paths, strict=True) if path not in self._wrapped)
        return self.prefix + ".".join(own)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = self.module.state_dict(keep_vars=True)
        for name, value in state.items():
            if not isinstance(value, torch.Tensor):
                continue
            gpu_of(value, what := f'"{self.key(name)}"')
            if has_own_dispatch(value):
                raise UnsupportedError(f"{what} is a {type(value).__name__}, not a plain tensor")
        return state


class Model:
    """Making it starts the collective `call`, and brings the model's replicas up to date."""

    def __init__(self, model: nn.Module, call: str) -> None:
        if _compat.in_backward() or any(each._is_stepping for each in live_optimizers()):
            raise StateError(
                f"{call} was called inside backward() or optimizer.step(). In a signal handler, "
                "set a flag, and look at it between steps"
            )
        if not isinstance(model, nn.Module):
            raise ArgumentError(f"model must be an nn.Module, not {type(model).__name__}")
        self.call, model = call, _compat.uncompiled(model)
        roots: Mapping[str, nn.Module] = {"": model}
        #: `group` has every rank with any part of the model, and `replicas` those with this part.
        if isinstance(model, Pipeline):
            self.group, self.replicas = model._ranks.begin_call(call), model._replica.group
            self.group.named_barrier(call)
            roots = model._replica.roots
        elif isinstance(model, DistributedDataParallel):
            self.group = self.replicas = model._replica.group
        else:
            process_group = model.process_group if isinstance(model, WRAPPER) else None
            self.group = self.replicas = context_of(process_group).world
        self.sharded: list[Calls] = []
        everything = list(model.parameters())
        for replica in Replica.holding(everything):
            replica.group.named_barrier(call)  # where a rank that trains on would be waiting
            replica.refresh()
            replica.max_norm_tables.share_rows()
            self.sharded += filter(None, [replica.sharded])
        self.roots = [Root(*each) for each in roots.items()]
        self.prefix = self.roots[0].prefix  #: of what belongs to this part as a whole
        self.gpu = first_gpu(itertools.chain(everything, model.buffers()))
        #: By the id of each parameter, its first key.
        self.keys: dict[int, str] = {}
        self.parameters: dict[str, torch.Tensor] = {}
        self.local: set[str] = set()  #: the keys of what the user has marked as each rank's own
        for root in self.roots:
            self._scan(root)
        self.wrappers = [
            each for each in model.modules() if isinstance(each, DistributedDataParallel)
        ]
        #: By key, the names of the weights that other ranks of a pipeline hold too.
        self.ties: dict[str, str] = {}
        for ties in model._ranks.ties.by_holders.values() if isinstance(model, Pipeline) else ():
            self.ties.update((self.keys[id(info.weights)], name) for name, info in ties.items())

    def require_filled(self) -> None:
        for each in self.sharded:
            each.weights.require_filled()

    def state_dict(self, root: Root) -> dict[str, Any]:
        """Collective if a module's own code reads scattered weights, which gathers them."""
        with contextlib.ExitStack() as scopes:
            for each in self.sharded:
                scopes.enter_context(each.holding([]))
            return root.state_dict()

    @contextlib.contextmanager
    def writing(self, tensors: Collection[torch.Tensor]) -> Iterator[None]:
        """Lets the block write to these, even if they are fully sharded. Collective."""
        with contextlib.ExitStack() as scopes:
            for each in self.sharded:
                scopes.enter_context(each.writing(each.weights.members_among(tensors)))
            yield

    def _scan(self, root: Root) -> None:
        self.local.update(map(root.key, _compat.ignored_names(root.modules)))
        for name, weights in root.module.named_parameters(remove_duplicate=False):
            key, info = root.key(name), info_of(weights)
            self.parameters[key] = weights
            first = self.keys.setdefault(id(weights), key)
            is_marked = first in self.local or _compat.is_ignored(weights)
            if info.local if info else is_marked:
                self.local.add(key)
