"""What `.grad` holds after a backward pass through gwt.DistributedDataParallel."""

import copy
import io
import types

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradwire
import gradwire.torch as gwt
from gradwire.torch import DistributedDataParallel as DDP
from shared_jobs import (
    FOUR_WITHOUT_A_GROUP,
    RANK,
    RANKS,
    THREE,
    TWO,
    exactly,
    on_ranks,
    same_on_all_ranks,
)

MINE, MEAN = 6.0 * (RANK + 1), 3.0 * (RANKS + 1)  # each rank's own value, and their exact mean
TINY = 1e-6  # megabytes: a bucket for each parameter


class Probe(nn.Module):
    """Its gradients are the arguments of forward(); a table's are {row: value}."""

    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.a = nn.Parameter(torch.zeros(1, dtype=dtype))
        self.b = nn.Parameter(torch.zeros(1, dtype=dtype))
        table = torch.zeros(5, 1, dtype=dtype)
        self.table = nn.Embedding.from_pretrained(table, freeze=False, sparse=True)

    def forward(self, table=None, **dense):
        terms = [getattr(self, name) * value for name, value in dense.items()]
        if table is not None:
            rows = self.table(torch.tensor(list(table), dtype=torch.int64))
            terms.append(rows[:, 0] * torch.tensor(list(table.values()), dtype=rows.dtype))
        return torch.cat(terms).sum()


def rows_of(gradient):
    assert gradient.is_coalesced()
    return dict(zip(gradient.indices()[0].tolist(), gradient.values()[:, 0].tolist(), strict=True))


@on_ranks(TWO)
def test_a_reduced_sparse_gradient_reaches_its_owner():
    net = Probe()
    model, optimizer = DDP(net), gwt.optim.SGD(net.parameters(), lr=1)
    model(table=[{0: 2, 3: 4}, {3: 6}][RANK], a=MINE).backward()
    assert rows_of(net.table.weight.grad) == {0: 1, 3: 5}
    exactly(net.a.grad, [9])
    optimizer.step()
    exactly(net.table.weight[:, 0], [-1, 0, 0, -5, 0])
    exactly(net.a, [-9])


@on_ranks(TWO)
def test_a_sum_bag_is_reduced_and_its_input_is_left_alone():
    net = nn.Sequential(nn.EmbeddingBag(10, 3, mode="sum", sparse=True), nn.Linear(3, 1))
    nn.init.ones_(net[1].weight)
    model, optimizer = DDP(net), gwt.optim.Adam(net.parameters(), lr=0.5)
    table, bags = net[0].weight.detach().clone(), torch.tensor([[1, 2, 4, 5], [4, 3, 2, 9]])
    (model(bags).sum() * (1, 3)[RANK]).backward()
    expected = torch.tensor([0, 2, 4, 2, 4, 2, 0, 0, 0, 2.0])[:, None].expand(10, 3)
    exactly(net[0].weight.grad.to_dense(), expected)
    bias = net[1].bias.item()
    optimizer.step()
    exactly(bags, [[1, 2, 4, 5], [4, 3, 2, 9]])
    torch.testing.assert_close(net[0].weight.detach(), table - 0.5 * expected.sign())
    assert net[1].bias.item() == pytest.approx(bias - 0.5)


@on_ranks(TWO, THREE, FOUR_WITHOUT_A_GROUP)
def test_fp16_neither_overflows_nor_underflows():
    net = Probe(torch.float16)
    model, optimizer = DDP(net), gwt.optim.SGD(net.parameters(), lr=1)
    for value in (2.0**-24, 40000.0):
        model.zero_grad()
        model(table={0: value}, a=value).backward()
        assert rows_of(net.table.weight.grad) == {0: value}
        exactly(net.a.grad, [value])
        optimizer.step()
        assert net.a.item() == net.table.weight[0].item() == -value


@on_ranks(TWO, FOUR_WITHOUT_A_GROUP)
def test_all_ranks_start_from_rank_zero():
    net = nn.BatchNorm1d(2)
    net.bias.requires_grad_(False)
    net.register_buffer("gaps", torch.zeros(4)[::2])
    net.register_buffer("phases", torch.zeros(2, dtype=torch.complex64))
    for tensor in net.state_dict().values():
        tensor.fill_(RANK + 7)
    DDP(net, init_sync=False)
    exactly(net.weight, [RANK + 7] * 2)
    DDP(net)
    assert all((tensor == 7).all() for tensor in net.state_dict().values())


@on_ranks(TWO)
def test_buffers_follow_rank_zero_unless_told_otherwise():
    for options, expected in (({}, 6), ({"broadcast_buffers": False}, MINE)):
        model = DDP(Probe(), **options)
        model.module.register_buffer("count", torch.tensor(MINE))
        model(a=1).backward()
        exactly(model.module.count, expected)
    model = DDP(nn.BatchNorm1d(2))
    (model(torch.randn(4, 2)) + model(torch.randn(4, 2))).sum().backward()


@on_ranks(TWO)
def test_empty_absent_and_zero_differ():
    net = Probe()
    model = DDP(net, bucket_cap_mb=TINY)
    model(**[{"a": 2, "b": 4, "table": {}}, {"a": 6, "table": {1: 2}}][RANK]).backward()
    assert (net.a.grad.item(), net.b.grad.item(), rows_of(net.table.weight.grad)) == (4, 2, {1: 1})
    model.zero_grad()
    model(a=1, table={}).backward()
    assert net.b.grad is None and rows_of(net.table.weight.grad) == {}
    model.zero_grad()
    model(a=1).backward()
    assert net.table.weight.grad is None


@on_ranks(TWO)
def test_a_rank_that_uses_no_parameter_still_takes_part():
    class Optional(nn.Linear):
        def forward(self, x):
            return {"out": [super().forward(x) if RANK else x * 2]}

    model = DDP(Optional(1, 1))
    model(torch.ones(1, requires_grad=True))["out"][0].backward()
    exactly(model.module.bias.grad, [0.5])


@on_ranks()
def test_gradients_accumulate_with_and_without_no_sync():
    net = Probe()
    model = DDP(net, bucket_cap_mb=TINY)
    for set_to_none in (True, False, True):
        with model.no_sync():
            model(a=MINE, b=MINE, table={1: MINE}).backward()
        exactly(net.a.grad, [MINE])
        for passes in (2, 3):
            model(a=MINE, table={1: MINE}).backward()
            exactly(net.a.grad, [passes * MEAN])
            exactly(net.b.grad, [MEAN])
            assert rows_of(net.table.weight.grad) == {1: passes * MEAN}
        model.zero_grad(set_to_none)


@on_ranks()
def test_checkpointing_with_shared_weights_gives_the_whole_sum():
    class Repeated(nn.Module):
        def __init__(self, reentrant, wrap):
            super().__init__()
            self.first, self.shared = nn.Linear(64, 64), nn.Linear(64, 64)
            self.reentrant, self.wrap = reentrant, wrap

        def forward(self, x, repeats):
            x = self.first(x)
            for _ in range(repeats):
                x = checkpoint(self.shared, x.tanh(), use_reentrant=self.reentrant)
            return self.wrap(x.square().sum())

    for reentrant in (True, False):
        net = Repeated(reentrant, lambda loss: types.SimpleNamespace(loss=loss))
        local, model = copy.deepcopy(net), DDP(net, bucket_cap_mb=TINY)
        for step in range(3):
            x = torch.randn(RANKS, 2, 64)[RANK]
            for each in (local, model):
                each.zero_grad(set_to_none=step != 1)
                each(x, repeats=1 + (RANK + step) % 3).loss.backward()
            for mine, reference in zip(net.parameters(), local.parameters(), strict=True):
                dist.all_reduce(reference.grad)
                torch.testing.assert_close(mine.grad, reference.grad / RANKS)
                same_on_all_ranks(mine.grad)


@on_ranks(TWO)
def test_parameters_that_change_after_wrapping_are_reduced():
    net = Probe()
    net.b.requires_grad_(False)
    model = DDP(net)
    changes = [
        net.b.requires_grad_,
        net.double,
        lambda: net.half().double(),
        lambda: setattr(net, "b", nn.Parameter(torch.zeros(1))),
        lambda: (setattr(net, "old", net.a), setattr(net, "a", nn.Parameter(torch.zeros(1)))),
        lambda: setattr(net.b.grad, "data", torch.zeros(1)),
    ]
    model(a=MINE, b=MINE).backward()
    assert net.b.grad is None
    for change in changes:
        change()
        model.zero_grad(set_to_none=False)
        model(a=MINE, b=MINE).backward()
        assert net.a.grad.item() == net.b.grad.item() == MEAN
    model(old=MINE).backward()
    assert net.old.grad.item() == MEAN


@on_ranks(TWO)
def test_any_dense_layout_is_reduced():
    net = Probe()
    net.a.data, net.b.data = torch.zeros(3, 4).t(), torch.zeros(4, 6)[:, ::2]
    net.empty = nn.Parameter(torch.zeros(0))
    net.forward = lambda x: (net.a * x).sum() + (net.b * x).sum() + net.empty.sum()
    model, x = DDP(net), torch.arange(12.0).view(4, 3)
    net.a.grad = torch.zeros(4, 3)
    model(x * MINE).backward()
    exactly(net.a.grad, x * MEAN)
    exactly(net.b.grad, x * MEAN)


@on_ranks(TWO)
def test_the_users_own_autograd_calls_and_hooks_work():
    model = DDP(nn.Linear(1, 1), bucket_cap_mb=TINY)
    nn.init.ones_(model.module.weight)

    @model.module.weight.register_post_accumulate_grad_hook
    def double(weights):
        weights.grad.mul_(2)

    x = torch.ones(1, requires_grad=True)
    if RANK == 0:
        torch.autograd.grad(model(x), x)
    (slope,) = torch.autograd.grad(model(x), x, create_graph=True)
    (slope * MINE).sum().backward()
    exactly(model.module.weight.grad, [[2 * MEAN]])


@on_ranks(TWO)
def test_join_covers_for_a_rank_that_has_run_out():
    for by_all, last in ((True, 2), (False, 4)):
        net = Probe()
        net.register_buffer("seen", torch.zeros(()))
        model, optimizer = DDP(net), gwt.optim.SGD(net.parameters(), lr=1, momentum=0.5)
        with model.join(divide_by_initial_world_size=by_all):
            for _ in range(2 + RANK):
                optimizer.zero_grad()
                model(a=4, table={2: 4}).backward()
                optimizer.step()
                net.seen += 1
        if RANK == 1:
            assert net.a.grad.item() == last and rows_of(net.table.weight.grad) == {2: last}
        exactly(net.a, [-4 - 6 - (3 + last)])
        exactly(net.seen, 3)
        exactly(optimizer.state[net.a]["momentum_buffer"], [3 + last])
    with pytest.raises(gradwire.StateError, match="run out"):  # noqa: SIM117
        with model.join(throw_on_early_termination=True):
            for _ in range(1 + RANK):
                model(a=1).backward()


@on_ranks(THREE)
def test_a_process_group_limits_the_average():
    pair = dist.new_group([0, 2])
    if RANK != 1:
        model = DDP(Probe(), process_group=pair)
        model(a=MINE).backward()
        exactly(model.module.a.grad, [12])


@on_ranks(TWO)
def test_a_copy_of_the_wrapper_reduces_its_own_gradients():
    model = DDP(nn.Linear(1, 1))
    file = io.BytesIO()
    torch.save(model, file)
    for twin in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        twin(torch.tensor([MINE])).backward()
        exactly(twin.module.weight.grad, [[MEAN]])
    assert model.module.weight.grad is None
    if RANK == 0:
        with torch.no_grad():
            exactly(copy.deepcopy(model)(torch.zeros(1)), model.module.bias)


@on_ranks(TWO)
def test_only_the_newest_wrapper_reduces_a_parameter():
    net = Probe()
    older, newer = DDP(net, bucket_cap_mb=TINY), DDP(net)
    newer(a=MINE, b=MINE).backward()
    assert net.a.grad.item() == net.b.grad.item() == MEAN
    with pytest.raises(gradwire.StateError, match="newer wrapper"):
        older(a=1)


@on_ranks(TWO)
def test_passes_may_interleave_around_no_sync():
    model = DDP(Probe())
    last = model(a=MINE)
    with model.no_sync():
        first = model(a=MINE)
    first.backward()
    exactly(model.module.a.grad, [MINE])
    last.backward()
    exactly(model.module.a.grad, [2 * MEAN])


@on_ranks(TWO)
def test_a_backward_pass_that_fails_halfway_is_not_forgotten():
    model = DDP(nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)), bucket_cap_mb=TINY)
    model.module[0].bias.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model(torch.ones(1)).backward()
    dist.barrier()
    with pytest.raises(gradwire.StateError, match="last backward pass failed"):
        model(torch.ones(1))


@on_ranks(TWO)
def test_a_compiled_model_is_reduced():
    model = DDP(nn.Linear(1, 1))
    torch.compile(model, backend="aot_eager")(torch.tensor([MINE])).backward()
    exactly(model.module.weight.grad, [[MEAN]])


@on_ranks(TWO)
def test_what_cannot_be_reduced_is_refused_by_name():
    net = Probe()
    net.phase = nn.Parameter(torch.zeros(2, dtype=torch.complex64))
    with pytest.raises(gradwire.UnsupportedError, match=r'"phase".*complex64'):
        DDP(net)
    with pytest.raises(gradwire.UnsupportedError, match=r'"weight".*meta'):
        DDP(nn.Linear(1, 1, device="meta"))
    with pytest.raises(gradwire.MismatchError, match="weight"):
        DDP(nn.Linear(1 + RANK, 1))
    with pytest.raises(gradwire.UnsupportedError, match="device_ids"):
        DDP(Probe(), device_ids=[0])
    net = nn.Linear(2, 2)
    net.forward = lambda: nn.functional.embedding(torch.tensor([0]), net.weight, sparse=True).sum()
    model = DDP(net)
    with pytest.raises(gradwire.UnsupportedError, match=r'"weight".*sparse'):
        model().backward()


@on_ranks(TWO)
def test_a_new_parameter_on_one_rank_is_an_error_and_not_a_hang():
    model = DDP(Probe(), process_group=dist.new_group())
    if RANK == 0:
        model.module.c = nn.Parameter(torch.zeros(1))
    with pytest.raises(gradwire.MismatchError):
        model(a=1).backward()
