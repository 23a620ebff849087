"""Times an offloaded AdamW step on 10^9 bf16 parameters.

It should take little longer than the slowest of its three parts alone, and half as long as doing
them in turn with torch's fused kernel. No backward pass hides the download here.
"""

import gc
from dataclasses import dataclass

import torch
from timing import Race, Timing, Work, is_rehearsal, show, show_speed

import gradwire
import gradwire.torch as gwt

SAMPLED = 4096
RATE, DECAY, EPSILON = 1e-3, 1e-2, 1e-8
Model = list[torch.nn.Parameter]


@dataclass(frozen=True)
class Sizes:
    device: str
    tensors: int
    elements: int

    @property
    def race(self) -> Race:
        return Race(self.device, rounds=4, steps_a_round=1)


REAL, REHEARSAL = Sizes("cuda", 100, 10**7), Sizes("cpu", 3, 5000)


def random_values(sizes: Sizes, seed: int) -> torch.Tensor:
    values = torch.rand(sizes.elements, generator=torch.Generator().manual_seed(seed))
    return (2 * values - 1).bfloat16()


def model(sizes: Sizes, device: str, dtype: torch.dtype = torch.bfloat16) -> Model:
    gc.collect()  # each contender takes gigabytes, so the last one must be gone
    weights, gradient = random_values(sizes, 0), random_values(sizes, 1)
    parameters = []
    for _ in range(sizes.tensors):
        parameters.append(torch.nn.Parameter(weights.to(device, dtype, copy=True)))
        parameters[-1].grad = gradient.to(device, dtype, copy=True)
    return parameters


def time_and_check(sizes: Sizes, name: str, step: Work, parameters: Model) -> Timing:
    """Under a constant gradient g, the corrected moments are g and its square."""
    (timing,) = sizes.race(step)
    wanted, gradient = (random_values(sizes, seed)[-SAMPLED:].double() for seed in (0, 1))
    for _ in range(sizes.race.steps):
        wanted -= RATE * (DECAY * wanted + gradient / (gradient.abs() + EPSILON))
    for parameter in parameters:
        got = parameter.detach()[-SAMPLED:].cpu().double()
        if not torch.allclose(got, wanted, rtol=2**-8, atol=1e-5):
            raise AssertionError(f"{name}: the weights are wrong")
    return timing


def offloaded(sizes: Sizes) -> Timing:
    parameters, offload = model(sizes, sizes.device), sizes.device == "cuda"
    optimizer = gwt.optim.AdamW(parameters, RATE, eps=EPSILON, weight_decay=DECAY, offload=offload)
    return time_and_check(sizes, "the offloaded step", optimizer.step, parameters)


def update_alone(sizes: Sizes) -> Timing:
    """It leaves out the pass that checks the gradients, which offload makes on the GPU."""
    parameters = model(sizes, "cpu")
    listed = gradwire.Parameters({str(i): each.detach() for i, each in enumerate(parameters)})
    listed.set_gradients({str(i): each.grad for i, each in enumerate(parameters)})
    optimizer = gradwire.Optimizer(listed, finite_check="never")
    optimizer.add_group("adamw", learning_rate=RATE, epsilon=EPSILON, weight_decay=DECAY)
    return time_and_check(sizes, "the update alone", optimizer.step, parameters)


class Transfers:
    """Torch's copies between a model on the GPU and pinned memory."""

    def __init__(self, sizes: Sizes) -> None:
        self.parameters = model(sizes, sizes.device)
        self.pinned = [
            torch.empty(sizes.elements, dtype=torch.bfloat16, pin_memory=each.is_cuda)
            for each in self.parameters
        ]

    def download(self) -> None:
        for buffer, parameter in zip(self.pinned, self.parameters, strict=True):
            assert parameter.grad is not None
            buffer.copy_(parameter.grad, non_blocking=True)

    def upload(self) -> None:
        for buffer, parameter in zip(self.pinned, self.parameters, strict=True):
            parameter.detach().copy_(buffer, non_blocking=True)


def torch_in_turn(sizes: Sizes, transfers: Transfers) -> Timing:
    masters = model(sizes, "cpu", torch.float32)
    optimizer = torch.optim.AdamW(masters, RATE, eps=EPSILON, weight_decay=DECAY, fused=True)

    def step() -> None:
        transfers.download()
        if sizes.device == "cuda":
            torch.cuda.synchronize()
        for buffer, master in zip(transfers.pinned, masters, strict=True):
            assert master.grad is not None
            master.grad.copy_(buffer)
        optimizer.step()
        for buffer, master in zip(transfers.pinned, masters, strict=True):
            buffer.copy_(master.detach())
        transfers.upload()

    return time_and_check(sizes, "torch in turn", step, transfers.parameters)


def main() -> None:
    sizes = REHEARSAL if is_rehearsal(__doc__) else REAL
    step, update, transfers = offloaded(sizes), update_alone(sizes), Transfers(sizes)
    down, up = sizes.race(transfers.download, transfers.upload)
    ratio = step.median / max(down.median, update.median, up.median)
    measured = f"{ratio:.2f}x: {step} against down {down}, update {update}, up {up}"
    show("Offloaded step, over its slowest part", measured, "at most 1.15x", ratio <= 1.15)
    show_speed("Offloaded step, against torch in turn", step, torch_in_turn(sizes, transfers), 2.0)


if __name__ == "__main__":
    main()
