"""Times how long a save holds training up: save_stall.py WAY LAYERS WIDTH FOLDER STORE.

WAY is background, blocking or dcp, which is torch.distributed.checkpoint.async_save under FSDP2.
The weights and AdamW's state are sharded. With "many", it times a whole save of LAYERS vectors.
"""

import importlib
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard

SAVES = 4
way, folder, store = sys.argv[1], sys.argv[4], sys.argv[5]
layers, width = int(sys.argv[2]), int(sys.argv[3])
rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
is_ours, is_many = not way.endswith("dcp"), way.startswith("many")
torch.set_num_threads(1)
torch.manual_seed(0)
dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
dcp = importlib.import_module("torch.distributed.checkpoint")
gwt = importlib.import_module("gradwire.torch") if is_ours else None

net: nn.ParameterList | nn.Sequential
if is_many:
    net = nn.ParameterList(torch.randn(width) for _ in range(layers))
    model = gwt.DistributedDataParallel(net) if gwt else net
    loss = torch.stack([each.sum() for each in net]).sum()
else:
    net = nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))
    for each in () if gwt else [*net, net]:
        fully_shard(each, mesh=dist.device_mesh.init_device_mesh("cpu", (ranks,)))
    model = gwt.FullyShardedDataParallel(net) if gwt else net
    loss = model(torch.randn(2, width)).sum()
optimizer = (gwt.optim if gwt else torch.optim).AdamW(model.parameters())
torch.autograd.backward(loss)
optimizer.step()
del loss


def peak() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
seconds, before = [], peak()
for number in range(1 if is_many else SAVES):
    dist.barrier()
    start = time.perf_counter()
    if gwt:
        finish = gwt.save(folder, model, optimizer, background=way == "background").wait
    else:
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
        finish = dcp.async_save(state, checkpoint_id=f"{folder}/{number}").result
    if is_many:
        finish()
    seconds.append(time.perf_counter() - start)
    finish()
grown = peak() - before
if gwt:
    gwt.load(folder, model, optimizer)  # which verifies it
if rank == 0:
    print("seconds:", *(2 * seconds if is_many else seconds[1:]))
    print("megabytes:", grown / 1e6, grown / 1e6)
dist.destroy_process_group()
