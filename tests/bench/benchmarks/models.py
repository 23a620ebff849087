"""Whole training steps of real models on two ranks, and their peak memory."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from benchmarks.tables import install_torchrec
from benchmarks.training import checked
from harness import (
    HERE,
    Case,
    Contender,
    numbers,
    python_with,
    ranks_output,
    store_file,
    with_gradwire,
)

DENSE = {"DDP": ["replicated"], "FSDP2": ["fsdp2"], "ZeRO-3": ["zero3"]}
#: For each model: our stack, each peer's stacks, and the targets.
MODELS: dict[str, tuple[str, dict[str, list[str]], dict[str, float]]] = {
    "gpt2": ("trainer", DENSE, {"DDP": 1, "FSDP2": 2, "ZeRO-3": 2}),
    "dlrm": (
        "fully_sharded",
        {"DDP": ["replicated"], "TorchRec": ["row_wise", "table_wise"]},
        {"DDP": 1, "TorchRec": 1},
    ),
    "resnet": ("fully_sharded", DENSE, dict.fromkeys(DENSE, 1)),
}
peaks: dict[tuple[str, str], list[float]] = defaultdict(list)


def step(model: str, stack: str) -> list[float]:
    python = python_with("deepspeed", "ninja", "transformers", "accelerate", "hjson")
    if stack.endswith("_wise"):
        install_torchrec()
    with store_file() as store:
        command = python, HERE / "peers/model_step.py", model, stack, store
        output = ranks_output(*with_gradwire(), *command, bound=False)
    seconds = checked(model, output)
    peaks[model, stack] += 2 * numbers(output, "peak")
    return seconds


def peak(model: str, stack: str) -> list[float]:
    """From the runs that were timed, if there were any."""
    if not peaks[model, stack]:
        step(model, stack)
    return peaks[model, stack]


def case(model: str, measure: Callable[[str, str], list[float]]) -> Case:
    ours, stacks, targets = MODELS[model]
    peers: dict[str, dict[str, Contender]] = {
        peer: {stack: partial(measure, model, stack) for stack in stacks[peer]} for peer in stacks
    }
    name = f"model_{model}_{measure.__name__}"
    if measure is peak:
        return Case(name, partial(peak, model, ours), peers, {}, "MiB")
    return Case(name, partial(step, model, ours), peers, targets)


def cases(quick: bool) -> list[Case]:
    return [case(model, measure) for model in MODELS for measure in (step, peak)]
