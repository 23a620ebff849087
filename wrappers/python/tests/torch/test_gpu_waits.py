"""What the host waits for when ranks have a GPU each, and what may travel ahead of the step."""

import contextlib
import copy
import ctypes
import os

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradwire
import gradwire.torch as gwt
from gpu_jobs import close, gpu, keep_busy, on_gpus, on_the_nccl_double
from shared_jobs import RANK, RANKS
from simulated_cuda import counts, stream_held

WIDTH, LAYERS = 40, 3
BUCKET_MB = 7000 / 2**20  # a layer's


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.register_buffer("offset", torch.ones(WIDTH))

    def forward(self, values, *, skip=None, reentrant=False):
        for at, layer in enumerate(self.layers):
            if at != skip:
                is_nested = reentrant and at > 0
                values = (
                    checkpoint(layer, values, use_reentrant=True) if is_nested else layer(values)
                )
                values = values.tanh()
        return (values + self.offset).square().mean()


def batch(step, rank):
    return torch.randn(3, WIDTH, generator=torch.Generator().manual_seed(10 * step + rank))


def launches():
    """`kernels` of test_nccl_controls, in tests/gpu/nccl/controls.h."""
    double = ctypes.CDLL(os.environ["GRADWIRE_NCCL_LIBRARY"])
    return (ctypes.c_int * 3).in_dll(double, "test_nccl")[2]


def wrapped(**options):
    model = gwt.DistributedDataParallel(Model().to(gpu()), bucket_cap_mb=BUCKET_MB)
    return model, gwt.optim.SGD(model.parameters(), lr=0.5, momentum=0.9, **options)


def stock():
    model = Model()
    return model, torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)


def same_weights(model, reference):
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        close(ours, theirs, 1e-5)


@on_the_nccl_double
def test_a_steady_step_only_queues_work():
    for shard in (False, True):
        model, optimizer = wrapped(shard=shard, max_grad_norm=0.1, loss_scale="dynamic")
        batches = [batch(step, RANK).to(gpu()) for step in range(6)]

        def step(values, model=model, optimizer=optimizer):
            optimizer.zero_grad()
            loss, before = optimizer.scale(model(values)), launches()
            loss.backward()
            in_backward = launches() - before
            optimizer.step()
            return in_backward

        for values in batches[:3]:
            step(values)
        torch.cuda.synchronize()
        with stream_held():
            waits, before, threads = counts().host_waits, launches(), os.listdir("/proc/self/task")
            assert [step(values) for values in batches[3:]] == [LAYERS] * 3
            assert counts().host_waits == waits
            assert set(os.listdir("/proc/self/task")) <= set(threads)
            # The buffers, each bucket, and if sharded the norm and the new weights.
            assert launches() - before == 3 * (1 + LAYERS + 2 * shard)

        reference, its_optimizer = stock()
        for number in range(6):
            its_optimizer.zero_grad()
            (sum(reference(batch(number, rank)) for rank in range(RANKS)) / RANKS).backward()
            nn.utils.clip_grad_norm_(reference.parameters(), 0.1)
            its_optimizer.step()
        same_weights(model, reference)


@on_the_nccl_double
def test_a_steady_fully_sharded_step_only_queues_work():
    model = gwt.FullyShardedDataParallel(Model(), device=gpu(), units=[nn.Linear])
    optimizer = gwt.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    reference, its_optimizer = stock()
    batches = [batch(step, RANK).to(gpu()) for step in range(6)]

    def step(values):
        optimizer.zero_grad()
        model(values).backward()
        model.clip_grad_norm_(0.1)
        optimizer.step()

    for values in batches[:3]:
        step(values)
    torch.cuda.synchronize()
    with stream_held():
        waits, before = counts().host_waits, launches()
        for values in batches[3:]:
            step(values)
        assert counts().host_waits == waits
        # Gathers, of which the backward pass finds two in their buffers; gradients; the norm.
        assert launches() - before == 3 * (2 * LAYERS - 2 + LAYERS + 1)
    for number in range(6):
        its_optimizer.zero_grad()
        (sum(reference(batch(number, rank)) for rank in range(RANKS)) / RANKS).backward()
        nn.utils.clip_grad_norm_(reference.parameters(), 0.1)
        its_optimizer.step()
    with model.gathered_weights():
        same_weights(model, reference)


@on_the_nccl_double
def test_offloaded_gradients_come_down_during_backward():
    for shard in (False, True):
        large = nn.Linear(256, 256, bias=False).to(gpu())
        model = gwt.DistributedDataParallel(large)
        optimizer = gwt.optim.SGD(model.parameters(), lr=1, shard=shard, offload=True)
        expected, own = large.weight.detach().cpu() - 3, large.weight.nbytes // (1 + shard)
        for _ in range(3):
            optimizer.zero_grad()
            loss, start = model(torch.ones(256, device=gpu())).sum(), counts().copied_bytes
            loss.backward()
            reduced = counts().copied_bytes
            optimizer.step()
        assert own <= reduced - start < own + 4096
        assert counts().copied_bytes - reduced < 2 * own + 4096  # the weights, down and up
        close(large.weight, expected, 1e-6)


def _accumulates(run, zero):
    run(0)
    run(1)


def _accumulates_under_no_sync(run, zero):
    run(0, sync=False)
    run(1)


def _ends_under_no_sync(run, zero):
    run(0)
    run(1, sync=False)


def _starts_again(run, zero):
    run(0)
    zero()
    run(1)


def _one_rank_drops_its_batch(run, zero):
    run(0)
    zero(only=1)


def _one_rank_zeroes_in_place(run, zero):
    run(0)
    zero(only=0, set_to_none=False)


def _one_rank_takes_another_pass(run, zero):
    run(0)
    run(1, only=0)


def _one_rank_takes_no_pass(run, zero):
    run(0, only=1)
    torch.cuda.synchronize()


def _one_rank_skips_a_layer(run, zero):
    run(0, skip=(2, None))
    torch.cuda.synchronize()


def _all_skip_a_layer(run, zero):
    run(0, skip=(1, 1))


def _nests_backward_passes(run, zero):
    run(0, reentrant=True)


def _is_steady(run, zero):
    run(0)


ODD_STEPS = (
    _accumulates,
    _accumulates_under_no_sync,
    _starts_again,
    _one_rank_skips_a_layer,
    _all_skip_a_layer,
    _nests_backward_passes,
)
ONLY_IF_SHARDED = (
    _ends_under_no_sync,
    _one_rank_drops_its_batch,
    _one_rank_zeroes_in_place,
    _one_rank_takes_another_pass,
    _one_rank_takes_no_pass,
)


def take_step(plan, model, number, rank):
    """As `rank` would. The model is a wrapper, or a plain copy for that rank."""

    def run(part, *, sync=True, only=rank, skip=(None, None), reentrant=False):
        values = batch(2 * number + part, rank).to(next(model.parameters()).device)
        with (
            contextlib.nullcontext()
            if sync
            else getattr(model, "no_sync", contextlib.nullcontext)()
        ):
            if only == rank:
                model(values, skip=skip[rank], reentrant=reentrant).backward()

    def zero(*, only=rank, set_to_none=True):
        if only == rank:
            model.zero_grad(set_to_none)

    zero()
    plan(run, zero)


def stock_step(plan, reference, optimizer, number):
    copies = [copy.deepcopy(reference) for _ in range(RANKS)]
    for rank, each in enumerate(copies):
        take_step(plan, each, number, rank)
    for weights, *others in zip(*(each.parameters() for each in (reference, *copies)), strict=True):
        terms = [each.grad for each in others if each.grad is not None]
        weights.grad = sum(terms) / RANKS if terms else None
    optimizer.step()


@on_gpus
def test_a_step_unlike_the_last_ones_is_right_too():
    for options in ({}, {"shard": True}, {"shard": True, "offload": True}):
        (model, optimizer), (reference, its_optimizer) = wrapped(**options), stock()
        model.forward_sync_buffers = False
        odd = ODD_STEPS + (ONLY_IF_SHARDED if options else ())
        for number, plan in enumerate(p for each in odd for p in (_is_steady, _is_steady, each)):
            take_step(plan, model, number, RANK)
            optimizer.step()
            stock_step(plan, reference, its_optimizer, number)
        same_weights(model, reference)


@on_gpus
def test_ranks_may_wait_for_their_gpus_while_another_has_joined():
    for shard in (False, True):
        (model, optimizer), (reference, its_optimizer) = wrapped(shard=shard), stock()
        model.module.layers[0].weight.register_hook(lambda _: torch.cuda.synchronize())
        with model.join(divide_by_initial_world_size=False):
            for number in range(3 + 2 * RANK):
                take_step(_is_steady, model, number, RANK)
                optimizer.step()
        for number in range(5):
            ranks = range(RANKS) if number < 3 else [1]
            its_optimizer.zero_grad()
            (sum(reference(batch(2 * number, rank)) for rank in ranks) / len(ranks)).backward()
            its_optimizer.step()
        same_weights(model, reference)


@on_gpus
def test_a_model_may_change_while_its_gpu_is_behind():
    model, reference = Model().to(gpu()), Model()
    for each in (model, reference):
        each.layers[0].requires_grad_(False)
    wrapper = gwt.DistributedDataParallel(model)
    optimizer = gwt.optim.SGD(model.parameters(), lr=0.5)
    its_optimizer = torch.optim.SGD(reference.parameters(), lr=0.5)
    for number in range(5):
        for each in (model, reference):
            each.layers[0].requires_grad_(number > 2)
        torch.cuda._sleep(100_000_000)
        take_step(_is_steady, wrapper, number, RANK)
        optimizer.step()
        stock_step(_is_steady, reference, its_optimizer, number)
    same_weights(model, reference)


@on_the_nccl_double
def test_the_backends_wait_holds_back_the_stream_and_not_the_host():
    def collectives():
        values = [torch.full([2, 2], RANK + at, device=gpu()) for at in range(4)]
        parts = [torch.empty(2, 2, dtype=torch.int64, device=gpu()) for _ in range(RANKS)]
        works = [dist.all_reduce(each, async_op=True) for each in values[:2]]
        works.append(dist.all_gather(parts, values[3], async_op=True))
        dist.broadcast(values[2].t(), 1)
        works[0].wait()
        doubled = works[1].get_future().then(lambda done: 2 * done.value()[0]).wait()
        works[2].wait()
        return works, [values[0] + 0, doubled, values[2] + 0, parts[0] + parts[1]]

    collectives()
    torch.cuda.synchronize()
    with stream_held():
        waits, before = counts().host_waits, launches()
        works, results = collectives()
        assert (counts().host_waits, launches()) == (waits, before + 4)
        assert not works[2].is_completed()
    for result, expected in zip(results, (1, 6, 3, 7), strict=True):
        close(result, torch.full([2, 2], expected))
    assert all(work.is_completed() for work in works)


@on_gpus
def test_a_dlpack_consumer_waits_for_a_queued_step():
    weights, gradient = (gradwire.Tensor.zeros([3], cuda_device=gpu().index) for _ in "wg")
    gradient.copy_from(torch.ones(3))
    parameters = gradwire.Parameters({"w": weights}, group=gradwire.Context(rank=0, ranks=1).world)
    parameters.set_gradients([gradient])
    optimizer = gradwire.Optimizer(parameters)
    optimizer.add_group("sgd", learning_rate=1)
    for step in (1, 2):
        keep_busy()
        optimizer.step(stream=torch.cuda.current_stream().cuda_stream)
        with torch.cuda.stream(torch.cuda.Stream()):
            close(torch.from_dlpack(weights).clone(), [-step] * 3)


@on_gpus
def test_large_tensors_cross_in_both_directions():
    for source in (1 - RANK, None):
        sent = torch.full([140_000], RANK + 1.0, device=gpu())
        sending = dist.isend(sent, 1 - RANK)
        torch.cuda.synchronize()
        dist.recv(arrived := torch.empty_like(sent), source)
        sending.wait()
        close(arrived, torch.full([140_000], 2.0 - RANK))


@on_gpus
def test_a_pipeline_carries_large_activations():
    torch.manual_seed(3)
    whole = nn.Sequential(nn.Linear(2, 2048), nn.Linear(2048, 1))
    inputs, targets = torch.randn(4 * 70, 2), torch.randn(4 * 70, 1)
    stage = copy.deepcopy(whole[RANK]).to(gpu())
    pipeline = gwt.Pipeline(stage, loss_fn=nn.functional.mse_loss, microbatches=4)
    loss = pipeline.step(inputs.to(gpu()), targets.to(gpu()))
    (wanted := nn.functional.mse_loss(whole(inputs), targets)).backward()
    assert loss.item() == pytest.approx(wanted.item(), rel=1e-5)
    close(stage.weight.grad, whole[RANK].weight.grad, 1e-4)
