"""examples/pytorch/recovery.py."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from ranks import ROOT, run_command

EXAMPLE = ROOT / "examples/pytorch/recovery.py"


def unbroken_loss() -> float:
    """The same training in plain torch."""
    spec = importlib.util.spec_from_file_location("recovery", EXAMPLE)
    assert spec and spec.loader
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    torch.manual_seed(1)
    net = nn.Sequential(nn.Linear(example.WIDTH, 32), nn.Tanh(), nn.Linear(32, 1))
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.01)
    for step in range(example.STEPS + 1):
        inputs, targets = example.batch_of(step)
        loss = nn.functional.mse_loss(net(inputs), targets)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
    return loss.item()


def test_the_last_survivor_ends_where_an_unbroken_run_does(tmp_path: Path) -> None:
    launcher = ["gradwire", "run", "-n", 3, "--survive", 2, sys.executable]
    command = [*launcher, EXAMPLE, tmp_path / "saved", "--crash", "0:13", "--crash", "2:27"]
    output = run_command(command, env={"OMP_NUM_THREADS": "1"}, timeout=180).stdout
    starts = re.findall(r"\[(\d)\] (\d) ranks start at step (\d+)", output)
    assert starts == [("0", "3", "0"), ("1", "2", "10"), ("1", "1", "25")], output
    assert "rank 0 died" in output and "rank 2 died" in output
    (loss,) = re.findall(r"held-out loss: (\S+)", output)
    assert float(loss) == pytest.approx(unbroken_loss(), rel=1e-3)
