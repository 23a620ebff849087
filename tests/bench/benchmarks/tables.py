"""Tables that are sharded by row: beside TorchRec, beside DDP, and as they grow."""

from functools import cache, partial

from benchmarks.training import checked, two_ranks
from harness import (
    HERE,
    PEERS,
    Case,
    either_binding,
    numbers,
    peer_tool,
    python_with,
    ranks_output,
    run,
    store_file,
    with_gradwire,
)

ROWS = 1_000_000
OVER_TCP = "GRADWIRE_TRANSPORT=ucx UCX_TLS=tcp,self"


@cache
def install_torchrec() -> None:
    """Its own list of dependencies would bring a CUDA build."""
    python = python_with("pyre_extensions", "tensordict", "torchmetrics", "tqdm", "iopath")
    if not any(PEERS.glob("lib/python*/site-packages/torchrec")):
        run(python, "-m", "pip", "install", "--no-deps", "torchrec==1.8.*", "fbgemm-gpu-cpu==1.8.*")


def output(stack: str, rows: int, skew: float, settings: str = "", *, bound: bool = True) -> str:
    if stack == "torchrec":
        install_torchrec()
    with store_file() as store:
        command = peer_tool("python"), HERE / "peers/table_step.py", stack, rows, str(skew), store
        return ranks_output(*with_gradwire(), *settings.split(), *command, bound=bound)


def step(
    stack: str, skew: float, settings: str = "", rows: int = ROWS, *, bound: bool = True
) -> list[float]:
    return checked(f"{rows} rows, skew {skew}", output(stack, rows, skew, settings, bound=bound))


def memory(rows: int) -> list[float]:
    return 2 * numbers(output("gradwire", rows, 0, "MALLOC_MMAP_THRESHOLD_=65536"), "memory")


def cases(quick: bool) -> list[Case]:
    found = []
    for name, skew in (("zipf", 1.1), ("uniform", 0)):
        peers = {"TorchRec": either_binding(step, "torchrec", skew)}
        found.append(Case(f"table_{name}", partial(step, "gradwire", skew), peers, {"TorchRec": 3}))
        over_tcp = partial(step, "gradwire", skew, OVER_TCP)
        found += [] if quick else [Case(f"table_{name}_tcp", over_tcp, peers, {"TorchRec": 1})]
    ours = partial(two_ranks, "sparse_model", "fully_sharded")
    stock = either_binding(two_ranks, "sparse_model", "stock")
    found.append(Case("table_model", ours, {"DDP": stock}, {"DDP": 10}))
    # The same number of ids in ten times the rows. Only the caches should notice.
    small = {"a tenth": {"": partial(step, "gradwire", 0)}}
    small_memory = {"a tenth": {"": partial(memory, ROWS)}}
    return [
        *found,
        Case("table_growth", partial(step, "gradwire", 0, "", 10 * ROWS), small, {"a tenth": 0.6}),
        Case(
            "table_growth_memory", partial(memory, 10 * ROWS), small_memory, {"a tenth": 0.6}, "MiB"
        ),
    ]
