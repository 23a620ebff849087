"""Times an offloaded AdamW step on bf16 parameters: offload.py [PARAMETERS].

It should take little longer than the slowest of its three parts alone, and half as long as doing
them in turn with torch's fused kernel. No backward pass hides the download here.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch

import gradwire
import gradwire.torch as gwt

TENSORS, WARM_UP, REPEATS, SAMPLED = 100, 1, 4, 4096
RATE, DECAY, EPSILON = 1e-3, 1e-2, 1e-8
LENGTH = (int(sys.argv[1]) if len(sys.argv) > 1 else 10**9) // TENSORS


def seconds(work: Callable[[], object]) -> float:
    samples = []
    for _ in range(WARM_UP + REPEATS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[WARM_UP:])


def random_values(seed: int) -> torch.Tensor:
    values = torch.rand(LENGTH, generator=torch.Generator().manual_seed(seed))
    return (2 * values - 1).bfloat16()


WEIGHTS, GRADIENT = random_values(0), random_values(1)


def model(device: str, dtype: torch.dtype = torch.bfloat16) -> list[torch.nn.Parameter]:
    parameters = [torch.nn.Parameter(WEIGHTS.to(device, dtype, copy=True)) for _ in range(TENSORS)]
    for parameter in parameters:
        parameter.grad = GRADIENT.to(device, dtype, copy=True)
    return parameters


def check(parameters: list[torch.nn.Parameter]) -> None:
    """Under a constant gradient g, the corrected moments are g and its square."""
    wanted, gradient = WEIGHTS[-SAMPLED:].double(), GRADIENT[-SAMPLED:].double()
    for _ in range(WARM_UP + REPEATS):
        wanted -= RATE * (DECAY * wanted + gradient / (gradient.abs() + EPSILON))
    for parameter in parameters:
        got = parameter.detach()[-SAMPLED:].cpu().double()
        if not torch.allclose(got, wanted, rtol=2**-8, atol=1e-5):
            sys.exit("the weights are wrong")


def ours(device: str) -> float:
    """On the host this is the update alone, so it leaves out the pass that checks the gradients."""
    parameters = model(device)
    if device == "cuda":
        optimizer = gwt.optim.AdamW(parameters, RATE, eps=EPSILON, weight_decay=DECAY, offload=True)
        result = seconds(optimizer.step)
    else:
        result = seconds(update_alone(parameters).step)
    check(parameters)
    return result


def update_alone(parameters: list[torch.nn.Parameter]) -> gradwire.Optimizer:
    listed = gradwire.Parameters({str(i): each.detach() for i, each in enumerate(parameters)})
    listed.set_gradients({str(i): each.grad for i, each in enumerate(parameters)})
    optimizer = gradwire.Optimizer(listed, finite_check="never")
    optimizer.add_group("adamw", learning_rate=RATE, epsilon=EPSILON, weight_decay=DECAY)
    return optimizer


def with_torch() -> tuple[float, float, float]:
    """The download alone, the upload alone, and the whole step in turn."""
    parameters, masters = model("cuda"), model("cpu", torch.float32)
    pinned = [torch.empty(LENGTH, dtype=torch.bfloat16, pin_memory=True) for _ in parameters]
    optimizer = torch.optim.AdamW(masters, RATE, eps=EPSILON, weight_decay=DECAY, fused=True)

    def download() -> None:
        for buffer, parameter in zip(pinned, parameters, strict=True):
            assert parameter.grad is not None
            buffer.copy_(parameter.grad, non_blocking=True)

    def upload() -> None:
        for buffer, parameter in zip(pinned, parameters, strict=True):
            parameter.detach().copy_(buffer, non_blocking=True)

    def in_turn() -> None:
        download()
        torch.cuda.synchronize()
        for buffer, master in zip(pinned, masters, strict=True):
            assert master.grad is not None
            master.grad.copy_(buffer)
        optimizer.step()
        for buffer, master in zip(pinned, masters, strict=True):
            buffer.copy_(master.detach())
        upload()

    times = seconds(download), seconds(upload), seconds(in_turn)
    check(parameters)
    return times


def report(name: str, measured: str, target: str, met: bool) -> None:
    print(f"offloaded step, {name} | {measured} | {target} | {'met' if met else 'missed'}")


def main() -> None:
    step, update = ours("cuda"), ours("cpu")
    down, up, in_turn = with_torch()
    slowest = max(down, update, up)
    parts = f"down {1e3 * down:.0f}, update {1e3 * update:.0f}, up {1e3 * up:.0f} ms"
    report(
        "over its slowest part",
        f"{step / slowest:.2f}x ({1e3 * step:.0f} ms; {parts})",
        "at most 1.15x",
        step <= 1.15 * slowest,
    )
    report(
        "against torch in turn",
        f"{in_turn / step:.2f}x (torch {1e3 * in_turn:.0f} ms)",
        "2x",
        in_turn >= 2 * step,
    )


if __name__ == "__main__":
    main()
