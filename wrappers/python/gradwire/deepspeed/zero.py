"""As deepspeed.zero."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import torch

from ..errors import UnsupportedError
from ..torch._agreement import all_or_none
from ..torch._replica.replica import Replica
from ..torch._sharding.weights import units_of

__all__ = ["GatheredParameters", "Init"]


@contextlib.contextmanager
def Init(*_: object, **__: object) -> Iterator[None]:
    """Does nothing: the model is built whole on each rank's host, and sharded by `initialize`."""
    yield


@contextlib.contextmanager
def GatheredParameters(
    params: Iterable[torch.Tensor] | torch.Tensor,
    modifier_rank: int | None = None,
    fwd_module: object = None,
    enabled: bool = True,
) -> Iterator[None]:
    """Inside it they are whole. With `modifier_rank` 0, that rank's writes count. Collective."""
    if modifier_rank not in (None, 0):
        raise UnsupportedError(f"modifier_rank is {modifier_rank}, but only rank 0's writes count")
    wanted = [params] if isinstance(params, torch.Tensor) else list(params)
    with contextlib.ExitStack() as scopes:
        for replica in Replica.holding(wanted) if enabled else ():
            if (sharded := replica.sharded) is None:
                continue
            members = sharded.weights.members_among(wanted)
            if modifier_rank is None:
                scopes.enter_context(sharded.holding(units_of(members)))
            else:
                scopes.enter_context(sharded.writing(members))
                scopes.enter_context(all_or_none(replica.group, "GatheredParameters()"))
        yield
