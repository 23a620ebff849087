"""Finds a model's entries in a checkpoint that was cut into other stages, or into none.

An entry is known by its name in the whole model. That is its name in its stage if no two stages
use the same, but a Sequential that counts from 0 goes on where the stage before it ended.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn

from .._agreement import gather_values
from .._compat import member_dicts
from ._model import Model, Root

_STAGE = re.compile(r"stages\.(\d+)(_part\d+)?\.")
Facts = Mapping[str, Mapping[str, Any]]  #: what `describe` gives, by the prefix of each stage


def describe(model: Model, root: Root) -> dict[str, Any]:
    module = root.module
    names = list(member_dicts(module)[1]) if isinstance(module, nn.Sequential) else None
    counts_from_0 = names is not None and names == list(map(str, range(len(names))))
    return {
        "length": len(names or ()) if counts_from_0 else None,
        "tied": [key for key in model.ties if key.startswith(root.prefix)],
        "optimizers": model.prefix,
    }


class _Cut:
    def __init__(self, keys: Iterable[str], facts: Facts, *, has_stages: bool) -> None:
        self._has_stages = has_stages
        found = ((_STAGE.fullmatch(prefix), each) for prefix, each in facts.items())
        lengths = {int(stage[1]): each["length"] for stage, each in found if stage}
        self._starts, self.length = {}, None
        if lengths and None not in lengths.values():
            self.length = sum(lengths.values())
            self._starts = {at: sum(n for k, n in lengths.items() if k < at) for at in lengths}
        self.keys = defaultdict(list)  #: by their names in the whole model
        for key in keys:
            self.keys[self.name(key)].append(key)
        tied = {key for each in facts.values() for key in each["tied"]}
        self.is_clear = all(len(each) == 1 or tied >= {*each} for each in self.keys.values())

    def name(self, key: str) -> tuple[str | None, str]:
        """Its tensor-parallel part, and its name in the whole model."""
        if not (self._has_stages and (stage := _STAGE.match(key))):
            return None, key
        first, dot, rest = key[stage.end() :].partition(".")
        if first.isdigit():
            first = str(int(first) + self._starts.get(int(stage[1]), 0))
        return stage[2], first + dot + rest


class Renaming:
    """It has no `keys` if the stages are as they were, or if names cannot tell them. Collective."""

    def __init__(
        self, model: Model, own_keys: Iterable[str], saved_keys: set[str], saved_facts: Facts
    ) -> None:
        keys, facts = set(own_keys), {each.prefix: describe(model, each) for each in model.roots}
        if model.prefix:
            parts = gather_values(model.group, (sorted(keys), facts), model.call)
            keys = {key for each, _ in parts for key in each}
            facts = {prefix: stage for _, each in parts for prefix, stage in each.items()}
        self._facts = saved_facts
        self.keys: dict[str, str] = {}  #: the saved one, for each key of any stage
        if not model.prefix and not keys.isdisjoint(saved_keys):
            return
        self._now = _Cut(keys, facts, has_stages=bool(model.prefix))
        self._then = _Cut(sorted(saved_keys), saved_facts, has_stages=bool(saved_facts))
        # With more or fewer layers than before, a position says nothing.
        lengths = {self._now.length, self._then.length} - {None}
        if self._now.is_clear and self._then.is_clear and len(lengths) < 2:
            found = {key: self._then.keys.get(self._now.name(key)) for key in keys}
            names = {key: key if key in each else each[0] for key, each in found.items() if each}
            self.keys = names if any(key != saved for key, saved in names.items()) else {}

    def versions(self, model: Model, saved: Mapping[str, Any]) -> dict[str, Any]:
        """The modules' versions, by the keys that they have now."""
        by_name = {self._then.name(key): each for key, each in saved.items()}
        own = (root.key(path) for root in model.roots for path in root.modules)
        return {key: by_name[name] for key in own if (name := self._now.name(key)) in by_name}

    def optimizers_of(self, saved_key: str) -> str:
        """The prefix under which the rank that had this entry saved its optimizers."""
        prefix = stage[0] if (stage := _STAGE.match(saved_key)) else ""
        return str(self._facts.get(prefix, {}).get("optimizers", prefix))
