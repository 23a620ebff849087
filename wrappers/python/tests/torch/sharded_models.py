"""A small model, fully sharded and beside one process of stock PyTorch."""

import contextlib
import json

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradwire.torch as gwt
from shared_jobs import RANK, RANKS, prepare_job

FSDP = gwt.FullyShardedDataParallel
TWO_OVER_UCX = (2, "gradwire", "gloo", "ucx")
THREE_OVER_UCX = (3, "gradwire", "gloo", "ucx")
FOUR_OVER_UCX = (4, "gradwire", "none", "ucx")
for job in (TWO_OVER_UCX, THREE_OVER_UCX, FOUR_OVER_UCX):
    prepare_job(job, lambda: {"GRADWIRE_TRANSPORT": "ucx"})


class Net(nn.Module):
    """`path` names the layers that a batch goes through, so ranks can differ in them."""

    def __init__(self, width=40):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(4))
        self.attention = nn.MultiheadAttention(width, 2)  # reads out_proj's weights itself
        self.twin = nn.Linear(width, width, bias=False)
        self.twin.weight = self.layers[0].weight
        self.scale = nn.Parameter(torch.tensor(0.5))

    def forward(self, x, path=(0, 1, 2, 3, 4, 5), reentrant=None):
        steps = [*self.layers, lambda x: self.attention(x, x, x)[0], self.twin]
        for at in path:
            if reentrant is None:
                x = steps[at](x).tanh()
            else:
                x = checkpoint(steps[at], x.requires_grad_(), use_reentrant=reentrant).tanh()
        return (x * self.scale).float().square().mean()


def pair(make=Net, **options):
    torch.manual_seed(0)
    reference = make()
    torch.manual_seed(RANK)  # rank 0's weights must win
    net = make()
    if isinstance(net, Net) and options.get("shard_weights", True):
        options.setdefault("units", list(net.layers))
    return FSDP(net, **options), reference


def batch(seed, rank=RANK, width=40):
    return torch.randn(3, width, generator=torch.Generator().manual_seed(100 * seed + rank))


def same_weights(model, reference):
    with getattr(model, "gathered_weights", contextlib.nullcontext)():
        weights = {key: each.cpu() for key, each in model.module.state_dict().items()}
    torch.testing.assert_close(weights, reference.state_dict())


def reference_pass(reference, seed, *arguments):
    """One process's, over the batches of all ranks."""
    (sum(reference(batch(seed, rank), *arguments) for rank in range(RANKS)) / RANKS).backward()


def train(model, optimizer, reference, its_optimizer, steps, **options):
    for seed in steps:
        optimizer.zero_grad()
        model(batch(seed), **options).backward()
        optimizer.step()
        its_optimizer.zero_grad()
        reference_pass(reference, seed)
        its_optimizer.step()
    same_weights(model, reference)


def step_on_tokens(model, optimizer, reference, its_optimizer, ids):
    """For language models. `ids` has a batch for each rank."""
    for each in (optimizer, its_optimizer):
        each.zero_grad()
    model(ids[RANK], labels=ids[RANK]).loss.backward()
    (sum(reference(each, labels=each).loss for each in ids) / RANKS).backward()
    optimizer.step()
    its_optimizer.step()


def net_with_buffers(device="meta"):
    with torch.device(device):
        net = Net()
        net.norm = nn.BatchNorm1d(3)
    return net


def optimizers(model, reference, **options):
    settings = {"lr": 0.5, "momentum": 0.9, "weight_decay": 0.01}
    ours = gwt.optim.SGD(model.parameters(), **settings, **options)
    return ours, torch.optim.SGD(reference.parameters(), **settings)


def private_megabytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if "RssAnon" in line) / 1024


def saved_in_parts(state, folder):
    from safetensors.torch import save_file  # here, so that only its users need it

    if RANK == 0:
        folder.mkdir()
        files = {key: f"part {at % 2}.safetensors" for at, key in enumerate(state)}
        for file in set(files.values()):
            part = {key: state[key] for key in files if files[key] == file}
            save_file(part, folder / file)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    dist.barrier()
    return folder
