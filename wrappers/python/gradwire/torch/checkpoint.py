"""Saving and loading a model with its optimizers, whatever the ranks and the sharding."""

from __future__ import annotations

import base64
import io
import os
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import nn

from ..checkpoint import Checkpoint
from ..errors import ArgumentError, CorruptError, Error, MismatchError
from ..group import Group
from ..parameters import Parameters
from ._devices import finish_on, first_card
from ._groups import context_of
from ._tensors import from_torch, is_compact
from .optim import Optimizer

_VALUES = "torch.values"


class Part(NamedTuple):
    """What this rank holds of a model."""

    group: Group  #: every rank that holds any part
    module: nn.Module
    prefix: str = ""  #: the same on ranks that hold the same part, and on no others


@runtime_checkable
class Distributed(Protocol):
    def _checkpoint_part(self) -> Part: ...


def _encode(value: object, what: str) -> str:
    """Refuses now what could not be loaded later."""
    file = io.BytesIO()
    try:
        torch.save(value, file)
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise ArgumentError(
            f"{what} must be tensors, plain values or containers of them"
        ) from error
    return base64.b64encode(file.getvalue()).decode()


def _decode(text: str, key: str) -> Any:
    try:
        return torch.load(io.BytesIO(base64.b64decode(text)), weights_only=True)
    except (pickle.PickleError, RuntimeError, ValueError, EOFError) as error:
        raise CorruptError(f'the checkpoint\'s value "{key}" cannot be read') from error


class _Contents:
    """A description over the live tensors, made anew each time since they may have moved."""

    def __init__(self, model: nn.Module | Distributed, optimizers: Sequence[Optimizer]) -> None:
        if isinstance(model, Distributed):
            self.part = model._checkpoint_part()
        elif isinstance(model, nn.parallel.DistributedDataParallel):
            self.part = Part(context_of(model.process_group).world, model.module)
        else:
            self.part = Part(context_of().world, model)
        self.optimizers = optimizers
        self.checkpoint = Checkpoint(self.part.group)
        self.key = f"{self.part.prefix}torch.state"
        self.tensors: dict[int, torch.Tensor] = {}
        self.other_state: dict[str, Any] = {}

    def describe(self) -> None:
        module, prefix = self.part.module, self.part.prefix
        names = {id(weights): prefix + name for name, weights in module.named_parameters()}
        for number, optimizer in enumerate(self.optimizers):
            if not isinstance(optimizer, Optimizer):
                raise ArgumentError(
                    f"{type(optimizer).__name__} is not one of gwt.optim's optimizers: "
                    "pass its state_dict() in `values`"
                )
            described = optimizer._for_checkpoint(names)
            self.checkpoint.add_optimizer(described, f"{prefix}optimizer{number}.")
        # Unlike buffers, the copies of a listed parameter are checked to be equal.
        weights = Parameters(group=self.part.group)
        buffers = set(map(id, module.buffers()))
        for name, value in module.state_dict(keep_vars=True).items():
            key, live = prefix + name, id(value) in names or id(value) in buffers
            if not live or value.is_sparse or value.is_complex() or not is_compact(value):
                self.other_state[name] = value.cpu() if isinstance(value, torch.Tensor) else value
            elif id(value) not in self.tensors:
                self.tensors[id(value)] = value
                tensor = from_torch(value, f'"{key}"')
                if id(value) in names and value.is_floating_point():
                    weights.add(key, tensor)
                else:
                    self.checkpoint.add_tensor(key, tensor)
        self.checkpoint.add_parameters(weights)
        finish_on(first_card(self.tensors.values()))

    def set_values(self, values: Mapping[str, Any]) -> None:
        groups = [
            [{k: v for k, v in group.items() if k != "params"} for group in each.param_groups]
            for each in self.optimizers
        ]
        state = _encode((self.other_state, groups), "extra state and parameter groups")
        self.checkpoint.set_value(self.key, state)
        self.checkpoint.set_value(_VALUES, _encode(dict(values), "values"))

    def agree(self, failure: Error | None) -> None:
        """A rank that cannot go on says so, or the others would wait for it."""
        failed = torch.tensor([-1 if failure is None else self.part.group.rank])
        self.part.group.all_reduce(from_torch(failed), "max")
        if failure is not None:
            raise failure
        if failed >= 0:
            raise MismatchError(f"rank {int(failed)} could not describe its part of the checkpoint")


def _describe(
    model: nn.Module | Distributed,
    optimizers: Sequence[Optimizer],
    values: Mapping[str, Any] | None,
) -> _Contents:
    contents, failure = _Contents(model, optimizers), None
    try:
        contents.describe()
        if values is not None:
            contents.set_values(values)
    except Error as error:
        failure = error
    contents.agree(failure)
    return contents


def save(
    folder: str | os.PathLike[str],
    model: nn.Module | Distributed,
    *optimizers: Optimizer,
    values: Mapping[str, Any] | None = None,
) -> None:
    """Saves weights, buffers, the optimizers and `values`, which all ranks must agree on.

    A checkpoint that is in the folder stays whole until the new one is. Collective.
    """
    _describe(model, optimizers, values or {}).checkpoint.save(folder)


def load(
    folder: str | os.PathLike[str], model: nn.Module | Distributed, *optimizers: Optimizer
) -> dict[str, Any]:
    """Loads in place and returns the saved `values`. A refused load changes nothing. Collective."""
    contents = _describe(model, optimizers, None)
    contents.checkpoint.load(folder)
    torch.autograd.graph.increment_version(list(contents.tensors.values()))
    state, values = map(contents.checkpoint.value, (contents.key, _VALUES))
    other_state, groups = ({}, []) if state is None else _decode(state, contents.key)
    if other_state:
        contents.part.module.load_state_dict(other_state, strict=False)
    for number, optimizer in enumerate(optimizers):
        optimizer._after_loading(groups[number] if number < len(groups) else [])
    return {} if values is None else dict(_decode(values, _VALUES))
