"""Times AdamW straight after a real backward pass: loop_step.py STACK LAYERS WIDTH fp32|bf16.

Torch has its default threads. In bf16 the step also checks and clips. STACK is stock or gradwire.
"""

import importlib
import sys
import time
from collections.abc import Callable

import torch
from torch import nn

WARM_UP, REPEATS, BATCH = 3, 15, 8
stack, layers, width = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[sys.argv[4]]
torch.manual_seed(0)
linear = [nn.Linear(width, width, bias=False) for _ in range(layers)]
for layer in linear:
    nn.init.normal_(layer.weight, std=width**-0.5)
net = nn.Sequential(*linear).to(dtype)
weights = list(net.parameters())


def stock_with_masters() -> Callable[[], None]:
    masters = [each.detach().float() for each in weights]
    wide = [torch.empty_like(each) for each in masters]
    for master, gradient in zip(masters, wide, strict=True):
        master.grad = gradient
    optimizer = torch.optim.AdamW(masters, fused=True)

    @torch.no_grad()
    def step() -> None:
        torch._foreach_copy_(wide, [each.grad for each in weights if each.grad is not None])
        norm = torch.stack([each.view(-1).dot(each.view(-1)) for each in wide]).sum().sqrt()
        if norm.isfinite():
            vars(optimizer)["grad_scale"] = norm.clamp(min=1)  # the fused kernel divides by it
            optimizer.step()
            torch._foreach_copy_([*weights], masters)

    return step


step: Callable[[], object]
if stack == "gradwire":
    options = {"max_grad_norm": 1.0} if dtype == torch.bfloat16 else {}
    step = importlib.import_module("gradwire.torch").optim.AdamW(weights, **options).step
elif dtype == torch.bfloat16:
    step = stock_with_masters()
else:
    step = torch.optim.AdamW(weights, fused=True).step

batch, before = torch.randn(BATCH, width, dtype=dtype), weights[-1][0, :64].detach().float().clone()
seconds = []
for number in range(WARM_UP + REPEATS):
    net.zero_grad()
    # A loss whose gradients neither vanish nor explode as the weights move.
    torch.autograd.backward((net(batch).float().square().mean().log() + 1).square())
    start = time.perf_counter()
    step()
    seconds.append(time.perf_counter() - start)
    if number == 0:
        print("moved:", *(weights[-1][0, :64] - before).tolist())
print("seconds:", *seconds[WARM_UP:])
