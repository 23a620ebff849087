"""The share of a steady PyTorch step that goes to keeping replicas equal: replica_checks.py MODEL.

The checks are timed where they run, in a training loop. Waiting for a slower rank is left out,
since the step's reduction would wait as long.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import gradwire.torch as gwt
from gradwire.torch._replica.autograd_hooks import GradientHooks
from gradwire.torch._replica.barrier import Barrier
from gradwire.torch._replica.buckets import Buckets
from gradwire.torch._replica.replica import Replica
from gradwire.torch._replica.step_check import StepCheck

STEPS = 30
spent, depth = 0.0, 0


def count_time_in(owner: type, name: str) -> None:
    original = getattr(owner, name)

    def timed(*arguments: Any, **named: Any) -> Any:
        global spent, depth
        start, depth = time.perf_counter(), depth + 1
        result = original(*arguments, **named)
        depth -= 1
        spent += 0 if depth else time.perf_counter() - start
        return result

    setattr(owner, name, timed)


def wait_untimed(enter: Callable[..., Any]) -> Callable[..., Any]:
    def wait_then_enter(barrier: Barrier, *arguments: Any, **named: Any) -> Any:
        global spent
        start = time.perf_counter()
        barrier.group.barrier()
        spent -= time.perf_counter() - start
        return enter(barrier, *arguments, **named)

    return wait_then_enter


def make(name: str) -> tuple[nn.Module, torch.Tensor]:
    if name == "transformer":
        layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        return nn.TransformerEncoder(layer, 6), torch.randn(4, 32, 256)
    if name == "sparse":
        table = nn.EmbeddingBag(1_000_000, 64, mode="sum", sparse=True)
        head = nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1)
        return nn.Sequential(table, *head), torch.randint(1_000_000, (2048, 32))
    if name == "small_tensors":
        layers = (nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64)) for _ in range(100))
        return nn.Sequential(*layers), torch.randn(32, 64)
    if name == "tiny":
        return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)), torch.randn(32, 64)
    return nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(24))), torch.randn(32, 1024)


def step() -> tuple[float, float]:
    """The seconds in the checks, and in all."""
    before, start = spent, time.perf_counter()
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    return spent - before, time.perf_counter() - start


torch.set_num_threads(1)
net, batch = make(sys.argv[1])
model = gwt.DistributedDataParallel(net)
optimizer = gwt.optim.AdamW(model.parameters(), shard=sys.argv[1] == "sharded")
Barrier.enter = wait_untimed(Barrier.enter)  # type: ignore[method-assign]
for owner, names in {
    Barrier: ["enter"],
    Buckets: ["reclaim"],
    GradientHooks: ["__call__"],
    Replica: ["refresh"],
    StepCheck: ["begin", "run", "end"],
}.items():
    for each in names:
        count_time_in(owner, each)

times = [step() for _ in range(3 + STEPS)][3:]
if model._replica.group.rank == 0:
    print("percent:", *(100 * checks / whole for checks, whole in times))
    print("seconds in the checks:", statistics.median(checks for checks, _ in times))
