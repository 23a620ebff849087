"""The code that the PyTorch pages of the manual show, against one process with the whole batch."""

import contextlib
import copy
import pathlib
import re

import numpy
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from torch import nn

import gradwire
import gradwire.torch as gwt
from framework_jobs import ON_ONE_HOST, forget_accelerate, new_folder, passages, small_gpt2
from ranks import ROOT
from sharded_models import TWO_OVER_UCX
from shared_jobs import FOUR_WITHOUT_A_GROUP, RANK, RANKS, TWO, exactly, job_folder, on_ranks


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
    """Adam ignores a steady factor, so only norms that differ show whether it was clipped."""
    return [(torch.randn(16, 3), scale * torch.randn(16, 3)) for scale in (1, 100, 10)]


def share(batches, rank=RANK, ranks=RANKS):
    return [(inputs[rank::ranks], targets[rank::ranks]) for inputs, targets in batches]


def apart(net):
    """Only rank 0 keeps the weights that the reference started from."""
    net.bias.data += RANK
    return net


def gradients(net, inputs, targets):
    net = copy.deepcopy(net)
    loss = nn.functional.mse_loss(net(inputs), targets)
    return dict(zip(net.state_dict(), torch.autograd.grad(loss, [*net.parameters()]), strict=True))


def assert_norm(opt, gradients):
    """Nor does Adam tell a mean from a sum, or a scaled gradient from a plain one."""
    norm = torch.cat([each.flatten() for each in gradients.values()]).norm()
    assert opt.report.grad_norm == pytest.approx(norm.item(), rel=1e-5)


@on_ranks(TWO)
def test_the_pytorch_page():
    loop, groups, scaling, saving, numbered = shown("pytorch.md", 5)
    net, batches = nn.Linear(3, 3), make_batches()
    expected = trained_by_torch(net, batches)
    model = run(loop, model=apart(net), batches=share(batches))["model"]
    torch.testing.assert_close(net.state_dict(), expected.state_dict())

    tables = list(nn.Embedding(4, 2, sparse=True).parameters())
    assert (
        eval(groups, {"gwt": gwt, "dense": [net.bias], "tables": tables}).param_groups[1]["lr"]
        == 0.05
    )

    model.zero_grad()
    (inputs, targets), whole = share(batches)[0], gradients(expected, *batches[0])
    opt = run(scaling, model=model, loss=nn.functional.mse_loss(model(inputs), targets))["opt"]
    assert (opt.report.skipped, opt.report.loss_scale) == (False, 65536)
    assert_norm(opt, whole)

    folder, scheduler = job_folder() / "run/latest", torch.optim.lr_scheduler.StepLR(opt, 1)
    folder.parent.mkdir(exist_ok=True)
    names = run(saving, folder=folder, model=model, opt=opt, epoch=3, scheduler=scheduler)
    assert names["values"] == {"epoch": 3, "schedule": scheduler.state_dict()}

    places = {"parent": job_folder() / "runs/7", "folder": job_folder() / "adapter"}
    names = run(numbered, model=model, opt=opt, step=100, **places)
    assert (names["values"].step, names["left_out"]) == (100, [])

    (reading,) = shown("checkpoints.md", 1)
    with contextlib.chdir(job_folder()):
        exactly(run(reading, pathlib=pathlib, safetensors=safetensors)["weights"]["bias"], net.bias)


@on_ranks(TWO, TWO_OVER_UCX)
def test_the_page_on_full_sharding():
    loop, filling, reading, writing, with_numpy = shown("full-sharding.md", 5)
    net, batches = nn.Linear(3, 3), make_batches()
    expected = trained_by_torch(net, batches).state_dict()
    weights = run(loop, net=apart(net), batches=share(batches))["weights"]
    torch.testing.assert_close(weights, {} if RANK else expected)

    folder = job_folder() / "pretrained"
    if RANK == 0:
        folder.mkdir()
        safetensors.torch.save_file(weights, folder / "model.safetensors")
    model = run(filling, torch=torch, make_net=lambda: nn.Linear(3, 3), folder=folder)["model"]
    run(writing, torch=torch, model=model)
    halved = {key: each / 2 for key, each in expected.items()}
    torch.testing.assert_close(gwt.full_state_dict(model), {} if RANK else halved)
    total = run(reading, model=model, net=model.module)["total"]
    torch.testing.assert_close(total, sum(each.square().sum() for each in halved.values()))

    names = {"gradwire": gradwire, "numpy": numpy, "gradient_of": lambda w: w + 1 + 2 * RANK}
    sharding = run(with_numpy, **names)["sharding"]
    with sharding.gathered(1):
        numpy.testing.assert_allclose(numpy.from_dlpack(sharding.weights(1)), -0.2)


@on_ranks(TWO, TWO_OVER_UCX)
def test_the_page_on_tables():
    loop, with_numpy = shown("tables.md", 2)
    batches = [(torch.randint(90, (RANKS, 4, 3)), torch.randn(RANKS, 4, 1)) for _ in range(3)]
    torch.manual_seed(0)
    mine = [(ids[RANK], y[RANK]) for ids, y in batches]
    model = run(loop, torch=torch, nn=nn, rows=90, batches=mine, loss_fn=nn.MSELoss())["model"]
    torch.manual_seed(0)
    reference = nn.Sequential(nn.EmbeddingBag(90, 16), nn.Linear(16, 1))
    optimizer = torch.optim.Adagrad(reference.parameters(), lr=0.1)
    for ids, y in batches:
        optimizer.zero_grad()
        nn.MSELoss()(reference(ids.flatten(0, 1)), y.flatten(0, 1)).backward()
        nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        optimizer.step()
    torch.testing.assert_close(gwt.full_state_dict(model), {} if RANK else reference.state_dict())

    found = run(with_numpy, gradwire=gradwire, numpy=numpy, gradient_of=lambda sums: sums + RANK)
    rows, sharding = numpy.empty((3, 8), "float32"), found["sharding"]
    sharding.look_up([gradwire.Lookup(sharding, found["table"], numpy.array([0, 3, 7]), rows)])
    numpy.testing.assert_allclose(rows[:, 0], [1, 0.75, 0.5])


@on_ranks(ON_ONE_HOST)
def test_the_pages_on_deepspeed_accelerate_and_lightning():
    import lightning

    net, batches = nn.Linear(3, 3), make_batches()
    expected, mine = trained_by_torch(net, batches).state_dict(), share(batches)
    optimizer = {"type": "AdamW", "params": {"weight_decay": 0.01}}
    names = {"config": {"train_batch_size": 16, "optimizer": optimizer}, "folder": new_folder()}
    run(*shown("deepspeed.md", 1), net=(model := copy.deepcopy(net)), batches=mine, **names)
    torch.testing.assert_close(model.state_dict(), expected)

    forget_accelerate()
    model = copy.deepcopy(net)
    names = {"optimizer": torch.optim.AdamW(model.parameters()), "options": {"cpu": True}}
    weights = run(*shown("accelerate.md", 1), model=model, batches=mine, **names)["weights"]
    torch.testing.assert_close(weights, {} if RANK else expected)

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            return nn.functional.mse_loss(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    (model := Model()).net, path = net, new_folder()
    options = {"accelerator": "cpu", "devices": 2, "max_epochs": 1, "barebones": True}
    names = {"lightning": lightning, "options": options, "path": path}
    run(*shown("lightning.md", 1), model=model, batches=iter(mine), **names)
    saved = torch.load(path)["state_dict"]
    torch.testing.assert_close(saved, {f"net.{key}": each for key, each in expected.items()})


@on_ranks(ON_ONE_HOST)
def test_the_page_on_trainer():
    import transformers
    import trl

    training, mixing = shown("trainer.md", 2)
    forget_accelerate()
    options = {"use_cpu": True, "learning_rate": 0.01, "save_strategy": "no"}
    names = {"folder": (folder := new_folder()), "options": options, "dataset": passages()}
    run(training, model=small_gpt2(), **names)
    dist.barrier()
    tokens = {key: each[None] for key, each in passages()[0].items()}
    trained = transformers.GPT2LMHeadModel.from_pretrained(folder)
    assert trained(**tokens).loss < small_gpt2()(**tokens).loss - 0.5
    assert issubclass(run(mixing, trl=trl)["SFTTrainer"], trl.SFTTrainer)


@on_ranks(TWO)
def test_the_two_lines_of_the_readme():
    (lines,) = shown("../README.md", 1)
    net, batches = nn.Linear(3, 3), make_batches()
    last = gradients(trained_by_torch(net, batches[:-1]), *batches[-1])
    expected, names = trained_by_torch(net, batches), run(lines, model=apart(net))
    for inputs, targets in share(batches):
        nn.functional.mse_loss(names["model"](inputs), targets).backward()
        names["opt"].step()
        names["opt"].zero_grad()
    torch.testing.assert_close(net.state_dict(), expected.state_dict())
    assert_norm(names["opt"], last)


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_the_backend_page():
    run(shown("backend.md", 1)[0])
    dist.all_reduce(total := torch.tensor([10.0**RANK]))
    exactly(total, [1111])
    dist.destroy_process_group()


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_the_pipelines_page():
    loop, tokens, replicas, channels = shown("pytorch-pipelines.md", 4)
    net, batches = nn.Sequential(*(nn.Linear(3, 3) for _ in range(4))), make_batches()
    expected = trained_by_torch(net, batches)
    stage = run(loop, stage=copy.deepcopy(net[RANK]), batches=batches)["stage"]
    torch.testing.assert_close(stage.state_dict(), expected[RANK].state_dict())

    inputs, labels, classify = (
        batches[0][0][:4],
        torch.tensor([0, 1, 2, -100]),
        nn.CrossEntropyLoss(),
    )
    pipe = run(tokens, stage=net[RANK], cross_entropy=classify)["pipe"]
    torch.testing.assert_close(pipe.evaluate(inputs, labels).float(), classify(net(inputs), labels))

    whole, stages = gradients(net, *batches[0]), [net[:2], net[2:]]
    pipe = run(replicas, stages=stages)["pipe"]
    loss = pipe.step(*share(batches, RANK // 2, 2)[0])
    inputs, targets = batches[0]
    torch.testing.assert_close(loss.float(), ((net(inputs) - targets) ** 2).mean())
    for name, weights in stages[RANK % 2].named_parameters():
        torch.testing.assert_close(weights.grad, whole[name])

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
