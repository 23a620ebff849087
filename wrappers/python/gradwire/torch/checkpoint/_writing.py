"""Describes a model, its optimizers and the user's values to the library, for a save."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ...checkpoint import Checkpoint
from ...errors import ArgumentError, MismatchError, UnsupportedError
from ...parameters import Parameters
from .._agreement import all_or_none, broadcast_value, find_difference, gather_values
from .._compat import STATE_DICT_VERSIONS
from .._devices import synchronize
from .._replica.param_info import info_of
from .._sharding.parameter import scattered
from .._tensors import from_torch, row_major
from ..optim import Optimizer
from ..optim._engine import Engine
from . import _optimizers, _random_state, _stages
from ._model import GROUPS, RANK, REPLICAS, STATE, VALUES, Model, Root, key_of_rank
from ._objects import (
    digest_of_tensor,
    fits_safetensors,
    is_usable_in_place,
    memory_of,
    put,
    savable,
)


class Writer:
    """Shared weights must be equal on all replicas. All else may differ, and is kept for each."""

    def __init__(self, model: Model, *, trainable_only: bool) -> None:
        self._trainable_only = trainable_only
        self._model, self._checkpoint = model, Checkpoint(model.group)
        self._weights = Parameters(group=model.group)
        self._listed: set[object] = set()
        self._tied: dict[str, torch.Tensor] = {}  #: the later keys of listed weights
        self._tensors: dict[str, torch.Tensor] = {}
        self._objects: dict[str, Any] = {}
        self._digests: dict[str, bytes] = {}
        self._keys: set[str] = set()
        self._first = self._digests  #: those of the first replica

    def describe(
        self, optimizers: Sequence[Optimizer], values: Mapping[Any, Any] | None
    ) -> Checkpoint:
        """Collective."""
        values = {} if values is None else values
        model, checkpoint = self._model, self._checkpoint
        with all_or_none(model.group, model.call):
            _optimizers.require_ours(optimizers)
            model.require_filled()
            if not isinstance(values, Mapping):
                raise ArgumentError(f"values must be a dict, not {type(values).__name__}")
            saved = {
                savable(key, "a key of values").value: savable(value, f"values[{key!r}]")
                for key, value in values.items()
            }
        with all_or_none(model.group, model.call):
            engines = [_optimizers.engine_of(each) for each in optimizers]
        with all_or_none(model.group, model.call):
            left_out = self._frozen(engines) if self._trainable_only else set()
            for root in model.roots:
                self._sort(root, left_out)
        digests = {key: each.digest for key, each in saved.items()}
        if found := find_difference(model.group, digests, model.call):
            raise MismatchError(f"values[{found.key!r}] differs between {found.ranks}")
        differing, per_rank = self._compare_replicas(optimizers)
        with all_or_none(model.group, model.call):
            own = {key: key_of_rank(key, model.replicas.rank) for key in per_rank}
            names = {at: own.get(key, key) for at, key in model.keys.items()}
            _optimizers.add_state(checkpoint, model.prefix, engines, names)
            self._add_tensors(own)
            resumable = bool(optimizers) or _optimizers.has_optimizer_state(values)
            self._add_what_this_rank_alone_has(differing - per_rank, resumable=resumable)
            if optimizers and model.replicas.rank == 0:
                groups = [each._saved_groups(model.keys) for each in optimizers]
                key, what = model.prefix + GROUPS, "optimizers"
                put(checkpoint, key, savable(groups, what).value, what)
            if model.group.rank == 0:
                put(checkpoint, VALUES, {key: each.value for key, each in saved.items()}, "values")
                checkpoint.set_value(REPLICAS, str(model.replicas.size))
            synchronize(model.gpu)
        return checkpoint

    def _frozen(self, engines: Sequence[Engine]) -> set[str]:
        stepped = {
            id(member.entry.weights)
            for engine in engines
            for member in engine.members
            if engine.optimizer.steps(engine.index(member))
        }
        parameters = self._model.parameters.items()
        return {
            key for key, each in parameters if not each.requires_grad and id(each) not in stepped
        }

    def _sort(self, root: Root, left_out: set[str]) -> None:
        model, state, objects = self._model, self._model.state_dict(root), {}
        for name, value in state.items():
            if (key := root.key(name)) in self._keys:
                raise UnsupportedError(f'two entries of the state dict would be saved as "{key}"')
            self._keys.add(key)
            # A quantized weight has entries of its own, such as "weight.absmax".
            if left_out and not left_out.isdisjoint(
                itertools.accumulate(key.split("."), "{}.{}".format)
            ):
                continue
            if torch.nn.parameter.is_lazy(value):
                raise UnsupportedError(f'"{key}" has no shape yet: run one forward pass first')
            if not fits_safetensors(value):
                objects[key], self._digests[key] = savable(value, f'"{key}"')
                continue
            tensor = value if is_usable_in_place(value) else row_major(value)
            if id(value) in model.keys and key not in model.local and value.is_floating_point():
                self._add_weights(key, tensor)
            else:
                self._tensors[key] = tensor
                self._digests[key] = digest_of_tensor(tensor) if model.replicas.size > 1 else b""
        self._objects.update(objects)
        versions = {
            root.key(path and f"{path}."): facts
            for path, facts in getattr(state, STATE_DICT_VERSIONS, {}).items()
            if facts != {"version": 1}
        }
        if (objects or versions or root.prefix) and model.replicas.rank == 0:
            saved = {"entries": objects, "versions": savable(versions, STATE_DICT_VERSIONS).value}
            saved["stage"] = _stages.describe(model, root)
            put(self._checkpoint, root.prefix + STATE, saved, "the state dict")

    def _add_weights(self, key: str, weights: torch.Tensor) -> None:
        """The library checks that the copies of a listed parameter are equal."""
        if member := scattered.get(id(weights)):
            self._weights.add_sharded(key, member.sharding, member.index)
        elif (memory := memory_of(weights)) in self._listed:
            self._tied[key] = weights
        else:
            self._weights.add(key, from_torch(weights))
            self._listed.add(memory)

    def _compare_replicas(self, optimizers: Sequence[Optimizer]) -> tuple[set[str], set[str]]:
        """The keys whose values differ from the first replica's, and those to save for each rank.

        The latter are parameters that are each rank's own, if they differ or are trained.
        """
        model = self._model
        if model.replicas.size == 1:
            return set(), set()
        first = self._first = broadcast_value(model.replicas, self._digests, 0)
        differing = {key for key, digest in self._digests.items() if first.get(key) != digest}
        trained = {id(w) for each in optimizers for g in each.param_groups for w in g["params"]}
        own = [
            key
            for key, weights in model.parameters.items()
            if key in model.local and key in self._tensors
            if key in differing or id(weights) in trained
        ]
        return differing, set().union(*gather_values(model.replicas, own, model.call))

    def _add_tensors(self, own_keys: Mapping[str, str]) -> None:
        """`own_keys` are for the tensors that each rank saves."""
        is_first = self._model.replicas.rank == 0
        self._checkpoint.add_parameters(self._weights)
        for key, weights in self._tied.items():  # now, since files have the key that came first
            self._checkpoint.add_tensor(key, from_torch(weights))
        for key, tensor in self._tensors.items():
            is_new = key not in self._first and key not in self._model.local
            if key in own_keys or is_first or is_new:
                self._checkpoint.add_tensor(own_keys.get(key, key), from_torch(tensor))

    def _add_what_this_rank_alone_has(self, differing: set[str], *, resumable: bool) -> None:
        """It is one tensor, so that the manifest does not grow with ranks times buffers."""
        model, entries = self._model, {**self._objects, **self._tensors}
        unsaved = (key for key in self._objects if key not in self._first)
        kept = sorted(differing if resumable else (differing & model.local).union(unsaved))
        own: dict[str, Any] = {"entries": {key: entries[key] for key in kept}}
        if resumable:
            infos = ((key, info_of(weights)) for key, weights in model.parameters.items())
            own["training"] = {
                "random": _random_state.current(model.gpu),
                "lacked": sorted(self._first.keys() - self._keys),
                "repeats": [key for key, info in infos if info and info.repeats],
                "buffers_are_due": [each._buffers_are_due for each in model.wrappers],
            }
        if resumable or kept:
            key, what = f"{model.prefix}{RANK}{model.replicas.rank}", "the state dict"
            put(self._checkpoint, key, savable(own, what).value, what, as_tensor=True)
