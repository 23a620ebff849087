"""The smallest model that can drift: weights from 0, and SGD with a rate of 1."""

import torch
from torch import nn

import gradwire.torch as gwt
from shared_jobs import RANK

#: Torch's optimizer, and ours unsharded and sharded.
KINDS = ("torch", "whole", "sharded")
OURS = KINDS[1:]


class Weights(nn.Module):
    """The gradient of each is the input."""

    def __init__(self, *names, dtype=torch.float32):
        super().__init__()
        for name in names or ("w",):
            setattr(self, name, nn.Parameter(torch.zeros(1, dtype=dtype)))

    def forward(self, x):
        return sum((weights * x).sum() for weights in self.parameters())


def sgd(kind, parameters, lr=1, **options):
    if kind == "torch":
        return torch.optim.SGD(parameters, lr, **options)
    return gwt.optim.SGD(parameters, lr, shard=kind == "sharded", **options)


def wrapped(kind, net=None, **options):
    net = Weights() if net is None else net
    model = gwt.DistributedDataParallel(net)
    return net, model, sgd(kind, model.parameters(), **options)


def step(model, optimizer, gradients=(1, 3)):
    optimizer.zero_grad()
    model(gradients[RANK]).backward()
    optimizer.step()
