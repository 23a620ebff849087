"""Saving and loading a model with its optimizers, whatever the ranks and the sharding."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from ...checkpoint import CheckpointReader
from ...errors import UnsupportedError
from .._agreement import all_or_none
from .._sharding import rows
from .._sharding.parameter import scattered
from .._sharding.weights import Unit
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
    for each in part.sharded:
        each.weights.unfilled = None
    return reader.values


def full_state_dict(model: nn.Module) -> dict[str, Any]:
    """On rank 0, a copy of the model's state dict on the CPU; elsewhere {}. Collective.

    Its keys have nothing that a wrapper adds, and tied entries stay tied.
    """
    part = Model(model, "gwt.full_state_dict")
    if part.group is not part.replicas:
        raise UnsupportedError("gwt.full_state_dict cannot take a pipeline: use gwt.save")
    (root,) = part.roots
    with all_or_none(part.group, part.call):
        part.require_filled()
        state = part.state_dict(root)
    by_unit: dict[Unit | None, dict[int, Any]] = {}
    for value in state.values():
        member = scattered.get(id(value))
        by_unit.setdefault(member.unit if member else None, {})[id(value)] = value
    copies = {}
    for unit, values in by_unit.items():
        if unit is not None and unit.is_table and not unit.holds:
            copies.update(dict.fromkeys(values, rows.whole_on_host(unit.members[0], part.call)))
            continue
        with (
            unit.owner.holding(unit) if unit else contextlib.nullcontext(),
            all_or_none(part.group, part.call),
        ):
            if part.group.rank == 0:
                copies.update({key: copy_on_host(value) for key, value in values.items()})
    if part.group.rank:
        return {}
    return {root.key(name): copies[id(each)] for name, each in state.items()}
