"""A fully sharded step, on one host and over TCP, and its peak memory."""

from functools import partial

from benchmarks.training import checked
from harness import (
    HERE,
    Case,
    Contender,
    Word,
    deepspeed_python,
    either_binding,
    numbers,
    peer_tool,
    ranks_output,
    store_file,
    with_gradwire,
)

Peers = dict[str, dict[str, Contender]]


def output(stack: str, *arguments: Word, settings: str, bound: bool = True) -> str:
    python = deepspeed_python() if stack == "zero3" else peer_tool("python")
    with store_file() as store:
        command = python, HERE / "peers/sharded_step.py", stack, *arguments, store
        return ranks_output(*with_gradwire(), *settings.split(), *command, bound=bound)


def step(stack: str, settings: str = "", *, bound: bool = True) -> list[float]:
    printed = output(stack, "time", 14, 1100, settings=settings, bound=bound)
    return checked("14 layers of 1100", printed)


def peak(stack: str) -> list[float]:
    """With this threshold, glibc gives freed tensors back to the system at once."""
    printed = output(stack, "memory", 30, 1500, settings="MALLOC_MMAP_THRESHOLD_=65536")
    checked("30 layers of 1500", printed)
    return 2 * numbers(printed, "peak")


def cases(quick: bool) -> list[Case]:
    stacks = {"FSDP2": "fsdp2", "ZeRO-3": "zero3", "shard=True": "sharded_state"}
    peaks: Peers = {name: {"": partial(peak, stack)} for name, stack in stacks.items()}
    steps: Peers = {
        "FSDP2": either_binding(step, "fsdp2"),
        "ZeRO-3": either_binding(step, "zero3"),
        "shard=True": {"": partial(step, "sharded_state")},
    }
    targets = {"FSDP2": 4.0, "ZeRO-3": 3, "shard=True": 1}
    gathered = partial(step, "fully_sharded", "GRADWIRE_TRANSPORT=ucx UCX_TLS=tcp,self")
    on_gloo: Peers = {name: steps[name] for name in ("FSDP2", "ZeRO-3")}
    return [
        Case("fully_sharded_step", partial(step, "fully_sharded"), steps, targets),
        Case("fully_sharded_peak", partial(peak, "fully_sharded"), peaks, {"FSDP2": 1}, "MiB"),
        Case("fully_sharded_step_tcp", gathered, on_gloo, {"FSDP2": 1.5}),
    ]
