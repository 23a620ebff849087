"""The optimizer and the scheduler that a DeepSpeed configuration names."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import ParamsT

from ..errors import ArgumentError
from ..torch import optim
from . import schedulers
from .config import AUTO, Config, agree, convert, is_auto, refuse, refuse_unknown

#: A framework's settings, by the key that each stands for: its value, and its own name.
Own = Mapping[str, tuple[Any, str]]
_FLAGS = {
    "adam_w_mode",
    "torch_adam",
    "bias_correction",
    "amsgrad",
    "nesterov",
    "maximize",
    "per_head_muon",
}
_COUNTS = {"warmup_num_steps", "total_num_steps", "last_batch_iteration", "state_bits"}


def _classes_in(module: object, base: type) -> dict[str, Any]:
    found = inspect.getmembers(
        module, lambda each: inspect.isclass(each) and issubclass(each, base)
    )
    return {name.lower(): each for name, each in found if each is not base}


def _value(path: str, value: Any) -> Any:
    name = path.rpartition(".")[2]
    if name in _FLAGS or name in _COUNTS:
        return convert(path, value, bool if name in _FLAGS else int)
    if isinstance(value, list | tuple):
        return tuple(_value(path, each) for each in value)
    if not isinstance(value, str) or is_auto(value):
        return AUTO if is_auto(value) else value
    try:
        return convert(path, value, float)
    except ArgumentError:
        return value.lower()


def _arguments(config: Config, section: str, make: Callable[..., Any], own: Own) -> dict[str, Any]:
    """The section's "params", as `make` spells them. Its first argument is not among them."""
    _, *takes = inspect.signature(make).parameters.values()
    names = {each.name.lower(): each.name for each in takes if each.kind is not each.VAR_KEYWORD}
    prefix, found = f"{section}.params.", {}
    for key, value in (config[f"{section}.params"] or {}).items():
        if (key := key.lower()) not in names:
            raise refuse_unknown(prefix + key, [prefix + each for each in names])
        found[key] = _value(prefix + key, value)
    for key in names.keys() & own.keys():
        found[key] = agree(prefix + key, found.get(key), *own[key])
    if unfilled := next((key for key, value in found.items() if value == AUTO), None):
        raise ArgumentError(f'"{prefix}{unfilled}" is "auto", but nothing here can fill that in')
    arguments = {names[key]: value for key, value in found.items() if value is not None}
    for each in takes:
        if each.default is each.empty and each.name in names.values() - arguments.keys():
            raise ArgumentError(f'the DeepSpeed configuration lacks "{prefix}{each.name}"')
    return arguments


def _adam(
    params: ParamsT,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float | None = None,
    amsgrad: bool = False,
    bias_correction: bool = True,
    adam_w_mode: bool = True,
    torch_adam: bool = False,
    state_bits: int = 32,
    *,
    is_adamw: bool = False,
) -> Optimizer:
    """DeepSpeed's Adam decouples its decay unless told not to, and that defaults to 0."""
    if not bias_correction:
        raise refuse("optimizer.params.bias_correction", False)
    is_decoupled = is_adamw or adam_w_mode
    if weight_decay is None:
        weight_decay = 0.01 if torch_adam and is_decoupled else 0.0
    return (optim.AdamW if is_decoupled else optim.Adam)(
        params, lr, betas, eps, weight_decay, amsgrad, state_bits=state_bits
    )


def _lion(
    params: ParamsT,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    weight_decay: float = 0.0,
    state_bits: int = 32,
) -> Optimizer:
    return optim.Lion(params, lr, betas, weight_decay, state_bits=state_bits)


def _sgd(
    params: ParamsT,
    lr: float = 1e-3,
    momentum: float = 0,
    dampening: float = 0,
    weight_decay: float = 0,
    nesterov: bool = False,
    maximize: bool = False,
    state_bits: int = 32,
) -> Optimizer:
    """With 32 bits it stays torch's, whose momentum differs under sparse gradients."""
    given = params, lr, momentum, dampening, weight_decay, nesterov
    if state_bits == 32:
        return torch.optim.SGD(*given, maximize=maximize)
    return optim.SGD(*given, maximize=maximize, state_bits=state_bits)


def _muon(
    models: Iterable[nn.Module],
    params: ParamsT,
    lr: float | None = None,
    muon_lr: float | None = None,
    adam_lr: float | None = None,
    momentum: float = 0.95,
    betas: tuple[float, float] = (0.9, 0.95),
    eps: float = 1e-10,
    weight_decay: float = 0.0,
    adam_w_mode: bool = True,
    torch_adam: bool = False,
    ns_method: str = "gram",
    per_head_muon: bool = False,
    state_bits: int = 32,
) -> Optimizer:
    """DeepSpeed's is for matrices, but for embeddings and the head. The rest get Adam."""
    if per_head_muon or ns_method not in ("gram", "standard"):  # two ways to one polynomial
        key, value = ("per_head_muon", True) if per_head_muon else ("ns_method", ns_method)
        raise refuse(f"optimizer.params.{key}", value)
    modules = [each for model in models for each in model.named_modules(remove_duplicate=False)]
    known = {id(weights) for _, module in modules for weights in module.parameters(False)}
    for_adam = {
        id(weights)
        for prefix, module in modules
        for name, weights in module.named_parameters(prefix, recurse=False)
        if isinstance(module, nn.Embedding | nn.EmbeddingBag)
        or re.search("(?i)embed|lm_head", name)
    }

    def is_for_muon(weights: torch.Tensor) -> bool:
        if id(weights) not in known:
            raise ArgumentError("Muon chooses by a parameter's name, so it needs the model too")
        return weights.dim() >= 2 and id(weights) not in for_adam

    def rate(*choices: float | None) -> float:
        return next(each for each in choices if each is not None)

    muon = {"lr": rate(muon_lr, lr, 0.02), "momentum": momentum}
    adam = {"lr": rate(adam_lr, lr, 3e-4), "betas": betas, "eps": eps, "state_bits": state_bits}
    adam["rule"] = "AdamW" if adam_w_mode else "Adam"
    given: list[Any] = list(params)
    groups = []
    for group in given if given and isinstance(given[0], dict) else [{"params": given}]:
        members = list(group["params"])
        for wanted, own, other in ((True, muon, adam), (False, adam, muon)):
            kept = {key: value for key, value in group.items() if key in own or key not in other}
            if half := [each for each in members if is_for_muon(each) == wanted]:
                groups.append({"weight_decay": weight_decay, **own, **kept, "params": half})
    return optim.Muon(groups)


def make_optimizer(
    config: Config, params: ParamsT, own: Own, models: Iterable[nn.Module]
) -> Optimizer:
    """DeepSpeed's Adam, AdamW, Lion or Muon, or else one of torch's. `models` name `params`."""
    name = config["optimizer.type"]
    known = {**_classes_in(torch.optim, Optimizer), "adam": _adam, "adamw": _adam, "lion": _lion}
    known |= {"sgd": _sgd, "muon": functools.partial(_muon, models)}
    if name not in known:
        raise refuse("optimizer.type", name)
    arguments = _arguments(config, "optimizer", known[name], own)
    made: Optimizer = known[name](
        params, **arguments, **{"is_adamw": True} if name == "adamw" else {}
    )
    return made


def make_scheduler(config: Config, optimizer: Optimizer, own: Own) -> Any:
    """One of DeepSpeed's warm-up schedules, or else one of torch's."""
    name = config["scheduler.type"]
    known = _classes_in(lr_scheduler, lr_scheduler.LRScheduler)
    known |= {"warmuplr": schedulers.WarmupLR, **_classes_in(schedulers, schedulers.WarmupLR)}
    if name not in known:
        raise refuse("scheduler.type", name)
    params = config["scheduler.params"] or {}
    if any(key.lower() == "warmup_min_lr" and is_auto(value) for key, value in params.items()):
        own = {"warmup_min_lr": (0.0, ""), **own}
    arguments = _arguments(config, "scheduler", known[name], own)
    has_own_rates = {"muon_lr", "adam_lr"} & set(map(str.lower, config["optimizer.params"] or {}))
    is_fixed = any(key.lower() == "warmup_max_lr" and not is_auto(params[key]) for key in params)
    if has_own_rates and not is_fixed:  # each group then rises to its own
        arguments.pop("warmup_max_lr", None)
    return known[name](optimizer, **arguments)
