"""Which rank runs which part of a model."""

import torch.distributed as dist

from .._call_names import named_call
from ..errors import ArgumentError
from ..group import Group
from .backend._world import context_of


def split(group: Group, color: int = 0) -> Group:
    part = group.split(color)
    assert part is not None
    return part


class Grid:
    """Lays the ranks out as replicas x places in a pipeline x tensor-parallel parts. Collective.

    Rank r has part r % `parts` and place r // `parts` % `depth`. By default there is one pipeline
    of all the ranks: those of `process_group`, of torch's default group, or of the launcher's job.
    """

    depth: int
    parts: int
    replicas: int
    place: int
    part: int
    replica: int
    partition: Group | None  #: the ranks that share this place in this replica, for a `Channel`

    @named_call("Grid()")
    def __init__(
        self,
        depth: int | None = None,
        *,
        parts: int = 1,
        process_group: dist.ProcessGroup | None = None,
    ) -> None:
        self.context, self._process_group = context_of(process_group), process_group
        rank, ranks = self.context.world.rank, self.context.world.size
        if depth is None:
            depth = max(ranks // max(parts, 1), 1)
        if depth < 1 or parts < 1 or ranks % (depth * parts):
            raise ArgumentError(
                f"{ranks} ranks do not divide into a depth of {depth} x {parts} parts"
            )
        self.depth, self.parts, self.replicas = depth, parts, ranks // (depth * parts)
        self.replica, self.place, self.part = self.locate(rank)
        self.partition = split(self.context.world, rank // parts) if parts > 1 else None

    def locate(self, rank: int) -> tuple[int, int, int]:
        """A rank's replica, place and part."""
        return rank // (self.parts * self.depth), rank // self.parts % self.depth, rank % self.parts

    def stages(self, count: int) -> range:
        """Which of a model's `count` stages this rank runs."""
        if count < 1 or count % self.depth:
            raise ArgumentError(f"{count} stages do not divide among a depth of {self.depth}")
        return range(self.place, count, self.depth)
