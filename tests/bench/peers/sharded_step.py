"""Measures a sharded training step: sharded_step.py STACK time|memory LAYERS WIDTH STORE.

It also prints a sample of how the model's output moved, which must be the same under all stacks.
"""

import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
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


def mebibytes(processes: list[Any]) -> float:
    """Their proportional set sizes, in which a page that they share counts once."""
    rollups = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in processes)
    return sum(int(each.partition("\nPss:")[2].split()[0]) for each in rollups) / 1024


def timed(trainer: Trainer) -> float:
    model, step = trainer
    dist.barrier()
    start = time.perf_counter()
    step(model(batch).square().mean())
    return time.perf_counter() - start


def watch(processes: list[Any], seen: list[float], done: threading.Event) -> None:
    while not done.wait(0.002):
        seen.append(mebibytes(processes))


torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{sys.argv[-1]}", rank=rank, world_size=2)
batches = torch.randn(2, BATCH, width, generator=torch.manual_seed(1))
batch, processes = batches[rank], [0, 0]
dist.all_gather_object(processes, os.getpid())
if measure == "memory":  # so that the stack's code is not counted
    timed(small := make(nn.Sequential(nn.Linear(width, 2))))
dist.barrier()
idle = mebibytes(processes)
dist.barrier()

trainer = make(make_net(layers))
with torch.no_grad():
    before = trainer[0](batches[0])
for _ in range(WARM_UP):
    timed(trainer)
with torch.no_grad():
    moved = (trainer[0](batches[0]) - before)[:, :16].flatten()
sizes: list[float] = []
watcher = threading.Thread(target=watch, args=(processes, sizes, done := threading.Event()))
if measure == "memory" and rank == 0:
    watcher.start()
seconds = [timed(trainer) for _ in range(4 if measure == "memory" else REPEATS)]
done.set()
if watcher.is_alive():
    watcher.join()
if rank == 0:
    print("moved:", *moved.tolist())
    print("seconds:", *seconds)
    print("peak:", max(sizes, default=idle) - idle, flush=True)
dist.barrier()
os._exit(0)  # DeepSpeed leaves threads of Gloo's running, which abort an ordinary exit
