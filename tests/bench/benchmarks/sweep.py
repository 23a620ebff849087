"""Other sizes, ranks, widths and skews, to look for cliffs. They run only when named."""

from dataclasses import replace
from functools import partial

from benchmarks import all_reduce, sparse_all_reduce
from benchmarks.all_reduce import KIB, MIB
from harness import Case, Contender

NO_SLOWER = {"Open MPI": 1.0, "Gloo": 1.0}
SPARSE: dict[str, dict[str, int]] = {
    "width_1": {"width": 1},
    "width_17": {"width": 17},
    "width_512": {"width": 512, "rows": 100_000, "ids": 8192},
    "256_ids": {"ids": 256},
    "uniform": {"skew": 0},
    "skew_2": {"skew": 2},
    "every_row": {"skew": 0, "rows": 8192},
}


def size_case(size: int) -> Case:
    case = all_reduce.case("own", size, NO_SLOWER, "sweep_size")
    shared: dict[str, Contender] = {
        "": partial(all_reduce.ours, "shared", size, all_reduce.repeats_for(size))
    }
    return replace(case, peers={**case.peers, "Gradwire, shared": shared}, bytes=size)


def cases(quick: bool) -> list[Case]:
    standard = sparse_all_reduce.STANDARD
    return [
        *(size_case(256 << 2 * power) for power in range(9 if quick else 11)),
        *(
            all_reduce.case("own", size, NO_SLOWER, f"sweep_{ranks}_ranks", ranks)
            for ranks in (3, 4)
            for size in (KIB, 256 * KIB, 16 * MIB)
        ),
        *(
            sparse_all_reduce.case(f"sweep_sparse_{name}", replace(standard, **changes), 1)
            for name, changes in SPARSE.items()
        ),
    ]
