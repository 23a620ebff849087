"""The Python that the manual shows, mostly against one process with the whole batch."""

import contextlib
import copy
import io
import pathlib
import re
import sys

import numpy
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from torch import nn

import gradwire
import gradwire.torch as gwt
from framework_jobs import (
    ON_ONE_HOST,
    OVER_UCX,
    WORDS,
    forget_accelerate,
    new_folder,
    passages,
    small_gpt2,
)
from ranks import ROOT, run_command
from sharded_models import TWO_OVER_UCX
from shared_jobs import FOUR_WITHOUT_A_GROUP, RANK, RANKS, TWO, exactly, job_folder, on_ranks


def shown(page, count):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert len(blocks) == count, f"each block of {page} needs a test"
    return blocks


def commands(page):
    """The first block of shell commands."""
    return re.search(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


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
def test_the_tutorial_prints_what_it_shows_and_its_checkpoint_exports():
    data, replicated, loop, sharded = shown("tutorial.md", 4)
    (folder := job_folder() / "tutorial").mkdir(exist_ok=True)
    page = (ROOT / "docs/tutorial.md").read_text()
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        run(data + replicated + loop)
        weights = gwt.full_state_dict(run(data + sharded + loop)["model"])
        if RANK == 0:
            assert output.getvalue().splitlines() == re.findall(r"\[0\] (step .*)", page)
            run_command(["sh", "-ec", commands("recipes/resuming.md")])
            exported = safetensors.torch.load_file("exported/model.safetensors")
            torch.testing.assert_close(exported, {key: w.bfloat16() for key, w in weights.items()})

    (folder := job_folder() / "mistake").mkdir(exist_ok=True)
    with contextlib.chdir(folder), pytest.raises(gradwire.MismatchError) as refused:
        run(data + replicated.replace("lr=0.01", "lr=0.01 * (1 + world.rank)") + loop)
    assert str(refused.value) in " ".join(page.split())


@on_ranks(TWO)
def test_the_pages_on_pytorch_and_checkpoints():
    net, batches = nn.Linear(3, 3), make_batches()
    (inputs, targets), whole = share(batches)[0], gradients(net, *batches[0])
    model = gwt.DistributedDataParallel(apart(net))
    loss = nn.functional.mse_loss(model(inputs), targets)
    opt = run(*shown("pytorch.md", 1), model=model, loss=loss)["opt"]
    assert (opt.report.skipped, opt.report.loss_scale) == (False, 65536)
    assert_norm(opt, whole)

    folder, scheduler = job_folder() / "run/latest", torch.optim.lr_scheduler.StepLR(opt, 1)
    folder.parent.mkdir(exist_ok=True)
    names = {"folder": folder, "model": model, "opt": opt, "epoch": 3, "scheduler": scheduler}
    values = run(*shown("checkpoints.md", 1), **names)["values"]
    assert values == {"epoch": 3, "schedule": scheduler.state_dict()}

    with contextlib.chdir(job_folder()):
        names = run(*shown("formats.md", 1), pathlib=pathlib, safetensors=safetensors)
    exactly(names["weights"]["bias"], net.bias)


@on_ranks(TWO)
def test_the_recipe_for_resuming():
    start, batches = nn.Linear(3, 3), share(make_batches())

    def train(parent, steps):
        model = gwt.DistributedDataParallel(copy.deepcopy(start))
        opt = gwt.optim.AdamW(model.parameters())
        scheduler, taken = torch.optim.lr_scheduler.StepLR(opt, 2), []

        def train_one_step(step):
            inputs, targets = batches[step - 1]
            nn.functional.mse_loss(model(inputs), targets).backward()
            opt.step()
            opt.zero_grad()
            scheduler.step()
            taken.append(step)

        names = {"model": model, "opt": opt, "scheduler": scheduler, "steps": steps, "every": 1}
        names |= {"parent": job_folder() / parent, "train_one_step": train_one_step}
        runs = run(*shown("recipes/resuming.md", 1), **names)["runs"]
        assert runs.load_latest(model, opt).step == steps
        return taken, model.module.weight

    train("stopped", 1)
    taken, weight = train("stopped", 3)
    assert taken == [2, 3]
    exactly(weight, train("not stopped", 3)[1])


@on_ranks(TWO, TWO_OVER_UCX)
def test_the_page_on_full_sharding():
    reading, writing = shown("full-sharding.md", 2)
    net = nn.Linear(3, 3)
    halved = {key: each / 2 for key, each in net.state_dict().items()}
    model = gwt.FullyShardedDataParallel(apart(net))
    run(writing, torch=torch, model=model)
    torch.testing.assert_close(gwt.full_state_dict(model), {} if RANK else halved)
    total = run(reading, model=model, net=net)["total"]
    torch.testing.assert_close(total, sum(each.square().sum() for each in halved.values()))


@on_ranks(TWO, TWO_OVER_UCX)
def test_the_python_page():
    """test_training.py runs its first block."""
    _, _, trees, dense, table = shown("python.md", 5)
    means = run(trees, np=numpy, world=gradwire.default_context().world)["means"]
    assert (means["loss"], means["correct"].tolist()) == (0.5, [3, 4])

    names = {"gradwire": gradwire, "np": numpy}
    sharding = run(dense, gradient_of=lambda w: w + 1 + 2 * RANK, **names)["sharding"]
    with sharding.gathered(1):
        numpy.testing.assert_allclose(numpy.from_dlpack(sharding.weights(1)), -0.2)

    found = run(table, gradient_of=lambda sums: sums + RANK, **names)
    rows, sharding = numpy.empty((3, 8), "float32"), found["sharding"]
    sharding.look_up([gradwire.Lookup(sharding, found["table"], numpy.array([0, 3, 7]), rows)])
    numpy.testing.assert_allclose(rows[:, 0], [1, 0.75, 0.5])


def test_the_python_page_spawns_ranks():
    run_command([sys.executable, "-c", shown("python.md", 5)[1]])


@on_ranks(TWO, TWO_OVER_UCX)
def test_the_recipe_for_a_recommender():
    loop, rules = shown("recipes/recommender.md", 2)
    batches = [(torch.randint(90, (RANKS, 4, 3)), torch.randn(RANKS, 4, 1)) for _ in range(3)]
    torch.manual_seed(0)
    mine = [(ids[RANK], y[RANK]) for ids, y in batches]
    model = run(loop, rows=90, batches=mine)["model"]
    torch.manual_seed(0)
    reference = nn.Sequential(nn.EmbeddingBag(90, 16), nn.Linear(16, 1))
    optimizer = torch.optim.Adagrad(reference.parameters(), lr=0.1)
    for ids, y in batches:
        optimizer.zero_grad()
        nn.MSELoss()(reference(ids.flatten(0, 1)), y.flatten(0, 1)).backward()
        nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        optimizer.step()
    torch.testing.assert_close(gwt.full_state_dict(model), {} if RANK else reference.state_dict())

    with_rules = re.sub(r"(?m)^opt = .*\n", rules, loop)
    assert run(with_rules, rows=90, batches=mine)["opt"].param_groups[1]["lr"] == 0.05


def test_the_recipe_for_a_stuck_job(tmp_path):
    page = "recipes/stuck-job.md"
    (tmp_path / "slow.py").write_text(*shown(page, 1))
    with contextlib.chdir(tmp_path):
        output = run_command(["sh", "-ec", commands(page)]).stdout
    assert re.search(r"has waited .* in barrier for rank 1, which last began", output), output
    assert re.search(r"(?m)^ +0 [ \d.]+ rank 1$", output), output


def loss_of(net, tokens):
    return net(input_ids=tokens, labels=tokens).loss


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_the_recipe_for_a_large_model():
    _, loop = shown("recipes/large-model.md", 2)
    net, tokens, pretrained = small_gpt2(), torch.randint(WORDS, (RANKS, 8)), new_folder()
    if RANK == 0:
        net.save_pretrained(pretrained)
    dist.barrier()
    batches, folder = [tokens[RANK, None]] * 3, new_folder()
    run(loop, pretrained=pretrained, batches=batches, folder=folder)
    before = loss_of(net, tokens)
    gwt.load(folder, net)
    assert before - 0.5 < loss_of(net, tokens) < before - 0.05


@on_ranks(ON_ONE_HOST, OVER_UCX)
def test_the_recipe_for_lora():
    import peft
    import trl

    training, saving, exporting, mixing = shown("recipes/lora.md", 4)
    base, tokens = small_gpt2(), torch.randint(WORDS, (RANKS, 8))
    names = {"batches": [tokens[RANK, None]] * 3, "folder": new_folder(), "adapter": new_folder()}
    model = run(training + saving + exporting, base=base, **names)["model"]
    assert not any("wte" in key for key in gradwire.CheckpointReader(names["folder"]).tensors)
    dist.barrier()
    exported = loss_of(peft.PeftModel.from_pretrained(small_gpt2(), names["adapter"]), tokens)
    with torch.no_grad():
        torch.testing.assert_close(exported, loss_of(model, tokens))
    assert exported < loss_of(small_gpt2(), tokens)
    assert issubclass(run(mixing, trl=trl)["SFTTrainer"], trl.SFTTrainer)


@on_ranks(ON_ONE_HOST)
def test_the_pages_on_deepspeed_accelerate_and_lightning():
    import lightning

    accelerating, fitting, stepping = shown("frameworks.md", 3)
    net, batches = nn.Linear(3, 3), make_batches()
    expected, mine = trained_by_torch(net, batches).state_dict(), share(batches)
    optimizer = {"type": "AdamW", "params": {"weight_decay": 0.01}}
    names = {"config": {"train_batch_size": 16, "optimizer": optimizer}, "folder": new_folder()}
    run(stepping, net=(model := copy.deepcopy(net)), batches=mine, **names)
    torch.testing.assert_close(model.state_dict(), expected)

    forget_accelerate()
    model = copy.deepcopy(net)
    names = {"optimizer": torch.optim.AdamW(model.parameters()), "options": {"cpu": True}}
    weights = run(accelerating, model=model, batches=mine, **names)["weights"]
    torch.testing.assert_close(weights, {} if RANK else expected)

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            return nn.functional.mse_loss(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    (model := Model()).net, path = net, new_folder()
    options = {"accelerator": "cpu", "devices": 2, "max_epochs": 1, "barebones": True}
    names = {"lightning": lightning, "options": options, "path": path}
    run(fitting, model=model, batches=iter(mine), **names)
    saved = torch.load(path)["state_dict"]
    torch.testing.assert_close(saved, {f"net.{key}": each for key, each in expected.items()})


@on_ranks(ON_ONE_HOST)
def test_the_recipe_with_trainer_and_the_import_of_the_readme():
    import transformers

    training, _ = shown("recipes/large-model.md", 2)
    assert training.startswith(shown("../README.md", 2)[0])
    forget_accelerate()
    options = {"use_cpu": True, "learning_rate": 0.01, "save_strategy": "no"}
    names = {"folder": (folder := new_folder()), "options": options, "dataset": passages()}
    run(training, model=small_gpt2(), **names)
    dist.barrier()
    tokens = {key: each[None] for key, each in passages()[0].items()}
    trained = transformers.GPT2LMHeadModel.from_pretrained(folder)
    assert trained(**tokens).loss < small_gpt2()(**tokens).loss - 0.5


@on_ranks(TWO)
def test_the_two_lines_of_the_readme():
    _, lines = shown("../README.md", 2)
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
def test_the_recipe_for_several_hosts():
    net = nn.Linear(3, 3)
    expected = net(inputs := torch.ones(3))
    exactly(run(*shown("recipes/several-hosts.md", 1), net=apart(net))["model"](inputs), expected)
    dist.destroy_process_group()


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_the_pipelines_page():
    loop, tokens, replicas, channels = shown("pipelines.md", 4)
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
