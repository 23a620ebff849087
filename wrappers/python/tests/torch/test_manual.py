"""The code that the PyTorch pages of the manual show."""

import contextlib
import copy
import pathlib
import re

import safetensors.torch
import torch
import torch.distributed as dist
from torch import nn

import gradwire.torch as gwt
from ranks import ROOT
from shared_jobs import FOUR_WITHOUT_A_GROUP, RANK, TWO, exactly, job_folder, on_ranks


def shown(page, count):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert len(blocks) == count, f"each block of {page} needs a test"
    return blocks


def run(block, **names):
    names = {"gwt": gwt, "loss_fn": nn.functional.mse_loss} | names
    exec(block, names)
    return names


def trained_by_torch(net, batches):
    net = copy.deepcopy(net)
    optimizer = torch.optim.AdamW(net.parameters())
    for inputs, targets in batches:
        optimizer.zero_grad()
        nn.functional.mse_loss(net(inputs), targets).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
    return net


def make_batches():
    return [(torch.randn(16, 3), torch.randn(16, 3)) for _ in range(3)]


@on_ranks(TWO)
def test_the_pytorch_page():
    loop, groups, scaling, saving, *_ = shown("pytorch.md", 5)
    net, batches = nn.Linear(3, 3), make_batches()
    expected = trained_by_torch(net, batches)
    model = run(loop, model=net, batches=batches)["model"]
    torch.testing.assert_close(net.state_dict(), expected.state_dict())

    tables = list(nn.Embedding(4, 2, sparse=True).parameters())
    assert (
        eval(groups, {"gwt": gwt, "dense": [net.bias], "tables": tables}).param_groups[1]["lr"]
        == 0.05
    )

    opt = run(scaling, model=model, loss=model(batches[0][0]).sum())["opt"]
    assert (opt.report.skipped, opt.report.loss_scale) == (False, 65536)

    folder, scheduler = job_folder() / "run/latest", torch.optim.lr_scheduler.StepLR(opt, 1)
    folder.parent.mkdir(exist_ok=True)
    names = run(saving, folder=folder, model=model, opt=opt, epoch=3, scheduler=scheduler)
    assert names["values"] == {"epoch": 3, "schedule": scheduler.state_dict()}

    (reading,) = shown("checkpoints.md", 1)
    with contextlib.chdir(job_folder()):
        exactly(run(reading, pathlib=pathlib, safetensors=safetensors)["weights"]["bias"], net.bias)


@on_ranks(TWO)
def test_the_two_lines_of_the_readme():
    (lines,) = shown("../README.md", 1)
    net, batches = nn.Linear(3, 3), make_batches()
    expected, names = trained_by_torch(net, batches), run(lines, model=net)
    for inputs, targets in batches:
        nn.functional.mse_loss(names["model"](inputs), targets).backward()
        names["opt"].step()
        names["opt"].zero_grad()
    torch.testing.assert_close(net.state_dict(), expected.state_dict())


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_the_backend_of_the_pytorch_page():
    run(shown("pytorch.md", 5)[-1], dist=dist)
    dist.all_reduce(total := torch.ones(1))
    exactly(total, [4])
    dist.destroy_process_group()


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_the_pipelines_page():
    loop, replicas, channels = shown("pytorch-pipelines.md", 3)
    net, batches = nn.Sequential(*(nn.Linear(3, 3) for _ in range(4))), make_batches()
    expected = trained_by_torch(net, batches)
    stage = run(loop, stage=copy.deepcopy(net[RANK]), batches=batches)["stage"]
    torch.testing.assert_close(stage.state_dict(), expected[RANK].state_dict())

    pipe = run(replicas, stages=[net[:2], net[2:]])["pipe"]
    inputs, targets = batches[0]
    torch.testing.assert_close(
        pipe.step(inputs, targets).float(), ((net(inputs) - targets) ** 2).mean()
    )

    opening, *ends = channels.split("\n\n")
    names = run(
        f"{opening}\n{ends[RANK % 2]}",
        peer=RANK ^ 1,
        hidden=torch.ones(2, requires_grad=True),
        mask=torch.tensor([True, False]),
        loss_fn=lambda hidden, mask, _: hidden[mask].sum(),
    )
    if RANK % 2 == 0:
        exactly(names["gradients"][0], [1, 0])
        assert names["gradients"][1:] == (None, None)
    names["channel"].flush()
