"""Sparse all-reduce on two ranks: a table of 10^6 by 64, and 65,536 Zipf ids a rank."""

import random
from array import array
from functools import cache
from pathlib import Path

from harness import BUILD, Case, built, gloo, on_two_ranks

ROWS, IDS, SKEW, REPEATS = 1_000_000, 65536, 1.1, 10


def zipf(generator: random.Random) -> int:
    """One draw, by Devroye's rejection method."""
    power = SKEW - 1
    while True:
        draw = int((1 - generator.random()) ** (-1 / power))
        ratio = (1 + 1 / draw) ** power
        if draw < 2**63 and generator.random() * draw * (ratio - 1) <= ratio * (1 - 2**-power):
            return draw


@cache
def ids_file() -> Path:
    generator = random.Random(0)
    BUILD.mkdir(parents=True, exist_ok=True)
    path = BUILD / "zipf_ids"
    path.write_bytes(array("q", (zipf(generator) % ROWS for _ in range(2 * IDS))).tobytes())
    return path


def cases(quick: bool) -> list[Case]:
    repeats = REPEATS // 2 if quick else REPEATS
    return [
        Case(
            "sparse_all_reduce",
            lambda: on_two_ranks(built("tests/bench/sparse_all_reduce"), ids_file(), repeats),
            {"Gloo": {"tcp": lambda: gloo("gloo_sparse.py", ids_file(), repeats)}},
            {"Gloo": 8},
        )
    ]
