"""Times whole training steps of a ResNet and a transformer, beside DDP and FSDP2 with fused AdamW.

It starts a rank for each GPU. All contenders have fp32 weights and run under bf16 autocast.
"""

import copy
import functools
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from models import ResNet, Transformer
from timing import Race, is_rehearsal, run_each, show_speed
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import gradwire.torch as gwt

RATE, CLASSES_USED = 1e-4, 8
#: How far the last losses may differ, as a share of how far the peer's has fallen.
TOLERANCE = 0.1
REPLICATED, SHARDED = "replicated, against DDP", "shard=True, against FSDP2"
FULLY_SHARDED = "fully sharded, against FSDP2"
Model = ResNet | Transformer


@dataclass(frozen=True)
class Task:
    name: str
    model: Callable[[], Model]
    inputs: Callable[[], torch.Tensor]


def images(count: int, side: int) -> torch.Tensor:
    """Channels last, which the convolutions then follow. FSDP2 refuses weights laid out so."""
    return torch.randn(count, 3, side, side).contiguous(memory_format=torch.channels_last)


REAL = (
    Task("ResNet-50", ResNet, lambda: images(128, 224)),
    Task("Transformer", Transformer, lambda: torch.randint(50304, (8, 1024))),
)
REHEARSAL = (
    Task("ResNet", lambda: ResNet((2, 1), 4, 100), lambda: images(4, 16)),
    Task("Transformer", lambda: Transformer(2, 16, 2, 100, 8), lambda: torch.randint(100, (2, 8))),
)


class Trainer:
    """Trains on one batch. It never reads a loss, which would wait for the GPU."""

    def __init__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, batch: list[torch.Tensor]
    ) -> None:
        self.model, self.optimizer, self.batch = model, optimizer, batch
        self.losses: list[torch.Tensor] = []

    def step(self) -> None:
        self.optimizer.zero_grad()
        with torch.autocast(self.batch[0].device.type, torch.bfloat16):
            loss = self.model(*self.batch)
        loss.backward()
        self.optimizer.step()
        self.losses.append(loss.detach())

    def mean_losses(self) -> list[float]:
        losses = torch.stack(self.losses).float() / dist.get_world_size()
        dist.all_reduce(losses)
        return losses.tolist()


def with_gradwire(model: Model, batch: list[torch.Tensor], way: str) -> Trainer:
    wrapped: nn.Module
    if way == FULLY_SHARDED:
        wrapped = gwt.FullyShardedDataParallel(model, units=list(model.blocks))
    else:  # FSDP2 leaves buffers alone, so no contender broadcasts them
        wrapped = gwt.DistributedDataParallel(model, broadcast_buffers=False)
    shard = way != REPLICATED
    return Trainer(wrapped, gwt.optim.AdamW(wrapped.parameters(), RATE, shard=shard), batch)


def with_torch(model: Model, batch: list[torch.Tensor], way: str) -> Trainer:
    wrapped: nn.Module = model
    if way != REPLICATED:
        mesh = init_device_mesh(batch[0].device.type, (dist.get_world_size(),))
        for unit in (*model.blocks, model):
            # Without resharding it gathers the weights once a step, as shard=True does.
            reshards = way == FULLY_SHARDED and unit is not model
            fully_shard(unit, mesh=mesh, reshard_after_forward=reshards)
    else:
        wrapped = nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    return Trainer(wrapped, torch.optim.AdamW(wrapped.parameters(), RATE, fused=True), batch)


def compare(race: Race, task: Task, way: str) -> None:
    torch.manual_seed(0)
    with torch.device(race.device):
        model = task.model()
        torch.manual_seed(1 + dist.get_rank())
        inputs = task.inputs()
        shape = inputs.shape[:1] if isinstance(model, ResNet) else inputs.shape
        batch = [inputs, torch.randint(CLASSES_USED, shape)]
    ours = with_gradwire(copy.deepcopy(model), batch, way)
    theirs = with_torch(model, batch, way)
    timings = race(ours.step, theirs.step)

    name = f"{task.name} step on {dist.get_world_size()} rank(s), {way}"
    if dist.get_rank() == 0:
        show_speed(name, timings[0], timings[1], 1.0)
    last, wanted = ours.mean_losses()[-1], theirs.mean_losses()
    if not abs(last - wanted[-1]) < TOLERANCE * (wanted[0] - wanted[-1]):
        raise AssertionError(f"{name}: the loss went from {wanted[0]} to {last}, not {wanted[-1]}")


def main() -> None:
    rehearse = is_rehearsal(__doc__)
    if "GRADWIRE_JOB" not in os.environ:
        ranks = 2 if rehearse else torch.cuda.device_count()
        os.execvp("gradwire", ["gradwire", "run", "-n", str(ranks), sys.executable, *sys.argv])
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if not rehearse:
        torch.cuda.set_device(rank)
    # A TCP store looks names up, which is slow on a machine without a network.
    store = f"file://{tempfile.gettempdir()}/gradwire-store-{os.environ['GRADWIRE_JOB']}"
    dist.init_process_group("gloo" if rehearse else "nccl", store, rank=rank, world_size=ranks)
    race, tasks = (Race("cpu", 2, 2), REHEARSAL) if rehearse else (Race("cuda"), REAL)
    try:
        run_each(
            functools.partial(compare, race, task, way)
            for way in (REPLICATED, FULLY_SHARDED, SHARDED)
            for task in tasks
        )
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
