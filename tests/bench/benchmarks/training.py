"""Whole steps and epochs, from PyTorch and from C, beside stock PyTorch."""

import math
import re
from functools import cache, partial
from pathlib import Path

from benchmarks.sparse_all_reduce import ids_file
from harness import (
    BUILD,
    HERE,
    ROOT,
    BenchError,
    Case,
    Word,
    budget,
    built,
    deepspeed_python,
    either_binding,
    numbers,
    peer_tool,
    probe,
    ranks_output,
    run,
    samples,
    store_file,
    with_gradwire,
)

SCRIPT = HERE / "peers/training_step.py"
first_movement: dict[str, list[float]] = {}


def checked(work: str, output: str) -> list[float]:
    """The samples of a run that moved the weights as the first run of this work did."""
    moved = numbers(output, "moved")
    expected = first_movement.setdefault(work, moved)
    if math.dist(moved, expected) > 0.05 * math.hypot(*expected) or not any(moved):
        raise BenchError(f"the stacks disagree on the weights of {work}")
    return numbers(output, "seconds")


def one_process(work: str, stack: str) -> list[float]:
    python = deepspeed_python() if work.endswith("deepspeed") else peer_tool("python")
    return checked("many_tensors", run(*with_gradwire(), python, SCRIPT, work, stack, 50))


def tensors(count: int) -> list[float]:
    """Our step over so many small tensors."""
    return samples(
        *with_gradwire(), peer_tool("python"), SCRIPT, "many_tensors", "gradwire", 20, count
    )


def two_ranks(work: str, stack: str, *, bound: bool = True) -> list[float]:
    with store_file() as store:
        command: list[Word] = [peer_tool("python"), SCRIPT, work, stack, 10, ids_file(), store]
        return checked(work, ranks_output(*with_gradwire(), *command, bound=bound))


@cache
def glosses() -> Path:
    built("all")
    run("env", f"GRADWIRE_BUILD={BUILD}", ROOT / "examples/quickstart")
    return BUILD / "wordnet.txt"


def epochs(program: str, *flags: str) -> list[float]:
    data = glosses()
    command: list[Word] = [BUILD / "examples/c/classifier"]
    if program == "pytorch":
        command = [peer_tool("python"), ROOT / "examples/pytorch/classifier.py"]
    output = run(*with_gradwire(), BUILD / "gradwire", "run", "-n", 2, *command, data, *flags)
    if numbers(output, "held-out accuracy")[0] < 0.74:
        raise BenchError(f"the {program} classifier did not learn")
    return [float(seconds) for seconds in re.findall(r"done in ([\d.]+) s", output)]


def beside_stock(name: str, work: str, target: float) -> Case:
    ours = partial(two_ranks, work, "gradwire")
    stock = either_binding(two_ranks, work, "stock")
    return Case(name, ours, {"DDP": stock}, {"DDP": target})


def percent_in_checks(model: str) -> list[float]:
    command = peer_tool("python"), HERE / "peers/replica_checks.py", model
    return numbers(ranks_output(*with_gradwire(), *command), "percent")


def cases(quick: bool) -> list[Case]:
    steps = [
        Case(
            "adamw_1000_tensors",
            partial(one_process, "many_tensors", "gradwire"),
            {
                "torch": {"fused": partial(one_process, "many_tensors", "stock")},
                "DeepSpeed": {"bare": partial(one_process, "many_tensors_deepspeed", "stock")},
                "probe": {"loop": partial(probe, "adamw", 1000 * 4096, 50)},
            },
            {"torch": 4, "DeepSpeed": 2.5},
        ),
        beside_stock("step_sparse_model", "sparse_model", 5),
        beside_stock("step_sharded_overhead", "dense_overhead", 2),
        beside_stock("step_sharded_whole", "dense_model", 1),
        *(
            budget(f"checks_{model}", partial(percent_in_checks, model), 2, "% of a step")
            for model in ("dense", "sharded", "sparse", "transformer", "small_tensors", "tiny")
        ),
    ]
    if quick:
        return steps
    # One run of three epochs serves all rounds.
    stock = cache(partial(epochs, "pytorch", "--stock"))
    return steps + [
        Case(
            f"epoch_{program}", partial(epochs, program), {"DDP": {"gloo": stock}}, {"DDP": target}
        )
        for program, target in (("c", 10), ("pytorch", 5))
    ]
