"""Errors name the call that the user made, on the rank that made it and on the others."""

import re
import signal

import pytest
import torch
import torch.distributed as dist
from torch import nn

import gradwire
import gradwire.torch as gwt
from gradwire.torch.backend._world import context_of
from shared_jobs import RANK, THREE_ON_THE_BACKEND, TWO, job_folder, on_ranks


def expect_name(name, call, group):
    """Rank 0 makes the call, and the others a barrier."""
    with pytest.raises(gradwire.MismatchError, match=f"rank 0 calls {re.escape(name)}(,|$| \\()"):
        call() if RANK == 0 else group.barrier()


def net():
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))


def trained(wrapper):
    process_group = dist.new_group()
    model = wrapper(net(), process_group=process_group)
    optimizer = gwt.optim.AdamW(model.parameters())
    model(torch.ones(2, 2)).sum().backward()
    optimizer.step()
    return model, optimizer, model(torch.ones(2, 2)).sum()


@on_ranks(TWO)
def test_a_models_calls_are_named():
    ddp, fsdp, folder = gwt.DistributedDataParallel, gwt.FullyShardedDataParallel, job_folder()
    for wrapper, name, call in [
        (ddp, "forward()", lambda model, *_: model(torch.ones(2, 2))),
        (ddp, "backward()", lambda _, __, loss: loss.backward()),
        (ddp, "optimizer.step()", lambda _, optimizer, __: optimizer.step()),
        (ddp, "gwt.save()", lambda model, *_: gwt.save(folder / "unsaved", model)),
        (ddp, "gwt.load()", lambda model, *_: gwt.load(folder / "unsaved", model)),
        (fsdp, "optimizer.step()", lambda _, optimizer, __: optimizer.step()),
        (fsdp, "clip_grad_norm_()", lambda model, *_: model.clip_grad_norm_(1.0)),
        (fsdp, "gwt.full_state_dict()", lambda model, *_: gwt.full_state_dict(model)),
    ]:
        made = trained(wrapper)
        expect_name(name, lambda call=call, made=made: call(*made), made[0]._replica.group)


@on_ranks(TWO)
def test_constructors_are_named_also_with_a_signal_handler():
    for wrapper, handler in [
        (gwt.DistributedDataParallel, signal.SIG_DFL),
        (gwt.FullyShardedDataParallel, lambda *_: None),  # which moves calls to another thread
    ]:
        group = dist.new_group()
        before = signal.signal(signal.SIGUSR1, handler)
        expect_name(
            f"{wrapper.__name__}()",
            lambda wrapper=wrapper, group=group: wrapper(net(), process_group=group),
            context_of(group).world,
        )
        signal.signal(signal.SIGUSR1, before)


@on_ranks(TWO)
def test_a_pipelines_step_is_named():
    grid = gwt.Grid(process_group=dist.new_group())
    pipe = gwt.Pipeline(nn.Linear(2, 2), loss_fn=nn.functional.mse_loss, grid=grid)
    batch = torch.ones(2, 2)
    expect_name("Pipeline.step()", lambda: pipe.step(batch, batch), pipe._ranks.everyone)


@on_ranks(THREE_ON_THE_BACKEND)
def test_the_backends_calls_are_named():
    one, each = torch.ones(2), [torch.ones(2) for _ in range(3)]
    for name, call in {
        "reduce": lambda group: dist.reduce(one, 0, group=group),
        "gather": lambda group: dist.gather(one, each, 0, group=group),
        "scatter": lambda group: dist.scatter(one, each, 0, group=group),
        "all_reduce": lambda group: dist.all_reduce(one, dist.ReduceOp.PRODUCT, group=group),
    }.items():
        group = dist.new_group()
        with pytest.raises(gradwire.MismatchError) as caught:
            call(group) if RANK == 0 else dist.barrier(group)
        assert re.search(f"rank 0 calls {name}(,|$)", str(caught.value))
