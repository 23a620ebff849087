"""The same for gwt.save: gradwire run -n 2 python torch_specimen.py checkpoints/VERSION"""

import sys
from pathlib import Path

import torch
from torch import nn

import gradwire
import gradwire.torch as gwt

VALUES = {"epoch": 3, "order": [1.5, "é"], "generator": torch.arange(3, dtype=torch.uint8)}


def make(shard=False):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Embedding(5, 4, sparse=True), nn.BatchNorm1d(4), nn.Linear(4, 2))
    model = gwt.DistributedDataParallel(net)
    groups = [{"params": net[0].parameters(), "rule": "Adagrad"}, {"params": net[1:].parameters()}]
    return model, gwt.optim.AdamW(groups, loss_scale="dynamic", shard=shard)


def trained(shard):
    model, optimizer = make(shard)
    for step in range(2):
        optimizer.scale(model(torch.tensor([step, 3, 4])).square().sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
    optimizer.param_groups[1].update(lr=0.25, label="kept")
    return model, optimizer


def write(folder):
    gwt.save(folder / "saved_by_torch", *trained(shard=True), values=VALUES)
    model, optimizer = trained(shard=False)
    if gradwire.default_context().rank == 0:
        torch.save([model.state_dict(), optimizer.state_dict()], folder / "state_dicts.pt")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
