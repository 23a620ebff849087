"""Saving and loading a model with its optimizers, whatever the ranks and the sharding."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from ...checkpoint import CheckpointReader
from ..optim import Optimizer
from ._model import Model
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
    return reader.values
