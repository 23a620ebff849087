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
from ._module_loading import ModuleLoader, has_more_rows
from ._objects import decode, digest_of_tensor, fetch
from ._stages import Renaming

_OURS = re.compile(r"(^|\.)torch\.(values|state|groups|rank\d+)$")
_STATE = re.compile(r"(stages\.[^.]+\.)?torch\.state")
_OF_A_RANK = re.compile(r"@rank\d+$")


class Loaded(dict[str, Any]):
    """The values that were saved, and what the load left out. Keys are those of all stages."""

    missing_keys: list[str]  #: the model's entries that were not saved, and are as they were
    unexpected_keys: list[str]  #: saved entries that the model has no place for
    grown_keys: list[str]  #: entries of which only the first rows were saved
    step: int | None = None  #: the checkpoint's number, if it is one of `Checkpoints`


class Reader:
    """Making it reads the checkpoint's Python objects, which is collective."""

    def __init__(
        self,
        model: Model,
        reader: CheckpointReader,
        optimizers: Sequence[Optimizer],
        *,
        strict: bool,
    ) -> None:
        self._model, self._reader, self._optimizers = model, reader, optimizers
        self._strict = strict
        self._is_format_1 = reader.value(REPLICAS) is None and reader.version > 0
        self._same_ranks = reader.value(REPLICAS) == str(model.replicas.size)
        self._prefix = _format_1.prefix_of(model) if self._is_format_1 else model.prefix
        states = [self._prefix + STATE]
        if not self._is_format_1:
            states = list(filter(_STATE.fullmatch, [*reader.values, *reader.tensors]))
        found = self._fetch([VALUES, *states] if reader.version else [])
        self._values = Loaded(found.pop(VALUES, {}))
        self._groups: list[Any] = []
        self._objects: dict[str, Any] = {}
        self._versions: dict[str, Any] | None = {} if reader.value(REPLICAS) else None
        self._stages: dict[str, Any] = {}
        for key, state in found.items():
            prefix = key.removesuffix(STATE)
            if self._versions is None:  # format 1
                self._objects.update((prefix + name, value) for name, value in state[0].items())
                self._groups = [{"groups": groups} for groups in state[1]]
            else:
                self._objects.update(state["entries"])
                self._versions.update(state["versions"])
                self._stages.update({prefix: state["stage"]} if "stage" in state else {})
        self._saved = {key for key, each in reader.tensors.items() if not each.is_state}
        self._saved = {key for key in self._saved if not _OURS.search(key)}.union(self._objects)
        self._by_bare_key = {_format_1.bare(key): key for key in self._saved if self._is_format_1}

    def _fetch(self, keys: list[str]) -> dict[str, Any]:
        """Those of these objects that were saved. Collective."""
        model, fetched = self._model, fetch(self._reader, keys)
        with all_or_none(model.group, model.call):
            _optimizers.require_ours(self._optimizers)
            saved = {key: fetched.get(key, self._reader.value(key)) for key in keys}
            return {k: decode(k, each, model.gpu) for k, each in saved.items() if each is not None}

    def _place_stages(self, keys: Iterable[str]) -> None:
        """Finds what this rank's part of the model was saved with. Collective."""
        model, saved = self._model, set() if self._is_format_1 else self._saved
        self._renaming = renaming = Renaming(model, keys, saved, self._stages)
        own = f"{model.prefix}{RANK}{model.replicas.rank}"
        if renaming.keys:
            known = [renaming.keys[key] for key in model.parameters if key in renaming.keys]
            self._prefix = renaming.optimizers_of(min(known or renaming.keys.values()))
            self._versions = self._versions and renaming.versions(model, self._versions)
            self._same_ranks = False
        groups = self._prefix + GROUPS
        found = self._fetch([groups] * bool(self._optimizers) + [own] * self._same_ranks)
        self._groups = found.get(groups, self._groups)
        resumes = bool(self._optimizers) or _optimizers.has_optimizer_state(self._values)
        self._take_own(found.get(own, {}), resumes)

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
        if self._renaming.keys:
            return self._renaming.keys.get(key)
        own = key_of_rank(key, model.replicas.rank)
        if key in model.local and self._same_ranks and own in self._saved:
            return own
        return key if key in self._saved else self._by_bare_key.get(_format_1.bare(key))

    def _refuse(self, key: str) -> MismatchError:
        if key_of_rank(key, 0) not in self._saved:
            weights = self._model.parameters.get(key)
            is_frozen = weights is not None and not weights.requires_grad
            return MismatchError(
                f'the checkpoint has no "{key}": strict=False would leave it as it is'
                + (", as a save with trainable_only=True needs" if is_frozen else "")
            )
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
            elif loader.is_custom(key) or not (self._strict or key_of_rank(key, 0) in self._saved):
                absent.add(key)
            else:
                raise self._refuse(key)
        for key, saved in sources.items():
            if key in loader.buffered or saved in self._objects:
                loader.buffered.update(loader.ties.get(key, [key]))
        # An entry that the model lacks is given to its module, which may know what to do.
        others = set() if self._renaming.keys else self._saved - {*sources.values()} - self._lacked
        for saved in sorted(others):
            key = _format_1.bare(saved) if self._is_format_1 else _OF_A_RANK.sub("", saved)
            own = key_of_rank(key, self._model.replicas.rank)
            is_mine = saved == own or not _OF_A_RANK.search(saved)
            if is_mine and loader.may_want(key):
                sources.setdefault(key, saved)
        return sources, absent

    def _report(self, loader: ModuleLoader, sources: Mapping[str, str], absent: set[str]) -> Loaded:
        """Collective."""
        model, shapes = self._model, self._reader.tensors
        taken = {saved for key, saved in sources.items() if key not in loader.unexpected}
        grown = [
            key
            for key, saved in ({} if self._strict else sources).items()
            if saved in shapes and has_more_rows(loader.shapes.get(key), shapes[saved].shape)
        ]
        missing = [] if self._strict else sorted(absent)
        parts = [(missing, sorted(taken), grown)]
        if model.prefix:
            parts = gather_values(model.group, parts[0], model.call)
        missing, used, grown = (sorted(set().union(*each)) for each in zip(*parts, strict=True))
        left = self._saved.difference(used, self._lacked)
        self._values.missing_keys, self._values.grown_keys = missing, grown
        self._values.unexpected_keys = sorted(key for key in left if not _OF_A_RANK.search(key))
        return self._values

    def _require_filled(self, loader: ModuleLoader, sources: Mapping[str, str]) -> None:
        """A model from the meta device has no values to keep."""
        for key in () if self._strict else loader.state:
            saved = self._reader.tensors.get(sources.get(key, ""))
            if key not in sources or (saved and has_more_rows(loader.shapes.get(key), saved.shape)):
                self._model.require_filled()

    def fill(self) -> Loaded:
        """Collective. The library's read comes last, since that alone cannot be undone."""
        model = self._model
        with all_or_none(model.group, model.call):
            loader = ModuleLoader(model, undo := contextlib.ExitStack(), strict=self._strict)
        self._place_stages(loader.state)
        groups: Iterable[Any] = itertools.chain(self._groups, itertools.repeat({}))
        optimizers = list(zip(self._optimizers, groups, strict=False))
        with all_or_none(model.group, model.call):
            all_sources, absent = self._sources(loader)
            self._require_filled(loader, all_sources)
        sources = dict(all_sources)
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
        return self._report(loader, all_sources, absent)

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
            if not self._strict:
                checkpoint.allow_new_rows()
            engines = map(_optimizers.engine_of, self._optimizers)
            by_id = {at: names[key] for at, key in model.keys.items() if key in names}
            prefix_of = self._renaming.optimizers_of if self._renaming.keys else None
            _optimizers.add_state(checkpoint, self._prefix, engines, by_id, prefix_of)
            synchronize(model.gpu)
        return checkpoint
