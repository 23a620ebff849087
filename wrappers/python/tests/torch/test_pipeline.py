"""gwt.Pipeline with small stages, each made to show one behaviour."""

import pytest
import torch
from torch import nn

import gradwire
import gradwire.torch as gwt
from shared_jobs import FOUR_WITHOUT_A_GROUP, RANK, RANKS, TWO, exactly, on_ranks


class Stage(nn.Module):
    """Calls `function` with its weight and its arguments."""

    def __init__(self, function, weight=(1.0,)):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.tensor(weight))

    def forward(self, *arguments):
        return self.function(self.weight, *arguments)


def product(weight, x):
    return weight * x


@on_ranks(TWO)
def test_a_tuple_becomes_the_next_stages_arguments_and_gradients_return():
    def first(w, x, flag):
        unused, constant = w[2] * x, torch.ones(1)
        return None, x > 1, unused, flag, (w[0] * x).half(), constant, x.int(), (w[1] * x)[::2]

    def second(w, nothing, mask, unused, flag, half, constant, whole, strided):
        assert nothing is None and flag is True and not constant.requires_grad
        assert (mask.dtype, half.dtype, whole.dtype) == (torch.bool, torch.half, torch.int32)
        return (half.mul_(2) * mask * w).sum() + strided.sum()

    for schedule in ("gpipe", "zero_bubble"):
        stage = [Stage(first, [1.0, 1.0, 1.0]), Stage(second)][RANK]
        loss = gwt.Pipeline(stage, schedule=schedule).step((torch.tensor([1.0, 2.0, 3.0]), True))
        exactly(loss, 14)
        exactly(stage.weight.grad, [[10, 4, 0], [10]][RANK])


@on_ranks(TWO)
def test_a_stage_that_is_frozen_or_cut_off_gets_no_gradient():
    for schedule in ("1f1b", "zero_bubble"):
        for is_frozen in (True, False):
            stage = [Stage(product), Stage(lambda w, x: (w * x.detach()).mean())][RANK]
            stage.requires_grad_(RANK == 1 or not is_frozen)
            gwt.Pipeline(stage, microbatches=2, schedule=schedule).step(torch.tensor([1.0, 3.0]))
            assert stage.weight.grad == 2 if RANK else stage.weight.grad is None


@on_ranks(TWO)
def test_micro_batches_of_their_own_shapes_count_by_their_examples():
    pieces = gwt.Microbatches([torch.full((1, 2), 8.0), torch.full((3, 4), 4.0)])
    pipe = gwt.Pipeline(stage := Stage(product), loss_fn=torch.mean)
    exactly(pipe.step(pieces if RANK == 0 else None), 5)
    exactly(stage.weight.grad, [5])
    outputs = pipe(pieces)
    assert [list(each.shape) for each in outputs] == [[], [[1, 2], [3, 4]]][RANK]
    assert not any(each.requires_grad for each in outputs)


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_replicas_start_equal_and_one_may_have_no_examples():
    grid = gwt.Grid(2)
    pipe = gwt.Pipeline(stage := Stage(product, [1.0 + RANK]), loss_fn=torch.mean, grid=grid)
    exactly(pipe.step(torch.tensor([[], [2.0, 4.0]][grid.replica])), 6)
    exactly(stage.weight.grad, [[6], [3]][grid.place])


@on_ranks(TWO)
def test_a_tied_weight_gets_the_sum_and_counts_once_in_the_norm():
    functions = [lambda w, x: 3 * w[0] * x, lambda w, x: (x + 4 * w[1]).sum()]
    stage = Stage(functions[RANK], [1.0 + RANK, 2.0])
    stage.spare = nn.Parameter(torch.ones(1))
    pipe = gwt.Pipeline(stage, tied={"shared": stage.weight, "spare": stage.spare})
    exactly(stage.weight, [1, 2])
    optimizer = gwt.optim.SGD(pipe.parameters(), lr=1, max_grad_norm=100)
    pipe.step(torch.ones(1))
    exactly(stage.weight.grad, [3, 4])
    assert stage.spare.grad is None
    optimizer.step()
    assert optimizer.report.grad_norm == 5
    exactly(stage.weight, [-2, -2])


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_tensor_parallel_parts_share_activations_and_count_a_replicated_weight_once():
    grid = gwt.Grid(parts=2)
    functions = [lambda w, x: (x > 0, w * x), lambda w, mask, x: (w * x * mask).sum()]
    stage = Stage(functions[grid.place], [1.0])
    pipe = gwt.Pipeline(stage, grid=grid, partitioned=[1], replicated=[stage.weight])
    optimizer = gwt.optim.SGD(pipe.parameters(), max_grad_norm=100)
    exactly(pipe.step(torch.tensor([1.0, 2.0, 4.0])), 7)
    exactly(stage.weight.grad, [7])
    optimizer.step()
    assert optimizer.report.grad_norm == pytest.approx(7 * 2**0.5)


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_an_exception_in_one_stage_fails_every_rank_with_its_cause():
    def fail(*_):
        raise KeyError("no such token")

    for depth, culprit, is_backward in [(4, 2, False), (2, 0, True)]:
        stage = Stage(fail if culprit == RANK and not is_backward else product)
        if culprit == RANK:
            stage.weight.register_hook(fail)
        pipe = gwt.Pipeline(stage, loss_fn=torch.mean, microbatches=4, grid=gwt.Grid(depth))
        with pytest.raises(KeyError if culprit == RANK else gradwire.AbortedError, match="no such"):
            pipe.step(torch.ones(8))
        with pytest.raises(gradwire.AbortedError, match="no such token"):
            pipe.step(torch.ones(8))


@on_ranks(TWO)
def test_mistakes_are_named_on_every_rank():
    ones = torch.ones(4)
    pipe = gwt.Pipeline(Stage(product), loss_fn=nn.MSELoss(), microbatches=2)
    for call, words in [
        (lambda: pipe.step(None, ones), "no inputs"),
        (lambda: pipe.step(ones, ones[:3]), r"\[2, 2\] examples.*\[2, 1\]"),
        (lambda: pipe.step(ones[:0], ones[:0]), "no examples"),
        (lambda: [pipe.step, pipe.evaluate][RANK](ones, ones), "step, but rank 1 evaluate"),
    ]:
        with pytest.raises(gradwire.Error, match=words):
            call()
    exactly(pipe.step(ones, ones * 3), 4)
    optimizer = gwt.optim.SGD(pipe.parameters(), loss_scale=4)
    with pytest.raises(gradwire.Error, match="scale=optimizer.scale"):
        pipe.step(ones, ones)
    del optimizer
    stage = Stage(product, [1.0] * (1 + RANK))
    for options, words in [
        ({"schedule": ["gpipe", "1f1b"][RANK]}, "gpipe"),
        ({"schedule": "fast"}, "must be one of"),
        ({"microbatches": RANK}, "microbatches is 0"),
        ({"tied": {"w": stage.weight}}, r'"w" is torch.float32\[1\]'),
        ({"tied": {f"w{RANK}": stage.weight}}, 'only one rank ties "w0"'),
    ]:
        with pytest.raises(gradwire.Error, match=words):
            gwt.Pipeline(stage, **options)
    with pytest.raises(gradwire.Error, match="one element"):
        gwt.Pipeline(Stage(product)).step(ones)
    with pytest.raises(gradwire.ArgumentError, match=f"{RANKS} ranks do not divide"):
        gwt.Grid(3)
