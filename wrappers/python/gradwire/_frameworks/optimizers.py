"""The optimizer and the scheduler that a DeepSpeed configuration names."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import ParamsT

from ..errors import ArgumentError
from ..torch import optim
from . import schedulers
from .config import AUTO, Config, agree, convert, is_auto, refuse, refuse_unknown

#: A framework's settings, by the key that each stands for: its value, and its own name.
Own = Mapping[str, tuple[Any, str]]
_FLAGS = {"adam_w_mode", "torch_adam", "bias_correction", "amsgrad", "nesterov", "maximize"}
_COUNTS = {"warmup_num_steps", "total_num_steps", "last_batch_iteration"}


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
        params, lr, betas, eps, weight_decay, amsgrad
    )


def _lion(
    params: ParamsT,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    weight_decay: float = 0.0,
) -> Optimizer:
    return optim.Lion(params, lr, betas, weight_decay)


def make_optimizer(config: Config, params: ParamsT, own: Own) -> Optimizer:
    """DeepSpeed's Adam, AdamW or Lion, or else one of torch's."""
    name = config["optimizer.type"]
    known = {**_classes_in(torch.optim, Optimizer), "adam": _adam, "adamw": _adam, "lion": _lion}
    known.pop("muon", None)  # DeepSpeed's is not torch's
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
    return known[name](optimizer, **_arguments(config, "scheduler", known[name], own))
