"""AdamW inside a training loop, where torch's threads are still busy from the backward pass."""

from functools import partial

from benchmarks.training import checked
from harness import HERE, Case, peer_tool, run, with_gradwire

TARGETS = {(12, 1024, "fp32"): 1, (12, 2048, "fp32"): 1, (200, 128, "fp32"): 2.5}
TARGETS |= {(12, 1024, "bf16"): 2.2, (12, 2048, "bf16"): 2.2, (200, 128, "bf16"): 2.2}
#: Odd widths, a lone tensor, and models that fit each level of the cache.
SWEEP = [(1, 64), (4, 181), (12, 256), (12, 509), (1, 4099), (2000, 33)]


def step(stack: str, threads: int | None, layers: int, width: int, dtype: str) -> list[float]:
    settings = [f"OMP_NUM_THREADS={threads}"] if threads else []
    script = HERE / "peers/loop_step.py", stack, layers, width, dtype
    output = run(*with_gradwire(), *settings, peer_tool("python"), *script)
    return checked(f"{layers} layers of {width} in {dtype}", output)


def case(
    prefix: str, work: tuple[int, int, str], target: float, threads: int | None = None
) -> Case:
    name = "{}_{}x{}_{}".format(prefix, *work) + (f"_{threads}_threads" if threads else "")
    peers = {"fused": partial(step, "stock", threads, *work)}
    ours = partial(step, "gradwire", threads, *work)
    return Case(name, ours, {"torch": peers}, {"torch": target})


def cases(quick: bool) -> list[Case]:
    return [
        *(case("in_loop", work, target) for work, target in TARGETS.items()),
        *(case("sweep_in_loop", (*work, "fp32"), 1) for work in SWEEP),
        *(case("sweep_in_loop", (12, 1024, "fp32"), 1, threads) for threads in (1, 3, 8)),
    ]
