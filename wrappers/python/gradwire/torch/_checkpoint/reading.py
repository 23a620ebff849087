"""Fills a model and its optimizers from an open checkpoint, or changes nothing."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import torch

from ...checkpoint import Checkpoint, CheckpointReader
from ...errors import MismatchError
from .._agreement import all_or_none
from .._devices import finish_on
from .._replica.slot import slot_of
from .._tensors import from_torch
from ..optim import Optimizer
from ..optim._engine import Engine
from . import random_state
from .model import (
    GROUPS,
    RANK,
    REPLICAS,
    STATE,
    VALUES,
    Model,
    key_of_rank,
    optimizer_prefix,
    require_ours,
)
from .module_loading import ModuleLoader
from .objects import decode, fetch

_OURS = re.compile(r"(^|\.)torch\.(values|state|groups|rank\d+)$|@rank\d+$")
#: Format 1 kept in its keys what wrappers add, and the numbers of all of a rank's stages.
_ALL_STAGES = r"(?<=^stages\.)[^.]*\+[^.]*\."
_FORMAT_1 = re.compile(rf"(?<![^.])(_orig_mod|module)\.|{_ALL_STAGES}")
#: There, an optimizer knew a wrapped parameter only by its name inside the wrapper.
_OUTSIDE_WRAPPER = re.compile(rf"^(.*?\.)??module\.|{_ALL_STAGES}")


class Reader:
    """Making it reads the objects, which is collective."""

    def __init__(self, model: Model, reader: CheckpointReader, *, resuming: bool) -> None:
        self._model, self._reader = model, reader
        saved_replicas = reader.value(REPLICAS)
        self._is_format_1 = saved_replicas is None
        self._same_ranks = saved_replicas == str(model.replicas.size)
        self._prefix = model.prefix
        if self._is_format_1 and len(model.roots) > 1:
            self._prefix = f"stages.{'+'.join(root.prefix.split('.')[1] for root in model.roots)}."
        states = [self._prefix] if self._is_format_1 else [root.prefix for root in model.roots]
        own = f"{model.prefix}{RANK}{model.replicas.rank}"
        keys = [VALUES, *(prefix + STATE for prefix in states)]
        keys += [model.prefix + GROUPS] * resuming + [own] * self._same_ranks
        fetched = fetch(reader, keys)
        with all_or_none(model.group, model.call):
            saved = {key: fetched.get(key, reader.value(key)) for key in keys}
            found = {
                k: decode(k, each, model.card) for k, each in saved.items() if each is not None
            }
        self.values: dict[str, Any] = dict(found.get(VALUES, {}))
        self._groups = found.get(model.prefix + GROUPS, [])
        self._objects: dict[str, Any] = {}
        self._versions: dict[str, Any] | None = None if self._is_format_1 else {}
        for prefix in states:
            self._take_state(prefix, found.get(prefix + STATE))
        self._own = found.get(own, {})
        #: What this rank had otherwise than the first. Weights alone are the same for all.
        self._objects.update(
            each
            for each in self._own.get("entries", {}).items()
            if resuming or each[0] in model.local
        )
        self._saved = {key for key, each in reader.tensors.items() if not each.is_state}
        self._with_state = {key.rpartition(":")[0] for key in reader.tensors.keys() - self._saved}
        self._saved.update(self._objects)
        self._older = {_FORMAT_1.sub("", key): key for key in self._saved if self._is_format_1}

    def _take_state(self, prefix: str, state: Any) -> None:
        if isinstance(state, tuple):
            self._objects.update((prefix + name, value) for name, value in state[0].items())
            self._groups = [{"groups": groups} for groups in state[1]]
        elif state is not None and self._versions is not None:
            self._objects.update(state["entries"])
            self._versions.update(state["versions"])

    def _find(self, key: str) -> str | None:
        """The key that an entry was saved under."""
        model = self._model
        own = key_of_rank(key, model.replicas.rank)
        if key in model.local and self._same_ranks and own in self._saved:
            return own
        return key if key in self._saved else self._older.get(_FORMAT_1.sub("", key))

    def _refuse(self, key: str) -> MismatchError:
        if key_of_rank(key, 0) not in self._saved:
            return MismatchError(f'the checkpoint has no "{key}"')
        return MismatchError(
            f'"{key}" was saved for each of {self._reader.value(REPLICAS)} ranks: load it on as '
            "many, into a model that lists it in _ddp_params_and_buffers_to_ignore"
        )

    def _sources(self, loader: ModuleLoader) -> tuple[dict[str, str], list[str]]:
        """By name in the state dict, the keys to load. Then the names that have none."""
        found = {name: self._find(loader.root.key(name)) for name in loader.state}
        sources = {name: key for name, key in found.items() if key is not None}
        absent = []
        for name in found.keys() - sources.keys():
            if any(each in sources for each in loader.ties.get(name, ())):
                continue
            if not loader.is_custom(name):
                raise self._refuse(loader.root.key(name))
            absent.append(name)
        loader.staged.update(name for name, key in sources.items() if key in self._objects)
        return sources, absent

    def _add_unclaimed(
        self, plans: Sequence[tuple[ModuleLoader, dict[str, str], list[str]]]
    ) -> None:
        """An entry that the model lacks is given to its module, which may know what to do."""
        claimed = {key for _, sources, _ in plans for key in sources.values()}
        for key in self._saved - claimed:
            for loader, sources, _ in () if _OURS.search(key) else plans:
                if (name := loader.name_of(key)) is not None:
                    sources.setdefault(name, key)
                    break

    def fill(self, optimizers: Sequence[Optimizer]) -> None:
        """Collective. The library's read comes last, since that alone cannot be undone."""
        model, plans, in_place = self._model, [], {}
        with all_or_none(model.group, model.call):
            require_ours(optimizers)
            for loader in map(ModuleLoader, model.roots):
                plans.append((loader, *self._sources(loader)))
            self._add_unclaimed(plans)
            staged = []
            for loader, sources, _ in plans:
                for name in [name for name in sources if name in loader.state]:
                    if name not in loader.staged:
                        in_place[sources.pop(name)] = loader.state[name]
                staged += [key for key in sources.values() if key not in self._objects]
        entries = {**fetch(self._reader, staged), **self._objects}
        with contextlib.ExitStack() as undo:
            with all_or_none(model.group, model.call):
                for loader, sources, absent in plans:
                    undo.callback(loader.undo)
                    given = {name: entries[key] for name, key in sources.items()}
                    loader.load(given, self._versions, absent, model.card)
            saved: list[Any] = [*self._groups, *[{}] * len(optimizers)]
            engines = [each._begin_load(saved[at], undo) for at, each in enumerate(optimizers)]
            self._read(in_place, engines)
            undo.pop_all()
        torch.autograd.graph.increment_version(list(in_place.values()))
        for each in optimizers:
            each._end_load()
        if optimizers and "random" in self._own:
            random_state.restore(self._own["random"], model.card)
            repeats = set(self._own["repeats"])
            for key, weights in model.parameters.items():
                if slot := slot_of(weights):
                    slot.repeats = key in repeats

    def _member(self, prefix: str, key: str) -> str:
        """The name that an optimizer saved a parameter under."""
        saved = self._find(key) or key
        if not self._is_format_1 or saved == key:
            return saved
        return saved if prefix + saved in self._with_state else _OUTSIDE_WRAPPER.sub("", saved)

    def _read(self, tensors: dict[str, torch.Tensor], engines: Sequence[Engine]) -> None:
        model = self._model
        checkpoint = Checkpoint(model.group)
        with all_or_none(model.group, model.call):
            for key, tensor in tensors.items():
                checkpoint.add_tensor(key, from_torch(tensor, f'"{key}"'))
            for number, engine in enumerate(engines):
                prefix = optimizer_prefix(self._prefix, number)
                names = [key and self._member(prefix, key) for key in model.members(engine)]
                checkpoint.add_optimizer(engine.optimizer, prefix, names)
            finish_on(model.card)
        checkpoint.read(self._reader)
