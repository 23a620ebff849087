"""Times a PyTorch training step: training_step.py WORK STACK REPEATS [MORE...].

The stack is stock, gradwire or fully_sharded.
It also prints a sample of how the weights moved, which must be the same under all.
"""

import importlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

WARM_UP = 2
work, stock, repeats = sys.argv[1], sys.argv[2] == "stock", int(sys.argv[3])
gwt: Any = None if stock else importlib.import_module("gradwire.torch")
rank = int(os.environ.get("OMPI_COMM_WORLD_RANK", "0"))
Step = Callable[[], float]
"""Takes one step and returns the seconds of it that count."""


def distribute(net: nn.Module) -> nn.Module:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{sys.argv[-1]}", rank=rank, world_size=2)
    if stock:
        return nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    is_sharded = sys.argv[2] == "fully_sharded"
    model: nn.Module = (
        gwt.FullyShardedDataParallel if is_sharded else gwt.DistributedDataParallel
    )(net)
    return model


def adamw(weights: Iterable[torch.Tensor], **extra: bool) -> Any:
    return torch.optim.AdamW(weights, fused=True) if stock else gwt.optim.AdamW(weights, **extra)


def timed(action: Callable[[], object]) -> float:
    if dist.is_initialized():
        dist.barrier()
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def train(loss: torch.Tensor, optimizers: Sequence[Any]) -> None:
    torch.autograd.backward(loss)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def many_tensors() -> tuple[nn.Module, Step]:
    torch.set_num_threads(2)
    count = int(sys.argv[4]) if sys.argv[4:] else 1000
    net = nn.ParameterList(torch.randn(4096) for _ in range(count))
    for weights in net:
        weights.grad = torch.randn(4096)
    optimizer = adamw(net.parameters())
    return net, lambda: timed(optimizer.step)


def many_tensors_deepspeed() -> tuple[nn.Module, Step]:
    """Calls DeepSpeed's kernel directly, without its optimizer's Python."""
    net, _ = many_tensors()
    os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    owner = importlib.import_module("deepspeed.ops.adam").DeepSpeedCPUAdam(net.parameters())
    arrays = [(w.data, w.grad, torch.zeros(4096), torch.zeros(4096)) for w in net.parameters()]
    counts = iter(range(1, 1 << 30))

    def update() -> None:
        settings = owner.opt_id, next(counts), 1e-3, 0.9, 0.999, 1e-8, 1e-2, True
        for each in arrays:
            owner.ds_opt_adam.adam_update(*settings, *each)

    return net, lambda: timed(update)


def sparse_model() -> tuple[nn.Module, Step]:
    table = nn.EmbeddingBag(1_000_000, 64, mode="sum", sparse=True)
    head = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1))
    net = nn.Sequential(table, head)
    model = distribute(net)
    ids = torch.from_file(sys.argv[4], size=2 * 65536, dtype=torch.int64).view(2, 2048, 32)[rank]
    sparse_adam = (torch if stock else gwt).optim.SparseAdam(list(table.parameters()))
    optimizers = [sparse_adam, adamw(head.parameters())]
    return net, lambda: timed(lambda: train(model(ids).square().mean(), optimizers))


def dense_layers() -> nn.Module:
    net = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(24)))
    for layer in net:
        assert isinstance(layer, nn.Linear)
        nn.init.normal_(layer.weight, std=1 / 32)
    return net


def dense_model() -> tuple[nn.Module, Step]:
    net = dense_layers()
    model = distribute(net)
    optimizers = [adamw(net.parameters(), shard=True)]
    batch = torch.randn(2, 32, 1024)[rank]
    return net, lambda: timed(lambda: train(model(batch).square().mean(), optimizers))


def dense_overhead() -> tuple[nn.Module, Step]:
    """Counts what a step takes beyond the forward and backward pass of a plain copy."""
    net, step = dense_model()
    plain, batch = dense_layers(), torch.randn(32, 1024)
    # As both wrappers do. Kept gradients would add page faults to the time that is taken off.
    for weights in plain.parameters():
        weights.register_post_accumulate_grad_hook(lambda each: setattr(each, "grad", None))
    return net, lambda: step() - timed(lambda: train(plain(batch).square().mean(), []))


def sample(net: nn.Module) -> torch.Tensor:
    return torch.cat([each.detach().flatten()[:64] for each in net.parameters()])


torch.manual_seed(0)
works = many_tensors, many_tensors_deepspeed, sparse_model, dense_model, dense_overhead
net, step = next(each for each in works if each.__name__ == work)()
before = sample(net)
seconds = [step() for _ in range(WARM_UP)]
moved = sample(net) - before
seconds += [step() for _ in range(repeats)]
if rank == 0:
    print("moved:", *moved.tolist())
    print("seconds:", *seconds[WARM_UP:], flush=True)
if dist.is_initialized():
    dist.barrier()
    os._exit(0)  # DDP leaves threads of Gloo's running, which now and then abort an ordinary exit
