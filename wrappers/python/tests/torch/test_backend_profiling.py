"""What torch.profiler shows of the backend "gradwire"."""

import time

import pytest
import torch
import torch.distributed as dist

import gradwire
from shared_jobs import RANK, RANKS, THREE_ON_THE_BACKEND, exactly, on_ranks

on_the_backend = on_ranks(THREE_ON_THE_BACKEND)
NEXT, PREVIOUS = (RANK + 1) % RANKS, (RANK - 1) % RANKS


def profiler():
    activities = [torch.profiler.ProfilerActivity.CPU]
    return torch.profiler.profile(activities=activities, record_shapes=True)


def events_of(profile):
    return [each for each in profile.events() if each.name.startswith("gradwire:")]


@on_the_backend
def test_each_call_is_an_event_with_its_inputs_shapes():
    with profiler() as profile:
        dist.all_reduce(total := torch.ones(2, 3))
        dist.broadcast(torch.ones(4), 0, async_op=True).get_future().wait()
        dist.all_gather_single(torch.ones(5 * RANKS), torch.ones(5))
        dist.reduce_scatter_single(torch.ones(1), torch.ones(RANKS))
        sending = dist.isend(torch.ones(6), NEXT)
        dist.recv(torch.ones(6), PREVIOUS)
        sending.wait()
        with pytest.raises(gradwire.UnsupportedError):
            dist.all_reduce(torch.ones(7), dist.ReduceOp.BXOR)
        dist.barrier()
    exactly(total, torch.full([2, 3], RANKS))
    assert [(each.name, each.input_shapes) for each in events_of(profile)] == [
        ("gradwire:all_reduce", [[2, 3]]),
        ("gradwire:broadcast", [[4]]),
        ("gradwire:all_gather", [[5]]),
        ("gradwire:reduce_scatter", [[RANKS]]),
        ("gradwire:send", [[6]]),
        ("gradwire:recv", [[6]]),
        ("gradwire:all_reduce", [[7]]),
        ("gradwire:barrier", []),
    ]


@on_the_backend
def test_an_event_lasts_until_its_collective_ends_and_is_no_parent_of_other_work():
    gate = dist.new_group()
    if RANK != 0:
        dist.barrier(gate)
        dist.all_reduce(torch.ones(1))
    else:
        with profiler() as profile:
            work = dist.all_reduce(torch.ones(1), async_op=True)
            with torch.profiler.record_function("meanwhile"):
                time.sleep(0.01)
            dist.barrier(gate)
            work.wait()
        events = {each.name: each for each in profile.events()}
        reduction, meanwhile = events["gradwire:all_reduce"], events["meanwhile"]
        assert reduction.time_range.start < meanwhile.time_range.start
        assert reduction.time_range.end > meanwhile.time_range.end
        assert reduction.is_async and meanwhile.cpu_parent is None
    dist.destroy_process_group(gate)


@on_the_backend
def test_work_may_outlast_the_profiler():
    with profiler() as first:
        work = dist.irecv(got := torch.zeros(1), PREVIOUS)
    with profiler() as second:
        dist.send(torch.ones(1), NEXT)
        work.wait()
    exactly(got, [1])
    (receive,), (send,) = events_of(first), events_of(second)
    assert (receive.name, send.name) == ("gradwire:recv", "gradwire:send")
    assert receive.is_async and receive.cpu_time > 0
