"""Optimizers with shard=True."""

import copy
import io
import os

import pytest
import torch
from torch import nn

import gradwire
import gradwire.torch as gwt
from shared_jobs import RANK, TWO, exactly, on_ranks, same_on_all_ranks


def mixed_model(dtype=torch.float32):
    torch.manual_seed(0)
    layers = [nn.EmbeddingBag(50, 12, sparse=True), nn.Unflatten(1, (3, 2, 2)), nn.Conv2d(3, 70, 2)]
    net = nn.Sequential(*layers, nn.Flatten(), nn.Tanh(), nn.Linear(70, 3))
    net.unused = nn.Parameter(torch.ones(3))
    return gwt.DistributedDataParallel(net.to(dtype, memory_format=torch.channels_last))


def loss_of(model, seed):
    random = torch.Generator().manual_seed(10 * seed + RANK)
    return model(torch.randint(50, (4, 3), generator=random)).float().square().mean()


def train(model, optimizers, steps):
    for seed in steps:
        model.zero_grad(set_to_none=seed % 2 == 0)
        with model.no_sync():
            optimizers[0].scale(loss_of(model, seed)).backward()
        optimizers[0].scale(loss_of(model, -seed)).backward()
        for optimizer in optimizers:
            optimizer.step()


def line(**options):
    model = gwt.DistributedDataParallel(nn.Linear(1, 1, bias=False))
    nn.init.zeros_(model.module.weight)
    return model, model.module.weight, gwt.optim.SGD(model.parameters(), 1, shard=True, **options)


@on_ranks()
def test_sharding_does_not_change_the_result():
    for dtype in (torch.float32, torch.bfloat16):
        models, norms = [mixed_model(dtype), mixed_model(dtype)], []
        for shard, model in enumerate(models):
            options = {"max_grad_norm": 0.1, "loss_scale": 8, "shard": bool(shard)}
            optimizer = gwt.optim.AdamW(model.parameters(), lr=0.01, **options)
            train(model, [optimizer], range(5))
            norms.append(optimizer.report.grad_norm)
        torch.testing.assert_close(*(model.state_dict() for model in models))
        assert norms[0] == pytest.approx(norms[1], rel=1e-2 if dtype.itemsize == 2 else 1e-5)
        exactly(model.module.unused, [1, 1, 1])
        for weights in model.parameters():
            same_on_all_ranks(weights)


@on_ranks()
def test_a_sharded_optimizer_shares_a_model_and_takes_groups_later():
    models = [mixed_model(), mixed_model()]
    for shard, model in enumerate(models):
        net = model.module
        ours = gwt.optim.Adam(net[2].parameters(), lr=0.01, shard=bool(shard))
        optimizers = [ours, torch.optim.SGD(net[5].parameters(), lr=0.1)]
        train(model, optimizers, range(2))
        with pytest.raises(gradwire.ArgumentError, match="learning_rate"):
            ours.add_param_group({"params": net[0].parameters(), "lr": -1})
        ours.add_param_group({"params": net[0].parameters(), "rule": "RowwiseAdagrad"})
        train(model, optimizers, range(2, 4))
    torch.testing.assert_close(*(model.state_dict() for model in models))


@on_ranks(TWO)
def test_the_placeholder_refuses_use_and_names_the_option():
    model, weight, optimizer = line()
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(model(torch.ones(1))).backward()
    with pytest.raises(gradwire.StateError, match=r'"weight".*max_grad_norm'):
        nn.utils.clip_grad_norm_(model.parameters(), 1)
    with pytest.raises(gradwire.StateError, match="loss_scale"):
        scaler.step(optimizer)
    for use in (torch.Tensor.norm, lambda g: g.add_(weight.data), lambda g: g.numpy()):
        with pytest.raises(gradwire.StateError, match="shard=True"):
            use(weight.grad)
    with pytest.raises(gradwire.StateError, match="shard=True"):
        gwt.optim.SGD([weight]).step()
    with pytest.raises(gradwire.UnsupportedError, match=r"gwt\.save"):
        optimizer.state_dict()
    assert "shard=True" in repr(weight.grad)


@on_ranks(TWO)
def test_zero_grad_clears_the_window():
    model, weight, optimizer = line()
    for steps, (owner, set_to_none) in enumerate([(model, True), (optimizer, False)] * 2, 1):
        owner.zero_grad(set_to_none)
        model(torch.tensor([100.0])).backward()
        owner.zero_grad(set_to_none)
        for _ in range(2):
            model(torch.tensor([1.0 + RANK])).backward()
        optimizer.step()
        exactly(weight, [[-3 * steps]])
    model(torch.ones(1)).backward()
    with pytest.raises(gradwire.StateError, match="zero_grad"):
        optimizer.step()
    exactly(weight, [[-12]])


@on_ranks(TWO)
def test_all_ranks_skip_when_one_overflows():
    model, weight, optimizer = line(loss_scale="dynamic")
    optimizer.scale(model(torch.tensor([(float("inf"), 1.0)[RANK]]))).backward()
    optimizer.step()
    report = optimizer.report
    assert (report.skipped, report.non_finite, report.loss_scale) == (True, "weight", 32768)
    exactly(weight, [[0]])


@on_ranks(TWO)
def test_shared_weights_survive_saving_moving_and_forking():
    model, weight, optimizer = line()

    def step():
        optimizer.zero_grad()
        model(torch.ones(1)).backward()
        model.to("cpu")
        optimizer.step()

    step()
    file, twin = io.BytesIO(), copy.deepcopy(model.module)
    torch.save(model.state_dict(), file)
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.read(reader, 1)
        seen = weight.item()
        weight.data.fill_(99)
        os._exit(0 if seen == -1 else 1)
    step()
    os.write(writer, b".")
    assert os.waitpid(child, 0)[1] == 0
    exactly(weight, [[-2]])
    exactly(twin.weight, [[-1]])
    exactly(torch.load(io.BytesIO(file.getvalue()))["module.weight"], [[-1]])

    optimizer.zero_grad()
    model.double().float()
    weight.data.add_(10)
    step()
    exactly(weight, [[7]])
    optimizer.zero_grad()
    model.double()
    with pytest.raises(gradwire.Error, match=r'"weight".*float64'):
        optimizer.step()


@on_ranks(TWO)
def test_a_rank_that_has_run_out_takes_the_others_steps():
    model, weight, optimizer = line()
    with model.join():
        for rate in range(1, 3 + RANK):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            model(torch.tensor([4.0])).backward()
            optimizer.step()
    exactly(weight, [[-4 - 8 - 6]])
