"""Which ranks hold a parameter, and under what name. Optimizers and checkpoints look it up here."""

from __future__ import annotations

import enum
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from ..context import Context
from ..errors import MismatchError, StateError
from ..group import Group
from ._tensors import from_torch

if TYPE_CHECKING:
    from ._placeholder import LocalGradient
    from .optim._base import Optimizer


@dataclass(eq=False)
class Placement:
    replica: Replica
    name: str
    sparse: bool
    #: The ranks, one in each of several stages, that have a copy of this tied parameter.
    holders: Group | None = None
    #: Set while a sharded optimizer, and not the model's own reduction, takes its gradients.
    sharded: LocalGradient | None = None


_placements = WeakIdKeyDictionary()


def placement_of(weights: torch.Tensor) -> Placement | None:
    found: Placement | None = _placements.get(weights)
    return found


class Event(enum.IntEnum):
    """What the ranks that still have data are about to do."""

    NOTHING = 0
    FORWARD = 1
    REDUCE = 2
    STEP = 3


class Roll(NamedTuple):
    event: int
    detail: int  #: the largest that any rank gave
    leader: int  #: the last rank that still has data
    someone_is_out: int


class Replica:
    """This rank's copy of a model, or of its stages of one. Making it is collective over `ranks`.

    `ranks` hold the other copies, and `stages` the other parts of this copy. `prefix` starts each
    parameter's name, so that those of different stages differ.
    """

    changes = 0  #: grows whenever any placement does, so that a step need not look at each

    def __init__(
        self, context: Context, ranks: Group, *, stages: Group | None = None, prefix: str = ""
    ) -> None:
        group, alone = ranks.split(0), ranks.split(ranks.rank)
        assert group is not None and alone is not None
        self.context, self.group, self.alone = context, group, alone
        self.stages, self.prefix = stages, prefix
        self.optimizers: list[weakref.ref[Optimizer]] = []
        self.lost: str | None = None  #: a parameter that a newer replica has claimed
        self.joining = False
        self.stop_when_one_is_out = False
        self.stepped: set[int] = set()  #: the unsharded optimizers that stepped while joining
        self._roll = memoryview(bytearray(8 * len(Roll._fields))).cast("q")
        self._roll_tensor = from_torch(torch.frombuffer(self._roll, dtype=torch.int64))

    def place(self, module: nn.Module) -> None:
        """Claims a module's parameters. It may be called again when the module has changed."""
        dense = {
            id(weights)
            for owner in module.modules()
            if not (isinstance(owner, nn.Embedding | nn.EmbeddingBag) and owner.sparse)
            for weights in owner.parameters(recurse=False)
        }
        for name, weights in module.named_parameters():
            old, sparse = placement_of(weights), id(weights) not in dense
            if old is not None and old.replica is self:
                continue
            if old is not None:
                old.replica.lost = old.name
                if old.sharded is not None:
                    old.sharded.detach(weights)
            _placements[weights] = Placement(self, self.prefix + name, sparse)
            Replica.changes += 1

    def tie(self, weights: torch.Tensor, holders: Group) -> None:
        """Makes a placed parameter count once in a gradient norm, though `holders` all have it."""
        _placements[weights].holders = holders
        Replica.changes += 1

    def number_of(self, optimizer: Optimizer) -> int:
        """What all ranks call an optimizer of this model: its place in the order of making."""
        reference = weakref.ref(optimizer)
        if reference not in self.optimizers:
            self.optimizers.append(reference)
        return self.optimizers.index(reference)

    def optimizer(self, number: int) -> Optimizer:
        found = self.optimizers[number]() if number < len(self.optimizers) else None
        if found is None:
            raise MismatchError("another rank stepped an optimizer that this rank does not have")
        return found

    def call_roll(self, event: Event, detail: int = 0) -> Roll:
        """Tells ranks that have run out of data, which pass NOTHING, what to stand in for."""
        out = event == Event.NOTHING
        mine = Roll(event, detail, -1 if out else self.group.rank, out)
        if self.group.size == 1:
            return mine
        for position, value in enumerate(mine):
            self._roll[position] = value
        self.group.all_reduce(self._roll_tensor, "max")
        roll = Roll(*self._roll)
        if not out and roll.event != event:
            cause = f"one rank is at {event.name} while another is at {Event(roll.event).name}"
            self.group.abort(cause)
            raise MismatchError(cause)
        if roll.event and roll.someone_is_out and self.stop_when_one_is_out:
            raise StateError("a rank has run out of data, and throw_on_early_termination is set")
        return roll
