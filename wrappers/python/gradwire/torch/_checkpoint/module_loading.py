"""Loads a root's entries through `load_state_dict`, and can put back what was there before."""

from __future__ import annotations

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ...errors import MismatchError
from .._compat import customizes_state_dict, is_unset_buffer
from .model import Root, is_usable_in_place, memory_of
from .objects import is_dense, savable

_is_lazy = torch.nn.parameter.is_lazy


def _ancestors(name: str) -> Iterator[str]:
    """What starts the keys of each module that may hold this entry, from the root down."""
    yield ""
    yield from (name[: at + 1] for at, letter in enumerate(name) if letter == ".")


def _copy(value: Any) -> Any:
    is_tensor = isinstance(value, torch.Tensor)
    return value.detach().to("cpu", copy=True) if is_tensor else copy.deepcopy(value)


def _same(first: Any, second: Any, name: str) -> bool:
    return savable(first, name).digest == savable(second, name).digest


class ModuleLoader:
    """Torch only copies the tensors of an ordinary module, so the library fills those in place,
    with no second copy in memory. All other entries are `staged`: read first, then given to torch.
    """

    def __init__(self, root: Root) -> None:
        self.root, self.state = root, root.state_dict()
        self._custom = {path for path, each in root.modules.items() if customizes_state_dict(each)}
        self._live = live = root.live()
        self.staged = {
            name
            for name, value in self.state.items()
            if self.is_custom(name) or id(value) not in live or not is_usable_in_place(value)
        }
        #: The names of each tensor that has several.
        self.ties: dict[str, list[str]] = {}
        by_memory: dict[object, list[str]] = {}
        for name, value in self.state.items():
            if isinstance(value, torch.Tensor) and not _is_lazy(value):
                by_memory.setdefault(memory_of(value), []).append(name)
        for names in filter(lambda names: len(names) > 1, by_memory.values()):
            self.ties.update(dict.fromkeys(names, names))
            if not self.staged.isdisjoint(names):
                self.staged.update(names)
        self._before: dict[str, Any] = {}
        self._were_unset: list[tuple[nn.Module, str]] = []
        self._paths = {root.key(path): path for path in root.modules}

    def is_custom(self, name: str) -> bool:
        """Whether code of the model's own sees this entry when it is saved or loaded."""
        return bool(self._custom) and not self._custom.isdisjoint(_ancestors(name))

    def name_of(self, key: str) -> str | None:
        """What the state dict would call a key that it lacks. None if no module could want it."""
        owner = next((e for e in reversed(list(_ancestors(key))) if e in self._paths), None)
        if owner is None:
            return None
        name = self._paths[owner] + key[len(owner) :]
        return name if self.is_custom(name) or self._has_owner(name) else None

    def _has_owner(self, name: str) -> bool:
        """False for an entry of a submodule that this model lacks, such as a head left off."""
        path = [each for each in _ancestors(name) if each in self.root.modules][-1]
        first, dot, _ = name[len(path) :].partition(".")
        return not dot or isinstance(getattr(self.root.modules[path], first, None), torch.Tensor)

    def _load(self, entries: Mapping[str, Any], versions: Mapping[str, Any] | None) -> Any:
        state, facts = OrderedDict(entries), getattr(self.state, "_metadata", {})
        if versions is not None:
            key = self.root.key
            facts = {path: versions.get(key(path and f"{path}."), {"version": 1}) for path in facts}
        state._metadata = facts  # type: ignore[attr-defined]
        return self.root.module.load_state_dict(state, strict=False)

    def load(
        self,
        entries: Mapping[str, Any],
        versions: Mapping[str, Any] | None,
        absent: Collection[str],
        card: int | None,
    ) -> None:
        """Raises unless the model then has all `entries`, and has filled the `absent` itself."""
        if not entries and not absent:
            return
        self._check(entries)
        kept = (name for name in self.staged if not _is_lazy(self.state[name]))
        self._before = {name: _copy(self.state[name]) for name in kept}
        for name in entries.keys() - self.state.keys():
            self._make_room(name, entries[name], card)
        try:
            result = self._load(entries, versions)
        except RuntimeError as error:
            raise MismatchError(f"the checkpoint does not fit the model. {error}") from error
        key = self.root.key
        for name in set(absent).intersection(result.missing_keys if result else absent):
            raise MismatchError(f'the checkpoint has no "{key(name)}"')
        left = [name for name in (result.unexpected_keys if result else ()) if name in entries]
        left = [name for name in left if name in self.state or self._has_owner(name)]
        now = self.root.state_dict() if left else {}
        for name in left:
            if name not in now:
                raise MismatchError(f'the checkpoint has "{key(name)}", but the model does not')
            if not _same(now[name], entries[name], key(name)):
                raise MismatchError(
                    f"\"{key(name)}\" differs from the checkpoint's, and its module's "
                    "load_state_dict() does not take it"
                )

    def _make_room(self, name: str, saved: Any, card: int | None) -> None:
        """For a buffer that is None until the model first runs."""
        path, dot, attribute = name.rpartition(".")
        owner = self.root.modules.get(path + dot)
        if owner is not None and is_unset_buffer(owner, attribute) and is_dense(saved):
            setattr(
                owner, attribute, torch.empty_like(saved, device="cpu" if card is None else card)
            )
            self._were_unset.append((owner, attribute))

    def _check(self, entries: Mapping[str, Any]) -> None:
        """For what torch lets pass: it casts, and of two tied entries the last wins."""
        key = self.root.key
        for name, saved in entries.items():
            own: Any = self.state.get(name)
            are_tensors = isinstance(own, torch.Tensor) and isinstance(saved, torch.Tensor)
            if are_tensors and not _is_lazy(own) and own.numel() and own.dtype != saved.dtype:
                raise MismatchError(f'"{key(name)}" is {own.dtype}, but was saved as {saved.dtype}')
            first = next(each for each in self.ties.get(name, [name]) if each in entries)
            if first != name and not _same(entries[first], saved, key(name)):
                raise MismatchError(
                    f'"{key(name)}" is tied to "{key(first)}", but they were saved with '
                    "different values"
                )

    def undo(self) -> None:
        for owner, attribute in self._were_unset:
            setattr(owner, attribute, None)
        if not self._before:
            return
        with contextlib.suppress(Exception):  # the code that failed may fail again
            self._load(self._before, None)
        with torch.no_grad():
            for name, before in self._before.items():
                own = self.state[name]
                if id(own) in self._live and own.shape == before.shape:
                    own.copy_(before)
