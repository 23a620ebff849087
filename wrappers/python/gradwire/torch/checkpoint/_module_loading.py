"""Loads the entries that cannot be read in place, and can put back what was there before."""

from __future__ import annotations

import contextlib
import copy
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ...errors import Error, MismatchError
from .. import _compat
from ._model import Model, Root
from ._objects import is_dense, is_usable_in_place, memory_of, savable

Versions = Mapping[str, Any] | None  #: by each module's key; None if the checkpoint has none
_is_lazy = torch.nn.parameter.is_lazy


def _ancestors(key: str) -> Iterator[str]:
    """What starts the keys of each module that may hold this entry, from the top down."""
    yield ""
    yield from (key[: at + 1] for at, letter in enumerate(key) if letter == ".")


def _live_in(module: nn.Module) -> list[torch.Tensor]:
    """What can be read and written where it lies."""
    return [*module.parameters(), *module.buffers()]


def _same(first: Any, second: Any, key: str) -> bool:
    return savable(first, f'"{key}"').digest == savable(second, f'"{key}"').digest


def has_more_rows(shape: Sequence[int] | None, saved: Sequence[int]) -> bool:
    return bool(shape and saved and shape[0] > saved[0] and tuple(shape[1:]) == tuple(saved[1:]))


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True)


class _CustomModule:
    """A module whose own code takes part in loading, with all that is below it."""

    def __init__(self, root: Root, path: str) -> None:
        self.module, self._root, self._path = root.modules[path], root, path
        self.names: dict[str, str] = {}  #: in its state dict, by key

    def key(self, name: str) -> str:
        return self._root.key(self._path + _compat.without_activation_wrappers(name))

    def load(self, entries: Mapping[str, Any], versions: Versions) -> Any:
        state = OrderedDict((self.names[key], value) for key, value in entries.items())
        metadata = {
            path: {"version": _compat.module_version(each)}
            if versions is None
            else dict(versions.get(self.key(path and f"{path}."), {"version": 1}))
            for path, each in self.module.named_modules(remove_duplicate=False)
        }
        setattr(state, _compat.STATE_DICT_VERSIONS, metadata)
        # Torch calls only the top module's own load_state_dict().
        kind = nn.Module if self._path else type(self.module)
        return kind.load_state_dict(self.module, state, strict=False)


class ModuleLoader:
    """The library reads an ordinary module's tensors in place, since torch would only copy them.

    All other entries are `buffered`: read into new memory first, and then applied.
    """

    def __init__(self, model: Model, undo: contextlib.ExitStack, *, strict: bool) -> None:
        self._model, self._undo, self._strict = model, undo, strict
        self.unexpected: set[str] = set()  #: entries that modules have turned down
        self.state: dict[str, Any] = {}
        self._names: dict[str, str] = {}  #: in their roots' state dicts, by key
        self._modules: dict[str, tuple[Root, str]] = {}  #: by what starts their keys
        for root in model.roots:
            self._modules.update((root.key(path), (root, path)) for path in root.modules)
            for name, value in model.state_dict(root).items():
                self.state[key := root.key(name)], self._names[key] = value, name
        self.shapes = {
            key: each.shape
            for key, each in self.state.items()
            if isinstance(each, torch.Tensor) and not _is_lazy(each)
        }
        self._live = live = {id(each) for root in model.roots for each in _live_in(root.module)}
        custom = {
            k
            for k, (r, path) in self._modules.items()
            if _compat.customizes_state_dict(r.modules[path])
        }
        custom.update(
            self._owner(key) or "" for key, each in self.state.items() if id(each) not in live
        )
        self._tops = {key for key in custom if custom.isdisjoint(list(_ancestors(key))[:-1])}
        self.buffered = {
            key
            for key, value in self.state.items()
            if self.is_custom(key) or key in model.ties or not is_usable_in_place(value)
        }
        by_memory = defaultdict(list)
        for key, value in self.state.items():
            if isinstance(value, torch.Tensor) and not _is_lazy(value):
                by_memory[memory_of(value)].append(key)
        #: For each key of a tensor that has several, all of them.
        self.ties = {key: keys for keys in by_memory.values() if len(keys) > 1 for key in keys}

    def written(self) -> list[torch.Tensor]:
        """The tensors that `load` may write to."""
        tops = (root.modules[path] for root, path in map(self._modules.__getitem__, self._tops))
        entries = (self.state[key] for key in self.buffered)
        own = [each for each in entries if isinstance(each, torch.Tensor)]
        return own + [each for module in tops for each in module.parameters()]

    def _owner(self, key: str) -> str | None:
        return next(
            (each for each in reversed(list(_ancestors(key))) if each in self._modules), None
        )

    def _top(self, key: str) -> str | None:
        return next(filter(self._tops.__contains__, _ancestors(key)), None) if self._tops else None

    def is_custom(self, key: str) -> bool:
        """Whether code of the model's own sees this entry when it is saved or loaded."""
        return self._top(key) is not None

    def _place(self, key: str) -> tuple[nn.Module, str] | None:
        """An entry's module and its name there. None if that module is absent, as a head may be."""
        if (owner := self._owner(key)) is None:
            return None
        (root, path), name = self._modules[owner], key[len(owner) :]
        first, dot, _ = name.partition(".")
        is_own = not dot or isinstance(getattr(root.modules[path], first, None), torch.Tensor)
        return (root.modules[path], name) if is_own else None

    def may_want(self, key: str) -> bool:
        """For a key that the state dict lacks."""
        return self.is_custom(key) or self._place(key) is not None

    def load(self, entries: Mapping[str, Any], absent: Collection[str], versions: Versions) -> None:
        """Raises unless the model then has all `entries`, and has filled the `absent` itself."""
        self._require_tied_alike(entries)
        entries = {key: self._fitted(key, saved) for key, saved in entries.items()}
        by_top: dict[str | None, dict[str, Any]] = defaultdict(dict)
        for key, saved in entries.items():
            if key not in self.state:
                self._make_room(key, saved)
            by_top[self._top(key)][key] = saved
        own_keys = defaultdict(list)
        for key in self.buffered:
            own_keys[self._top(key)].append(key)
        try:
            for key, saved in by_top[None].items():
                self._copy(key, saved)
            for top in (key for key in self._modules if key in self._tops):
                lacking = [key for key in own_keys[top] if key in absent]
                self._load_custom(top, own_keys[top], by_top[top], lacking, versions)
        except Error:
            raise
        except RuntimeError as error:  # torch's
            raise MismatchError(f"the checkpoint does not fit the model. {error}") from error

    def _fitted(self, key: str, saved: Any) -> Any:
        """In the type and with the rows of the model's entry. Torch would cast any type."""
        own: Any = self.state.get(key)
        if not (id(own) in self._live and not _is_lazy(own) and own.numel() and is_dense(saved)):
            return saved
        if own.dtype != saved.dtype:
            if not (own.is_floating_point() and saved.is_floating_point()):
                raise MismatchError(f'"{key}" is {own.dtype}, but was saved as {saved.dtype}')
            was_finite, saved = saved.double().isfinite(), saved.to(own.dtype)
            if (was_finite & ~saved.double().isfinite()).any():
                raise MismatchError(f'"{key}" was saved with values too large for {own.dtype}')
        if not self._strict and has_more_rows(own.shape, saved.shape):
            return torch.cat([saved, _on_host(own)[len(saved) :]])
        return saved

    def _require_tied_alike(self, entries: Mapping[str, Any]) -> None:
        for key, saved in entries.items():
            first = next(each for each in self.ties.get(key, [key]) if each in entries)
            if entries[first] is not saved and not _same(entries[first], saved, key):
                raise MismatchError(
                    f'"{key}" is tied to "{first}", but they were saved with different values'
                )

    def _make_room(self, key: str, saved: Any) -> None:
        """For a buffer that is None until the model first runs."""
        if (
            (place := self._place(key)) is not None
            and _compat.is_unset_buffer(*place)
            and is_dense(saved)
        ):
            gpu = self._model.gpu
            self.state[key] = torch.empty_like(saved, device="cpu" if gpu is None else gpu)
            setattr(*place, self.state[key])
            self._undo.callback(setattr, *place, None)

    def _keep(self, tensor: torch.Tensor) -> torch.Tensor:
        def put_back() -> None:
            with torch.no_grad(), contextlib.suppress(RuntimeError):  # nor could it be loaded
                tensor.copy_(before)

        before = _on_host(tensor)
        self._undo.callback(put_back)
        return before

    def _turn_down(self, key: str) -> None:
        if self._strict:
            raise MismatchError(f'the checkpoint has "{key}", but the model does not')
        self.unexpected.add(key)

    def _copy(self, key: str, saved: Any) -> None:
        if (own := self.state.get(key)) is None:
            return self._turn_down(key)
        if (shape := list(getattr(saved, "shape", ()))) != list(own.shape):
            raise MismatchError(f'"{key}" has shape {list(own.shape)}, but was saved as {shape}')
        if not _same(self._keep(own), saved, key):  # an expanded buffer can only stay as it is
            with torch.no_grad():
                own.copy_(saved)

    def _load_custom(
        self,
        top: str,
        keys: Collection[str],
        entries: Mapping[str, Any],
        absent: Collection[str],
        versions: Versions,
    ) -> None:
        root, path = self._modules[top]
        custom = _CustomModule(root, path)
        for key in {*keys, *entries}:
            owner = self._owner(key) or ""
            name = self._names.get(key) or self._modules[owner][1] + key[len(owner) :]
            custom.names[key] = name[len(path) :]
        wanted = {id(self.state[key]) for key in keys}
        are_all_live = wanted <= self._live
        kept = {
            id(each): self._keep(each)
            for each in _live_in(custom.module)
            if not _is_lazy(each) and (id(each) in wanted or not are_all_live)
        }
        before = {
            key: kept[id(value)] if id(value) in kept else copy_on_host(value)
            for key in keys
            if not _is_lazy(value := self.state[key])
        }
        self._undo.callback(_load_again, custom, before)
        self._require_taken(custom, custom.load(entries, versions), entries, absent)

    def _require_taken(
        self,
        custom: _CustomModule,
        result: Any,
        entries: Mapping[str, Any],
        absent: Collection[str],
    ) -> None:
        """A module's hooks may have renamed the entries that torch reports."""
        missing = set(map(custom.key, result.missing_keys)) if result else set(absent)
        if (
            self._strict
            and absent
            and (not missing.isdisjoint(absent) or not missing <= self.state.keys())
        ):
            raise MismatchError(f'the checkpoint has no "{min(missing & {*absent} or absent)}"')
        left = set(map(custom.key, result.unexpected_keys if result else ()))
        self.unexpected |= left - self.state.keys()
        if not (keys := [key for key in sorted(left) if key in self.state or self._place(key)]):
            return
        now = {custom.key(name): value for name, value in custom.module.state_dict().items()}
        for key in keys:
            if key not in now or key not in entries:
                self._turn_down(key)
            elif not _same(now[key], entries[key], key):
                raise MismatchError(
                    f'"{key}" differs from the checkpoint\'s, and its module does not load it'
                )


def copy_on_host(value: Any) -> Any:
    return _on_host(value) if isinstance(value, torch.Tensor) else copy.deepcopy(value)


def _load_again(custom: _CustomModule, before: Mapping[str, Any]) -> None:
    with contextlib.suppress(Exception):  # the code that failed may fail again
        custom.load(before, None)
