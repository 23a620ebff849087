"""The scopes in which a program may read or write a fully sharded model's weights itself."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from torch import nn

from ..._call_names import call_as
from .._agreement import all_or_none
from .._replica.broadcast import broadcast_weights
from .._replica.replica import Replica
from .._sharding.weights import units_of


class WeightScopes(nn.Module):
    """Each scope covers the parameters of `modules`, or with none of the whole model."""

    _replica: Replica

    @contextlib.contextmanager
    def gathered_weights(self, *modules: nn.Module) -> Iterator[None]:
        """Inside it those weights are whole, and can be read. Collective."""
        if (sharded := self._replica.sharded) is None:
            yield
            return
        wanted = (each for module in modules or [self] for each in module.parameters())
        with sharded.holding(units_of(sharded.weights.members_among(wanted))):
            yield

    @contextlib.contextmanager
    def writing_weights(self, *modules: nn.Module) -> Iterator[None]:
        """Inside it weights and buffers may be changed, and rank 0's count, once. Collective.

        If it ends with an exception on any rank, nothing changes. Until it ends, each rank may have
        a whole copy of those weights, and has a second one of all that is not sharded.
        """
        replica = self._replica
        group, sharded = replica.group, replica.sharded
        tensors = *self.parameters(), *self.buffers()
        before = [(each, each.detach().clone()) for each in tensors if not replica.is_sharded(each)]
        wanted = (each for module in modules or [self] for each in module.parameters())
        members = sharded.weights.members_among(wanted) if sharded else []
        try:
            with (
                sharded.writing(members) if sharded else contextlib.nullcontext(),
                all_or_none(group, "writing_weights()"),
            ):
                yield
        except BaseException:
            for each, values in before:
                each.data.copy_(values)
            raise
        replica.refresh()
        shared = [info for info in replica.infos.values() if not info.local]
        private = {i.name: i.weights for i in shared if not replica.is_sharded(i.weights)}
        call_as("writing_weights()", broadcast_weights, group, private, 0)
        call_as("writing_weights()", replica.buffers.broadcast)
