"""Times optimizer steps on a GPU beside torch's: AdamW in fp32 and clipped bf16, sparse Adam."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy
import torch
from timing import Race, Work, is_rehearsal, run_each, show_ratio, show_speed

import gradwire.torch as gwt

RATE = 1e-3


@dataclass(frozen=True)
class Sizes:
    device: str
    tensors: int
    elements: int
    table_rows: int
    ids: int


REAL, REHEARSAL = Sizes("cuda", 256, 1 << 20, 1_000_000, 65536), Sizes("cpu", 3, 500, 1000, 200)


def require_close(
    name: str, ours: Sequence[torch.Tensor], theirs: Sequence[torch.Tensor], within: float
) -> None:
    for mine, wanted in zip(ours, theirs, strict=True):
        if not torch.allclose(mine, wanted, rtol=within, atol=1e-4):
            raise AssertionError(f"{name}: the weights differ from PyTorch's")


def dense_model(sizes: Sizes, dtype: torch.dtype) -> list[torch.nn.Parameter]:
    """The same weights and gradients each time."""
    torch.manual_seed(0)
    model = []
    for _ in range(sizes.tensors):
        weights, gradient = torch.randn(2, sizes.elements, device=sizes.device).to(dtype)
        model.append(torch.nn.Parameter(weights.clone()))
        model[-1].grad = gradient.clone()
    return model


def race_dense(
    sizes: Sizes, name: str, steps: tuple[Work, Work], target: float, moved: int
) -> None:
    """`moved` is the bytes that our step reads and writes for each parameter."""
    source = torch.zeros(sizes.tensors * sizes.elements, device=sizes.device)
    copied = torch.empty_like(source)
    ours, theirs, copy = Race(sizes.device)(*steps, lambda: copied.copy_(source))
    show_speed(name, ours, theirs, target)
    rate, best = moved * source.numel() / ours.median, 2 * source.nbytes / copy.median
    measured = f"{rate / 1e9:.0f} GB/s against {best / 1e9:.0f} GB/s"
    name = f"{name.partition(',')[0]}, against the bandwidth of a copy"
    show_ratio(name, measured, rate / best, 0.85)


def adamw_fp32(sizes: Sizes) -> None:
    name = "AdamW in fp32, against torch's fused"
    mine, theirs = dense_model(sizes, torch.float32), dense_model(sizes, torch.float32)
    steps = gwt.optim.AdamW(mine, lr=RATE).step, torch.optim.AdamW(theirs, lr=RATE, fused=True).step
    race_dense(sizes, name, steps, 1.0, moved=28)
    require_close(name, mine, theirs, 1e-5)


def adamw_bf16_clipped(sizes: Sizes) -> None:
    name = "AdamW in clipped bf16 with masters, against torch's clip and fused step"
    mine, theirs = dense_model(sizes, torch.bfloat16), dense_model(sizes, torch.bfloat16)
    masters = [weights.detach().float() for weights in theirs]
    narrow = [weights.grad for weights in theirs if weights.grad is not None]
    wide = [gradient.float() for gradient in narrow]
    for master, gradient in zip(masters, wide, strict=True):
        master.grad = gradient
    fused = torch.optim.AdamW(masters, lr=RATE, fused=True)

    @torch.no_grad()
    def clip_then_step() -> None:
        torch._foreach_copy_(wide, narrow)
        torch.nn.utils.clip_grad_norm_(masters, 1.0)
        fused.step()
        torch._foreach_copy_([*theirs], masters)

    ours = gwt.optim.AdamW(mine, lr=RATE, max_grad_norm=1.0)
    race_dense(sizes, name, (ours.step, clip_then_step), 1.5, moved=32)
    require_close(name, mine, theirs, 2**-7)


def sparse_adam(sizes: Sizes) -> None:
    """Zipf ids, so that the gradient's rows repeat and must be merged."""
    name = "Merge and Adam on a sparse gradient, against torch's SparseAdam"
    shape = (sizes.table_rows, 64)
    drawn = numpy.random.default_rng(0).zipf(1.1, (1, sizes.ids)) % sizes.table_rows
    ids = torch.from_numpy(drawn).to(sizes.device)
    values = torch.randint(16, (sizes.ids, 64), device=sizes.device).float()
    first = torch.randn(shape, device=sizes.device)
    mine, theirs = torch.nn.Parameter(first.clone()), torch.nn.Parameter(first)
    for table in mine, theirs:
        table.grad = torch.sparse_coo_tensor(ids, values, shape, check_invariants=True)
    ours = gwt.optim.SparseAdam([mine], lr=RATE)
    timings = Race(sizes.device)(ours.step, torch.optim.SparseAdam([theirs], lr=RATE).step)
    show_speed(name, timings[0], timings[1], 5.0)
    require_close(name, [mine], [theirs], 1e-5)


def main() -> None:
    sizes = REHEARSAL if is_rehearsal(__doc__) else REAL
    benchmarks = adamw_fp32, adamw_bf16_clipped, sparse_adam
    run_each(functools.partial(benchmark, sizes) for benchmark in benchmarks)


if __name__ == "__main__":
    main()
