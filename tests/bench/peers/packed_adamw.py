"""Times AdamW on bf16 weights, on two threads: packed_adamw.py 8|32|bitsandbytes COUNT REPEATS.

It also prints the resident bytes a weight that the optimizer has added.
"""

import importlib
import mmap
import sys
import time
from pathlib import Path

import torch

WARM_UP, RATE, TENSORS = 2, 1e-3, 16
kind, count, repeats = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
library = importlib.import_module("bitsandbytes" if kind == "bitsandbytes" else "gradwire.torch")
torch.set_num_threads(2)


def resident() -> int:
    return int(Path("/proc/self/statm").read_text("ascii").split()[1]) * mmap.PAGESIZE


def new_optimizer(weights: list[torch.Tensor]) -> torch.optim.Optimizer:
    for each in weights:
        each.grad = torch.empty_like(each).uniform_(0.5, 1)
    made: torch.optim.Optimizer = (
        library.optim.AdamW8bit(weights, RATE)
        if kind == "bitsandbytes"
        else library.optim.AdamW(weights, RATE, state_bits=int(kind))
    )
    return made


def new_weights(elements: int) -> torch.Tensor:
    return torch.empty(elements, dtype=torch.bfloat16).uniform_(-0.01, 0.01).requires_grad_()


new_optimizer([new_weights(1 << 16)]).step()  # so that code and threads are not counted
weights = [new_weights(count // TENSORS) for _ in range(TENSORS)]
optimizer, first = new_optimizer(weights), weights[-1].detach()[::61].double()
before, seconds = resident(), []
for _ in range(WARM_UP + repeats):
    start = time.perf_counter()
    optimizer.step()
    seconds.append(time.perf_counter() - start)
added = resident() - before
moved = (first - weights[-1].detach()[::61]).mean() / (RATE * len(seconds))
if not 0.95 < moved < 1.05:
    sys.exit(f"the weights have moved {moved} times as far as they should")
print("seconds:", *seconds[WARM_UP:])
print("resident:", added / count)
