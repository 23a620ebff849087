"""Trains on when ranks die: the survivors reload the last checkpoint, in the same processes.

    gradwire run -n 3 --survive 2 python recovery.py FOLDER --crash 0:13

`--crash RANK:STEP` kills a rank to show it. Each step's batch is shared among however many ranks
there are, so the result is that of an unbroken run, apart from rounding.
"""

import argparse
import os
import signal
from pathlib import Path

import torch
from torch import nn

import gradwire
import gradwire.torch as gwt

STEPS, SAVE_EVERY, BATCH, WIDTH = 40, 5, 60, 16
#: A rank that is slow to notice a loss is aborted by the first that shrinks.
LOST_A_RANK = (gradwire.PeerError, gradwire.DeadlineError, gradwire.AbortedError)


def batch_of(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(step))
    return inputs, inputs.sum(1, keepdim=True).tanh()


def train(ranks: gradwire.Group, folder: Path, crashes: list[str]) -> nn.Module:
    """Builds everything anew, for these ranks, and goes on from the checkpoint if there is one."""
    torch.manual_seed(1)
    net = nn.Sequential(nn.Linear(WIDTH, 32), nn.Tanh(), nn.Linear(32, 1))
    model = gwt.DistributedDataParallel(net)
    optimizer = gwt.optim.AdamW(model.parameters(), lr=0.01, shard=True)
    saved = (folder / "gradwire-manifest.json").exists()
    first = gwt.load(folder, model, optimizer)["step"] if saved else 0
    if ranks.rank == 0:
        print(f"{ranks.size} ranks start at step {first}", flush=True)
    for step in range(first, STEPS):
        inputs, targets = (each[ranks.rank :: ranks.size] for each in batch_of(step))
        loss = nn.functional.mse_loss(model(inputs), targets, reduction="sum") * ranks.size / BATCH
        if f"{ranks.job_rank(ranks.rank)}:{step}" in crashes:
            os.kill(os.getpid(), signal.SIGKILL)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if (step + 1) % SAVE_EVERY == 0:
            gwt.save(folder, model, optimizer, values={"step": step + 1})
    return net


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains on when ranks die.")
    parser.add_argument("folder", type=Path, help="for the checkpoint")
    parser.add_argument("--crash", action="append", default=[], metavar="RANK:STEP")
    arguments = parser.parse_args()
    ranks = gradwire.default_context().world
    while True:
        try:
            net = train(ranks, arguments.folder, arguments.crash)
            break
        except LOST_A_RANK as error:
            print(error, flush=True)
            ranks = gwt.shrink()
    if ranks.rank == 0:
        inputs, targets = batch_of(STEPS)
        print(f"held-out loss: {nn.functional.mse_loss(net(inputs), targets):.6f}")


if __name__ == "__main__":
    main()
