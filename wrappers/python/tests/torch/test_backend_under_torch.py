"""FSDP2, DTensor, torch.distributed.checkpoint and pipelining on "gradwire", beside one process."""

import copy

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, parallel

from shared_jobs import RANK, RANKS, THREE_ON_THE_BACKEND, exactly, job_folder, on_ranks

on_the_backend = on_ranks(THREE_ON_THE_BACKEND)


def close(actual, expected):
    within = 1e-12 if expected.dtype == torch.float64 else 1e-6
    actual = actual.full_tensor() if isinstance(actual, DTensor) else actual
    torch.testing.assert_close(actual, expected, rtol=within, atol=within)


def two_models(dtype=torch.float64, width=7):
    model = nn.Sequential(nn.Linear(5, width), nn.Tanh(), nn.Linear(width, 2)).to(dtype)
    return model, copy.deepcopy(model)


def train_beside(model, alone, *, splits_batches=True, scale=1):
    optimizers = [torch.optim.SGD(each.parameters(), 0.1, 0.9) for each in (model, alone)]
    for batch in torch.randn(3, RANKS, 4, 5, dtype=alone[0].weight.dtype):
        model(batch[RANK] if splits_batches else batch).square().mean().backward()
        (alone(batch).square().mean() * scale).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for weights, expected in zip(model.parameters(), alone.parameters(), strict=True):
        close(weights, expected)


@on_the_backend
def test_fsdp2_sharded_or_replicated():
    names = ("replicate", "shard")
    meshes = [init_device_mesh("cpu", (RANKS,))]
    meshes += [init_device_mesh("cpu", (RANKS, 1), mesh_dim_names=names)]
    for mesh in meshes:
        model, alone = two_models()
        fully_shard(model[0], mesh=mesh)
        train_beside(fully_shard(model, mesh=mesh), alone)


@on_the_backend
def test_fsdp2_with_its_own_divide_factor_and_the_groups_allocator():
    model, alone = two_models(torch.float32)  # in which it asks for PREMUL_SUM
    fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))
    model.set_gradient_divide_factor(8.0)
    model.set_allocate_memory_from_process_group_for_comm(True)
    train_beside(model, alone, scale=RANKS / 8)


@on_the_backend
def test_dtensors_go_from_every_placement_to_every_other():
    mesh, whole = init_device_mesh("cpu", (RANKS,)), torch.arange(35.0).view(7, 5)
    placements = [Replicate(), Shard(0), Shard(1)]
    given = [distribute_tensor(whole + RANK, mesh, [each]) for each in placements]
    given += [DTensor.from_local(whole * RANK, mesh, [Partial("avg")])]
    for tensor in given:
        for placement in placements:
            mine = whole.chunk(RANKS, placement.dim)[RANK] if placement.is_shard() else whole
            close(tensor.redistribute(mesh, [placement]).to_local(), mine)


@on_the_backend
def test_tensor_parallelism():
    model, alone = two_models(width=2 * RANKS)
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, init_device_mesh("cpu", (RANKS,)), plan)
    train_beside(model, alone, splits_batches=False)


@on_the_backend
def test_a_distributed_checkpoint_loads_in_other_shards_and_in_one_process():
    mesh, whole = init_device_mesh("cpu", (RANKS,)), torch.randn(7, 5)
    for name, save in [
        ("blocking", dcp.save),
        ("async", lambda *given, **named: dcp.async_save(*given, **named).result()),
    ]:
        place = {"checkpoint_id": job_folder() / f"{name} checkpoint"}
        save({"weights": distribute_tensor(whole, mesh, [Shard(0)]), "step": 4}, **place)
        state = {"weights": distribute_tensor(whole * 0, mesh, [Shard(1)]), "step": 0}
        dcp.load(state, **place)
        exactly(state["weights"].to_local(), whole.chunk(RANKS, 1)[RANK])
        assert state["step"] == 4
        dcp.load(state := {"weights": whole * 0}, no_dist=True, **place)
        exactly(state["weights"], whole)


@on_the_backend
def test_pipelining():
    inputs, targets = torch.randn(2, 12, 4, dtype=torch.float64)
    for schedule, each in [
        (pipelining.ScheduleGPipe, 1),
        (pipelining.Schedule1F1B, 1),
        (pipelining.ScheduleInterleaved1F1B, 2),
    ]:
        count = each * RANKS
        alone = nn.Sequential(*[nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(count)])
        model, cpu = copy.deepcopy(alone.double()), torch.device("cpu")
        mine = range(RANK, count, RANKS)
        stages = [pipelining.PipelineStage(model[n], n, count, cpu) for n in mine]
        step = schedule(stages if each > 1 else stages[0], 6, loss_fn=nn.functional.mse_loss).step
        outputs = step(*[inputs] * (RANK == 0), target=targets if RANK == RANKS - 1 else None)
        nn.functional.mse_loss(expected := alone(inputs), targets).backward()
        if RANK == RANKS - 1:
            close(outputs, expected)
        for n in mine:
            close(model[n][0].weight.grad, alone[n][0].weight.grad)
            close(model[n][0].bias.grad, alone[n][0].bias.grad)
    dist.barrier()
