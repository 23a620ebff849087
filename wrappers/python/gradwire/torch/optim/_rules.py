"""From the keys of torch's parameter groups to the library's rules."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from ...errors import ArgumentError, UnsupportedError
from ...optimizer import Hyperparameters, Rule

#: By each optimizer's name: its rule, its state arrays, and its hyperparameters' defaults.
_RULES: dict[str, tuple[Rule, tuple[str, ...], dict[str, Any]]] = {}
_ONLY_WITH = {"momentum_buffer": "momentum", "max_exp_avg_sq": "amsgrad"}  # state that may be off
HINTS = ("foreach", "fused", "capturable", "differentiable")
_WHOLE_STEP = {"max_grad_norm", "loss_scale", "min_loss_scale", "max_skips", "shard", "offload"}
_RENAMED = {
    "lr": "learning_rate",
    "eps": "epsilon",
    "lr_decay": "learning_rate_decay",
    "initial_accumulator_value": "initial_accumulator",
}
_FLAGS = {"maximize", "amsgrad", "nesterov"}


class GroupRule(NamedTuple):
    rule: Rule
    values: Hyperparameters
    state: tuple[str, ...]  #: the arrays that it keeps, by torch's names

    def to_add(self) -> Hyperparameters:
        """The values that decide a new group's state. Steps compare the rest between ranks."""
        if "momentum_buffer" in self.state:
            return {"momentum": 1.0}
        lasting = self.values.keys() & {"amsgrad", "initial_accumulator"}
        return cast(Hyperparameters, {k: v for k, v in self.values.items() if k in lasting})


def register(kind: type[Any], rule: Rule, state: tuple[str, ...], fixed: Mapping[str, Any]) -> None:
    """The defaults are those of its base's rule, then its constructor's, then the `fixed` ones."""
    given = inspect.signature(kind).parameters.values()
    own = {a.name: a.default for a in given if a.default is not a.empty and a.name not in HINTS}
    inherited = defaults_of(kind._RULE) if hasattr(kind, "_RULE") else {}
    _RULES[kind.__name__] = rule, state, {**inherited, **own, **fixed}
    kind._RULE = kind.__name__


def defaults_of(name: str) -> dict[str, Any]:
    if not isinstance(name, str) or name not in _RULES:
        raise ArgumentError(f"rule is {name!r}, but must be one of {', '.join(_RULES)}")
    return _RULES[name][2]


def refuse_foreign_keys(group: Mapping[str, Any], name: str) -> None:
    """Refuses another rule's keys. Unknown ones, such as a label, are the user's own."""
    for key in sorted(_WHOLE_STEP & group.keys()):
        raise ArgumentError(f"{key} applies to a whole optimizer, not to a parameter group")
    every_key = {key for _, _, defaults in _RULES.values() for key in defaults}
    for key in sorted((every_key - defaults_of(name).keys()) & group.keys()):
        if group[key]:
            raise ArgumentError(f"a parameter group sets {key}, which {name} does not have")


def rule_of(group: Mapping[str, Any], default: str) -> GroupRule:
    name = group.get("rule", default)
    for key in ("capturable", "differentiable"):
        if group.get(key):
            raise UnsupportedError(f"Gradwire's optimizers do not support {key}=True")
    given = {key: group.get(key, value) for key, value in defaults_of(name).items()}
    rule, arrays, _ = _RULES[name]
    if "decoupled_weight_decay" in given:
        rule = "adamw" if given.pop("decoupled_weight_decay") else "adam"
    if "betas" in given:
        given["beta1"], given["beta2"] = given.pop("betas")
    values = {
        _RENAMED.get(key, key): bool(value) if key in _FLAGS else float(value)
        for key, value in given.items()
    }
    state = tuple([each for each in arrays if each not in _ONLY_WITH or values[_ONLY_WITH[each]]])
    return GroupRule(rule, cast(Hyperparameters, values), state)
