"""torch.distributed's collectives on the backend "gradwire", against sums made by hand."""

import functools
import itertools
import math
from datetime import timedelta
from fractions import Fraction

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh

import gradwire
from shared_jobs import RANK, RANKS, THREE_ON_THE_BACKEND, exactly, on_ranks

on_the_backend = on_ranks(THREE_ON_THE_BACKEND)
ALL = range(RANKS)
FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def values(seed, *shape, dtype=torch.float32):
    """Small integers, so that every type holds their sums and products exactly."""
    return torch.randint(0, 6, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def with_gaps(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


def by_columns(tensor):
    return tensor.t().contiguous().t()


def each_way():
    """Every layout, blocking and not. `call` returns once the results are in place."""
    for layout, is_async in itertools.product((torch.clone, with_gaps, by_columns), (False, True)):

        def call(function, *arguments, is_async=is_async, **options):
            work = function(*arguments, async_op=is_async, **options)
            assert work.wait() and work.is_completed() if is_async else work is None

        yield layout, call


@on_the_backend
def test_every_reduce_op_in_every_reduction():
    cases = [(op, FOLDS[op], kind) for op in FOLDS for kind in (torch.bfloat16, torch.int64)]
    cases += [(op, BITWISE[op], kind) for op in BITWISE for kind in (torch.bool, torch.int16)]
    for (op, fold, dtype), (layout, call) in itertools.product(cases, each_way()):
        given = [values(rank, 2 * RANKS, 3, dtype=dtype) for rank in ALL]
        expected = functools.reduce(fold, given)
        call(dist.all_reduce, tensor := layout(given[RANK]), op)
        exactly(tensor, expected)
        call(dist.reduce, tensor := layout(given[RANK]), 1, op)
        exactly(tensor, expected if RANK == 1 else given[RANK])
        part = layout(torch.zeros(2, 3, dtype=dtype))
        call(dist.reduce_scatter_single, part, layout(given[RANK]), op)
        exactly(part, expected.chunk(RANKS)[RANK])
        sizes = [0, 1, 2 * RANKS - 1]
        part = layout(torch.zeros(sizes[RANK], 3, dtype=dtype))
        call(dist.reduce_scatter, part, list(layout(given[RANK]).split(sizes)), op)
        exactly(part, expected.split(sizes)[RANK])


@on_the_backend
def test_averages_and_tensors_of_every_size_and_kind():
    for shape in [(), (0,), (1,), (300_001,)]:
        dist.all_reduce(tensor := 3 * values(RANK, *shape), ReduceOp.AVG)
        exactly(tensor, sum(values(rank, *shape) for rank in ALL))
    dist.all_reduce(weight := torch.nn.Parameter(with_gaps(torch.ones(2))))
    exactly(weight, [3, 3])
    dist.all_reduce(number := torch.tensor([1 + 2j]))
    exactly(number, [3 + 6j])
    dist.all_reduce(negated := torch.tensor([1 + 2j]).conj().imag)
    exactly(negated, [-6])
    with torch.inference_mode():
        work = dist.all_reduce(tensor := with_gaps(torch.ones(2)), async_op=True)
    work.get_future().wait()
    exactly(tensor, [3, 3])


def check_every_reduction(op, given, expected):
    """`given` has a matrix for each rank, whose rows divide among the ranks."""
    for layout, call in each_way():
        call(dist.all_reduce, tensor := layout(given[RANK]), op)
        exactly(tensor, expected)
        call(dist.reduce, tensor := layout(given[RANK]), 1, op)
        exactly(tensor, expected if RANK == 1 else given[RANK])
        part = layout(torch.zeros_like(expected.chunk(RANKS)[RANK]))
        call(dist.reduce_scatter_single, part, tensor := layout(given[RANK]), op)
        exactly(part, expected.chunk(RANKS)[RANK])
        exactly(tensor, given[RANK])


@on_the_backend
def test_an_average_of_integers_rounds_toward_zero_and_does_not_overflow():
    for dtype in (torch.int64, torch.int8, torch.uint8):
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        choices = [low, low + 1, max(low, -4), max(low, -1), 0, 5, high - 1, high]
        cases = list(itertools.product(choices, repeat=RANKS))[: 510 // RANKS * RANKS]
        cases[-1] = (high,) * RANKS
        means = [math.trunc(Fraction(sum(case), RANKS)) for case in cases]
        given = torch.tensor(cases, dtype=dtype).t().reshape(RANKS, RANKS, -1).contiguous()
        check_every_reduction(ReduceOp.AVG, given, torch.tensor(means, dtype=dtype).view(RANKS, -1))
    dist.all_reduce(logged := torch.tensor(2 * RANK), ReduceOp.AVG)
    exactly(logged, 2)


@on_the_backend
def test_a_premultiplied_sum_takes_each_ranks_own_factor():
    factor = 2.0**-RANK
    for dtype in (torch.float64, torch.bfloat16):
        given = [values(rank, 2 * RANKS, 3, dtype=dtype) for rank in ALL]
        expected = sum(given[rank] / 2**rank for rank in ALL)
        for each in (factor, torch.tensor([factor])):
            check_every_reduction(ReduceOp.PREMUL_SUM(each), given, expected)


@on_the_backend
def test_a_coalesced_all_reduce_reads_all_its_tensors_before_it_writes_any():
    for op, expected in [(ReduceOp.SUM, 6), (ReduceOp.PRODUCT, 8), (ReduceOp.PREMUL_SUM(0.5), 3)]:
        for views in (lambda x: [x, x], lambda x: [x[2:], x[:3]], lambda x: [x, x[::2]]):
            dist.all_reduce_coalesced(views(tensor := torch.full([4], 2.0)), op)
            exactly(tensor, [expected] * 4)
    first, second = torch.ones(2), torch.ones(2)
    dist.all_reduce_coalesced([first, first if RANK == 0 else second])
    exactly(first, [3, 3])


@on_the_backend
def test_a_groups_own_methods_take_all_of_torchs_overloads():
    minute, options = timedelta(minutes=1), dist.AllreduceOptions()
    options.reduceOp = ReduceOp.MIN
    calls = [
        lambda group, x, _: group.broadcast(x, root=0),
        lambda group, x, _: group.broadcast(x, 2, minute),
        lambda group, x, _: group.broadcast(tensor=x, root=1),
        lambda group, x, _: group.broadcast([x]),
        lambda group, x, _: group.allreduce(x),
        lambda group, x, _: group.allreduce(x, ReduceOp.MAX),
        lambda group, x, _: group.allreduce([x], op=ReduceOp.PRODUCT, timeout=minute),
        lambda group, x, _: group.allreduce(tensors=[x], opts=options),
        lambda group, x, _: group.reduce(x, 1, ReduceOp.MIN),
        lambda group, x, parts: group.allgather(parts, x),
        lambda group, x, parts: group.gather(parts if RANK == 1 else [], x, root=1),
        lambda group, x, parts: group.scatter(x, parts if RANK == 2 else [], 2),
        lambda group, x, parts: group.reduce_scatter(x, parts, op=ReduceOp.MAX),
        lambda group, x, parts: group.alltoall_base(x, parts[0], [], [], minute),
        lambda group, x, _: group.barrier(timeout=minute),
    ]
    gloo = dist.new_group(backend="gloo")
    for number, call in enumerate(calls):
        results = []
        for group in (dist.group.WORLD, gloo):
            results.append(data := values(RANK, 1 + RANKS, RANKS))
            call(group, data[0], list(data[1:])).wait()
        if number != 8 or RANK == 1:  # away from the root, Gloo's reduce leaves partial results
            exactly(*results)
    for wrong in ({"root": 0}, {"op": ReduceOp.SUM, "opts": options}):
        with pytest.raises(TypeError, match="op, timeout"):
            dist.group.WORLD.allreduce(torch.ones(1), **wrong)


@on_the_backend
def test_a_calls_own_timeout_fails_the_group():
    group = dist.new_group()
    if RANK == 0:
        with pytest.raises(gradwire.DeadlineError, match=r"timeout of 0\.05 s"):
            dist.barrier(group, timeout=timedelta(milliseconds=50))
    dist.barrier()
    with pytest.raises(gradwire.AbortedError, match=r"timeout of 0\.05 s"):
        dist.barrier(group)
    dist.destroy_process_group(group)


@on_the_backend
def test_broadcast_gather_and_scatter():
    given = [values(rank, 2, 3) for rank in ALL]
    uneven = [values(rank, rank, 3) for rank in ALL]
    for layout, call in each_way():
        call(dist.broadcast, tensor := layout(given[RANK]), 2)
        exactly(tensor, given[2])
        call(dist.all_gather_single, whole := layout(torch.zeros(6, 3)), layout(given[RANK]))
        exactly(whole, torch.cat(given))
        for sent in (given, uneven):
            call(dist.all_gather, parts := [layout(each * 0) for each in sent], layout(sent[RANK]))
            exactly(torch.cat(parts), torch.cat(sent))
            parts = [layout(each * 0) for each in sent]
            call(dist.gather, layout(sent[RANK]), parts if RANK == 1 else None, 1)
            exactly(torch.cat(parts), torch.cat(sent) * (RANK == 1))
            parts = list(map(layout, sent)) if RANK == 2 else None
            call(dist.scatter, part := layout(sent[RANK] * 0), parts, 2)
            exactly(part, sent[RANK])


@on_the_backend
def test_all_to_all():
    def block(sender, receiver):
        return values(10 * sender + receiver, (sender + 2 * receiver) % 4, 2)

    sent, expected = [block(RANK, rank) for rank in ALL], [block(rank, RANK) for rank in ALL]
    for layout, call in each_way():
        got = [layout(each * 0) for each in expected]
        call(dist.all_to_all, got, list(map(layout, sent)))
        exactly(torch.cat(got), torch.cat(expected))
        got, rows = layout(torch.cat(got) * 0), [list(map(len, x)) for x in (expected, sent)]
        call(dist.all_to_all_single, got, layout(torch.cat(sent)), *rows)
        exactly(got, torch.cat(expected))
        call(dist.all_to_all_single, both := layout(values(RANK, RANKS, 2)), both)
        exactly(both, torch.stack([values(rank, RANKS, 2)[RANK] for rank in ALL]))


@on_the_backend
def test_coalesced_and_functional_forms():
    dist.all_reduce_coalesced(tensors := [torch.ones(2), with_gaps(torch.full([3], 2.0))])
    exactly(torch.cat(tensors), [3, 3, 6, 6, 6])
    outputs = [[torch.zeros(1), torch.zeros(2)] for _ in ALL]
    dist.all_gather_coalesced(outputs, [torch.full([1], RANK + 1.0), torch.full([2], -1.0 * RANK)])
    exactly(torch.cat(list(itertools.chain(*outputs))), [1, 0, 0, 2, -1, -1, 3, -2, -2])
    for device in (None, torch.device("cpu")):
        outputs = [torch.zeros(RANKS), with_gaps(torch.zeros(RANKS))]
        with dist._coalescing_manager(device=device, async_ops=True) as manager:
            for output in outputs:
                dist.all_gather_single(output, torch.full([1], 1.0 * RANK))
        manager.wait()
        exactly(torch.cat(outputs), [0, 1, 2] * 2)
    mine, world = torch.arange(3.0) + RANK, dist.group.WORLD
    exactly(functional.all_reduce(mine, "sum", world).wait(), [3, 6, 9])
    exactly(functional.all_gather_single(mine[:1], 0, world).wait(), [0, 1, 2])
    exactly(functional.reduce_scatter_single(mine, "max", 0, world).wait(), [RANK + 2])


@on_the_backend
def test_sparse_all_reduce_changes_the_callers_tensor_and_not_its_buffers():
    for sparse_dimensions in (1, 2):
        dense = [values(rank, 4, 3, 2) * (values(rank, 4, 3, 1) > 3) * rank for rank in ALL]
        tensor = dense[RANK].to_sparse(sparse_dimensions)
        indices, before = tensor._indices(), tensor._indices().clone()
        dist.all_reduce(tensor)
        assert tensor.sparse_dim() == sparse_dimensions and tensor.is_coalesced()
        exactly(tensor.to_dense(), sum(dense))
        exactly(indices, before)


@on_the_backend
def test_objects():
    mine = {"rank": RANK, "text": "é" * 1000 * RANK}
    everyone = [{"rank": rank, "text": "é" * 1000 * rank} for rank in ALL]
    dist.all_gather_object(got := [None] * RANKS, mine)
    assert got == everyone
    dist.gather_object(mine, got := [None] * RANKS if RANK == 1 else None, 1)
    assert got == (everyone if RANK == 1 else None)
    dist.broadcast_object_list(got := [mine, RANK], 2)
    assert got == [everyone[2], 2]
    dist.scatter_object_list(got := [None], everyone if RANK == 0 else None, 0)
    assert got == [mine]
    if RANK == 0:
        dist.send_object_list(everyone, 2)
    elif RANK == 2:
        assert dist.recv_object_list(got := [None] * RANKS, 0) == 0
        assert got == everyone


@on_the_backend
def test_work_is_pending_until_all_ranks_have_come():
    gate, tensor = dist.new_group(), torch.ones(1)
    if RANK == 0:
        dist.barrier(gate)
    work = dist.all_reduce(tensor, async_op=True)
    if RANK != 0:
        assert not work.is_completed() and not work.get_future().done()
        with pytest.raises(gradwire.DeadlineError):
            work.wait(timedelta(milliseconds=10))
        dist.barrier(gate)
    exactly(work.get_future().wait()[0], [3])
    assert work.is_success() and work.result()[0] is tensor
    dist.destroy_process_group(gate)


@on_the_backend
def test_a_callback_may_wait_for_another_collective():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    exactly(dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait(), [9])


@on_the_backend
def test_new_groups():
    for options in ({}, {"use_local_synchronization": True}, {"backend": "gloo"}):
        if RANK == 1 and "use_local_synchronization" in options:
            continue
        ends = dist.new_group([0, 2], **options)
        if RANK != 1:
            assert dist.get_backend(ends) == options.get("backend", "gradwire")
            dist.broadcast(tensor := torch.tensor([RANK]), 2, ends)
            exactly(tensor, [2])
            dist.destroy_process_group(ends)
    alone = init_device_mesh("cpu", (RANKS, 1)).get_group(1)
    dist.all_reduce(tensor := torch.tensor([RANK]), group=alone)
    exactly(tensor, [RANK])


@on_the_backend
def test_what_has_no_right_answer_is_refused_by_name_and_the_group_goes_on():
    ones = torch.ones(3)
    for tensor, op, words in [
        (ones.int(), dist._make_nccl_premul_sum(2.0), "PREMUL_SUM.*int32"),
        (ones, ReduceOp.BXOR, "BXOR.*float32"),
        (ones.bool(), ReduceOp.AVG, "AVG.*bool"),
        (ones.to(torch.float8_e5m2), ReduceOp.SUM, "float8_e5m2"),
        (ones.to_sparse(), ReduceOp.MAX, "MAX.*sparse"),
        (ones[None].to_sparse_csr(), ReduceOp.SUM, "sparse_csr"),
        (ones.to("meta"), ReduceOp.SUM, "meta"),
    ]:
        with pytest.raises(gradwire.UnsupportedError, match=words):
            dist.all_reduce(tensor, op)
    with pytest.raises(gradwire.ArgumentError, match="2 tensors for 3 ranks"):
        dist.all_gather([ones, ones], ones)
    with pytest.raises(gradwire.ArgumentError, match="2 rows do not divide"):
        dist.all_to_all_single(torch.ones(2, 3), torch.ones(2, 3))
    dist.all_reduce(ones)
    exactly(ones, [3, 3, 3])


@on_the_backend
def test_a_mismatch_fails_the_wait_and_the_future():
    group = dist.new_group()
    work = dist.all_reduce(torch.ones(6 if RANK == 1 else 8), group=group, async_op=True)
    with pytest.raises(RuntimeError, match="(?s)8.*6|6.*8"):
        work.get_future().wait()
    with pytest.raises(gradwire.MismatchError):
        work.wait()
    assert work.is_completed() and not work.is_success()
    dist.destroy_process_group(group)
