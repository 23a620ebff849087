"""Fills a model and its optimizers from an open checkpoint, or changes nothing."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from ...checkpoint import Checkpoint, CheckpointReader
from ...errors import ArgumentError, MismatchError
from ...parameters import Parameters
from .._agreement import all_or_none, gather_values
from .._devices import synchronize
from .._replica.param_info import info_of
from .._sharding.parameter import scattered
from .._tensors import from_torch
from ..optim import Optimizer
from . import _format_1, _optimizers, _random_state
from ._model import GROUPS, RANK, REPLICAS, STATE, VALUES, Model, key_of_rank
from ._module_loading import ModuleLoader
from ._objects import decode, digest_of_tensor, fetch

_OURS = re.compile(r"(^|\.)torch\.(values|state|groups|rank\d+)$")
_OF_A_RANK = re.compile(r"@rank\d+$")


class Reader:
    """Making it reads the checkpoint's Python objects, which is collective."""

    def __init__(
        self, model: Model, reader: CheckpointReader, optimizers: Sequence[Optimizer]
    ) -> None:
        self._model, self._reader, self._optimizers = model, reader, optimizers
        self._is_format_1 = reader.value(REPLICAS) is None
        self._same_ranks = reader.value(REPLICAS) == str(model.replicas.size)
        self._prefix = _format_1.prefix_of(model) if self._is_format_1 else model.prefix
        states = [self._prefix] if self._is_format_1 else [root.prefix for root in model.roots]
        own = f"{model.prefix}{RANK}{model.replicas.rank}"
        keys = [VALUES, *(prefix + STATE for prefix in states)]
        keys += [model.prefix + GROUPS] * bool(optimizers) + [own] * self._same_ranks
        fetched = fetch(reader, keys)
        with all_or_none(model.group, model.call):
            _optimizers.require_ours(optimizers)
            saved = {key: fetched.get(key, reader.value(key)) for key in keys}
            found = {k: decode(k, each, model.gpu) for k, each in saved.items() if each is not None}
        self.values: dict[str, Any] = dict(found.get(VALUES, {}))
        self._groups = found.get(model.prefix + GROUPS, [])
        self._objects: dict[str, Any] = {}
        self._versions: dict[str, Any] | None = None if self._is_format_1 else {}
        for prefix in (each for each in states if each + STATE in found):
            state = found[prefix + STATE]
            if self._versions is None:  # format 1
                self._objects.update((prefix + name, value) for name, value in state[0].items())
                self._groups = [{"groups": groups} for groups in state[1]]
            else:
                self._objects.update(state["entries"])
                self._versions.update(state["versions"])
        self._saved = {key for key, each in reader.tensors.items() if not each.is_state}
        self._saved.update(self._objects)
        resumes = bool(optimizers) or _optimizers.has_optimizer_state(self.values)
        self._take_own(found.get(own, {}), resumes)
        self._by_bare_key = {_format_1.bare(key): key for key in self._saved if self._is_format_1}

    def _take_own(self, own: Mapping[str, Any], resumes: bool) -> None:
        """Adds what this rank saved that differed from the first replica's."""
        for key, value in own.get("entries", {}).items():
            if resumes or key in self._model.local or key not in self._saved:
                self._objects[key] = value
                self._saved.add(key)
        self._training = own.get("training") if resumes else None
        self._lacked = set(self._training["lacked"] if self._training else ())

    def _find(self, key: str) -> str | None:
        """The key that an entry was saved under."""
        model = self._model
        own = key_of_rank(key, model.replicas.rank)
        if key in model.local and self._same_ranks and own in self._saved:
            return own
        return key if key in self._saved else self._by_bare_key.get(_format_1.bare(key))

    def _refuse(self, key: str) -> MismatchError:
        if key_of_rank(key, 0) not in self._saved:
            return MismatchError(f'the checkpoint has no "{key}"')
        return MismatchError(
            f'"{key}" was saved for each of {self._reader.value(REPLICAS)} ranks: load it on as '
            "many, into a model that lists it in _ddp_params_and_buffers_to_ignore"
        )

    def _sources(self, loader: ModuleLoader) -> tuple[dict[str, str], set[str]]:
        """The saved key for each of the model's keys, and the model's keys that were not saved."""
        sources = {key: saved for key in loader.state if (saved := self._find(key)) is not None}
        absent = set()
        for key in [key for key in loader.state if key not in sources]:
            if tied := [sources[each] for each in loader.ties.get(key, ()) if each in sources]:
                sources[key] = tied[0]
            elif loader.is_custom(key):
                absent.add(key)
            else:
                raise self._refuse(key)
        for key, saved in sources.items():
            if key in loader.buffered or saved in self._objects:
                loader.buffered.update(loader.ties.get(key, [key]))
        # An entry that the model lacks is given to its module, which may know what to do.
        for saved in sorted(self._saved - {*sources.values()} - self._lacked):
            key = _format_1.bare(saved) if self._is_format_1 else _OF_A_RANK.sub("", saved)
            own = key_of_rank(key, self._model.replicas.rank)
            is_mine = saved == own or not _OF_A_RANK.search(saved)
            if is_mine and not _OURS.search(saved) and loader.may_want(key):
                sources.setdefault(key, saved)
        return sources, absent

    def fill(self) -> None:
        """Collective. The library's read comes last, since that alone cannot be undone."""
        model = self._model
        groups: Iterable[Any] = itertools.chain(self._groups, itertools.repeat({}))
        optimizers = list(zip(self._optimizers, groups, strict=False))
        with all_or_none(model.group, model.call):
            loader = ModuleLoader(model, undo := contextlib.ExitStack())
            sources, absent = self._sources(loader)
        plain = [key for key in sources if key in loader.state and key not in loader.buffered]
        in_place = {sources.pop(key): loader.state[key] for key in plain}
        fetched = fetch(self._reader, [key for key in sources.values() if key not in self._objects])
        fetched.update(self._objects)
        buffered = {key: fetched[saved] for key, saved in sources.items()}
        self._require_tied_across_ranks(buffered)
        with undo:
            # Before any weight changes: a changed weight would replace its float32 master.
            with all_or_none(model.group, model.call):
                for each, saved in optimizers:
                    _optimizers.begin_load(each, saved, model, undo)
            # Undoing writes needs a scope too, which opens before them and closes after them.
            undoing, written = contextlib.ExitStack(), loader.written()
            undo.callback(undoing.close)
            try:
                with model.writing(written), all_or_none(model.group, model.call):
                    loader.load(buffered, absent, self._versions)
            finally:
                undo.callback(undoing.enter_context, model.writing(written))
            self._read(in_place)
            undo.pop_all()
        torch.autograd.graph.increment_version(list(in_place.values()))
        for each, saved in optimizers:
            _optimizers.end_load(each, saved, model)
        if self._training:
            self._resume(self._training)

    def _require_tied_across_ranks(self, buffered: Mapping[str, Any]) -> None:
        if self._model.group is self._model.replicas:
            return
        own = [
            (tie, key, digest_of_tensor(buffered[key]))
            for key, tie in self._model.ties.items()
            if key in buffered
        ]
        first: dict[str, tuple[str, bytes]] = {}
        for ties in gather_values(self._model.group, own, self._model.call):
            for tie, key, digest in ties:
                if first.setdefault(tie, (key, digest))[1] != digest:
                    raise MismatchError(
                        f'"{key}" is tied to "{first[tie][0]}", but they were saved with '
                        "different values"
                    )

    def _resume(self, training: Mapping[str, Any]) -> None:
        model, repeats = self._model, set(training["repeats"])
        _random_state.restore(training["random"], model.gpu)
        for key, weights in model.parameters.items():
            if info := info_of(weights):
                info.repeats = key in repeats
        for wrapper, are_due in zip(model.wrappers, training["buffers_are_due"], strict=False):
            wrapper._buffers_are_due = are_due

    def _read(self, tensors: Mapping[str, torch.Tensor]) -> None:
        saved = {key: self._find(key) or key for key in self._model.keys.values()}
        may_be_older = self._is_format_1 and self._optimizers
        failures = []
        for names in _format_1.member_names(self._model, saved) if may_be_older else [saved]:
            try:
                return self._describe(tensors, names).read(self._reader)
            except (MismatchError, ArgumentError) as error:  # on all ranks, with nothing changed
                failures.append(error)
        raise failures[0]

    def _describe(
        self, tensors: Mapping[str, torch.Tensor], names: Mapping[str, str]
    ) -> Checkpoint:
        model, checkpoint = self._model, Checkpoint(self._model.group)
        with all_or_none(model.group, model.call):
            for each in model.sharded:
                each.settle()
            shards = Parameters(group=model.group)
            for key, tensor in tensors.items():
                if member := scattered.get(id(tensor)):
                    shards.add_sharded(key, member.sharding, member.index)
                else:
                    checkpoint.add_tensor(key, from_torch(tensor, f'"{key}"'))
            checkpoint.add_parameters(shards)
            engines = map(_optimizers.engine_of, self._optimizers)
            by_id = {at: names[key] for at, key in model.keys.items() if key in names}
            _optimizers.add_state(checkpoint, self._prefix, engines, by_id)
            synchronize(model.gpu)
        return checkpoint
