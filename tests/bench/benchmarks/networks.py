"""Hosts made of network namespaces: a long link, and the cost model beside the counters."""

import secrets
from dataclasses import replace
from functools import cache, partial

from harness import (
    HERE,
    ROOT,
    Case,
    Word,
    budget,
    built,
    mpi_program,
    numbers,
    peer_tool,
    run,
    store_file,
)

MIB = 1 << 20
BYTES, REPEATS, DELAY = 24 * MIB, 5, 0.01
COUNTED_BYTES, RADIX = 8 * MIB, 4
MPI_TCP = ["--mca", "pml", "ob1", "--mca", "btl", "self,sm,tcp"]
MPI_SETTINGS = {
    "tuned": [*MPI_TCP, "--mca", "coll", "^ucc,han"],
    "han": [*MPI_TCP, "--mca", "coll", "^ucc"],
}


def on_hosts(hosts: int, local: int, delay: float, *command: Word) -> str:
    """These hosts reach no other network, so their traffic takes eth0."""
    variables = {"GRADWIRE_RENDEZVOUS": "host0:29400", "GRADWIRE_SECRET": secrets.token_hex(16)}
    variables |= dict.fromkeys(
        ("UCX_NET_DEVICES", "GLOO_SOCKET_IFNAME", "OMPI_MCA_btl_tcp_if_include"), "eth0"
    )
    start: list[Word] = ["env", f"TEST_LINK={delay}", *map("=".join, variables.items())]
    start += [built("tests/hosts/on_hosts"), hosts, peer_tool("mpirun"), "--allow-run-as-root"]
    start += ["--prtemca", "plm_ssh_agent", ROOT / "tests/hosts/remote", "--bind-to", "none"]
    start += ["--prtemca", "plm_ssh_no_tree_spawn", 1, "--mca", "mpi_yield_when_idle", 1]
    start += ["-H", ",".join(f"host{each}:{local}" for each in range(hosts))]
    return run(*start, *(word for name in variables for word in ("-x", name)), *command)


def timed(local: int, *command: Word) -> list[float]:
    return numbers(on_hosts(2, local, DELAY, *command), "seconds")


def ours(local: int) -> list[float]:
    return timed(local, built("tests/bench/all_reduce"), BYTES, REPEATS, "own")


def gloo(local: int) -> list[float]:
    with store_file() as store:
        script = HERE / "peers/gloo_all_reduce.py"
        return timed(local, peer_tool("python"), script, BYTES, REPEATS, store)


def open_mpi(local: int, settings: list[str]) -> list[float]:
    return timed(local, *settings, mpi_program("all_reduce", "reducer_mpi"), BYTES, REPEATS, "own")


def long_link(local: int) -> Case:
    by_mpi = {name: partial(open_mpi, local, each) for name, each in MPI_SETTINGS.items()}
    peers = {"Gloo": {"": partial(gloo, local)}, "Open MPI": by_mpi}
    return Case(f"network_delay_2_hosts_of_{local}", partial(ours, local), peers, {"Gloo": 2})


def modelled(hosts: int, local: int) -> dict[str, float]:
    """What rank 0 sends, by the cost model of docs/performance.md."""
    steps = (digit * RADIX**power for power in range(hosts) for digit in range(1, RADIX))
    distances = [each for each in steps if each < hosts]
    return {
        "messages": local - 1 + len(distances),
        "connections": len({sign * each % hosts for each in distances for sign in (1, -1)}),
        "all_reduce": COUNTED_BYTES * (2 - 1 / local),
        "all_gather": COUNTED_BYTES * (1 - 1 / (hosts * local)),
    }


@cache
def counters(hosts: int, local: int) -> str:
    return on_hosts(hosts, local, 0, built("tests/bench/usage"), COUNTED_BYTES)


def growth(hosts: int, local: int, counter: str) -> Case:
    """With 0.1% to spare, for headers."""
    case = budget(
        f"network_growth_{hosts}_hosts_of_{local}_{counter}",
        lambda: 2 * numbers(counters(hosts, local), counter),
        modelled(hosts, local)[counter],
    )
    return replace(case, targets={"budget": 0.999})


def cases(quick: bool) -> list[Case]:
    layouts = [(2, 8), (4, 4), (4, 8), (8, 2), (8, 8)]
    counted = [growth(*each, counter) for each in layouts for counter in modelled(*each)]
    return [] if quick else [*map(long_link, (1, 2, 8)), *counted]
