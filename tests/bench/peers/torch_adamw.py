"""Times a peer's AdamW on two threads: torch_adamw.py fused|deepspeed fp32|bf16 COUNT REPEATS."""

import importlib
import os
import sys
import time
from pathlib import Path

import torch

WARM_UP, RATE, DECAY, EPSILON = 2, 1e-3, 1e-2, 1e-8
mixed, count, repeats = sys.argv[2] == "bf16", int(sys.argv[3]), int(sys.argv[4])
torch.set_num_threads(2)
weights = torch.nn.Parameter(torch.empty(count).uniform_(-1, 1))
weights.grad = torch.empty(count).uniform_(-1, 1)
if mixed:
    narrow_weights, narrow_gradient = weights.detach().bfloat16(), weights.grad.bfloat16()
    weights.grad.copy_(narrow_gradient).div_(max(1.0, float(narrow_gradient.double().norm())))
expected, gradient = weights.detach()[::61].double(), weights.grad[::61].double()
if sys.argv[1] == "deepspeed":
    # DeepSpeed compiles its kernel on first use, with the ninja beside this Python.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    kind = importlib.import_module("deepspeed.ops.adam").DeepSpeedCPUAdam
    optimizer = kind([weights], lr=RATE, weight_decay=DECAY, eps=EPSILON, adamw_mode=True)
else:
    optimizer = torch.optim.AdamW([weights], lr=RATE, weight_decay=DECAY, eps=EPSILON, fused=True)


def mixed_step() -> None:
    """Widens, takes the norm, checks, clips, steps the master and casts it."""
    assert weights.grad is not None
    wide = weights.grad.copy_(narrow_gradient)
    norm = torch.dot(wide, wide).sqrt()  # faster than vector_norm
    if not norm.isfinite():
        return
    if sys.argv[1] == "fused":
        optimizer.grad_scale = norm.clamp(min=1)  # the fused kernel divides by this as it goes
    else:
        wide.div_(norm.clamp(min=1))
    optimizer.step()
    narrow_weights.copy_(weights.detach())


step = mixed_step if mixed else optimizer.step
seconds = []
for _ in range(WARM_UP + repeats):
    start = time.perf_counter()
    step()
    seconds.append(time.perf_counter() - start)
for _ in range(len(seconds)):
    expected -= RATE * (DECAY * expected + gradient / (gradient.abs() + EPSILON))
if not torch.allclose(weights.detach()[::61].double(), expected, rtol=0, atol=1e-6 * len(seconds)):
    sys.exit("the weights are wrong")
print("seconds:", *seconds[WARM_UP:])
