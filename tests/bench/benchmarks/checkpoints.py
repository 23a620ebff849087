"""Training's stall for a save, and a save of very many parameters, on two ranks."""

import tempfile
from dataclasses import replace
from functools import cache, partial

from harness import (
    BUILD,
    HERE,
    Case,
    budget,
    numbers,
    peer_tool,
    ranks_output,
    store_file,
    with_gradwire,
)

LARGE, MANY = (16, 2048), (100_000, 16)


def output(way: str, layers: int, width: int) -> str:
    """The folder is on the checkout's disk, since the temporary one may be in memory."""
    start = *with_gradwire(), peer_tool("python"), HERE / "peers/save_stall.py"
    with store_file() as store, tempfile.TemporaryDirectory(dir=BUILD) as parent:
        return ranks_output(*start, way, layers, width, f"{parent}/saved", store, bound=False)


def stall(way: str) -> list[float]:
    return numbers(output(way, *LARGE), "seconds")


@cache
def many_output(way: str) -> str:
    return output(way, *MANY)


def many(way: str, label: str) -> list[float]:
    return numbers(many_output(way), label)


def many_case(name: str, label: str, most: float, unit: str) -> Case:
    case = budget(name, partial(many, "many", label), most, unit)
    return replace(case, peers={**case.peers, "dcp": {"": partial(many, "many_dcp", label)}})


def cases(quick: bool) -> list[Case]:
    peers = {way: {"": partial(stall, way)} for way in ("blocking", "dcp")}
    return (
        []
        if quick
        else [
            Case(
                "checkpoint_stall", partial(stall, "background"), peers, {"blocking": 5, "dcp": 1}
            ),
            many_case("checkpoint_many", "seconds", 5, "s"),
            many_case("checkpoint_many_memory", "megabytes", 300, "MB"),
        ]
    )
