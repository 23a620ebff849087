"""Times a look-up, its backward pass and row-wise Adagrad: table_step.py STACK ROWS SKEW STORE.

Each step has new ids. It also prints how a look-up's result moved, which must be the same under
all stacks, and how much memory the steps took beyond the table and its state.
"""

import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import torch
import torch.distributed as dist
from torch import nn

BAGS, BAG, WIDTH, RATE, WARM_UP, REPEATS = 2048, 32, 64, 0.01, 3, 20
stack, rows, skew = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
Table = tuple[Callable[[torch.Tensor], torch.Tensor], Callable[[], object]]
"""A look-up of bags, and what follows its backward pass."""


def gradwire() -> Table:
    gwt = importlib.import_module("gradwire.torch")
    table = nn.EmbeddingBag(rows, WIDTH, mode="sum", sparse=True, device="meta")
    model = gwt.FullyShardedDataParallel(table, init=lambda each: each.weight.fill_(0.01))
    optimizer = gwt.optim.RowwiseAdagrad(model.parameters(), lr=RATE, eps=1e-8)
    return model, lambda: (optimizer.step(), optimizer.zero_grad())


def torchrec() -> Table:
    """Its fused kernel steps inside the backward pass."""
    library: Any = importlib.import_module("torchrec")
    plans: Any = importlib.import_module("torchrec.distributed.sharding_plan")
    config = library.EmbeddingBagConfig(
        name="table",
        embedding_dim=WIDTH,
        num_embeddings=rows,
        feature_names=["ids"],
        init_fn=lambda weights: nn.init.constant_(weights, 0.01),
    )
    tables = library.EmbeddingBagCollection([config], device=torch.device("meta"))
    rule = importlib.import_module("torchrec.optim.rowwise_adagrad").RowWiseAdagrad
    importlib.import_module(
        "torchrec.optim.apply_optimizer_in_backward"
    ).apply_optimizer_in_backward(rule, tables.parameters(), {"lr": RATE, "eps": 1e-8})
    plan = plans.construct_module_sharding_plan(
        tables, {"table": plans.row_wise()}, local_size=2, world_size=2, device_type="cpu"
    )
    model = library.distributed.DistributedModelParallel(
        tables, device=torch.device("cpu"), plan=library.distributed.types.ShardingPlan({"": plan})
    )
    lengths = torch.full((BAGS,), BAG, dtype=torch.int32)

    def look_up(ids: torch.Tensor) -> Any:
        return model(library.KeyedJaggedTensor(["ids"], ids.view(-1), lengths=lengths)).values()

    return look_up, int


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{sys.argv[-1]}", rank=rank, world_size=2)
    generator, shape = numpy.random.default_rng(rank), (WARM_UP + REPEATS, BAGS, BAG)
    drawn = generator.zipf(skew, shape) % rows if skew else generator.integers(rows, size=shape)
    batches = torch.from_numpy(drawn)
    gradient = torch.from_numpy(generator.standard_normal((BAGS, WIDTH), numpy.float32))
    look_up, finish = {"gradwire": gradwire, "torchrec": torchrec}[stack]()
    before, seconds = megabytes("RssAnon"), []
    for ids in batches:
        dist.barrier()
        start = time.perf_counter()
        torch.autograd.backward(look_up(ids), gradient)
        finish()
        seconds.append(time.perf_counter() - start)
    grown = megabytes("RssAnon") - before - rows * 4 / 2 / 2**20  # this rank's sums of squares
    with torch.no_grad():
        moved = look_up(batches[0])[:4].flatten() - 0.01 * BAG
    dist.destroy_process_group()
    if rank == 0:
        print("moved:", *moved.tolist())
        print("seconds:", *seconds[WARM_UP:])
        print("memory:", grown)


main()
