"""Tables that are sharded by row, on the CPU: in shared memory, and over UCX."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradwire
import gradwire.torch as gwt
import table_cases as cases
from sharded_models import FSDP, THREE_OVER_UCX, TWO_OVER_UCX, private_megabytes
from shared_jobs import RANK, RANKS, THREE, TWO, exactly, on_ranks
from table_cases import batch, pair, passes, same_weights, sgd, step

CPU = torch.device("cpu")
everywhere = on_ranks(TWO, THREE, TWO_OVER_UCX, THREE_OVER_UCX)
in_both_layouts = on_ranks(THREE, TWO_OVER_UCX)


@everywhere
def test_a_table_steps_once_on_the_sum_of_its_micro_batches():
    cases.steps_once_on_the_sum(CPU)


@everywhere
def test_a_tables_state_loads_on_other_layouts():
    cases.checkpoints_move(CPU)


@in_both_layouts
def test_tables_are_clipped_scaled_and_skipped_with_the_rest():
    cases.is_clipped_scaled_and_skipped(CPU)


@in_both_layouts
def test_bags_are_pooled_as_torch_pools_them():
    cases.pools_as_torch_does(CPU)


@in_both_layouts
def test_small_updates_reach_16_bit_rows():
    cases.small_updates_reach_16_bit_rows(CPU)


@everywhere
def test_a_bad_id_is_an_error_on_every_rank_and_changes_nothing():
    cases.a_bad_id_is_everyones_error(CPU)


@in_both_layouts
def test_a_table_comes_from_the_meta_device():
    with pytest.MonkeyPatch.context() as monkeypatch:
        cases.comes_from_the_meta_device(CPU, monkeypatch)


@in_both_layouts
def test_a_table_is_read_and_written_in_scopes():
    cases.is_read_and_written_in_scopes(CPU)


@in_both_layouts
def test_unusual_programs_follow_one_process():
    cases.unusual_programs(CPU)


def peak_megabytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1024


@on_ranks(THREE_OVER_UCX)
def test_no_rank_ever_holds_a_whole_table():
    with open("/proc/self/clear_refs", "w") as counters:
        counters.write("5")  # resets the peak
    before, private = peak_megabytes(), private_megabytes()
    table = nn.EmbeddingBag(3 << 19, 64, sparse=True, device="meta")  # 384 MiB
    model = FSDP(table, init=lambda each: nn.init.uniform_(each.weight))
    optimizer = gwt.optim.RowwiseAdagrad(model.parameters())
    model(torch.randint(3 << 19, (64, 8))).sum().backward()
    optimizer.step()
    gwt.save(folder := cases.new_folder(), model, optimizer)
    gwt.load(folder, model, optimizer)
    assert private_megabytes() - private > 100
    assert peak_megabytes() - before < 250


@on_ranks(TWO, THREE_OVER_UCX)
def test_rowwise_adagrad_follows_its_formula_at_any_width():
    model, reference = pair(CPU, lambda: nn.EmbeddingBag(5000, 7, sparse=True))
    optimizer = gwt.optim.RowwiseAdagrad(model.parameters(), lr=0.1, eps=1e-3)
    sums = torch.zeros(5000, 1)
    for seed in range(3):
        ids = torch.randint(5000, (RANKS, 300, 9), generator=torch.Generator().manual_seed(seed))
        model(ids[RANK]).sin().sum().backward()
        step(optimizer)
        loss = reference(ids.flatten(0, 1)).sin().sum() / RANKS
        gradient = torch.autograd.grad(loss, reference.weight)[0].to_dense()
        sums += gradient.square().mean(1, keepdim=True)
        reference.weight.data -= 0.1 * gradient / (sums.sqrt() + 1e-3)
    same_weights(model, reference)


class Many(nn.Module):
    def __init__(self, count, combine):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(50, 4, sparse=True) for _ in range(count))
        self.combine = combine

    def forward(self, users, *_):
        return self.combine([each(users).unsqueeze(1) for each in self.tables]).square().sum()


def collectives_of_a_step(count, combine):
    model, reference = pair(CPU, lambda: Many(count, combine))
    optimizers = sgd(model, reference)
    for seed in range(3):
        before = gradwire.default_context().counters().collectives
        passes(model, reference, [seed])
        step(*optimizers)
    found = gradwire.default_context().counters().collectives - before
    same_weights(model, reference)
    return found


@on_ranks(TWO_OVER_UCX)
def test_tables_share_one_exchange():
    shared = collectives_of_a_step(1, torch.hstack)
    assert collectives_of_a_step(9, torch.hstack) == shared
    with warnings.catch_warnings(action="ignore"):
        unit = torch.jit.CompilationUnit("def join(x: List[Tensor]):\n  return torch.cat(x, 1)\n")
    assert collectives_of_a_step(3, unit.join) == shared


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, how):
        return how(x)

    @staticmethod
    def backward(context, gradient):
        return -gradient, None


FIRST_USES = [
    lambda x: torch.as_tensor(x, dtype=torch.float64).float(),
    lambda x: torch.asarray(x, copy=True, requires_grad=True),
    lambda x: torch.Tensor(x) * 2,
    lambda x: x.as_subclass(torch.Tensor) * 2,
    lambda x: nn.Parameter(x) * 2,
    lambda x: (x.retain_grad(), x)[1],
    lambda x: Reversed.apply(x, lambda y: y),
    lambda x: Reversed.apply(x, torch.Tensor.detach),
    lambda x: Reversed.apply(x, lambda y: torch.from_numpy(y.numpy() * 2)),
]


@on_ranks(TWO_OVER_UCX)
def test_a_result_that_is_put_off_has_its_values_for_any_first_use():
    for use in FIRST_USES:
        collectives_of_a_step(2, lambda parts, use=use: use(parts[0]) + parts[0] * parts[1])


class Transposing(Many):
    def forward(self, ids):
        first = self.tables[0](ids).transpose(0, 1).contiguous()
        return (first * self.tables[1](ids).transpose(0, 1)).sum()


@on_ranks(TWO_OVER_UCX)
def test_a_short_batch_does_not_move_the_exchange():
    model, reference = pair(CPU, lambda: Transposing(2, None))
    passes(model, reference, range(3), lambda _, rank=RANK: [torch.arange(3).repeat(rank + 1, 1)])
    step(*sgd(model, reference))
    same_weights(model, reference)


class Compiled(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Embedding(50, 600, sparse=True), nn.Tanh())
        self.table, self.block = nn.Embedding(50, 600, sparse=True), nn.Linear(600, 600)

    def forward(self, users, *_):
        rows = self.table(users)
        return (self.block(rows) * self.tower(users)).mean()


@in_both_layouts
def test_tables_and_blocks_that_read_them_can_be_compiled():
    torch.manual_seed(0)
    reference = Compiled()
    net = copy.deepcopy(reference)
    net.tower.compile(backend="eager")
    net.block = torch.compile(net.block, fullgraph=True, backend="eager")
    model = FSDP(net, units=[net.block])
    optimizers = sgd(model, reference)
    for seed in range(3):
        passes(model, reference, [seed])
        step(*optimizers)
    with model.gathered_weights():
        torch.testing.assert_close(list(model.parameters()), list(reference.parameters()))


class Indirect(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.table, self.head, self.call = nn.Embedding(9, 4, sparse=True), nn.Linear(4, 1), call

    def forward(self, ids):
        return self.head(self.call(self.table, ids)).square().sum()


INDIRECT_CALLS = [
    lambda table, ids: torch.no_grad()(table)(ids),
    lambda table, ids: nn.functional.embedding(ids, table.weight, sparse=True),
    lambda table, ids: checkpoint(
        lambda x: x * table(ids), torch.ones(1, requires_grad=True), use_reentrant=True
    ),
]


@in_both_layouts
def test_all_ranks_skip_the_batch_of_a_bad_id_however_it_is_looked_up():
    for call in INDIRECT_CALLS:
        model, reference = pair(CPU, lambda call=call: Indirect(call))
        optimizers = sgd(model, reference)
        for seed in range(4):
            if seed % 2:
                passes(model, reference, [seed], lambda at, rank=RANK: [torch.tensor([at + rank])])
                step(*optimizers)
                continue
            message = f"id 9 on rank {seed // 2}"
            with pytest.raises(gradwire.ArgumentError, match=message), warnings.catch_warnings():
                warnings.filterwarnings("ignore", message)
                model(torch.tensor([9 * (seed // 2 == RANK)])).backward()
                optimizers[0].step()
            optimizers[0].zero_grad()
        same_weights(model, reference)


@on_ranks(TWO_OVER_UCX)
def test_ranks_that_look_up_at_other_times_are_told():
    model, _ = pair(CPU)
    with pytest.raises(gradwire.MismatchError, match="look_up"):
        if RANK == 0:
            model.module.users(torch.tensor([1]))
        gwt.full_state_dict(model)


@on_ranks(TWO, THREE)
def test_on_one_host_ranks_look_up_alone_and_read_the_table_itself():
    model, reference = pair(CPU)
    optimizers = sgd(model, reference)
    for seed in range(RANK):
        model(*batch(seed)).backward()
    for rank in range(RANKS):
        for seed in range(rank):
            (reference(*batch(seed, rank)) / RANKS).backward()
    step(*optimizers)
    if RANK == 1:
        with torch.no_grad():
            torch.testing.assert_close(model(*batch(9)), reference(*batch(9)))
            with pytest.raises(gradwire.ArgumentError, match="id 50 on rank 1"):
                model.module.users(torch.tensor([50]))
    assert type(model.module.users.weight) is nn.Parameter
    torch.testing.assert_close(copy.deepcopy(model.module).state_dict(), reference.state_dict())
    passes(model, reference, [9])
    model.module.users.weight.data[7] = RANK
    with pytest.raises(gradwire.StateError, match='"users.weight" is fully sharded, and rank'):
        optimizers[0].step()


@on_ranks(TWO)
def test_a_tables_state_goes_with_it_to_another_wrapper():
    model, reference = pair(CPU)
    optimizers = cases.adagrad(model, reference)
    for seed, wrap in enumerate((gwt.DistributedDataParallel, FSDP, FSDP)):
        passes(model, reference, [seed])
        step(*optimizers)
        model = wrap(model.module)
    same_weights(model, reference)


@in_both_layouts
def test_what_a_table_cannot_do_is_refused_by_name():
    model, _ = pair(CPU)
    ids, users = torch.tensor([1, 2]), model.module.users
    users.scale_grad_by_freq = True
    with pytest.raises(gradwire.UnsupportedError, match='"users.weight" .* scale_grad_by_freq'):
        users(ids)
    with pytest.raises(gradwire.ArgumentError, match='"items.weight": ids are float32'):
        model.module.items(ids.float()[None])
    with torch.no_grad(), pytest.raises(gradwire.ArgumentError, match="offset 1 of rank"):
        model.module.items(ids, torch.tensor([0, 3]))
    users.scale_grad_by_freq = False
    with pytest.raises(gradwire.UnsupportedError, match='"users.weight" .* create_graph'):
        torch.autograd.grad(users(ids).sum(), users.weight, create_graph=True)
    with pytest.raises(gradwire.Error, match='"tags.weight"'):
        model.module.tags.double()(ids[None] * 0)


@in_both_layouts
def test_nested_ids_are_looked_up_in_place_and_refused_elsewhere():
    bags = [torch.tensor([1, 2, RANK]), torch.tensor([4])]
    ids = torch.nested.nested_tensor(bags, layout=torch.jagged)
    model, reference = pair(CPU)
    if not cases.in_place(model):
        with pytest.raises(gradwire.UnsupportedError, match='"users.weight" .* no nested ids'):
            model.module.users(ids)
        return
    exactly(model.module.users(ids).values(), reference.users(ids).values())
    torch.testing.assert_close(model.module.items(ids), reference.items(ids))


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.EmbeddingBag(50, 4, sparse=True), nn.Linear(4, 4)

    def forward(self, ids):
        return self.layer(self.table(ids))


@in_both_layouts
def test_a_pipelines_table_is_sharded_over_its_replicas():
    for schedule in ("1f1b", "zero_bubble"):
        torch.manual_seed(0)
        reference, grid = Stage(), gwt.Grid(1)
        options = {"loss_fn": nn.MSELoss(), "microbatches": 2, "schedule": schedule}
        try:
            pipeline = gwt.Pipeline(
                copy.deepcopy(reference), grid=grid, fully_sharded=True, **options
            )
        except gradwire.UnsupportedError as error:
            assert schedule == "zero_bubble" and "zero-bubble" in str(error) and RANKS == 2
            continue
        optimizers = cases.adagrad(pipeline, reference)
        ids, targets = torch.randint(50, (RANKS, 4, 3)), torch.randn(RANKS, 4, 4)
        pipeline.step(ids[RANK], targets[RANK])
        nn.MSELoss()(reference(ids.flatten(0, 1)), targets.flatten(0, 1)).backward()
        step(*optimizers)
        with pipeline.gathered_weights():
            torch.testing.assert_close(list(pipeline.parameters()), list(reference.parameters()))
