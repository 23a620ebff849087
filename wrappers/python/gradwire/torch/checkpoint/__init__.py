"""Saving and loading a model with its optimizers, whatever the ranks and the sharding."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from ..._call_names import named_call
from ...checkpoint import CheckpointReader, latest_checkpoint
from ...errors import ArgumentError, UnsupportedError
from ...request import Request
from .._agreement import all_or_none
from .._sharding import rows
from .._sharding.parameter import scattered
from .._sharding.weights import Unit
from ..optim import Optimizer
from ._model import Model
from ._module_loading import copy_on_host
from ._reading import Loaded, Reader
from ._writing import Writer


@named_call("gwt.save()")
def save(
    folder: str | os.PathLike[str],
    model: nn.Module,
    *optimizers: Optimizer,
    values: Mapping[str, Any] | None = None,
    background: bool = False,
    trainable_only: bool = False,
) -> Request:
    """Saves the model's whole state dict and, with optimizers, their state. Collective.

    With optimizers it also saves each rank's random generators. A checkpoint that is in the folder
    stays whole until the new one is. A signal handler that has interrupted `backward()` or a step
    cannot save.

    Args:
        values: Whatever `torch.load` reads with `weights_only=True`, nested up to 64 deep, and
            NumPy's numbers, which come back as Python's. All ranks must pass the same. Large ones
            go into a data file.
        background: Returns once the state has been copied. A failure after that is raised by the
            result's `wait()`, or else by the next save or load, or else ends the process at exit.
        trainable_only: Leaves out frozen parameters, unless one of the optimizers has stepped them.
            Buffers are kept.
    """
    writer = Writer(Model(model, "gwt.save"), trainable_only=trainable_only)
    return writer.describe(optimizers, values).save(folder, background=background)


@named_call("gwt.load()")
def load(
    folder: str | os.PathLike[str], model: nn.Module, *optimizers: Optimizer, strict: bool = True
) -> Loaded:
    """Loads in place and returns the saved `values`. A refused load changes nothing. Collective.

    Unless it is `strict`, entries may be absent on either side, and tensors may have more rows than
    were saved. The result names them.

    Plain tensors are read in place, and sharded ones are not gathered. A module with extra state or
    its own code for state dicts, such as a batch norm, gets its entries and its submodules' through
    `load_state_dict`. That takes host memory for two more copies of them, one of which undoes a
    refused load. Even then, a lazy module keeps the shapes that the load gave it.
    """
    return _load(folder, Model(model, "gwt.load"), optimizers, strict)


def _load(
    folder: str | os.PathLike[str], model: Model, optimizers: Sequence[Optimizer], strict: bool
) -> Loaded:
    with CheckpointReader(folder, model.group) as opened:
        loaded = Reader(model, opened, optimizers, strict=strict).fill()
    for each in model.sharded:
        each.weights.unfilled = None
    return loaded


class Checkpoints:
    """Numbered checkpoints in `parent`, as step-100, step-200 and so on.

    With `keep`, a save that has become whole removes those before it, but for so many in all.
    """

    def __init__(self, parent: str | os.PathLike[str], keep: int | None = None) -> None:
        if keep is not None and keep < 1:
            raise ArgumentError(f"keep is {keep}, but must be 1 or more, or None for all")
        self.parent, self.keep = Path(parent), keep

    @named_call("Checkpoints.save()")
    def save(
        self,
        step: int,
        model: nn.Module,
        *optimizers: Optimizer,
        values: Mapping[str, Any] | None = None,
        background: bool = False,
        trainable_only: bool = False,
    ) -> Request:
        """As `gwt.save`. It makes the folders that are missing. Collective."""
        writer = Writer(Model(model, "Checkpoints.save"), trainable_only=trainable_only)
        described = writer.describe(optimizers, values)
        return described.save_numbered(self.parent, step, keep=self.keep, background=background)

    @named_call("Checkpoints.load_latest()")
    def load_latest(
        self, model: nn.Module, *optimizers: Optimizer, strict: bool = True
    ) -> Loaded | None:
        """As `gwt.load`, from the latest that is whole. None if there is none yet. Collective."""
        part = Model(model, "Checkpoints.load_latest")
        folder = latest_checkpoint(self.parent, part.group)
        if folder is None:
            return None
        loaded = _load(folder, part, optimizers, strict)
        loaded.step = int(folder.name.removeprefix("step-"))
        return loaded


@named_call("gwt.full_state_dict()")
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
