"""How the cost grows with the work and the ranks, and what an idle context costs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks import all_reduce, sparse_all_reduce, training
from harness import Case, budget, built, numbers, ranks_output, samples

MIB = 1 << 20
TRAFFIC_BYTES, HEADER_BYTES = 16 * MIB, 64


def tenfold(name: str, size: int, time: Callable[[int], list[float]]) -> Case:
    """Ten times the work may take twelve times as long."""
    twelve = {"12 x": lambda: [12 * seconds for seconds in time(size)]}
    return Case(f"growth_{name}", partial(time, 10 * size), {"a tenth": twelve}, {"a tenth": 1})


def usage(ranks: int, label: str, scale: float) -> list[float]:
    output = ranks_output(built("tests/bench/usage"), TRAFFIC_BYTES, ranks=ranks)
    return 2 * [scale * numbers(output, label)[0]]


def traffic(ranks: int) -> Case:
    """The counters beside the cost model of docs/performance.md, with 0.1% to spare."""
    modelled = (ranks - 1) * (2 * TRAFFIC_BYTES / ranks + HEADER_BYTES) / MIB
    case = budget(
        f"growth_bytes_{ranks}_ranks", partial(usage, ranks, "all_reduce", 1 / MIB), modelled
    )
    return replace(case, targets={"budget": 0.999}, unit="MiB")


def cases(quick: bool) -> list[Case]:
    sparse = sparse_all_reduce.STANDARD
    light = [
        *map(traffic, (2, 8, 32)),
        budget("growth_idle", partial(usage, 2, "idle", 1e3), 1, "ms a second"),
        all_reduce.case("own", all_reduce.KIB, {"Gloo": 1}, "growth_8_ranks", ranks=8),
        all_reduce.case("own", 25 * MIB, {"Gloo": 1}, "growth_8_ranks", ranks=8),
    ]
    heavy = [
        tenfold("all_reduce", 64 * MIB, lambda size: all_reduce.ours("own", size, 5)),
        tenfold(
            "adamw", 16 << 20, lambda size: samples(built("tests/bench/adamw"), "fp32", size, 5)
        ),
        tenfold(
            "rows", 2 * sparse.ids, lambda ids: sparse_all_reduce.ours(replace(sparse, ids=ids), 5)
        ),
        tenfold("tensors", 2000, training.tensors),
    ]
    return light if quick else light + heavy
