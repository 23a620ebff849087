"""Trains a DLRM whose embedding tables the ranks hold just once between them.

    gradwire run -n 4 python dlrm.py FOLDER --steps 300
    gradwire run -n 3 python dlrm.py FOLDER --steps 400    goes on from step 300

The model is plain PyTorch. Its clicks are made up, with skewed ids as in a real log, and a batch is
the same whatever the number of ranks.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
from torch import nn

import gradwire
import gradwire.torch as gwt

NUMBERS = 13  # dense features
#: For each table, its share of the largest one's rows, and the ids in one of its bags.
TABLES = [(1, 1), (1, 8), (0.5, 1), (0.25, 20), (0.01, 1), (0.001, 3), (1e-4, 1), (0, 1)]
Batch = tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the checkpoint")
    parser.add_argument("--rows", type=int, default=4_000_000, help="of the largest table")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--batch", type=int, default=2048, help="over all ranks")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--replicated", action="store_true", help="to compare the memory")
    return parser.parse_args()


class DLRM(nn.Module):
    def __init__(self, rows: list[int], width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(each, width, sparse=True) for each in rows)
        self.bottom = nn.Sequential(nn.Linear(NUMBERS, 128), nn.ReLU(), nn.Linear(128, width))
        pairs = len(rows) * (len(rows) + 1) // 2
        self.top = nn.Sequential(nn.Linear(width + pairs, 128), nn.ReLU(), nn.Linear(128, 1))

    def pool(self, bags: list[torch.Tensor]) -> list[torch.Tensor]:
        return [table(ids) for table, ids in zip(self.tables, bags, strict=True)]

    def forward(self, numbers: torch.Tensor, bags: list[torch.Tensor]) -> torch.Tensor:
        dense, pooled = self.bottom(numbers), self.pool(bags)
        features = torch.stack([dense, *pooled], 1)
        first, second = torch.tril_indices(len(pooled) + 1, len(pooled) + 1, -1)
        products = (features @ features.mT)[:, first, second]
        logits: torch.Tensor = self.top(torch.cat([dense, products], 1))
        return logits.squeeze(1)


def initialize(module: nn.Module) -> None:
    if isinstance(module, nn.EmbeddingBag):
        nn.init.uniform_(module.weight, -0.05, 0.05)
    elif isinstance(module, nn.Linear):
        module.reset_parameters()


def rows_of_tables(largest: int) -> list[int]:
    return [max(int(share * largest), 3) for share, _ in TABLES]


def clicks(step: int, size: int, rows: list[int]) -> Batch:
    """Each id has a hidden effect on the odds of a click, which only its row can learn."""
    generator = torch.Generator().manual_seed(step)
    numbers = torch.randn(size, NUMBERS, generator=generator)
    bags = [
        (count ** torch.rand(size, length, generator=generator, dtype=torch.float64)).long() - 1
        for count, (_, length) in zip(rows, TABLES, strict=True)
    ]
    effects = [(ids.double() * (at + 2)).sin().mean(1) for at, ids in enumerate(bags)]
    odds = 0.5 * numbers[:, 0] + 1.5 * torch.stack(effects).sum(0).float()
    return numbers, bags, torch.bernoulli(odds.sigmoid(), generator=generator)


def main() -> None:
    options = parse_arguments()
    world, rows = gradwire.default_context().world, rows_of_tables(options.rows)
    torch.manual_seed(0)
    with torch.device("meta"):
        net = DLRM(rows, options.width)
    if options.replicated:
        model: nn.Module = gwt.DistributedDataParallel(net.to_empty(device="cpu").apply(initialize))
    else:
        model = gwt.FullyShardedDataParallel(net, init=initialize)
    # One optimizer, so that one norm clips the tables and the layers together.
    tables: dict[str, Any] = {
        "params": net.tables.parameters(),
        "rule": "RowwiseAdagrad",
        "lr": 0.05,
    }
    layers: dict[str, Any] = {"params": [*net.bottom.parameters(), *net.top.parameters()]}
    optimizer = gwt.optim.AdamW([tables, layers], lr=3e-3, max_grad_norm=1.0)
    done = 0
    if (options.folder / "gradwire-manifest.json").exists():
        done = gwt.load(options.folder, model, optimizer)["steps"]
    if world.rank == 0:
        print(f"the tables take {sum(rows) * options.width * 4 / 2**30:.2f} GiB", flush=True)

    mine, since = slice(world.rank, None, world.size), time.monotonic()
    for step in range(done + 1, options.steps + 1):
        numbers, bags, labels = clicks(step, options.batch, rows)
        logits = model(numbers[mine], [ids[mine] for ids in bags])
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels[mine], reduction="sum")
        loss = loss * (world.size / options.batch)  # shares may be uneven
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        if step % 20 == 0:
            world.all_reduce(loss := loss.detach(), "mean")
            seconds, since = (time.monotonic() - since) / 20, time.monotonic()
            if world.rank == 0:
                print(f"step {step}: loss {loss:.4f}, {1e3 * seconds:.0f} ms a step", flush=True)
    gwt.save(options.folder, model, optimizer, values={"steps": max(done, options.steps)})


if __name__ == "__main__":
    main()
