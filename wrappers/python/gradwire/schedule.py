"""What one rank of a pipeline does in a step."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from . import abi, native
from ._convert import Choices, filled, output, record
from .handle import Handle

ScheduleKind = Literal["gpipe", "1f1b", "interleaved", "zero_bubble", "forward"]
Action = Literal[
    "receive_activations", "forward", "send_activations",
    "receive_gradients", "backward", "backward_inputs", "backward_weights", "send_gradients",
]  # fmt: skip
_KINDS = Choices[ScheduleKind]("schedule", ScheduleKind, "GW_SCHEDULE_")
_ACTIONS = Choices[Action]("action", Action)


@dataclass(frozen=True)
class Instruction:
    """Sends and receives are only started; computing waits for them."""

    action: Action
    stage: int
    microbatch: int
    peer: int | None  #: the rank at the other end of a send or receive


class Schedule(Handle):
    """One rank's instructions. Stage s runs on rank s % `ranks`; by default each has one."""

    def __init__(
        self,
        kind: ScheduleKind,
        *,
        rank: int,
        ranks: int,
        microbatches: int,
        stages: int | None = None,
    ) -> None:
        stages = ranks if stages is None else stages
        self._create(
            native.gw_schedule_create, _KINDS.code(kind), rank, ranks, stages, microbatches
        )

    def __len__(self) -> int:
        return output(ctypes.c_int32, native.gw_schedule_count, self.handle)

    def __getitem__(self, index: int) -> Instruction:
        index = range(len(self))[index]
        found = filled(abi.gw_instruction, native.gw_schedule_get, self.handle, index)
        peer = None if found.peer < 0 else found.peer
        return record(Instruction, found, action=_ACTIONS.names[found.action], peer=peer)

    def __iter__(self) -> Iterator[Instruction]:
        return (self[index] for index in range(len(self)))
