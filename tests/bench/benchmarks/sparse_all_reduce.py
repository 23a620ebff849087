"""Sparse all-reduce on two ranks: a table of 10^6 by 64, and 65,536 Zipf ids a rank."""

import random
from array import array
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from harness import BUILD, Case, Word, built, either_binding, gloo, on_ranks, probe


@dataclass(frozen=True)
class Work:
    rows: int = 1_000_000
    width: int = 64
    ids: int = 65536
    skew: float = 1.1
    """Zipf's exponent, or 0 for uniform ids."""


STANDARD = Work()


def zipf(generator: random.Random, skew: float) -> int:
    """One draw, by Devroye's rejection method."""
    power = skew - 1
    while True:
        draw = int((1 - generator.random()) ** (-1 / power))
        ratio = (1 + 1 / draw) ** power
        if draw < 2**63 and generator.random() * draw * (ratio - 1) <= ratio * (1 - 2**-power):
            return draw


@cache
def ids_file(work: Work = STANDARD) -> Path:
    generator = random.Random(0)
    draw = partial(zipf, generator, work.skew) if work.skew else partial(generator.getrandbits, 48)
    BUILD.mkdir(parents=True, exist_ok=True)
    path = BUILD / f"ids_{work.ids}_of_{work.rows}_skew_{work.skew}"
    path.write_bytes(array("q", (draw() % work.rows for _ in range(2 * work.ids))).tobytes())
    return path


def arguments(work: Work, repeats: int) -> list[Word]:
    return [ids_file(work), work.rows, work.width, work.ids, repeats]


def ours(work: Work, repeats: int) -> list[float]:
    return on_ranks(built("tests/bench/sparse_all_reduce"), *arguments(work, repeats))


def case(name: str, work: Work, target: float, repeats: int = 20) -> Case:
    def peer(bound: bool) -> list[float]:
        return gloo("gloo_sparse.py", *arguments(work, repeats), bound=bound)

    return Case(
        name, partial(ours, work, repeats), {"Gloo": either_binding(peer)}, {"Gloo": target}
    )


def copy_as_much(work: Work, repeats: int) -> list[float]:
    """A rank reads its rows and writes their sums, then reads both ranks' and writes the result."""
    ids = array("q", ids_file(work).read_bytes())
    rows = work.ids + 3 * len(set(ids[: work.ids])) + len(set(ids))
    return probe("copy", rows * work.width // 2, repeats)


def cases(quick: bool) -> list[Case]:
    repeats = 5 if quick else 20
    found = case("sparse_all_reduce", STANDARD, 12, repeats)
    bare = {"copy": partial(copy_as_much, STANDARD, repeats)}
    return [replace(found, peers={**found.peers, "probe": bare})]
