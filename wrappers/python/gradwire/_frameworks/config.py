"""Reads a DeepSpeed configuration, and reconciles it with a framework's own settings."""

from __future__ import annotations

import contextlib
import difflib
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ArgumentError, UnavailableError, UnsupportedError
from . import keys
from .keys import ZERO

Source = Mapping[str, Any] | str | os.PathLike[str]
AUTO = "auto"
MICRO_BATCH, ACCUMULATION = "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"
_LARGEST_FILE = 1 << 20
_NOUNS = {int: "a whole number", float: "a number", bool: "true or false", str: "a name"}


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    seen = set()
    for key, value in pairs:
        if (lower := str(key).lower()) in seen:
            raise ArgumentError(f'the DeepSpeed configuration has the key "{key}" twice')
        seen.add(lower)
        found[str(key)] = value
    return found


def _read(path: Path) -> Any:
    """As DeepSpeed does, in Hjson: so with comments and trailing commas."""
    try:
        import hjson
    except ImportError as error:
        raise UnavailableError(
            "reading a DeepSpeed configuration needs the package hjson"
        ) from error
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is larger than 1 MiB")
        return hjson.loads(path.read_text(encoding="utf-8-sig"), object_pairs_hook=_unique)
    except (OSError, ValueError, RecursionError) as error:
        raise ArgumentError(f"cannot read the DeepSpeed configuration {path}: {error}") from error


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == AUTO


def convert(path: str, value: Any, kind: type) -> Any:
    """People write 5e8 for a count, and put numbers and flags in quotes."""
    if is_auto(value):
        return AUTO
    if kind is dict and isinstance(value, Mapping):
        return {k: v for k, v in _unique(value.items()).items() if v is not None and k[:1] != "_"}
    text = str(value).strip().lower()
    if kind is str and isinstance(value, str):
        return text
    if kind is bool and text in ("true", "false", "1", "0"):
        return text in ("true", "1")
    if kind in (int, float):
        with contextlib.suppress(ValueError):
            if math.isfinite(number := float(text)) and (kind is float or number.is_integer()):
                return kind(number)
    noun = _NOUNS.get(kind, "a section")
    raise ArgumentError(f'"{path}" is {value!r} in the DeepSpeed configuration, but must be {noun}')


def refuse_unknown(path: str, known: Iterable[str]) -> ArgumentError:
    """The nearest key may be the same one in another section."""
    known, name = sorted(known), path.rpartition(".")[2]
    nearest = [each for each in known if each.rpartition(".")[2] == name]
    nearest = difflib.get_close_matches(path, nearest or known, 1, 0)
    advice = f': did you mean "{nearest[0]}"?' if nearest else ""
    return ArgumentError(f'the DeepSpeed configuration has the unknown key "{path}"{advice}')


def refuse(path: str, value: object) -> UnsupportedError:
    return UnsupportedError(
        f'"{path}" is {value!r} in the DeepSpeed configuration, which Gradwire does not support'
    )


def _is_off(path: str, value: Any) -> bool:
    if path in keys.REFUSED_IF_ENABLED:
        flags = {k.lower(): v for k, v in convert(path, value, dict).items()}
        return convert(f"{path}.enabled", flags.get("enabled", False), bool) in (False, AUTO)
    harmless = keys.REFUSED[path]
    if harmless is None:
        return not value
    allowed = harmless if isinstance(harmless, tuple) else (harmless,)
    return convert(path, value, type(allowed[0])) in (*allowed, AUTO)


def agree(path: str, given: Any, own: Any, name: str) -> Any:
    """`own` is the framework's setting `name`, which a value that is `given` must equal."""
    if given in (None, AUTO) or own is None:
        return given if own is None else own
    ours, theirs = (each if isinstance(each, tuple) else (each,) for each in (given, own))
    if len(ours) != len(theirs) or not all(map(math.isclose, ours, theirs)):
        raise ArgumentError(
            f'"{path}" is {given} in the DeepSpeed configuration, but {name} is {own}: make them '
            'equal, or write "auto"'
        )
    return own


class BatchSizes(NamedTuple):
    total: int
    micro: int
    accumulation: int


class Config:
    """The keys that Gradwire honours, by path. Making it refuses all that it cannot."""

    def __init__(self, source: Source | None) -> None:
        if isinstance(source, str | os.PathLike):
            source = _read(Path(source))
        if not isinstance(source, Mapping | None):
            raise ArgumentError(
                f"a DeepSpeed configuration is a dict or a file with one, not {source!r:.80}"
            )
        self.source: Mapping[str, Any] = source or {}
        self._values: dict[str, Any] = {}
        self._take("", self.source)
        self._check()

    def _take(self, prefix: str, section: Mapping[str, Any]) -> None:
        entries = {key.lower(): value for key, value in _unique(section.items()).items()}
        if not prefix and "bfloat16" in entries:
            entries = {"bf16": entries.pop("bfloat16"), **entries}
        for key, value in entries.items():
            path = prefix + key
            if value is None or key.startswith("_") or path in keys.ACCEPTED:
                continue
            if path in keys.HONOURED:
                self._values[path] = convert(path, value, keys.HONOURED[path][0])
            elif path in keys.REFUSED or path in keys.REFUSED_IF_ENABLED:
                if not _is_off(path, value):
                    raise refuse(path, value)
            elif path in keys.OLDER_FLAGS and not isinstance(value, Mapping):
                if convert(path, value, bool) is True:
                    self._values.setdefault(*keys.OLDER_FLAGS[path])
            elif path in keys.SECTIONS:
                self._take(f"{path}.", {} if is_auto(value) else convert(path, value, dict))
            else:
                raise refuse_unknown(path, keys.KNOWN | keys.SECTIONS)

    def _check(self) -> None:
        if self.stage not in range(4):
            raise refuse(f"{ZERO}.stage", self.stage)
        for path, allowed in (
            (f"{ZERO}.offload_optimizer.device", ("none", "cpu")),
            (f"{ZERO}.offload_param.device", ("none", "cpu")),
            ("communication_data_type", (None, "fp32", "fp16", "bf16", "bfp16")),
            ("data_types.grad_accum_dtype", (None, "fp32", "fp16", "bf16")),
        ):
            if self[path] not in allowed:
                raise refuse(path, self[path])
        for path, value in self._values.items():
            is_number = keys.HONOURED[path][0] in (int, float) and value != AUTO
            if is_number and value < 0 and path != f"{ZERO}.mics_shard_size":
                raise ArgumentError(f'"{path}" is {value}, but cannot be negative')
        if self["fp16.enabled"] and self["bf16.enabled"]:
            raise ArgumentError("the DeepSpeed configuration enables both fp16 and bf16")
        for section in ("optimizer", "scheduler"):
            if self[f"{section}.params"] and not self[f"{section}.type"]:
                raise ArgumentError(f'the DeepSpeed configuration lacks "{section}.type"')

    def __contains__(self, path: str) -> bool:
        """Whether it was written, even as "auto"."""
        return path in self._values

    def __getitem__(self, path: str) -> Any:
        """DeepSpeed's default stands in for a key that is absent, or still "auto"."""
        value = self._values.get(path, AUTO)
        return keys.HONOURED[path][1] if value == AUTO else value

    def __setitem__(self, path: str, value: Any) -> None:
        self._values[path] = value

    def given(self, path: str) -> Any:
        """None unless it has a value."""
        return None if self._values.get(path) == AUTO else self._values.get(path)

    def reconcile(self, path: str, own: Any, name: str) -> Any:
        """Takes the framework's setting `name`, unless that is None. Returns the outcome."""
        if (value := agree(path, self._values.get(path), own, name)) is not None:
            self._values[path] = value
        return self.given(path)

    def reconcile_precision(self, own: str | None) -> str | None:
        """`own` is the framework's: "fp16", "bf16", anything else for neither, or None if unset."""
        for name in ("fp16", "bf16"):
            if f"{name}.enabled" in self:
                self.reconcile(f"{name}.enabled", own and own == name, f"the framework's {name}")
        return next((name for name in ("fp16", "bf16") if self[f"{name}.enabled"]), own)

    @property
    def stage(self) -> int:
        return int(self[f"{ZERO}.stage"])

    def batch_sizes(self, replicas: int) -> BatchSizes:
        """The total is the micro-batch times the accumulation times the replicas."""
        total, micro, steps = map(self.given, ("train_batch_size", MICRO_BATCH, ACCUMULATION))
        if total is None and micro is None:
            raise ArgumentError(
                f'the DeepSpeed configuration needs a number for "{MICRO_BATCH}" or '
                '"train_batch_size": only a framework can fill in "auto"'
            )
        if steps is None:
            steps = total // (micro * replicas) if total and micro else 1
        if micro is None:
            micro = total // max(steps * replicas, 1)
        if total is None:
            total = micro * steps * replicas
        if not 0 < total == micro * steps * replicas:
            raise ArgumentError(
                f'"train_batch_size" is {total}, but must be "{MICRO_BATCH}" x "{ACCUMULATION}" x '
                f"ranks, all positive, which is {micro} x {steps} x {replicas}"
            )
        return BatchSizes(total, micro, steps)
