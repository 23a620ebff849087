"""Saving and loading a model with its optimizers, whatever the ranks and the sharding."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from ...checkpoint import CheckpointReader
from ...errors import UnsupportedError
from .._agreement import all_or_none
from .._replica.replica import Replica
from ..optim import Optimizer
from ._model import Model
from ._module_loading import copy_on_host
from ._reading import Reader
from ._writing import Writer


def save(
    folder: str | os.PathLike[str],
    model: nn.Module,
    *optimizers: Optimizer,
    values: Mapping[str, Any] | None = None,
) -> None:
    """Saves the model's whole state dict, and `values`, which all ranks must agree on. With
    optimizers, it also saves their state and each rank's random generators.

    A checkpoint that is in the folder stays whole until the new one is. Collective.
    """
    writer = Writer(Model(model, "gwt.save"))
    writer.describe(optimizers, {} if values is None else values).save(folder)


def load(
    folder: str | os.PathLike[str], model: nn.Module, *optimizers: Optimizer
) -> dict[str, Any]:
    """Loads in place and returns the saved `values`. A refused load changes nothing. Collective."""
    part = Model(model, "gwt.load")
    with CheckpointReader(folder, part.group) as opened:
        reader = Reader(part, opened, optimizers)
        reader.fill()
    for replica in Replica.holding(model.parameters()):
        if replica.sharded_weights is not None:  # which a module's own code may have loaded
            replica.sharded_weights.commit_writes(replica.group)
    return reader.values


def full_state_dict(model: nn.Module) -> dict[str, Any]:
    """On rank 0, a copy of the model's state dict on the CPU; elsewhere {}. Collective.

    Its keys have nothing that a wrapper adds, and tied entries stay tied.
    """
    part = Model(model, "gwt.full_state_dict")
    if part.group is not part.replicas:
        raise UnsupportedError("gwt.full_state_dict cannot take a pipeline: use gwt.save")
    (root,) = part.roots
    copies: dict[int, Any] = {}
    state = {}
    with all_or_none(part.group, part.call):
        for name, value in root.state_dict().items() if part.group.rank == 0 else ():
            if id(value) not in copies:
                copies[id(value)] = copy_on_host(value)
            state[root.key(name)] = copies[id(value)]
    return state
