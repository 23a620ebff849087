"""DDP, the optimizers and checkpoints on CUDA parameters, against torch on the CPU."""

import copy
from unittest import mock

import pytest
import torch
from torch import nn

import gradwire
import gradwire.torch as gwt
from gpu_jobs import close, gpu, keep_busy, on_gpus, on_real_gpus
from shared_jobs import RANK, RANKS, job_folder, same_on_all_ranks

WAYS = [{}, {"offload": True}, {"shard": True}, {"shard": True, "offload": True}]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.table = nn.Embedding(20, 4, sparse=True)
        self.hidden, self.output, self.unused = nn.Linear(4, 5), nn.Linear(5, 1), nn.Linear(1, 1)
        self.register_buffer("offset", torch.zeros(1))

    def forward(self, ids):
        return (self.output(self.hidden(self.table(ids)).tanh()) + self.offset).square().mean()


def batch(step, rank):
    return torch.tensor([step, 3, 3, 10 + rank, 7 * rank])


def trained_by_torch(steps):
    model = Model()
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1, initial_accumulator_value=0.1)
    for step in range(steps):
        optimizer.zero_grad()
        (sum(model(batch(step, rank)) for rank in range(RANKS)) / RANKS).backward()
        model.table.weight.grad = model.table.weight.grad.to_dense()
        nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        optimizer.step()
    return model


def on_gpu(way, model=None):
    ddp = gwt.DistributedDataParallel(
        (model or Model()).to(gpu()), device_ids=[gpu().index], bucket_cap_mb=1e-5
    )
    return ddp, adagrad(ddp, way)


def adagrad(model, way):
    options = {"initial_accumulator_value": 0.1, "max_grad_norm": 0.2, "loss_scale": "dynamic"}
    return gwt.optim.Adagrad(model.parameters(), lr=0.1, **options, **way)


def train(ddp, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        optimizer.scale(ddp(batch(step, RANK))).backward()
        keep_busy()
        optimizer.step()


def same_weights(model, reference, within=0.0):
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        close(ours, theirs, within)


@on_gpus
def test_training_follows_torch_wherever_the_state_is():
    for way in WAYS:
        model = Model()
        model.offset += RANK  # rank 0's is broadcast
        ddp, optimizer = on_gpu(way, model)
        train(ddp, optimizer, range(3))
        same_weights(ddp, trained_by_torch(3), 1e-5)
        if "shard" not in way:
            assert optimizer.state[model.output.bias]["sum"].is_cpu == ("offload" in way)


@on_gpus
def test_gradients_accumulate_and_are_averaged():
    ddp, reference = gwt.DistributedDataParallel(Model().to(gpu())), Model()
    with ddp.no_sync():
        ddp(batch(0, RANK).to(gpu())).backward()
    ddp(batch(1, RANK).to(gpu())).backward()
    (sum(reference(batch(s, r)) for s in (0, 1) for r in range(RANKS)) / RANKS).backward()
    assert ddp.module.unused.weight.grad is None
    close(ddp.module.hidden.weight.grad, reference.hidden.weight.grad, 1e-5)
    close(ddp.module.table.weight.grad.to_dense(), reference.table.weight.grad.to_dense(), 1e-5)


@on_gpus
def test_a_table_may_stay_on_the_host():
    for way in WAYS:
        model = Model().to(gpu())
        model.table.to("cpu").register_forward_hook(lambda _, ids, rows: rows.to(gpu()))
        ddp = gwt.DistributedDataParallel(model, bucket_cap_mb=1e-5)
        train(ddp, adagrad(ddp, way), range(3))
        same_weights(model.to(gpu()), trained_by_torch(3), 1e-5)


@on_gpus
def test_a_rank_that_runs_out_of_data_catches_up():
    ddp, optimizer = on_gpu({})
    with ddp.join():
        train(ddp, optimizer, range(1 + 2 * RANK))
    bias = ddp.module.hidden.bias
    for each in (bias, optimizer.state[bias]["sum"]):
        same_on_all_ranks(each.cpu())
    assert optimizer.state[bias]["step"] == 3


@on_gpus
def test_a_checkpoint_resumes_with_the_state_elsewhere():
    for saving, loading in zip(WAYS, [*WAYS[1:], WAYS[0]], strict=True):
        ddp, optimizer = on_gpu(saving)
        train(ddp, optimizer, range(2))
        gwt.save(job_folder() / "gpu", ddp, optimizer)
        resumed, its_optimizer = on_gpu(loading)
        gwt.load(job_folder() / "gpu", resumed, its_optimizer)
        train(ddp, optimizer, [2])
        train(resumed, its_optimizer, [2])
        same_weights(resumed, ddp)


@on_gpus
def test_16_bit_weights_follow_their_masters():
    for offload in (False, True):
        weights = [nn.Parameter(torch.ones(1025, dtype=torch.half, device=gpu())) for _ in "ab"]
        optimizer = gwt.optim.Adam(weights, lr=0.01, offload=offload)
        for gradient, master in ((1, 0.99), (2, 0.98035)):
            for each in weights:
                each.grad = torch.full_like(each, gradient)
            optimizer.step()
            for each in weights:
                close(each, torch.full([1025], master))
                assert (optimizer.state[each]["master"].cpu() - master).abs().max() < 1e-5


@on_gpus
def test_scaling_and_stepping_never_ask_for_the_report():
    weights = nn.Parameter(torch.ones(3, device=gpu()))
    optimizer = gwt.optim.SGD([weights], lr=1, loss_scale="dynamic")
    with mock.patch.object(gradwire.native, "gw_optimizer_report", side_effect=AssertionError):
        for factor in (float("inf"), 0.25):
            optimizer.zero_grad()
            optimizer.scale(weights.sum() * factor).backward()
            optimizer.step()
    close(weights.grad, [8192] * 3)
    close(weights, [0.75] * 3)
    assert optimizer.report.loss_scale == 32768


@on_gpus
def test_state_follows_a_model_that_moves_to_the_gpu():
    ours = nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    optimizers = gwt.optim.AdamW(ours.parameters()), torch.optim.AdamW(theirs.parameters())
    for device in ("cpu", gpu(), "cpu", gpu()):
        ours.to(device)
        for model, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            model(torch.ones(3).to(model.bias.device)).square().sum().backward()
            optimizer.step()
    same_weights(ours, theirs, 1e-6)


@on_gpus
def test_what_cannot_work_is_refused():
    with pytest.raises(gradwire.UnsupportedError, match=r'device_ids.*"weight" is on cuda'):
        gwt.DistributedDataParallel(nn.Linear(1, 1).to(gpu()), device_ids=[gpu().index + 1])
    table = nn.Parameter(torch.ones(4, 1, device=gpu()))
    optimizer = gwt.optim.SGD([table], lr=1)
    rows = torch.sparse_coo_tensor([[1]], [[1.0]], (4, 1)).to(gpu())
    rows._indices().fill_(4)
    table.grad = rows
    with pytest.raises(gradwire.ArgumentError, match="index 4"):
        optimizer.step()
        _ = optimizer.report
    close(table, torch.ones(4, 1))


@on_real_gpus
def test_a_step_returns_while_the_gpu_is_busy():
    weights = nn.Parameter(torch.ones(1 << 20, dtype=torch.bfloat16, device=gpu()))
    optimizer = gwt.optim.AdamW([weights], max_grad_norm=1, loss_scale="dynamic")
    for cycles in (0, 2_000_000_000):  # the first round loads the kernels
        torch.cuda._sleep(cycles)
        (slept := torch.cuda.Event()).record()
        optimizer.scale(weights.sum()).backward()
        optimizer.step()
    assert not slept.query()
    assert not optimizer.report.skipped


@on_real_gpus
def test_a_convolution_under_autocast_follows_torchs_ddp():
    torch.manual_seed(2)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 2, 3))
    model.to(gpu(), memory_format=torch.channels_last)
    stock = nn.parallel.DistributedDataParallel(copy.deepcopy(model), device_ids=[gpu().index])
    ours = gwt.DistributedDataParallel(model, device_ids=[gpu().index])
    for ddp, kind in ((stock, torch.optim.SGD), (ours, gwt.optim.SGD)):
        optimizer = kind(ddp.parameters(), lr=0.01, momentum=0.9)
        torch.manual_seed(RANK)
        for _ in range(4):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = ddp(torch.randn(4, 3, 9, 9)).float().square().mean()
            loss.backward()
            optimizer.step()
    same_weights(ours, stock, 1e-3)
