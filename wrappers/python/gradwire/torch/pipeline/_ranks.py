"""The ranks of a pipeline, which make each call together and fail together."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

import torch

from ...group import Group
from .._agreement import cause_of
from .._replica.param_info import ParamInfo
from ._stage_gradient import unmark_gradients
from ._ties import Ties


class PipelineRanks:
    """It has groups of its own, so that a failure ends this pipeline and no more."""

    model: Group
    ties: Ties

    def __init__(self, everyone: Group, parts: int) -> None:
        self.everyone, self.parts = everyone, parts
        self.groups = [everyone]

    @contextlib.contextmanager
    def abort_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            for group in self.groups:
                group.abort(cause_of(error))
            raise

    def begin_call(self, call: str) -> Group:
        """Starts a call that all the ranks make, and returns their group."""
        with self.abort_on_error():
            self.ties.check(call)
        return self.everyone

    def before_step(
        self, optimizer: torch.optim.Optimizer, members: Collection[ParamInfo], *, is_ours: bool
    ) -> None:
        """Every rank steps an optimizer of ours. Stages may have any number of torch's."""
        unmark_gradients(info.weights for info in members)
        self.ties.before_step(optimizer, members, always=is_ours)
        if is_ours:
            self.everyone.named_barrier("optimizer.step()")
