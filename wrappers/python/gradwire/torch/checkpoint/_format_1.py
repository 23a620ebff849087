"""Reads format 1's keys. They include what wrappers add, and all of a rank's stage numbers."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._compat import COMPILED_CHILD
from .._replica.replica import Replica
from ._model import Model

_ALL_STAGES = r"(?<=^stages\.)[^.]*\+[^.]*\."
_ADDED = re.compile(rf"(?<![^.])({COMPILED_CHILD}|module)\.|{_ALL_STAGES}")
_OUTSIDE_THE_WRAPPER = re.compile(rf"^(.*?\.)??module\.|{_ALL_STAGES}")


def bare(key: str) -> str:
    """A key without what wrappers add, so that it is the same in format 1 and now."""
    return _ADDED.sub("", key)


def prefix_of(model: Model) -> str:
    stages = [root.prefix.split(".")[1] for root in model.roots if root.prefix]
    return f"stages.{'+'.join(stages)}." if stages else ""


def member_names(model: Model, saved: Mapping[str, str]) -> list[Mapping[str, str]]:
    """By key, the names that an optimizer may have saved parameters under, the likeliest first.

    It knew a wrapped one by its name inside the wrapper. `saved` has the keys of the weights.
    """
    replicas = Replica.holding(model.parameters.values())
    roots = [each for replica in replicas for each in replica.roots.items()]
    roots += [(root.prefix, root.module) for root in model.roots]
    as_wrapped_now = {
        model.keys[id(weights)]: prefix + name
        for prefix, module in reversed(roots)
        for name, weights in module.named_parameters()
        if id(weights) in model.keys
    }
    unwrapped = {key: _OUTSIDE_THE_WRAPPER.sub("", each) for key, each in saved.items()}
    return [as_wrapped_now, saved, unwrapped]
