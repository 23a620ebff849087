"""Shrinking, and the counters that point at a slow rank."""

import os
import time

import numpy as np
import pytest

import gradwire
from ranks import run_ranks


def lose_rank_0() -> tuple[list[int], float, int | None, bool]:
    context = gradwire.Context(heartbeat=5)
    context.world.barrier()
    if context.rank == 0:
        os._exit(0)
    with pytest.raises((gradwire.PeerError, gradwire.AbortedError), match="rank 0"):
        context.world.barrier()
    survivors = context.shrink()
    assert survivors is context.world
    total = np.array([float(context.rank)])
    survivors.all_reduce(total)
    waited = np.array([context.counters().wait_seconds])
    survivors.all_reduce(waited)
    if context.rank == 2:
        time.sleep(1 + waited[0])
    survivors.barrier()
    counters = context.counters()
    context.close()
    members = [survivors.job_rank(rank) for rank in range(survivors.size)]
    return members, total[0], counters.slowest_rank, counters.slowest_rank_seconds > 0


def test_survivors_become_the_world_and_count_by_the_jobs_ranks() -> None:
    dead, first, second = run_ranks(3, lose_rank_0)
    assert dead is None and first == ([1, 2], 3, 2, True) and second[:2] == ([1, 2], 3)


def test_a_lone_rank_has_no_slowest_rank() -> None:
    with gradwire.Context() as context:
        context.world.barrier()
        assert context.counters().slowest_rank is None


def test_a_wrong_heartbeat_is_refused() -> None:
    with pytest.raises(gradwire.ArgumentError, match="heartbeat is -1"):
        gradwire.Context(heartbeat=-1)
