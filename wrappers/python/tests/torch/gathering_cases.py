"""Checks for ranks that gather their weights. Each takes the device that the model goes to."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradwire
import gradwire.torch as gwt
from sharded_models import (
    FSDP,
    Net,
    batch,
    net_with_buffers,
    optimizers,
    pair,
    reference_pass,
    same_weights,
    saved_in_parts,
    train,
)
from shared_jobs import RANK, RANKS, exactly, job_folder

_folders = iter(range(1000))


def new_folder():
    return job_folder() / f"gathering {next(_folders)}"


def whole(model, weights):
    with model.gathered_weights():
        return weights.detach().cpu()


class Choice(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.zeros(3000)), nn.Parameter(torch.zeros(3000))

    def forward(self, name, factor):
        return (getattr(self, name) * factor).sum()


def other_weights_of_one_unit(device):
    model = FSDP(Choice(), device=device)
    optimizer = gwt.optim.SGD(model.parameters(), lr=1)
    model("ab"[RANK], [1, 10][RANK]).backward()
    optimizer.step()
    exactly(whole(model, model.a), [-0.5] * 3000)
    exactly(whole(model, model.b), [-5.0] * 3000)


def other_paths_are_right_or_named(device):
    """A unit that runs more often on one rank is right, and so is anything inside one unit."""
    for units, paths in (
        (None, ([0, 3], [0, 3, 3, 3])),
        ([], ([1, 4], [5, 2, 2, 0])),
    ):
        model, reference = pair(device=device, **{} if units is None else {"units": units})
        optimizer, its_optimizer = optimizers(model, reference)
        for seed in range(3):
            for each in (optimizer, its_optimizer):
                each.zero_grad()
            model(batch(seed), paths[RANK]).backward()
            (sum(reference(batch(seed, rank), paths[rank]) for rank in range(2)) / 2).backward()
            optimizer.step()
            its_optimizer.step()
        same_weights(model, reference)

    for steps in (0, 2):  # after which units are prefetched
        model, reference = pair(device=device)
        optimizer, its_optimizer = optimizers(model, reference)
        train(model, optimizer, reference, its_optimizer, range(steps))
        optimizer.step()
        with pytest.raises(gradwire.MismatchError) as caught:
            model(batch(0), [0, 1 + 2 * RANK]).backward()
        for each in (1, 3):
            assert f'forward() (gather for "layers.{each}"' in str(caught.value)

    model, reference = pair(device=device)  # as when generate() ends at different lengths
    optimizer, its_optimizer = optimizers(model, reference)
    train(model, optimizer, reference, its_optimizer, range(1))
    with pytest.raises(
        gradwire.MismatchError, match=r'(?=.*gather.* for "layers)(?=.*before a step)'
    ):
        with torch.no_grad():
            for _ in range(1 + RANK):
                model(batch(0))
        optimizer.step()


def from_the_meta_device(device):
    make = net_with_buffers

    def init(module):
        for weights in module.parameters(recurse=False):
            weights.data = torch.randn(weights.shape).to(weights.device)
        if isinstance(module, nn.BatchNorm1d):
            module.reset_running_stats()
        if isinstance(module, Net):  # a parent that scales its children's weights
            for layer in module.layers:
                layer.bias.data.mul_(0.5)

    torch.manual_seed(0)
    reference = make("cpu")
    reference.norm.running_mean += 2
    state = {key: each for key, each in reference.state_dict().items() if key != "layers.0.weight"}
    folder = saved_in_parts(state, new_folder())
    net = make()
    tied = net.twin.weight
    model = FSDP(net, weights=folder, device=device, units=[nn.Linear])
    assert net.twin.weight is net.layers[0].weight is tied and tied.shape == (40, 40)
    optimizer, its_optimizer = optimizers(model, reference)
    train(model, optimizer, reference, its_optimizer, range(2))

    torch.manual_seed(3 + RANK)
    model = FSDP(make(), init=init, device=device, units=[nn.Linear])
    torch.manual_seed(3)
    same_weights(model, reference.apply(init))

    net = make()
    net.kept = nn.Parameter(torch.ones(2))
    exactly(whole(FSDP(net, init=init, device=device), net.kept), [1, 1])
    with pytest.raises(gradwire.ArgumentError, match=r'"weight" .* init left it out'):
        FSDP(nn.Linear(2, 2, device="meta"), init=id, device=device)


def frozen_weights_are_recomputed_and_saved(device):
    def make():
        net = Net()
        net.layers[1:].requires_grad_(False)
        return net

    for reentrant in (False, True):
        model, reference = pair(make, device=device)
        optimizer, its_optimizer = optimizers(model, reference)
        train(model, optimizer, reference, its_optimizer, range(2), reentrant=reentrant)
        assert model.layers[2].weight.shape == (40, 40)
        found = gwt.full_state_dict(model)
        torch.testing.assert_close(found, reference.state_dict() if RANK == 0 else {})
        assert RANK or found["twin.weight"] is found["layers.0.weight"]


def weights_are_used_late_or_by_a_parent(device):
    """The attention reads its projection's weights without calling it."""
    for options in ({}, {"offload_weights": True}) if device.type == "cuda" else ({},):
        torch.manual_seed(0)
        net = Net()
        reference = copy.deepcopy(net)
        model = FSDP(net, device=device, units=[nn.Linear, net.attention.out_proj], **options)
        optimizer, its_optimizer = optimizers(model, reference, max_grad_norm=1e-3)
        for step in range(2):
            for each in (optimizer, its_optimizer):
                each.zero_grad(set_to_none=step == 0)
            for seed, path in enumerate(([0, 1], [0, 1], [0, 4, 2, 5])):
                model(batch(seed), path).backward()
                reference_pass(reference, seed, path)
            nn.utils.clip_grad_norm_(reference.parameters(), 1e-3)
            optimizer.step()
            its_optimizer.step()
        same_weights(model, reference)


def reads_and_writes_are_right_or_named(device):
    model, reference = pair(device=device)
    optimizer, its_optimizer = optimizers(model, reference)
    weights = model.layers[1].weight
    assert model.to(device) is model and "not gathered" in repr(weights)
    for use in (
        lambda: weights.sum(),
        lambda: weights.data.mul_(2),
        lambda: torch.cat([weights, weights]),
        lambda: copy.deepcopy(weights),
        lambda: model.layers[1].state_dict(),
        lambda: model.layers[1].double(),
        lambda: setattr(weights, "data", torch.zeros(40, 40, device=device)),
    ):
        with pytest.raises(gradwire.StateError, match=r'"layers.1.weight" .* not gathered'):
            use()
    with model.writing_weights(model.layers[1]), torch.no_grad():
        weights.mul_(0.5 + RANK)
        reference.layers[1].weight.mul_(0.5)
    with pytest.raises((KeyError, gradwire.AbortedError)), model.writing_weights():
        weights.data.zero_()
        {0: "is fine"}[RANK]
    with pytest.raises(gradwire.StateError, match="has written to it"), model.gathered_weights():
        weights.data.zero_()
    for write in (
        lambda: model.layers[3].weight.data.zero_(),
        lambda: model.layers[1].state_dict()["bias"].data.zero_(),  # which no version counts
    ):
        scope = model.gathered_weights(model.layers[1])
        with pytest.raises(gradwire.StateError, match="has written to it"), scope:
            write()
    with model.gathered_weights():
        with pytest.raises(KeyError), model.writing_weights():
            weights.data.zero_()
            raise KeyError
        exactly(weights.cpu(), reference.layers[1].weight)
    hook = model.layers[2].register_forward_pre_hook(
        lambda layer, _: [layer.bias.data.zero_()] * 0 or None
    )
    with pytest.raises(gradwire.StateError, match=r'"layers.2.bias" .* has written to it'):
        model(batch(0))
    hook.remove()
    with model.gathered_weights():
        with pytest.raises(gradwire.StateError, match="while they are gathered"):
            optimizer.step()
        snapshot, before = copy.deepcopy(model.module), copy.deepcopy(reference.state_dict())
    train(model, optimizer, reference, its_optimizer, range(2))
    assert type(snapshot.scale) is nn.Parameter
    torch.testing.assert_close(snapshot.state_dict(), before, check_device=False)
    with pytest.raises(gradwire.StateError, match="fully sharded already"):
        FSDP(model.module)


def checkpoints_move(device):
    class Hooked(Net):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(90, 32, sparse=True)
            self.layers[2].register_load_state_dict_post_hook(lambda *_: None)

        def forward(self, x, *rest):
            return super().forward(x, *rest) * self.table(x.argmax(1)).square().mean()

    def plain(model):
        return gwt.optim.Adagrad(model.parameters(), lr=0.1, eps=1e-3, **options)

    folder = new_folder()
    torch.manual_seed(0)
    reference = Hooked()
    its_optimizer = torch.optim.Adagrad(reference.parameters(), lr=0.1, eps=1e-3)
    layouts = [({}, {}), ({"shard_weights": False}, {}), ({"shard_ranks": 1}, {})]
    if device.type == "cuda":
        layouts += [({"offload_weights": True}, {}), ({}, {"offload": True})]
    for at, (layout, options) in enumerate([*layouts, ({}, {})]):  # noqa: B007
        net = Hooked() if at else copy.deepcopy(reference)
        model = FSDP(net, device=device, units=[nn.Linear], **layout)
        optimizer = plain(model)
        if at:
            model(batch(0)).backward()  # so that there are buffers with the old weights
            gwt.load(folder, model, optimizer)
        train(model, optimizer, reference, its_optimizer, [at])
        gwt.save(folder, model, optimizer)
    model.module.extra = nn.Parameter(torch.zeros(2, device=device))
    gwt.save(other := new_folder(), model)
    del model.module.extra
    train(model, optimizer, reference, its_optimizer, [9])
    with pytest.raises(gradwire.MismatchError):  # after the hooked layer has been loaded
        gwt.load(other, model, optimizer)
    same_weights(model, reference)


class Odd(nn.Module):
    """Its blocks let weights and losses out by other ways than their outputs."""

    class Block(nn.Linear):
        def forward(self, x):
            y = super().forward(x).tanh()
            self.side = (y @ self.weight).square().mean()
            return y, self.weight[:3]

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(self.Block(40, 40) for _ in range(5))

    def forward(self, x, segment):
        def run(x):
            for block in self.blocks:
                x, rows = block(x)
                x = (x * rows).add_(1)
            return x

        return checkpoint(run, x, use_reentrant=False) if segment else run(x)


def unusual_programs(device):
    model, reference = pair(Odd, device=device, units=[Odd.Block])
    optimizer, its_optimizer = optimizers(model, reference)
    chance = random.Random(1)

    def loss_of(net, x, kind, scope):
        x = x.requires_grad_()
        y = net(x, kind == "segment")
        if kind == "side":
            return net.blocks[3].side + net.blocks[1].side
        if kind == "penalty":
            return torch.autograd.grad(y.sum(), x, create_graph=True)[0].square().mean()
        if kind == "decay":
            with scope():
                return y.mean() + sum(each.square().sum() for each in net.parameters()) / 100
        if kind == "twice":
            y.mean().backward(retain_graph=True, inputs=[net.blocks[2].bias])
        return y.mean() + net.blocks[4].side

    kinds = ["side", "penalty", "decay", "segment", "twice", "plain"]
    for seed, kind in enumerate(kinds + chance.sample(kinds, 3)):
        for each in (optimizer, its_optimizer):
            each.zero_grad()
        with torch.inference_mode():
            model(batch(0), False)
        loss_of(model, batch(seed).to(device), kind, model.gathered_weights).backward()
        for rank in range(RANKS):
            loss_of(reference, batch(seed, rank), kind, torch.enable_grad).backward()
        for each in reference.parameters():
            each.grad = None if each.grad is None else each.grad / RANKS
        optimizer.step()
        its_optimizer.step()
        same_weights(model, reference)

    stale = model(batch(0), False).sum()
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()
    x = batch(0).to(device).requires_grad_() * 1
    y = model(x, False).sum()
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
    with model.gathered_weights():
        model.blocks[0].cached = model.blocks[0].weight.t()
    optimizer.zero_grad()
    optimizer.step()
    with pytest.raises(gradwire.StateError, match='"cached" of a Block views'):
        optimizer.step()
