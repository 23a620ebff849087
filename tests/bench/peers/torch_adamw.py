"""Times a peer's AdamW on two threads: torch_adamw.py fused|deepspeed PARAMETERS REPEATS."""

import importlib
import os
import sys
import time
from pathlib import Path

import torch

WARM_UP, RATE, DECAY, EPSILON = 2, 1e-3, 1e-2, 1e-8
count, repeats = int(sys.argv[2]), int(sys.argv[3])
torch.set_num_threads(2)
weights = torch.nn.Parameter(torch.empty(count).uniform_(-1, 1))
weights.grad = torch.empty(count).uniform_(-1, 1)
expected, gradient = weights.detach()[::61].double(), weights.grad[::61].double()
if sys.argv[1] == "deepspeed":
    # DeepSpeed compiles its kernel on first use, with the ninja beside this Python.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    kind = importlib.import_module("deepspeed.ops.adam").DeepSpeedCPUAdam
    optimizer = kind([weights], lr=RATE, weight_decay=DECAY, eps=EPSILON, adamw_mode=True)
else:
    optimizer = torch.optim.AdamW([weights], lr=RATE, weight_decay=DECAY, eps=EPSILON, fused=True)
seconds = []
for _ in range(WARM_UP + repeats):
    start = time.perf_counter()
    optimizer.step()
    seconds.append(time.perf_counter() - start)
for _ in range(len(seconds)):
    expected -= RATE * (DECAY * expected + gradient / (gradient.abs() + EPSILON))
if not torch.allclose(weights.detach()[::61].double(), expected, rtol=0, atol=1e-6 * len(seconds)):
    sys.exit("the weights are wrong")
print("seconds:", *seconds[WARM_UP:])
