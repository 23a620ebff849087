"""From PyTorch, on two ranks: a channel's round trip, and a step of the prefix language model."""

from functools import partial

from harness import HERE, Case, Word, either_binding, on_ranks, peer_tool, store_file, with_gradwire


def measure(*arguments: Word, bound: bool = True) -> list[float]:
    with store_file() as store:
        script = HERE / "peers/torch_pipelining.py"
        return on_ranks(
            *with_gradwire(), peer_tool("python"), script, *arguments, store, bound=bound
        )


def round_trip(label: str, stack: str, size: int, repeats: int, target: float) -> Case:
    return Case(
        f"round_trip_torch_{label}",
        partial(measure, "round_trip", stack, size, repeats),
        {"Gloo": either_binding(measure, "round_trip", "stock", size, repeats)},
        {"Gloo": target},
    )


def step(schedule: str, repeats: int) -> Case:
    peers = {name: partial(measure, "step", "stock", name, repeats) for name in ("gpipe", "1f1b")}
    return Case(
        f"pipeline_step_{schedule}",
        partial(measure, "step", "gradwire", schedule, repeats),
        {"torch": peers},
        {"torch": 1},
    )


def cases(quick: bool) -> list[Case]:
    repeats = 30 if quick else 100
    return [
        round_trip("1KiB", "gradwire", 1 << 10, 10 * repeats, 5),
        round_trip("4MiB", "gradwire", 4 << 20, repeats, 3),
        *(step(schedule, repeats // 5) for schedule in ("1f1b", "zero_bubble")),
    ]
