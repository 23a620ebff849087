"""From the keys of torch's parameter groups to the library's rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from ...errors import ArgumentError, UnsupportedError
from ...optimizer import Hyperparameters, Rule

_ADAM = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "maximize": False}
_DECAYING_ADAM = {**_ADAM, "weight_decay": 0, "amsgrad": False, "decoupled_weight_decay": False}
_ADAGRAD = {
    "lr": 1e-2, "lr_decay": 0, "weight_decay": 0, "initial_accumulator_value": 0, "eps": 1e-10,
    "maximize": False,
}  # fmt: skip
_SGD = {
    "lr": 1e-3, "momentum": 0, "dampening": 0, "weight_decay": 0, "nesterov": False,
    "maximize": False,
}  # fmt: skip

#: For each optimizer: its rule, and its hyperparameters with their defaults.
RULES: dict[str, tuple[Rule, dict[str, Any]]] = {
    "Adam": ("adam", _DECAYING_ADAM),
    "AdamW": ("adamw", {**_DECAYING_ADAM, "weight_decay": 1e-2, "decoupled_weight_decay": True}),
    "SparseAdam": ("sparse_adam", _ADAM),
    "SGD": ("sgd", _SGD),
    "Adagrad": ("adagrad", _ADAGRAD),
    "RowwiseAdagrad": ("rowwise_adagrad", _ADAGRAD),
    "Lion": ("lion", {"lr": 1e-4, "betas": (0.9, 0.99), "weight_decay": 0, "maximize": False}),
}
_EVERY_KEY = {key for _, defaults in RULES.values() for key in defaults}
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


def defaults_of(name: str) -> dict[str, Any]:
    if not isinstance(name, str) or name not in RULES:
        raise ArgumentError(f"rule is {name!r}, but must be one of {', '.join(RULES)}")
    return RULES[name][1]


def refuse_foreign_keys(group: Mapping[str, Any], name: str) -> None:
    """Refuses another rule's keys. Unknown ones, such as a label, are the user's own."""
    for key in sorted(_WHOLE_STEP & group.keys()):
        raise ArgumentError(f"{key} applies to a whole optimizer, not to a parameter group")
    for key in sorted((_EVERY_KEY - defaults_of(name).keys()) & group.keys()):
        if group[key]:
            raise ArgumentError(f"a parameter group sets {key}, which {name} does not have")


def rule_of(group: Mapping[str, Any], default: str) -> GroupRule:
    name = group.get("rule", default)
    for key in ("capturable", "differentiable"):
        if group.get(key):
            raise UnsupportedError(f"Gradwire's optimizers do not support {key}=True")
    given = {key: group.get(key, value) for key, value in defaults_of(name).items()}
    rule = RULES[name][0]
    if "decoupled_weight_decay" in given:
        rule = "adamw" if given.pop("decoupled_weight_decay") else "adam"
    if "betas" in given:
        given["beta1"], given["beta2"] = given.pop("betas")
    values = {
        _RENAMED.get(key, key): bool(value) if key in _FLAGS else float(value)
        for key, value in given.items()
    }
    return GroupRule(rule, cast(Hyperparameters, values), _state_of(rule, values))


def _state_of(rule: Rule, values: Mapping[str, float]) -> tuple[str, ...]:
    if rule == "sgd":
        return ("momentum_buffer",) if values["momentum"] else ()
    if rule == "lion":
        return ("exp_avg",)
    if rule in ("adagrad", "rowwise_adagrad"):
        return ("sum",)
    return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if values.get("amsgrad") else 2]
