"""The stacks that train a model on two ranks. Each takes it, its blocks, and a norm or 0."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

Step = Callable[[torch.Tensor], object]
Trainer = tuple[nn.Module, Step]
Blocks = Iterable[nn.Module]


def plain_loop(model: nn.Module, optimizer: torch.optim.Optimizer, max_norm: float = 0) -> Trainer:
    def step(loss: torch.Tensor) -> None:
        torch.autograd.backward(loss)
        if max_norm:
            nn.utils.clip_grad_norm_(model.parameters(), max_norm)
        optimizer.step()
        optimizer.zero_grad()

    return model, step


def fully_sharded(net: nn.Module, _: Blocks, max_norm: float) -> Trainer:
    gwt = importlib.import_module("gradwire.torch")
    model = gwt.FullyShardedDataParallel(net)
    return plain_loop(model, gwt.optim.AdamW(net.parameters(), max_grad_norm=max_norm or None))


def sharded_state(net: nn.Module, _: Blocks, max_norm: float) -> Trainer:
    gwt = importlib.import_module("gradwire.torch")
    model = gwt.DistributedDataParallel(net)
    optimizer = gwt.optim.AdamW(net.parameters(), max_grad_norm=max_norm or None, shard=True)
    return plain_loop(model, optimizer)


def replicated(net: nn.Module, _: Blocks, max_norm: float) -> Trainer:
    model = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    return plain_loop(model, torch.optim.AdamW(net.parameters(), fused=True), max_norm)


def fsdp2(net: nn.Module, blocks: Blocks, max_norm: float) -> Trainer:
    fully_shard = importlib.import_module("torch.distributed.fsdp").fully_shard
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    for each in (*blocks, net):
        fully_shard(each, mesh=mesh)
    return plain_loop(net, torch.optim.AdamW(net.parameters(), fused=True), max_norm)


def zero3(net: nn.Module, _: Blocks, max_norm: float) -> Trainer:
    rank = str(dist.get_rank())
    os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    os.environ.update(DS_ACCELERATOR="cpu", RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2")
    config: dict[str, Any] = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": max_norm}
    config["zero_optimization"] = {"stage": 3}
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    initialize = importlib.import_module("deepspeed").initialize
    engine: Any = initialize(model=net, optimizer=optimizer, config=config)[0]
    return engine, lambda loss: (engine.backward(loss), engine.step())


STACKS = {each.__name__: each for each in (fully_sharded, sharded_state, replicated, fsdp2, zero3)}
