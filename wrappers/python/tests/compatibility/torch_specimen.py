"""The same for gwt.save: gradwire run -n 2 python torch_specimen.py checkpoints/VERSION"""

import sys
from pathlib import Path

import torch
from torch import nn

import gradwire
import gradwire.torch as gwt

VALUES = {"epoch": 3, "order": [1.5, "é"], "generator": torch.arange(3, dtype=torch.uint8)}


def as_stages(net):
    stages, grid = [net[0], net[1:]], gwt.Grid(1)
    return gwt.Pipeline(stages, loss_fn=loss_of, schedule="interleaved", grid=grid)


#: By the name of its folder, each way to wrap the model. Format 1 gave each other keys.
WRAPPINGS = {
    "saved_by_torch": gwt.DistributedDataParallel,
    "saved_when_compiled": lambda net: torch.compile(
        gwt.DistributedDataParallel(net), backend="eager"
    ),
    "saved_as_stages": as_stages,
}


def loss_of(output):
    return output.square().sum()


def make(wrap=gwt.DistributedDataParallel, shard=False):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Embedding(5, 4, sparse=True), nn.BatchNorm1d(4), nn.Linear(4, 2))
    model = wrap(net)
    groups = [{"params": net[0].parameters(), "rule": "Adagrad"}, {"params": net[1:].parameters()}]
    return model, gwt.optim.AdamW(groups, loss_scale="dynamic", shard=shard)


def trained(wrap, shard):
    model, optimizer = make(wrap, shard)
    for step in range(2):
        rows = torch.tensor([step, 3, 4])
        if wrap is as_stages:
            model.step(rows, scale=optimizer.scale)
        else:
            optimizer.scale(loss_of(model(rows))).backward()
        optimizer.step()
        optimizer.zero_grad()
    optimizer.param_groups[1].update(lr=0.25, label="kept")
    return model, optimizer


def write(folder):
    for name, wrap in WRAPPINGS.items():
        gwt.save(folder / name, *trained(wrap, shard=True), values=VALUES)
    model, optimizer = trained(gwt.DistributedDataParallel, shard=False)
    if gradwire.default_context().rank == 0:
        torch.save([model.state_dict(), optimizer.state_dict()], folder / "state_dicts.pt")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
