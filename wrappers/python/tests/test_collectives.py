"""Contexts, groups and collectives on real ranks, against NumPy."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
from gradwire import Tensor
from ranks import run_ranks


def values(rank, count, dtype=np.float32):
    """Small multiples of 6, so that sums and means of up to three are exact."""
    return (6 * np.random.default_rng(rank).integers(0, 7, count)).astype(dtype)


def check_reductions(context):
    world, ranks = context.world, range(context.ranks)
    for count in 0, 5, 200_001:
        for name in "sum", "mean", "min", "max":
            array = values(world.rank, count)
            world.all_reduce(array, name)
            assert_array_equal(array, getattr(np, name)([values(r, count) for r in ranks], axis=0))
    shared = Tensor.zeros([70_000], np.int64, shared=context)
    shared.numpy()[:] = values(world.rank, 70_000)
    assert world.all_reduce(shared, wait=False).wait()
    assert_array_equal(shared, sum(values(r, 70_000) for r in ranks))

    indices, rows = np.array([5, world.rank, 5]), np.ones((3, 2))
    sparse = Tensor.from_rows(indices, rows, 8)
    world.all_reduce(sparse)
    assert [each.numpy().tolist() for each in sparse.rows()] == [
        [*ranks, 5],
        [[1, 1]] * world.size + [[2 * world.size] * 2],
    ]
    assert indices.tolist() == [5, world.rank, 5]


def check_moves(world):
    rank, ranks = world.rank, range(world.size)
    for counts in None, [r + 1 for r in ranks]:
        sizes = counts or [4] * world.size
        whole = np.zeros(sum(sizes), np.float32)
        world.all_gather(values(rank, sizes[rank]), whole, counts=counts)
        assert_array_equal(whole, np.concatenate([values(r, sizes[r]) for r in ranks]))

        part = np.zeros(sizes[rank], np.float32)
        world.reduce_scatter(values(rank, sum(sizes)), part, "max", counts=counts)
        largest = np.max([values(r, sum(sizes)) for r in ranks], axis=0)
        assert_array_equal(part, np.split(largest, np.cumsum(sizes))[rank])

        got = np.zeros(sizes[rank] * world.size, np.float32)
        incoming = counts and [sizes[rank]] * world.size
        world.all_to_all(values(rank, sum(sizes)), got, input_counts=counts, output_counts=incoming)
        parts = [np.split(values(r, sum(sizes)), np.cumsum(sizes))[rank] for r in ranks]
        assert_array_equal(got, np.concatenate(parts))
    array = values(rank, 9, np.uint8)
    world.broadcast(array, world.size - 1)
    assert_array_equal(array, values(world.size - 1, 9))


def use_every_collective():
    context = gradwire.default_context()
    assert gradwire.default_context() is context
    assert (context.rank, context.ranks) == (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    assert context.info.transport == os.environ["GRADWIRE_TRANSPORT"]
    check_reductions(context)
    check_moves(context.world)
    others = context.world.split(None if context.rank == 0 else 1, -context.rank)
    if context.rank == 0:
        assert others is None
    else:
        assert (others.rank, others.size) == (context.ranks - 1 - context.rank, context.ranks - 1)
        check_moves(others)
        others.close()
    before = context.counters().collectives
    context.world.barrier()
    assert context.counters().collectives == before + 1
    context.close()
    with pytest.raises(gradwire.StateError):
        context.world.barrier()


def test_collectives_match_numpy(on_each_job):
    on_each_job(use_every_collective)


def disagree():
    world = gradwire.default_context().world
    with pytest.raises(gradwire.MismatchError) as caught:
        world.all_reduce(np.ones(8 - 2 * world.rank))
    return str(caught.value)


def test_a_mismatch_is_raised_on_every_rank():
    for message in run_ranks(2, disagree):
        assert "8" in message
        assert "6" in message


def wait_on_a_thread():
    """The barrier ends only if this rank's main thread runs while the other waits in C."""
    world = gradwire.default_context().world
    side = world.split(0)
    if world.rank == 1:
        side.barrier()
        return world.barrier().done()
    waiter = threading.Thread(target=world.barrier)
    waiter.start()
    waiter.join(0.1)
    assert waiter.is_alive()
    side.barrier()
    waiter.join()
    return True


def test_waits_release_the_gil():
    assert run_ranks(2, wait_on_a_thread) == [True, True]


def meet_through_files(folder):
    rank, rounds = int(os.environ["RANK"]), iter(range(100))

    def exchange(mine):
        assert threading.current_thread() is threading.main_thread()
        number = next(rounds)
        files = [Path(folder, f"{number}-{r}") for r in range(2)]
        files[rank].with_suffix(".new").write_bytes(mine)
        files[rank].with_suffix(".new").rename(files[rank])
        while not all(each.exists() for each in files):
            time.sleep(0.002)
        return [each.read_bytes() for each in reversed(files)]

    context = gradwire.Context(rank=1 - rank, ranks=2, exchange=exchange)
    assert gradwire.set_default_context(context) is None
    assert next(rounds) > 0
    gathered = np.zeros(2, int)
    gradwire.default_context().world.all_gather(np.array([rank]), gathered)
    return gathered.tolist()


def test_ranks_meet_through_the_callers_exchange(tmp_path):
    assert run_ranks(2, meet_through_files, tmp_path) == [[1, 0], [1, 0]]


def test_a_faulty_exchange_is_reported():
    with pytest.raises(ZeroDivisionError):
        gradwire.Context(rank=0, ranks=2, exchange=lambda mine: 1 / 0)
    with pytest.raises(gradwire.ArgumentError, match="must return 2 parts"):
        gradwire.Context(rank=0, ranks=2, exchange=lambda mine: [mine])
