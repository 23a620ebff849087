"""A tensor's way through a channel and back, from C, on two ranks."""

from functools import partial

from harness import Case, built, mpi_program, on_ranks

MPI_SETTINGS = {
    "shm": "--mca pml ob1 --mca btl self,sm",
    "ucx": "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any",
}


def ours(size: int, repeats: int) -> list[float]:
    return on_ranks(built("tests/bench/round_trip"), size, repeats)


def open_mpi(settings: str, size: int, repeats: int) -> list[float]:
    program = mpi_program("round_trip", "carrier_mpi")
    return on_ranks(program, size, repeats, settings=settings.split())


def case(label: str, size: int, repeats: int, target: float) -> Case:
    peer = {name: partial(open_mpi, flags, size, repeats) for name, flags in MPI_SETTINGS.items()}
    return Case(
        f"round_trip_c_{label}",
        partial(ours, size, repeats),
        {"Open MPI": peer},
        {"Open MPI": target},
    )


def cases(quick: bool) -> list[Case]:
    return [case("1KiB", 1 << 10, 2000, 1), case("4MiB", 4 << 20, 50 if quick else 200, 1)]
