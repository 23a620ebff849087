"""The backend, channels and pipelines on CUDA tensors."""

import copy

import torch
import torch.distributed as dist
from torch import nn

import gradwire.torch as gwt
from gpu_jobs import close, gpu, keep_busy, on_gpus
from shared_jobs import RANK


def late(values, dtype=torch.float32):
    """On a real GPU, a tensor whose values are not there yet."""
    ready = torch.tensor(values, dtype=dtype, device=gpu())
    keep_busy()
    return ready.clone()


@on_gpus
def test_the_backend_reduces():
    dist.all_reduce(dense := late([RANK + 1, 4]), dist.ReduceOp.AVG)
    close(dense, [1.5, 4])
    dist.all_reduce(product := late([RANK + 2], torch.int16), dist.ReduceOp.PRODUCT)
    close(product, [6])
    strided = late([[RANK, 1], [2, 3]]).t()
    dist.all_reduce(strided, async_op=True).get_future().wait()
    close(strided, [[1, 4], [2, 6]])
    dist.reduce(to_root := late([RANK + 1]), 1)
    close(to_root, [[1], [3]][RANK])
    dist.reduce_scatter(part := late([0]), [late([RANK]), late([5])])
    close(part, [[1], [10]][RANK])
    rows = torch.sparse_coo_tensor([[RANK, 2], [0, 1]], [1.0, 2.0], (3, 2)).to(gpu())
    dist.all_reduce(rows)
    close(rows.to_dense(), [[1, 0], [1, 0], [0, 4]])


@on_gpus
def test_the_backend_scales_rounds_and_coalesces():
    for factor in (RANK + 0.5, late([RANK + 0.5])):
        dist.all_reduce(scaled := late([2, 4]), dist.ReduceOp.PREMUL_SUM(factor))
        close(scaled, [4, 8])
        dist.reduce_scatter_single(
            part := late([0]), late([2, 4]), dist.ReduceOp.PREMUL_SUM(factor)
        )
        close(part, [[4], [8]][RANK])
    dist.all_reduce(counts := late([RANK + 1, -RANK - 1], torch.int64), dist.ReduceOp.AVG)
    close(counts, [1, -1])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dist.all_reduce_coalesced([twice := late([1, 1]), twice])
    close(twice, [2, 2])
    assert [each.name for each in profile.events()].count("gradwire:all_reduce") == 1
    dist.monitored_barrier()


@on_gpus
def test_the_backend_moves():
    dist.broadcast(shared := late([RANK == 1], torch.bool), 1)
    close(shared, [True])
    dist.all_gather(parts := [late([0]), late([0])], late([RANK + 7]))
    close(torch.cat(parts), [7, 8])
    dist.all_to_all_single(swapped := late([0, 0]), late([RANK, RANK + 2]))
    close(swapped, [2 * RANK, 2 * RANK + 1])
    names = [None, None]
    dist.all_gather_object(names, f"rank {RANK}")
    assert names == ["rank 0", "rank 1"]
    sending = dist.isend(late([[RANK, 5]]), 1 - RANK)
    dist.recv(arrived := late([9, 9]), 1 - RANK)
    sending.wait()
    close(arrived, [1 - RANK, 5])
    dist.isend(late([3, 4]), RANK).wait()
    dist.recv(arrived, RANK)
    close(arrived, [3, 4])


@on_gpus
def test_a_channel_keeps_each_value_in_its_place():
    channel = gwt.Channel(1 - RANK, "places")
    if RANK == 0:
        hidden = late([[1, 2], [3, 4]]).t().requires_grad_()
        rows = torch.sparse_coo_tensor([[2]], [[1.0]], (3, 1)).to(gpu())
        sent = channel.send((hidden, torch.tensor([5]), rows, "text", late([1], torch.uint8)))
        close(channel.recv_gradients(sent)[0], [[2, 6], [4, 8]])
    else:
        hidden, on_host, rows, text, last = received = channel.recv()
        assert (on_host.is_cpu, on_host.tolist(), text) == (True, [5], "text")
        close(rows.to_dense(), [[0], [0], [1]])
        close(last, [1])
        hidden.square().sum().backward()
        channel.send_gradients(received)
    channel.flush()


@on_gpus
def test_a_pipeline_with_a_tied_weight_follows_one_process():
    torch.manual_seed(3)
    whole = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    whole[1].weight = whole[0].weight
    inputs, targets = torch.randn(4, 3), torch.randn(4, 3)
    stage = copy.deepcopy(whole[RANK]).to(gpu())
    pipeline = gwt.Pipeline(
        stage, loss_fn=nn.functional.mse_loss, microbatches=2, tied={"weight": stage.weight}
    )
    optimizer = gwt.optim.SGD(pipeline.parameters(), lr=0.5, max_grad_norm=0.1)
    loss = pipeline.step(inputs.to(gpu()), targets.to(gpu()))
    optimizer.step()

    (wanted := nn.functional.mse_loss(whole(inputs), targets)).backward()
    nn.utils.clip_grad_norm_(whole.parameters(), 0.1)
    torch.optim.SGD(whole.parameters(), lr=0.5).step()
    assert abs(loss.item() - wanted.item()) < 1e-5
    close(stage.weight, whole[RANK].weight, 1e-5)
    close(stage.bias, whole[RANK].bias, 1e-5)
