"""A barrier that names the ranks that did not reach it."""

import contextlib
import time

import torch

from ...errors import DeadlineError, Error
from ...group import Group
from ._p2p import TagMatcher


def monitored_barrier(
    group: Group, matcher: TagMatcher, tag: int, seconds: float, names_all: bool
) -> None:
    """Each rank reports to rank 0, which answers with a flag for each rank that was late.

    These are transfers, so they get through while other ranks are stuck in a collective.
    """
    is_late = torch.zeros(group.size, dtype=torch.bool, device="cpu")
    cause = None
    if group.rank == 0:
        others, until = range(1, group.size), time.monotonic() + seconds
        reports = [matcher.receive(rank, tag, is_late.new_empty(0)) for rank in others]
        for rank, report in zip(others, reports, strict=True):
            matcher.wait(report, max(until - time.monotonic(), 0))
            matcher.cancel(report, f"rank {rank} is late")
            is_late[rank] = report.error is not None
            cause = cause or report.error
        for rank in others:
            if is_late[rank]:
                with contextlib.suppress(Error):  # it may be gone; if not, it fails when it comes
                    matcher.send(rank, tag, is_late)
            else:
                wait = matcher.send(rank, tag, is_late)
                wait(None)
    else:
        matcher.send(0, tag, is_late.new_empty(0))
        matcher.receive(0, tag, is_late).wait()
    if late := is_late.nonzero()[:, 0].tolist():
        names = ", ".join(f"rank {rank}" for rank in (late if names_all else late[:1]))
        reason = f"{names} did not reach monitored_barrier within {seconds:g} s"
        raise DeadlineError(reason) from cause
