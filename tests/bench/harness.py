"""What a benchmark module uses: it defines `cases(quick) -> list[Case]`."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = ROOT / "build/bench"
PEERS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gradwire/peers"
LOOPBACK = {
    "UCX_NET_DEVICES": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}
# mpirun refuses to keep to loopback while it sees another interface, so it is shown no other.
PRIVATE_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

LONGEST_SECONDS, TIMED_OUT = 900, 124

Word = str | int | Path
Contender = Callable[[], list[float]]
"""Runs one round, checks its result and returns its samples in seconds."""


class BenchError(Exception):
    """A command failed, so there is no figure."""


@dataclass(frozen=True)
class Case:
    """One piece of work. A peer counts at the fastest of its settings."""

    name: str
    ours: Contender
    peers: Mapping[str, Mapping[str, Contender]]
    targets: dict[str, float]
    """By peer, the least acceptable ratio of its time to ours. A peer need not have one."""
    unit: str = "s"
    bytes: int | None = None
    """Where it lies in the plot of bandwidth, if it does."""


def budget(name: str, ours: Contender, most: float, unit: str = "") -> Case:
    """A figure that is compared with a fixed amount."""
    return Case(name, ours, {"budget": {"": lambda: [most, most]}}, {"budget": 1}, unit)


def run(*command: Word, cwd: Path = ROOT) -> str:
    """Runs a command with its traffic on loopback and returns its output."""
    words = [str(word) for word in command]
    done = subprocess.run(
        ["timeout", "--foreground", "--kill-after=5", str(LONGEST_SECONDS), *words],
        cwd=cwd,
        env=os.environ | LOOPBACK,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        check=False,
    )
    if done.returncode == TIMED_OUT:
        raise BenchError(f"{' '.join(words)} hung, and was stopped after {LONGEST_SECONDS} s")
    if done.returncode:
        raise BenchError(f"{' '.join(words)} failed:\n{done.stderr[-1500:]}")
    return done.stdout


def numbers(output: str, label: str) -> list[float]:
    """The numbers on the line that has `label` and a colon."""
    for line in output.splitlines():
        if f"{label}:" in line:
            return [float(word) for word in line.partition(f"{label}:")[2].split()]
    raise BenchError(f"no {label} in:\n{output[-500:]}")


def samples(*command: Word) -> list[float]:
    """Runs a command that prints "seconds:" and its samples on one line."""
    return numbers(run(*command), "seconds")


@cache
def peer_tool(name: str) -> Path:
    """A program of the peers' environment, which is installed if missing."""
    if not (PEERS / "bin/mpirun").exists():
        print(f"Installing PyTorch, Open MPI and UCC in {PEERS}", flush=True)
        packages = ["python=3.12", "pytorch-cpu", "numpy", "openmpi=5", "ucc", "ucx", "pip"]
        run("micromamba", "create", "-y", "-p", PEERS, "-c", "conda-forge", *packages)
    return PEERS / "bin" / name


@cache
def built(target: str) -> Path:
    """A make target of the optimized build."""
    BUILD.mkdir(parents=True, exist_ok=True)
    if not (ROOT / "configure").exists():
        run(ROOT / "autogen.sh")
    if not (BUILD / "Makefile").exists():
        run(ROOT / "configure", "CFLAGS=-O2 -g", "--with-cuda=no", cwd=BUILD)
    run("make", f"-j{len(os.sched_getaffinity(0))}", target, cwd=BUILD)
    return BUILD / target


@cache
def mpi_program(main: str, back_end: str) -> Path:
    """Two sources in native/, linked with Open MPI."""
    BUILD.mkdir(parents=True, exist_ok=True)
    program = BUILD / f"mpi_{main}"
    sources = [HERE / f"native/{name}.c" for name in (main, back_end)]
    flags = [f"-I{PEERS}/include", f"-L{PEERS}/lib", f"-Wl,-rpath,{PEERS}/lib", "-lmpi"]
    peer_tool("mpirun")
    run("cc", "-O2", *sources, "-o", program, *flags)
    return program


def python_with(*modules: str) -> Path:
    """The peers' Python, with these packages installed."""
    python = peer_tool("python")
    if not all(any(PEERS.glob(f"lib/python*/site-packages/{each}")) for each in modules):
        run("env", "DS_BUILD_OPS=0", python, "-m", "pip", "install", *modules)
    return python


def deepspeed_python() -> Path:
    return python_with("deepspeed", "ninja")


def with_gradwire() -> list[Word]:
    """The start of a command whose Python imports the checkout's package."""
    os.environ["PYTHON_INCLUDE"] = str(
        next(peer_tool("python").parents[1].glob("include/python3.*"))
    )
    built(".libs/gradwire-torch.so")
    library = BUILD / ".libs/libgradwire.so"
    return ["env", f"PYTHONPATH={ROOT / 'wrappers/python'}", f"GRADWIRE_LIBRARY={library}"]


def ranks_output(
    *command: Word, settings: Sequence[str] = (), ranks: int = 2, bound: bool = True
) -> str:
    """The output of a job. All contenders start this way, by default with a core a rank."""
    launcher: list[Word] = [peer_tool("mpirun"), "--allow-run-as-root", "--oversubscribe"]
    binding = "core" if bound and ranks <= len(os.sched_getaffinity(0)) else "none"
    return run(*PRIVATE_NETWORK, *launcher, "-n", ranks, "--bind-to", binding, *settings, *command)


def on_ranks(
    *command: Word, settings: Sequence[str] = (), ranks: int = 2, bound: bool = True
) -> list[float]:
    """Samples from a job."""
    return numbers(ranks_output(*command, settings=settings, ranks=ranks, bound=bound), "seconds")


def either_binding(
    contender: Callable[..., list[float]], *arguments: object
) -> dict[str, Contender]:
    """Gloo has threads of its own, which may do better when a rank is not held to one core."""
    return {
        "bound": partial(contender, *arguments, bound=True),
        "free": partial(contender, *arguments, bound=False),
    }


@contextmanager
def store_file() -> Iterator[Path]:
    """A new file where torch's ranks can meet."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "store"


def gloo(script: str, *arguments: Word, ranks: int = 2, bound: bool = True) -> list[float]:
    """Samples from a script in peers/, whose last argument is the file where ranks meet."""
    with store_file() as store:
        command = peer_tool("python"), HERE / "peers" / script, *arguments, store
        return on_ranks(*command, ranks=ranks, bound=bound)


def probe(loop: str, elements: int, repeats: int) -> list[float]:
    """Samples from a bare loop, which shows what this machine's memory allows."""
    BUILD.mkdir(parents=True, exist_ok=True)
    run("cc", "-O3", "-march=native", "-fopenmp", HERE / "native/probe.c", "-o", BUILD / "probe")
    threads = ["env", "OMP_NUM_THREADS=2", "OMP_PROC_BIND=true"]
    return samples(*threads, BUILD / "probe", loop, elements, repeats)
