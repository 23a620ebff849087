"""Resident memory of a rank, beside its budget."""

from functools import partial

from harness import Case, built, numbers, ranks_output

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
        Case(
            f"memory_{kind}",
            partial(resident, kind),
            {"budget": {"": partial(list, [budget, budget])}},
            {"budget": 1},
            unit,
        )
        for kind, (budget, unit) in BUDGETS.items()
    ]
