"""All-reduce of fp32 on two ranks: shared buckets, the caller's memory, and TCP."""

from functools import partial

from harness import (
    PEERS,
    Case,
    Contender,
    built,
    either_binding,
    gloo,
    mpi_program,
    on_ranks,
    probe,
)

KIB, MIB = 1 << 10, 1 << 20
MPI_SETTINGS = {
    "shm": "--mca pml ob1 --mca btl self,sm --mca coll ^ucc",
    "ucc": "--mca coll_ucc_enable 1 --mca coll_ucc_priority 100",
}
TCP = ("-x", "GRADWIRE_TRANSPORT=ucx", "-x", "UCX_TLS=tcp,self")
# The system's UCX, and the recent one that comes with the peers.
OUR_SETTINGS = {"tcp": TCP, "tcp_recent": (*TCP, "-x", f"LD_LIBRARY_PATH={PEERS / 'lib'}")}
TARGETS: dict[tuple[str, int], dict[str, float]] = {
    ("shared", 25 * MIB): {"Open MPI": 2.5, "Gloo": 7, "probe": 0.87},
    ("shared", 256 * MIB): {"Open MPI": 5, "Gloo": 7, "probe": 0.87},
    ("own", KIB): {"Open MPI": 0.5},
    ("own", 64 * KIB): {"Open MPI": 1},
    ("own", MIB): {"Open MPI": 1},
    ("own", 25 * MIB): {"Open MPI": 1},
    ("own", 256 * MIB): {"Open MPI": 1.5},
    ("tcp", 25 * MIB): {"Gloo": 1.5},
    ("tcp_recent", 25 * MIB): {"Gloo": 1.5},
}


def ours(kind: str, size: int, repeats: int, ranks: int = 2) -> list[float]:
    command = (
        built("tests/bench/all_reduce"),
        size,
        repeats,
        "shared" if kind == "shared" else "own",
    )
    return on_ranks(*command, settings=OUR_SETTINGS.get(kind, ()), ranks=ranks)


def open_mpi(settings: str, size: int, repeats: int, ranks: int) -> list[float]:
    program = mpi_program("all_reduce", "reducer_mpi")
    return on_ranks(program, size, repeats, "own", settings=settings.split(), ranks=ranks)


def repeats_for(size: int, ranks: int = 2) -> int:
    return max(5, min(2000, 400 * MIB // size) // (1 if ranks == 2 else 20))


def case(kind: str, size: int, targets: dict[str, float], name: str = "", ranks: int = 2) -> Case:
    repeats = repeats_for(size, ranks)
    by_gloo = partial(gloo, "gloo_all_reduce.py", size, min(repeats, 100), ranks=ranks)
    peers: dict[str, dict[str, Contender]] = {
        "Open MPI": {
            name: partial(open_mpi, flags, size, repeats, ranks)
            for name, flags in MPI_SETTINGS.items()
        },
        "probe": {"loop": partial(probe, "all_reduce", size // 4, repeats)},
        "Gloo": either_binding(by_gloo) if ranks == 2 else {"free": by_gloo},
    }
    shown = {peer: peers[peer] for peer in targets}
    if kind in OUR_SETTINGS:
        shown["probe"] = {"sockets": partial(probe, "tcp", size // 4, repeats)}
    label = (
        f"{size // MIB}MiB" if size >= MIB else f"{size // KIB}KiB" if size >= KIB else f"{size}B"
    )
    return Case(
        f"{name or 'all_reduce_' + kind}_{label}",
        partial(ours, kind, size, repeats, ranks),
        shown,
        targets,
    )


def cases(quick: bool) -> list[Case]:
    return [
        case(kind, size, targets)
        for (kind, size), targets in TARGETS.items()
        if not quick or size <= 25 * MIB
    ]
