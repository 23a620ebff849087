"""send, recv and their kin on the backend "gradwire"."""

import itertools
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import gradwire
from shared_jobs import RANK, RANKS, THREE_ON_THE_BACKEND, exactly, job_folder, on_ranks

on_the_backend = on_ranks(THREE_ON_THE_BACKEND)
NEXT, PREVIOUS = (RANK + 1) % RANKS, (RANK - 1) % RANKS
LARGE = 1 << 20


@on_the_backend
def test_a_ring_of_batched_transfers_of_any_layout():
    for columns in (0, 2, LARGE):
        sent = torch.arange(2.0 * columns).view(2, columns).t()
        got = torch.zeros(2, columns).t()
        operations = [
            dist.P2POp(dist.isend, sent + RANK, NEXT),
            dist.P2POp(dist.irecv, got, PREVIOUS),
        ]
        for work in dist.batch_isend_irecv(operations):
            work.wait()
        exactly(got, sent + PREVIOUS)


@on_the_backend
def test_tags_match_in_any_order_and_each_keeps_its_own():
    sends = [dist.isend(torch.tensor([n]), NEXT, tag=n % 100) for n in range(200)]
    for tag in reversed(range(100)):
        first, second = torch.tensor([-1]), torch.tensor([-1])
        work = dist.irecv(first, PREVIOUS, tag=tag)
        assert dist.recv(second, PREVIOUS, tag=tag) == PREVIOUS
        work.wait()
        assert (first, second) == (tag, tag + 100)
    assert all(work.wait() for work in sends)


@on_the_backend
def test_receives_from_any_rank_and_from_one_are_met_in_the_order_they_were_posted():
    got = torch.zeros(3, 1)
    works = [dist.irecv(got[n], sender) for n, sender in enumerate([None, PREVIOUS, None])]
    dist.barrier()
    for value in (1.0, 2.0, 3.0):
        dist.send(torch.tensor([value]), NEXT)
    assert all(work.wait() for work in works)
    exactly(got, [[1], [2], [3]])


@on_the_backend
def test_a_rank_may_send_to_itself_but_does_not_wait_for_itself_forever():
    sent, got = torch.ones(2), torch.zeros(2, 2)
    early = dist.irecv(got[0], RANK)
    for _ in range(2):
        dist.isend(sent, RANK).wait()
        sent += 1
    assert dist.recv(got[1], RANK) == RANK and early.wait()
    exactly(got, [[1, 1], [2, 2]])
    alone = dist.new_group([RANK], timedelta(seconds=0.2), use_local_synchronization=True)
    with pytest.raises(gradwire.DeadlineError, match="no rank sent tag 3"):
        dist.recv(sent, RANK, alone, tag=3)
    dist.destroy_process_group(alone)


def lines_run_for_transfers(count):
    """Of the backend's matching, which stands for its time."""
    got, lines = torch.zeros(count, 1), itertools.count()

    def trace(frame, *_):
        if frame.f_code.co_filename == gradwire.torch.backend._p2p.__file__:
            next(lines)
            return trace

    sys.settrace(trace)
    try:
        works = [dist.irecv(got[tag], PREVIOUS, tag=tag) for tag in range(count)]
        works += [dist.isend(torch.ones(1) * tag, NEXT, tag=tag) for tag in reversed(range(count))]
        assert all(work.wait() for work in works)
    finally:
        sys.settrace(None)
    exactly(got[:, 0], range(count))
    return next(lines)


@on_the_backend
def test_a_transfer_costs_the_same_however_many_receives_are_posted():
    assert lines_run_for_transfers(1000) < 1000 * 300


@on_the_backend
def test_a_receive_completes_behind_another_tag_while_its_rank_is_elsewhere():
    early, late = torch.zeros(LARGE), torch.zeros(LARGE)
    if RANK == 0:
        dist.barrier()
        work = dist.isend(early + 1, 1, tag=1)
        dist.send(late + 2, 1, tag=2)
    else:
        work = dist.irecv(late, 0, tag=2) if RANK == 1 else None
        dist.barrier()
    dist.barrier()
    if RANK == 1:
        exactly(work.get_future().wait()[0], torch.full([LARGE], 2))
        dist.recv(early, 0, tag=1)
        exactly(early, torch.ones(LARGE))


@on_the_backend
def test_receiving_from_any_rank_does_not_hold_a_silent_one_to_the_deadline():
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=2))
    got = torch.zeros(1)
    for turn in range(5):
        if RANK == 1:
            time.sleep(0.5)
            dist.send(got + turn, 0, group)
        elif RANK == 0:
            assert (dist.recv(got, group=group), got) == (1, turn)
    dist.barrier()
    if RANK == 2:
        dist.send(got + 7, 0, group)
    elif RANK == 0:
        assert (dist.recv(got, 2, group), got) == (2, 7)
    dist.barrier()
    dist.destroy_process_group(group)


@on_the_backend
def test_a_tensor_of_another_size_or_type_is_an_error_and_is_left_alone():
    for sent in (torch.ones(3), torch.ones(2, dtype=torch.int32)):
        work = dist.isend(sent, NEXT)
        with pytest.raises(gradwire.MismatchError, match=f"rank {PREVIOUS} sent {len(sent)} elem"):
            dist.recv(got := torch.zeros(2), PREVIOUS)
        exactly(got, [0, 0])
        work.wait()


@on_the_backend
def test_a_monitored_barrier_waits_for_all_and_leaves_other_transfers_alone():
    work = dist.isend(torch.tensor([RANK]), NEXT)
    for turn in range(RANKS):
        if turn == RANK:
            time.sleep(0.05)
            (job_folder() / f"monitored {turn}").touch()
        dist.monitored_barrier(timeout=timedelta(minutes=1) if turn else None)
        assert (job_folder() / f"monitored {turn}").exists()
    dist.recv(got := torch.tensor([-1]), PREVIOUS)
    assert work.wait() and got == PREVIOUS


@on_the_backend
def test_a_monitored_barrier_tells_every_rank_which_were_late():
    group, moment = dist.new_group(), timedelta(seconds=0.5)
    for late, names_all, names in [
        ([2], False, "rank 2"),
        ([1, 2], False, "rank 1"),
        ([1, 2], True, "rank 1, rank 2"),
    ]:
        dist.barrier()
        for is_late in (False, True):
            if is_late == (RANK in late):
                with pytest.raises(gradwire.DeadlineError, match=f"^{names} did not reach"):
                    dist.monitored_barrier(group, moment, names_all)
            dist.barrier()
    dist.monitored_barrier(group)
    dist.destroy_process_group(group)
