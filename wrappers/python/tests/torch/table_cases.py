"""Tables that are sharded by row, beside one process of stock PyTorch, for any place and layout."""

import copy
import itertools
import math
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradwire
import gradwire.torch as gwt
from gathering_cases import new_folder
from sharded_models import FSDP, saved_in_parts
from shared_jobs import RANK, RANKS, exactly

WIDTH = 6


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(50, WIDTH, padding_idx=3, sparse=True)
        self.items = nn.EmbeddingBag(41, WIDTH, mode="mean", padding_idx=-1, sparse=True)
        self.tags = nn.EmbeddingBag(1, WIDTH, mode="sum", sparse=True)  # fewer rows than ranks
        self.head = nn.Linear(3 * WIDTH, 1)

    def forward(self, users, items, offsets):
        tags = self.tags(torch.zeros_like(users)[:, None])
        parts = [self.users(users[:, None]).squeeze(1), self.items(items, offsets), tags]
        return self.head(torch.cat(parts, 1).tanh()).float().square().mean()


def batch(seed, rank=RANK):
    """Low ids are frequent, and the second bag is empty."""
    generator = torch.Generator().manual_seed(100 * seed + rank)
    users, items = (torch.rand(count, generator=generator) ** 3 for count in (4, 30))
    return (users * 50).long(), (items * 41).long().int(), torch.tensor([0, 9, 9, 20]).int()


def pair(device, make=Recommender, **layout):
    torch.manual_seed(0)
    reference = make()
    torch.manual_seed(RANK)  # rank 0's weights must win
    return FSDP(make(), device=device, **layout), reference


def same_weights(model, reference, **tolerances):
    state = gwt.full_state_dict(model)
    torch.testing.assert_close(state, {} if RANK else reference.state_dict(), **tolerances)


def passes(model, reference, seeds, inputs=batch):
    for seed in seeds:
        model(*inputs(seed)).backward()
        (sum(reference(*inputs(seed, rank)) for rank in range(RANKS)) / RANKS).backward()


def step(*optimizers):
    for each in optimizers:
        each.step()
        each.zero_grad()


def sgd(model, reference):
    return gwt.optim.SGD(model.parameters(), 0.5), torch.optim.SGD(reference.parameters(), 0.5)


def adagrad(model, reference, **options):
    ours = gwt.optim.Adagrad(model.parameters(), lr=0.1, eps=1e-3, **options)
    return ours, torch.optim.Adagrad(reference.parameters(), lr=0.1, eps=1e-3)


def in_place(model):
    return not model._replica.sharded.weights.tables[0].unit.is_scattered


def layouts(device):
    yield {}
    if device.type == "cuda":
        yield {"table_device": "cpu"}


def steps_once_on_the_sum(device):
    """A rule that is not linear shows a step for each micro-batch."""

    def adam(library, net):
        tables = [net.users.weight, net.items.weight, net.tags.weight]
        return library.SparseAdam(tables, 0.1, eps=1e-3), library.SGD(net.head.parameters(), 0.1)

    for layout in (*layouts(device), {"shard_ranks": 1}):
        model, reference = pair(device, **layout)
        optimizers = *adam(gwt.optim, model), *adam(torch.optim, reference)
        for seed in range(3):
            passes(model, reference, range(3 * seed, 3 * seed + 3))
            step(*optimizers)
        same_weights(model, reference)


def clip(reference, most):
    gradients = [each.grad.to_dense() for each in reference.parameters()]
    norm = torch.cat([each.flatten() for each in gradients]).norm()
    for each in reference.parameters():
        each.grad = each.grad * min(1, most / (norm + 1e-6))
    return norm


def is_clipped_scaled_and_skipped(device):
    for layout in layouts(device):
        model, reference = pair(device, **layout)
        optimizer, its_own = adagrad(model, reference, max_grad_norm=0.05, loss_scale="dynamic")
        for seed in range(4):
            for part in range(2):
                loss = optimizer.scale(model(*batch(2 * seed + part)))
                loss.backward()
            if seed == 1 and RANK == 1:  # in a table's gradient alone
                ids = torch.tensor([7], device=device)
                model.module.users(ids).sum().mul(math.inf).backward()
            elif seed == 1:
                model.module.users(torch.tensor([7], device=device)).sum().backward()
            step(optimizer)
            assert optimizer.report.skipped == (seed == 1)
            if seed == 1:
                assert optimizer.report.non_finite == "users.weight"
                continue
            for part, rank in itertools.product(range(2), range(RANKS)):
                (reference(*batch(2 * seed + part, rank)) / RANKS).backward()
            assert optimizer.report.grad_norm == pytest.approx(
                clip(reference, 0.05).item(), rel=1e-5
            )
            step(its_own)
        same_weights(model, reference)
        optimizers = sgd(model, reference)
        passes(model, reference, [8])
        torch.testing.assert_close(model.clip_grad_norm_(0.01).cpu(), clip(reference, 0.01))
        passes(model, reference, [9])  # on top of the clipped sum
        step(*optimizers)
        same_weights(model, reference)


class OneBag(nn.Module):
    def __init__(self, dtype, **options):
        super().__init__()
        self.bag = nn.EmbeddingBag(30, 19, sparse=True, dtype=dtype, **options)
        self.factors = nn.Parameter(torch.rand(40, dtype=dtype))

    def forward(self, ids, offsets):
        factors = self.factors.view_as(ids) if self.bag.mode == "sum" else None
        return self.bag(ids, offsets, factors)


def pools_as_torch_does(device):
    modes, paddings, norms = ("sum", "mean", "max"), (None, 0), (None, 1.5)
    for at, (mode, padding, max_norm) in enumerate(itertools.product(modes, paddings, norms)):
        options = {"mode": mode, "padding_idx": padding, "max_norm": max_norm}
        options |= {"norm_type": (2, 1, math.inf)[at % 3], "include_last_offset": at % 3 == 1}
        model, reference = pair(device, lambda o=options: OneBag(torch.float64, **o))
        reference.bag.sparse = mode != "max"  # which torch refuses
        optimizers = sgd(model, reference)
        for seed in range(2):
            generator = torch.Generator().manual_seed(seed)
            ids = (torch.rand(RANKS, 40, generator=generator) ** 2 * 30).long()
            offsets = torch.tensor([0, 0, 1, 17, 40]) if seed else None
            ids = ids if seed else ids.view(RANKS, 5, 8).int()
            output = model(ids[RANK], offsets)
            output.sin().sum().backward()
            with torch.no_grad():  # as one batch, which rescales all its rows first
                for each in ids:
                    reference(each, offsets)
            for rank, each in enumerate(ids):
                expected = reference(each, offsets)
                (expected.sin().sum() / RANKS).backward()
                if rank == RANK:
                    torch.testing.assert_close(output.cpu(), expected, rtol=1e-6, atol=1e-6)
            step(*optimizers)
        same_weights(model, reference, rtol=1e-6, atol=1e-6)


def small_updates_reach_16_bit_rows(device):
    for dtype in (torch.bfloat16, torch.float16):
        ones = torch.ones(5, 3, dtype=dtype)
        model = FSDP(nn.Embedding.from_pretrained(ones, False, sparse=True), device=device)
        optimizer = gwt.optim.SGD(model.parameters(), lr=2**-14)
        for _ in range(8):  # 257 ones add up to 256 in bfloat16
            model(torch.tensor([4] * 257 + [RANK])).sum().backward()
            step(optimizer)
        expected = torch.ones(5, 3)
        expected[4] -= 8 * 257 * 2**-14
        expected[:RANKS] -= 8 * 2**-14 / RANKS
        with torch.no_grad():
            exactly(model(torch.arange(5)).cpu(), expected.to(dtype))


def checkpoints_move(device):
    """The state of a row must follow it to any layout."""
    folder, (_, reference) = new_folder(), pair(device)
    its_own = torch.optim.Adagrad(reference.parameters(), lr=0.1, eps=1e-3)
    alone = dist.new_group([0])
    places = [(FSDP, {"device": device, **layout}, {}) for layout in layouts(device)]
    places += [(FSDP, {"device": device}, {"offload": True})] * (device.type == "cuda")
    places += [(gwt.DistributedDataParallel, {}, {"shard": True}), places[0]]
    places += [(FSDP, {"process_group": alone}, {}), places[0]]
    for at, (wrap, layout, options) in enumerate(places):
        ranks = range(1 if "process_group" in layout else RANKS)
        (sum(reference(*batch(at, rank)) for rank in ranks) / len(ranks)).backward()
        net = Recommender() if at else copy.deepcopy(reference)
        step(its_own)
        if RANK in ranks:
            model = wrap(net, **layout)
            optimizer = adagrad(model, reference, **options)[0]
            optimizer.zero_grad()
            if at:
                gwt.load(folder, model, optimizer)
            model(*batch(at)).backward()
            optimizer.step()
            gwt.save(folder, model, optimizer)
            same_weights(model, reference)
        dist.barrier()


def a_bad_id_is_everyones_error(device):
    for layout in layouts(device):
        model, reference = pair(device, **layout)
        optimizers = adagrad(model, reference)
        for seed, bad in enumerate([41, None, None, -2, 2**31 - 1, None]):
            if bad is None:
                passes(model, reference, [seed])
                step(*optimizers)
                continue
            users, items, offsets = batch(seed)
            items[5] = bad if RANK == 1 else 0
            message = f'id {bad} on rank 1 is out of range for table "items.weight"'
            with pytest.raises(gradwire.ArgumentError, match=message), warnings.catch_warnings():
                warnings.filterwarnings("ignore", message)
                (loss := model(users, items, offsets)).backward()
                dist.all_reduce(loss.detach())  # which no rank may be left waiting in
                optimizers[0].step()
            optimizers[0].zero_grad()
        same_weights(model, reference)


def initialize(module):
    if isinstance(module, nn.Embedding):
        module.reset_parameters()
    elif isinstance(module, nn.EmbeddingBag):
        nn.init.xavier_uniform_(module.weight)
        module.weight.data[:7].mul_(torch.arange(WIDTH, device=module.weight.device))
        module.weight[-1] = 2.0
        torch._foreach_mul_([module.weight], 0.5)
    elif isinstance(module, nn.Linear):
        nn.init.constant_(module.weight, 0.1)
        nn.init.zeros_(module.bias)


def comes_from_the_meta_device(device, monkeypatch):
    monkeypatch.setattr("gradwire.torch._sharding.rows._SLICE_BYTES", 1)  # 16 rows

    def empty():
        with torch.device("meta"):
            return Recommender()

    reference = Recommender().to(device)
    torch.manual_seed(1)
    with torch.no_grad():
        reference.apply(initialize)
    torch.manual_seed(1 + RANK)
    model = FSDP(empty(), init=initialize, device=device)
    if device.type == "cpu":  # a GPU's random numbers depend on how many are drawn at once
        same_weights(model, reference, rtol=0, atol=0)
    reference = Recommender()
    torch.distributed.broadcast_object_list(saved := [reference.state_dict()])
    reference.load_state_dict(saved[0])
    wide = {key: each.double() for key, each in saved[0].items()}
    model = FSDP(empty(), weights=saved_in_parts(wide, new_folder()), device=device)
    passes(model, reference, [0])
    step(*sgd(model, reference))
    same_weights(model, reference)
    for init, message in [
        (lambda each: each.reset_parameters() if isinstance(each, nn.Linear) else 0, "left it out"),
        (lambda each: each.weight[:, 0].zero_(), 'view of table "users.weight"'),
    ]:
        with pytest.raises(gradwire.Error, match=message):
            FSDP(empty(), init=init, device=device)


def is_read_and_written_in_scopes(device):
    model, reference = pair(device)
    optimizers = adagrad(model, reference)
    passes(model, reference, [0])
    step(*optimizers)
    table = model.module.users.weight
    if not in_place(model):
        with pytest.raises(gradwire.StateError, match='table "users.weight" is sharded by row'):
            table.sum()
    with model.gathered_weights(model.module.users):
        torch.testing.assert_close(table.detach().cpu(), reference.users.weight.detach())
        passes(model, reference, [1])  # torch's own look-up, where the table is gathered
    step(*optimizers)
    with model.writing_weights(), torch.no_grad():
        table[10:30] *= 2 + RANK
        model.module.items.weight.data = torch.full((41, WIDTH), 0.5 + RANK, device=device)
    reference.users.weight.data[10:30] *= 2
    reference.items.weight.data.fill_(0.5)
    passes(model, reference, [2])
    step(*optimizers)
    same_weights(model, reference)


class Unusual(Recommender):
    def forward(self, users, items, offsets):
        ids = users.clone()
        with torch.no_grad():
            constant = self.users(ids)
        ids += 1  # before that result is used
        first = self.users(users)
        second = nn.functional.embedding(ids % 50, self.users.weight, sparse=True)
        pooled = checkpoint(lambda: self.items(items, offsets).tanh(), use_reentrant=False)
        self.tags(torch.zeros_like(users)[:, None])  # unused
        first *= constant
        return self.head(torch.cat([first, second, pooled], 1).tanh()).square().mean()


def unusual_programs(device):
    model, reference = pair(device, Unusual)
    optimizers = adagrad(model, reference)
    for seed in range(3):
        passes(model, reference, [seed])
        step(*optimizers)
    # A hook sees a real gradient, and so does autograd.grad(), which adds nothing.
    for net in (model.module, reference):
        net.items.weight.register_hook(lambda gradient: gradient * 0.25)
    found, expected = (
        torch.autograd.grad(each(*batch(3)), each.users.weight)[0] for each in (model, reference)
    )
    torch.testing.assert_close(found.cpu().to_dense(), expected.to_dense())
    model(*batch(4)).backward(inputs=[model.head.bias])
    (sum(reference(*batch(4, rank)) for rank in range(RANKS)) / RANKS).backward(
        inputs=[reference.head.bias]
    )
    passes(model, reference, [5])
    for each in optimizers:
        each.step()
        each.zero_grad(set_to_none=False)
        each.step()
    # Frozen, and then under an optimizer whose engine is made anew.
    for net, optimizer in zip((model.module, reference), optimizers, strict=True):
        optimizer.zero_grad()
        net.items.requires_grad_(False)
        optimizer.param_groups[0]["params"].reverse()
        optimizer.param_groups[0]["params"].pop(0)
    passes(model, reference, [6])
    step(*optimizers)
    same_weights(model, reference)
