"""From the keys of torch's parameter groups to the library's rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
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
_TYPES: dict[str, Callable[[Any], Any]] = {  # of those that are not floats
    **dict.fromkeys(("maximize", "amsgrad", "nesterov", "match_rms_adamw", "transposed"), bool),
    **dict.fromkeys(("ns_steps", "matrix_dimensions"), lambda count: count),
}
_WITH_8_BITS = {"adam", "adamw", "sparse_adam", "sgd", "lion"}
_ADJUSTMENTS = None, "original", "match_rms_adamw"


class GroupRule(NamedTuple):
    rule: Rule
    values: Hyperparameters
    state: tuple[str, ...]  #: the arrays that it keeps, by torch's names
    state_bits: int

    def to_add(self) -> Hyperparameters:
        """The values that decide a new group's state. Steps compare the rest between ranks."""
        lasting = self.values.keys() & {"amsgrad", "initial_accumulator", "matrix_dimensions"}
        values = {key: value for key, value in self.values.items() if key in lasting}
        values |= {"momentum": 1.0} if "momentum_buffer" in self.state else {}
        return cast(Hyperparameters, values | {"state_bits": self.state_bits})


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


def takes_state_bits(name: str) -> bool:
    return _RULES[name][0] in _WITH_8_BITS


def refuse_foreign_keys(group: Mapping[str, Any], name: str) -> None:
    """Refuses another rule's keys. Unknown ones, such as a label, are the user's own."""
    for key in sorted(_WHOLE_STEP & group.keys()):
        raise ArgumentError(f"{key} applies to a whole optimizer, not to a parameter group")
    every_key = {key for _, _, defaults in _RULES.values() for key in defaults}
    for key in sorted((every_key - defaults_of(name).keys()) & group.keys()):
        if group[key]:
            raise ArgumentError(f"a parameter group sets {key}, which {name} does not have")
    if group.get("state_bits", 32) != 32 and not takes_state_bits(name):
        raise ArgumentError(f"a parameter group sets state_bits, but {name} has only 32")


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
    if rule == "muon":
        _spell_out_muon(given)
    values = {_RENAMED.get(key, key): _TYPES.get(key, float)(each) for key, each in given.items()}
    off = () if rule == "muon" else _ONLY_WITH
    state = tuple([each for each in arrays if each not in off or values[_ONLY_WITH[each]]])
    bits = group.get("state_bits", 32) if rule in _WITH_8_BITS else 32
    return GroupRule(rule, cast(Hyperparameters, values), state, bits)


def _spell_out_muon(given: dict[str, Any]) -> None:
    coefficients, adjustment = given.pop("ns_coefficients"), given.pop("adjust_lr_fn")
    if len(coefficients) != 3:
        raise ArgumentError(f"ns_coefficients is {coefficients}, but must be three numbers")
    if adjustment not in _ADJUSTMENTS:
        raise ArgumentError(f"adjust_lr_fn is {adjustment!r}, but must be one of {_ADJUSTMENTS}")
    given["ns_a"], given["ns_b"], given["ns_c"] = coefficients
    given["match_rms_adamw"] = adjustment == "match_rms_adamw"
    given["matrix_dimensions"] = given["matrix_dimensions"] or 0
