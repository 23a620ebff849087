"""Resident memory of a rank, beside its budget."""

from functools import partial

from harness import Case, budget, built, numbers, ranks_output

BUDGETS = {
    "adam_fp32": (8 * 1.02, "B a weight"),
    "adam_bf16": (12 * 1.02, "B a weight"),
    "adam_bf16_sharded": (12 / 2 * 1.02, "B a weight"),
    "staging": (32, "MiB"),
}


def resident(kind: str) -> list[float]:
    return 2 * numbers(ranks_output(built("tests/bench/memory"), kind), "resident")


def cases(quick: bool) -> list[Case]:
    return [
        budget(f"memory_{kind}", partial(resident, kind), most, unit)
        for kind, (most, unit) in BUDGETS.items()
    ]
