"""Finds a model's tensors in safetensors files, as Hugging Face saves them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from ...errors import ArgumentError, CorruptError, UnavailableError


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        found = sorted(path.glob("*.safetensors.index.json")) or sorted(path.glob("*.safetensors"))
        # Beside these two there may be variants, such as model.fp16.safetensors, or an adapter.
        usual = [path / "model.safetensors", path / "model.safetensors.index.json"]
        found = [each for each in usual if each.exists()][:1] or found
        return [file for each in found for file in _files(each)]
    if path.suffix != ".json":
        return [path] if path.exists() else []
    try:
        names = set(json.loads(path.read_bytes())["weight_map"].values())
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise CorruptError(f"{path} is no index of safetensors files: {error!r}") from error
    return [path.parent / name for name in sorted(names)]


def _open(file: Path) -> Any:
    try:
        import safetensors
    except ImportError as error:
        raise UnavailableError("weights= needs the package safetensors") from error
    try:
        return safetensors.safe_open(file, framework="pt")
    except (OSError, safetensors.SafetensorError) as error:
        raise CorruptError(f"cannot read {file}: {error}") from error


class SavedWeights:
    """`prefix` is what a Hugging Face model with a head puts before its base model's keys."""

    def __init__(self, path: str | os.PathLike[str], prefix: str = "") -> None:
        self.path, self._prefix = Path(path), prefix and f"{prefix}."
        self._files: dict[str, Path] = {}
        for file in _files(self.path):
            with _open(file) as opened:
                keys = opened.keys()
            for key in keys:
                if self._files.setdefault(key, file) != file:
                    raise ArgumentError(f'"{key}" is in both {self._files[key]} and {file}')
        if not self._files:
            raise ArgumentError(f"there are no safetensors weights at {self.path}")

    def find(self, names: Iterable[str]) -> str | None:
        """The key of a tensor, which has several `names` if it is tied."""
        names = list(names)
        others = [
            other for n in names for other in (n.removeprefix(self._prefix), self._prefix + n)
        ]
        return next(filter(self._files.__contains__, [*names, *others]), None)

    def others(self, keys: Iterable[str | None]) -> list[str]:
        return sorted(self._files.keys() - set(keys))

    def form(self, key: str) -> tuple[str, list[int]]:
        """A tensor's type, as safetensors names it, and its shape."""
        with _open(self._files[key]) as opened:
            found = opened.get_slice(key)
            return found.get_dtype(), list(found.get_shape())

    def read(self, key: str) -> torch.Tensor:
        """The file is mapped only for as long as the result lives."""
        with _open(self._files[key]) as opened:
            tensor: torch.Tensor = opened.get_tensor(key)
        return tensor
