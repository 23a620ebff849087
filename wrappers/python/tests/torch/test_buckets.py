"""How dense gradients get into their buckets."""

import weakref

import pytest
import torch
from torch import nn

import gradwire.torch as gwt
from ranks import run_ranks
from shared_jobs import RANK, TWO, exactly, on_ranks


def gradients_alive_after_each_step(shard):
    net = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(6)))
    model = gwt.DistributedDataParallel(net)
    optimizer = gwt.optim.SGD(net.parameters(), shard=shard)
    storages, found = [], []
    for weights in net.parameters():
        weights.register_hook(lambda each: storages.append(weakref.ref(each.untyped_storage())))
    for _ in range(3):
        model(torch.ones(2, 256)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        found.append(sum(storage() is not None for storage in storages))
    return found


@pytest.mark.parametrize("shard", [False, True])
def test_none_of_torchs_gradients_outlives_its_step(shard):
    assert run_ranks(1, gradients_alive_after_each_step, shard)[0] == [0, 0, 0]


class Products(nn.Module):
    """Each weight's gradient is the factor that it is given."""

    def __init__(self):
        super().__init__()
        shapes = (1 << 22) + 3, (), 0, 5, (2, 3, 4, 5)
        self.weights = nn.ParameterList(torch.zeros(shape) for shape in shapes)
        self.weights.append(torch.zeros(33, 7, dtype=torch.float64).T)

    def forward(self, factors):
        return sum((w * each).sum() for w, each in zip(self.weights, factors, strict=True))


@on_ranks(TWO)
def test_a_large_models_gradients_arrive_whole_in_every_step():
    for shard in (False, True):
        net = Products()
        model = gwt.DistributedDataParallel(net)
        optimizer = gwt.optim.SGD(net.parameters(), lr=1, shard=shard)
        expected = [torch.zeros_like(weights) for weights in net.weights]
        for _ in range(3):
            factors = [torch.randint_like(each, 1000) for each in expected]
            model([each * (1 + 2 * RANK) for each in factors]).backward()
            optimizer.step()
            optimizer.zero_grad()
            for weights, total, each in zip(net.weights, expected, factors, strict=True):
                exactly(weights, total.sub_(2 * each))


def test_only_what_is_alike_and_apart_is_copied_past_the_cache():
    copy, target = gwt._extension.loaded.copy_past_cache, torch.zeros(2, 2)
    ones, row = torch.ones(2, 2), torch.arange(5.0)
    for source in (ones.T, ones.double(), ones[0], ones._neg_view(), ones[:1].expand(2, 2)):
        assert not copy(target, source)
    assert not copy(row[1:], row[:-1]) and not copy(row[:-1], row[1:])
    exactly(target, [[0, 0], [0, 0]])
    assert copy(target, row[1:].view(2, 2))
    exactly(target, [[1, 2], [3, 4]])
