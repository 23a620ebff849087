"""Times Muon on square matrices: muon_step.py gradwire|torch|products MATRICES SIDE STORE.

Gradwire's is fully sharded over two ranks, which also share the bare fp32 products. Torch's runs
on one rank with two threads. It is so slow that it takes one matrix, and its time is multiplied.
"""

import importlib
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

WARM_UP, REPEATS, ROUNDS = 1, 3, 5
stack, count, side = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rank, ranks = int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
torch.set_num_threads(2 // ranks)
torch.manual_seed(0)
dist.init_process_group("gloo", init_method=f"file://{sys.argv[4]}", rank=rank, world_size=ranks)
taken = 1 if stack == "torch" else count
net: nn.Module = nn.ModuleList(nn.Linear(side, side, bias=False) for _ in range(taken))
gradient, result = torch.randn(side, side), torch.empty(side, side)
first = next(net.parameters()).detach().clone()
if stack == "gradwire":
    gwt = importlib.import_module("gradwire.torch")
    net = gwt.FullyShardedDataParallel(net)
    optimizer = gwt.optim.Muon(net.parameters(), weight_decay=0)
else:
    optimizer = torch.optim.Muon(net.parameters(), weight_decay=0)


def products() -> None:
    for _ in range(count // ranks * ROUNDS * 3):
        torch.mm(gradient, first, out=result)


seconds = []
for _ in range(1 if stack == "torch" else WARM_UP + REPEATS):
    optimizer.zero_grad()
    torch.stack([(each * gradient).sum() for each in net.parameters()]).sum().backward()
    dist.barrier()
    start = time.perf_counter()
    (products if stack == "products" else optimizer.step)()
    dist.barrier()
    seconds.append((time.perf_counter() - start) * count / taken)
if stack != "products":
    # The singular values of a direction are near 1.
    moved = torch.linalg.svdvals(first - next(net.parameters()).detach()) / (1e-3 * len(seconds))
    if not 0.6 < moved.median() < 1.2 or moved[0] > 1.3:
        sys.exit("the weights are wrong")
if rank == 0:
    print("seconds:", *(2 * seconds if stack == "torch" else seconds[WARM_UP:]))
dist.destroy_process_group()
