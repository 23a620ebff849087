"""Measures a sharded training step: sharded_step.py STACK time|memory LAYERS WIDTH STORE.

It also prints a sample of how the model's output moved, which must be the same under all stacks.
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from footprint import Footprint
from sharded_stacks import STACKS, Trainer
from torch import nn

WARM_UP, REPEATS, BATCH = 2, 12, 24
stack, measure, layers, width = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])


def make_net(count: int) -> nn.Sequential:
    torch.manual_seed(0)
    linear = [nn.Linear(width, width) for _ in range(count)]
    for layer in linear:
        nn.init.normal_(layer.weight, std=width**-0.5)
    return nn.Sequential(*linear)


def make(net: nn.Sequential) -> Trainer:
    return STACKS[stack](net, net, 0)


def timed(trainer: Trainer) -> float:
    model, step = trainer
    dist.barrier()
    start = time.perf_counter()
    step(model(batch).square().mean())
    return time.perf_counter() - start


torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{sys.argv[-1]}", rank=rank, world_size=2)
batches = torch.randn(2, BATCH, width, generator=torch.manual_seed(1))
batch = batches[rank]
if measure == "memory":  # so that the stack's code is not counted
    timed(small := make(nn.Sequential(nn.Linear(width, 2))))
footprint = Footprint()

trainer = make(make_net(layers))
with torch.no_grad():
    before = trainer[0](batches[0])
for _ in range(WARM_UP):
    timed(trainer)
with torch.no_grad():
    moved = (trainer[0](batches[0]) - before)[:, :16].flatten()
if measure == "memory":
    footprint.start()
seconds = [timed(trainer) for _ in range(4 if measure == "memory" else REPEATS)]
if rank == 0:
    print("moved:", *moved.tolist())
    print("seconds:", *seconds)
    print("peak:", footprint.peak(), flush=True)
dist.barrier()
os._exit(0)  # DeepSpeed leaves threads of Gloo's running, which abort an ordinary exit
