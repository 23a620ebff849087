"""8-bit AdamW beside 32 bits and bitsandbytes, and Muon beside torch's and its bare products."""

from functools import partial

from harness import (
    HERE,
    Case,
    budget,
    numbers,
    on_ranks,
    peer_tool,
    python_with,
    run,
    store_file,
    with_gradwire,
)

PARAMETERS, MATRICES, SIDE = 64 << 20, 24, 1024


def adamw(kind: str, label: str = "seconds") -> list[float]:
    is_peer = kind == "bitsandbytes"
    python = python_with(kind) if is_peer else peer_tool("python")
    script = HERE / "peers/packed_adamw.py", kind, PARAMETERS, 3 if is_peer else 10
    found = numbers(run(*with_gradwire(), python, *script), label)
    return found if len(found) > 1 else 2 * found


def muon(stack: str) -> list[float]:
    with store_file() as store:
        command = peer_tool("python"), HERE / "peers/muon_step.py", stack, MATRICES, SIDE, store
        is_alone = stack == "torch"
        return on_ranks(*with_gradwire(), *command, ranks=1 if is_alone else 2, bound=not is_alone)


def cases(quick: bool) -> list[Case]:
    kinds = {"32 bits": "32"} | ({} if quick else {"bitsandbytes": "bitsandbytes"})
    stacks = ["products"] + ([] if quick else ["torch"])
    return [
        Case(
            "adamw_8_bits",
            partial(adamw, "8"),
            {name: {"": partial(adamw, kind)} for name, kind in kinds.items()},
            {"32 bits": 1.2, "bitsandbytes": 20},
        ),
        budget("memory_adamw_8_bits", partial(adamw, "8", "resident"), 3.25, "B a weight"),
        Case(
            "muon",
            partial(muon, "gradwire"),
            {name: {"": partial(muon, name)} for name in stacks},
            {"torch": 10, "products": 0.8},
        ),
    ]
