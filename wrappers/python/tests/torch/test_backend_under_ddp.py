"""Torch's own DistributedDataParallel on the backend "gradwire"."""

import copy
import gc
import os
import signal
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gradwire.torch as gwt
from ranks import run_script
from shared_jobs import RANK, RANKS, THREE_ON_THE_BACKEND, TWO, exactly, on_ranks


class TableAndBias(nn.Module):
    """Each row that is read gets its `upstream` as gradient; the bias gets their sum."""

    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.table = nn.Embedding(4, 1, sparse=True, dtype=dtype)
        self.bias = nn.Parameter(torch.zeros(1, dtype=dtype))

    def forward(self, rows, upstream):
        looked_up = self.table(torch.tensor(rows, dtype=torch.int64)) + self.bias
        return (looked_up[:, 0] * torch.tensor(upstream, dtype=self.bias.dtype)).sum()


def rows_of(gradient):
    gradient = gradient.coalesce()
    return dict(zip(gradient.indices()[0].tolist(), gradient.values().tolist(), strict=True))


@on_ranks(TWO)
def test_a_reduced_sparse_gradient_reaches_its_parameter():
    model = TableAndBias()
    wrapped = DistributedDataParallel(model, process_group=dist.new_group(backend="gradwire"))
    before = model.table.weight.detach().clone()
    wrapped(*[([0, 3], [2, 4]), ([3], [6])][RANK]).backward()
    assert rows_of(model.table.weight.grad) == {0: [1], 3: [5]}
    exactly(model.bias.grad, [6])
    torch.optim.SGD(model.parameters(), lr=1).step()
    exactly(model.table.weight, before - torch.tensor([[1], [0], [0], [5]]))
    model.zero_grad()
    wrapped(*[([], []), ([1], [2])][RANK]).backward()
    assert rows_of(model.table.weight.grad) == {1: [1]}


@on_ranks(TWO)
def test_a_bag_is_reduced_and_the_batch_that_it_aliases_is_left_alone():
    bag = nn.EmbeddingBag(10, 3, mode="sum", sparse=True)
    wrapped = DistributedDataParallel(bag, process_group=dist.new_group(backend="gradwire"))
    ids = torch.tensor([[1, 2, 4, 5], [4, 3, 2, 9]])
    (wrapped(ids).sum() * [1, 3][RANK]).backward()
    expected = {row: [4 if row in (2, 4) else 2] * 3 for row in (1, 2, 3, 4, 5, 9)}
    assert rows_of(bag.weight.grad) == expected
    exactly(ids, [[1, 2, 4, 5], [4, 3, 2, 9]])


@on_ranks(TWO, THREE_ON_THE_BACKEND)
def test_half_precision_neither_overflows_nor_loses_a_subnormal():
    group = dist.new_group(backend="gradwire")
    # DDP's own division comes before any backend sees the values, and turns a subnormal to zero.
    for value, hook in [(40000, None), (40000, gwt.average_hook), (2**-24, gwt.average_hook)]:
        model = TableAndBias(torch.float16)
        wrapped = DistributedDataParallel(model, process_group=group)
        if hook:
            wrapped.register_comm_hook(group, hook)
        wrapped([0], [value]).backward()
        assert rows_of(model.table.weight.grad) == {0: [value]}
        exactly(model.bias.grad, [value])


@on_ranks(THREE_ON_THE_BACKEND)
def test_training_follows_one_process():
    torch.manual_seed(RANK)
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(16, 1)).double()
    model.register_parameter("unused", nn.Parameter(torch.ones(1)))
    model.register_buffer("mark", torch.tensor([RANK]))
    model.to(memory_format=torch.channels_last)
    wrapped = DistributedDataParallel(model, bucket_cap_mb=1e-4, find_unused_parameters=True)
    alone = copy.deepcopy(model)
    exactly(model.mark, [0])
    torch.manual_seed(0)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, alone)]
    for batch in torch.randn(10, RANKS, 5, 2, 4, 4, dtype=torch.float64):
        wrapped(batch[RANK]).square().mean().backward()
        alone(batch.flatten(0, 1)).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(model.state_dict(), alone.state_dict(), rtol=1e-12, atol=1e-12)


@on_ranks(THREE_ON_THE_BACKEND)
def test_ranks_with_fewer_batches_join():
    model = nn.Linear(1, 1, bias=False)
    wrapped = DistributedDataParallel(model)
    with wrapped.join():
        for _ in range(RANK + 1):
            model.zero_grad()
            wrapped(torch.tensor([6.0])).backward()
    exactly(model.weight.grad, [[6 - 2 * RANK]])


@on_ranks(THREE_ON_THE_BACKEND)
def test_ranks_that_have_not_joined_can_average_among_themselves():
    model = nn.Linear(1, 1, bias=False)
    wrapped, gradients = DistributedDataParallel(model), []
    with wrapped.join(divide_by_initial_world_size=False):
        for _ in range(RANK + 1):
            model.zero_grad()
            loss = wrapped(torch.tensor([6.0 * RANK]))
            gc.collect()
            loss.backward()
            gradients.append(model.weight.grad.item())
    assert gradients == [6, 9, 12][: RANK + 1]
    wrapped(torch.ones(1)).backward()  # torch waits for the last count of ranks again


@on_ranks(THREE_ON_THE_BACKEND)
def test_ranks_join_while_others_leave_parameters_unused():
    model = nn.Linear(1, 1, bias=False)
    model.register_parameter("unused", nn.Parameter(torch.ones(1)))
    wrapped = DistributedDataParallel(model, find_unused_parameters=True)
    with wrapped.join():
        for _ in range(RANK + 1):
            model.zero_grad()
            wrapped(torch.tensor([6.0])).backward()
    exactly(model.weight.grad, [[6 - 2 * RANK]])
    assert model.unused.grad is None


@on_ranks(THREE_ON_THE_BACKEND)
def test_a_compiled_model_with_buffers_trains_as_on_gloo():
    # It is kept: freeing a Gloo group just after its work can deadlock with its threads.
    gloo, states = dist.new_group(backend="gloo"), []
    for group in (None, gloo):
        torch.manual_seed(RANK)
        model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)).double()
        wrapped = DistributedDataParallel(model, process_group=group)
        wrapped = wrapped if group else torch.compile(wrapped, backend="aot_eager")
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in torch.randn(3, 5, 2, dtype=torch.float64):
            optimizer.zero_grad()
            wrapped(batch).square().mean().backward()
            optimizer.step()
        states.append(model.state_dict())
    torch.testing.assert_close(*states, rtol=1e-12, atol=1e-12)


def test_a_lost_peer_raises_in_backward_and_a_group_can_be_made_twice(tmp_path):
    output = run_script(2, __file__, tmp_path, launcher="torchrun", check=False).stdout
    assert (tmp_path / "raised").exists(), output
    assert not any(crash in output for crash in ("SIGABRT", "SIGSEGV")), output


def _lose_a_peer(folder):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    dist.init_process_group("gradwire")
    dist.destroy_process_group()
    dist.init_process_group("gradwire")
    model = DistributedDataParallel(nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    dist.barrier()
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="rank 1"):
        loss.backward()
    dist.destroy_process_group()
    open(os.path.join(folder, "raised"), "w").close()


if __name__ == "__main__":
    _lose_a_peer(sys.argv[1])
