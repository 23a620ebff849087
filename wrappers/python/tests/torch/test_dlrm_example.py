"""examples/pytorch/dlrm.py."""

import re
import runpy

import pytest
import torch
from torch import nn

from ranks import ROOT, run_script

EXAMPLE = ROOT / "examples/pytorch/dlrm.py"
ROWS, WIDTH, BATCH, STEPS = 3000, 8, 50, 40


def losses_in_one_process():
    """Plain torch, with dense gradients and row-wise Adagrad written out."""
    example = runpy.run_path(str(EXAMPLE))
    rows = example["rows_of_tables"](ROWS)
    net = example["DLRM"](rows, WIDTH)
    torch.manual_seed(0)
    net.apply(example["initialize"])
    optimizer = torch.optim.AdamW([*net.bottom.parameters(), *net.top.parameters()], lr=3e-3)
    sums = {table: torch.zeros(len(table.weight), 1) for table in net.tables}
    for table in net.tables:
        table.sparse = False
    for step in range(1, STEPS + 1):
        numbers, bags, labels = example["clicks"](step, BATCH, rows)
        loss = nn.functional.binary_cross_entropy_with_logits(net(numbers, bags), labels)
        net.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        for table, total in sums.items():
            total += table.weight.grad.square().mean(1, keepdim=True)
            table.weight.data -= 0.05 * table.weight.grad / (total.sqrt() + 1e-10)
        if step % 20 == 0:
            yield loss.item()


def test_the_loss_follows_stock_pytorch_across_a_change_of_ranks(tmp_path):
    command = [EXAMPLE, tmp_path / "run", f"--rows={ROWS}", f"--width={WIDTH}", f"--batch={BATCH}"]
    output = run_script(4, *command, "--steps=25", env={"GRADWIRE_TRANSPORT": "ucx"}).stdout
    output += run_script(3, *command, f"--steps={STEPS}").stdout
    found = list(map(float, re.findall(r"loss ([\d.]+)", output)))
    assert found == pytest.approx(list(losses_in_one_process()), abs=1e-3)
