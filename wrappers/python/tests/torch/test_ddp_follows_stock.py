"""Whole models follow torch's own DDP, element by element, with a DataLoader that forks."""

import copy

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gradwire.torch as gwt
from shared_jobs import (
    RANK,
    THREE,
    THREE_BY_GRADWIRE,
    TWO,
    TWO_BY_TORCHRUN,
    on_ranks,
    same_on_all_ranks,
)

STEPS, BATCH, CLASSES = 50, 4, 5
everywhere = on_ranks(TWO, THREE, TWO_BY_TORCHRUN, THREE_BY_GRADWIRE)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(CLASSES, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.head = nn.Linear(8, CLASSES)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.layer(self.embedding(tokens)).mean(1))


def close(actual, expected):
    torch.testing.assert_close(actual.to_dense(), expected.to_dense(), rtol=1e-4, atol=1e-5)


def follow(net, inputs, rule, momentum=0.9):
    """Under SGD weights must match. Adam magnifies rounding noise, such as the gradient of a bias
    before batch norm, so there each step starts from the same weights and gradients must match."""
    stock = nn.parallel.DistributedDataParallel(copy.deepcopy(net))
    ours = gwt.DistributedDataParallel(copy.deepcopy(net), bucket_cap_mb=0.001)
    assert list(ours.state_dict()) == list(stock.state_dict())
    if rule == "SGD":
        optimizers = [
            optim.SGD(model.parameters(), lr=0.02, momentum=momentum)
            for optim, model in ((torch.optim, stock), (gwt.optim, ours))
        ]
    else:
        optimizers = [gwt.optim.Adam(ours.parameters(), lr=0.01)]
    data = TensorDataset(inputs, torch.randint(CLASSES, (len(inputs),)))
    for x, y in DataLoader(data, BATCH, num_workers=1, multiprocessing_context="fork"):
        if rule == "Adam":
            stock.load_state_dict(ours.state_dict())
        for model in (stock, ours):
            model.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
        for optimizer in optimizers:
            optimizer.step()
        for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
            assert mine.grad.layout == theirs.grad.layout
            close(mine.grad, theirs.grad)
            if rule == "SGD":
                close(mine, theirs)
    for mine, theirs in zip(ours.buffers(), stock.buffers(), strict=True):
        close(mine, theirs)
    for weights, first in zip(ours.parameters(), net.parameters(), strict=True):
        same_on_all_ranks(weights)
        assert weights.dim() == 1 or not torch.equal(weights, first)


@everywhere
def test_a_cnn_with_batch_norm():
    torch.manual_seed(RANK)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()]
    net = nn.Sequential(*layers, nn.Linear(64, CLASSES))
    images = torch.randn(STEPS * BATCH, 3, 6, 6)
    follow(net, images, "SGD")
    follow(net.to(memory_format=torch.channels_last), images, "Adam")


@everywhere
def test_a_transformer_with_tied_weights():
    torch.manual_seed(RANK)
    for rule in ("SGD", "Adam"):
        follow(Transformer(), torch.randint(CLASSES, (STEPS * BATCH, 6)), rule)


@everywhere
def test_the_sparse_classifier():
    torch.manual_seed(RANK)
    net = nn.Sequential(nn.EmbeddingBag(200, 8, sparse=True), nn.Linear(8, CLASSES))
    for rule in ("SGD", "Adam"):
        follow(net, torch.randint(200, (STEPS * BATCH, 7)), rule, momentum=0)
