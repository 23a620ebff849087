"""Where a pipeline could differ from the same model in one process, it does not, or says why."""

import math
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gradwire
import gradwire.torch as gwt
from one_weight import KINDS, OURS, sgd
from shared_jobs import FOUR_WITHOUT_A_GROUP, RANK, TWO, exactly, job_folder, on_ranks
from test_pipeline import Stage, product


@on_ranks(TWO)
def test_a_second_pipeline_over_the_same_modules_has_the_same_gradients():
    stage = Stage(product)
    for _ in range(2):
        grid = gwt.Grid(1, parts=2)
        pipe = gwt.Pipeline(stage, loss_fn=torch.mean, grid=grid, replicated=[stage.weight])
        stage.zero_grad()
        pipe.step(torch.ones(1))
        exactly(stage.weight.grad, [1])


def tied_pipeline():
    stage = Stage(product)
    return stage, gwt.Pipeline(stage, loss_fn=torch.mean, tied={"shared": stage.weight})


@on_ranks(TWO, FOUR_WITHOUT_A_GROUP)
def test_tied_copies_in_groups_with_different_decay_are_refused():
    for kind in KINDS:
        stage, pipe = tied_pipeline()
        optimizer = sgd(kind, pipe.parameters(), weight_decay=0.5 * (RANK == 1))
        pipe.step(torch.ones(1))
        with pytest.raises(gradwire.Error, match='"shared" would drift apart: weight_decay'):
            optimizer.step()
        exactly(stage.weight, [1])


@on_ranks(TWO, FOUR_WITHOUT_A_GROUP)
def test_a_tied_weight_steps_beside_sharded_ones():
    stage, grid = nn.Sequential(Stage(product), Stage(product)), gwt.Grid(2)
    pipe = gwt.Pipeline(stage, loss_fn=torch.mean, grid=grid, tied={"shared": stage[0].weight})
    optimizer = sgd("sharded", pipe.parameters())
    pipe.step(torch.ones(1))
    optimizer.step()
    exactly(torch.cat(list(pipe.parameters())), [-1, 0])


@on_ranks(TWO)
def test_tied_copies_may_differ_by_rounding_and_no_more():
    stage, pipe = tied_pipeline()
    stage.weight.data += RANK * 2**-20
    pipe.evaluate(torch.ones(1))
    stage.weight.data += RANK * 2**-10
    with pytest.raises(gradwire.Error, match='"shared" differs between rank 0 and rank 1'):
        pipe.evaluate(torch.ones(1))


@on_ranks(TWO)
def test_tied_copies_must_agree_on_what_is_infinite():
    infinite = float("inf")
    for copies in ((infinite, 0), (0, infinite), (infinite, -infinite)):
        stage, pipe = tied_pipeline()
        stage.weight.data.fill_(infinite)
        pipe.evaluate(torch.ones(1))
        stage.weight.data.fill_(copies[RANK])
        with pytest.raises(gradwire.Error, match='"shared" differs between rank 0 and rank 1'):
            pipe.evaluate(torch.ones(1))


@on_ranks(TWO)
def test_a_tied_weight_still_counts_once_in_the_norm_after_a_conversion():
    stage, pipe = tied_pipeline()
    pipe.double()
    optimizer = sgd("whole", pipe.parameters(), max_grad_norm=10)
    pipe.step(torch.ones(1).double())
    optimizer.step()
    assert optimizer.report.grad_norm == 2


@on_ranks(TWO)
def test_a_tied_weight_that_is_frozen_on_one_stage_is_refused():
    for kind in KINDS:
        stage, pipe = tied_pipeline()
        optimizer = sgd(kind, pipe.parameters())
        pipe.step(torch.ones(1))
        optimizer.step()
        optimizer.zero_grad()
        exactly(stage.weight, [-1])
        stage.weight.requires_grad_(RANK == 0)
        with pytest.raises(gradwire.Error, match='"shared" would drift apart: requires_grad'):
            pipe.step(torch.ones(1))


@on_ranks(TWO, FOUR_WITHOUT_A_GROUP)
def test_16_bit_gradients_of_micro_batches_add_up_in_float32():
    x = torch.tensor([1, *[2**-8] * 32, *[0] * 31]).bfloat16() * 64
    for kind in KINDS:
        for schedule in ("1f1b", "zero_bubble"):
            stage = Stage(product).bfloat16()
            options = {"microbatches": 64, "schedule": schedule, "grid": gwt.Grid(2)}
            pipe = gwt.Pipeline(stage, loss_fn=torch.mean, **options)
            optimizer = sgd(kind, pipe.parameters())
            pipe.step(x)
            optimizer.step()
            exactly(stage.weight, [1 - 1.125])


def classify(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def two_layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), torch.randn(2, 4, 3)


UNEVEN_LABELS = [[[0, -100, -100, -100], [1, 2, 0, 1]], [[-100] * 4, [-100, 2, -100, -100]]]


@on_ranks(TWO)
def test_micro_batches_count_by_their_loss_weight():
    for labels in map(torch.tensor, UNEVEN_LABELS):
        (whole, x), (parts, _) = two_layers(), two_layers()
        expected = classify(whole(x), labels)
        expected.backward()
        pipe = gwt.Pipeline(
            parts[RANK], loss_fn=classify, microbatches=2, loss_weight=lambda y: (y != -100).sum()
        )
        torch.testing.assert_close(pipe.step(x, labels).float(), expected)
        torch.testing.assert_close(pipe.evaluate(x, labels).float(), expected)
        torch.testing.assert_close(parts[RANK].weight.grad, whole[RANK].weight.grad)


@on_ranks(TWO)
def test_a_mean_over_uneven_counts_is_refused_without_a_loss_weight():
    for labels in map(torch.tensor, UNEVEN_LABELS):
        parts, x = two_layers()
        pipe = gwt.Pipeline(parts[RANK], loss_fn=classify, microbatches=2)
        for call in (pipe.step, pipe.evaluate):
            with pytest.raises(gradwire.ArgumentError, match="loss_weight="):
                call(x, labels)
        assert math.isfinite(pipe.step(x, labels.clamp(min=0)))


@on_ranks(TWO)
def test_a_mean_over_a_mask_is_refused_without_a_loss_weight():
    mask = torch.tensor(UNEVEN_LABELS[0]) >= 0
    for loss_fn in (
        lambda output, mask: output[mask].mean(),
        lambda output, mask: F.mse_loss(output[mask], output[mask].detach() + 1),
        lambda output, mask: (output[mask] / mask.sum()).sum(),
    ):
        parts, x = two_layers()
        with pytest.raises(gradwire.ArgumentError, match="loss_weight="):
            gwt.Pipeline(parts[RANK], loss_fn=loss_fn, microbatches=2).step(x, mask)


@on_ranks(TWO)
def test_an_evaluation_gives_its_loss_function_no_graph():
    pipe = gwt.Pipeline(
        Stage(product), loss_fn=lambda output: torch.tensor(output.numpy().mean()), microbatches=2
    )
    exactly(pipe.evaluate(torch.tensor([1.0, 3.0])), 2)


@on_ranks(TWO)
def test_tied_stages_refuse_a_checkpoint_where_they_differ():
    gwt.save(job_folder() / "untied", gwt.Pipeline(Stage(product, [5.0 + RANK])))
    stage, pipe = tied_pipeline()
    with pytest.raises(gradwire.MismatchError, match='"stages.1.weight" is tied'):
        gwt.load(job_folder() / "untied", pipe)
    exactly(stage.weight, [1])


@on_ranks(TWO)
def test_a_stage_that_cannot_save_tells_the_others():
    pipe = gwt.Pipeline(Stage(product))
    optimizer = sgd("whole", pipe.parameters())
    optimizer.param_groups[0]["lr"] = (1, -1)[RANK]
    with pytest.raises(gradwire.ArgumentError, match="learning_rate"):
        gwt.save(job_folder() / "refused", pipe, optimizer)


@on_ranks(TWO)
def test_torchs_clipping_and_scaling_of_one_stage_are_refused():
    pipe = gwt.Pipeline(stage := Stage(product), loss_fn=torch.mean)
    optimizer, scaler = sgd("torch", pipe.parameters()), torch.amp.GradScaler("cpu")
    scaler.scale(torch.ones(()))
    pipe.step(torch.ones(1))
    for call in (
        lambda: nn.utils.clip_grad_norm_(pipe.parameters(), 0.5),
        lambda: scaler.unscale_(optimizer),
    ):
        with pytest.raises(gradwire.UnsupportedError, match="max_grad_norm or loss_scale"):
            call()
    exactly(stage.weight.grad.norm(), 1)
    nn.utils.clip_grad_value_(pipe.parameters(), 0.5)
    optimizer.step()
    exactly(stage.weight, [0.5])


@on_ranks(TWO)
def test_a_stage_may_fill_one_kept_tensor_for_each_micro_batch():
    kept = torch.empty(1, 2 << 20)

    def first(w, x):
        return kept.fill_(x.item()), w * x

    def second(w, filled, wx):
        time.sleep(0.05)
        return (filled[0, -1] * wx).mean()

    for schedule in ("gpipe", "1f1b", "zero_bubble"):
        pipe = gwt.Pipeline(Stage((first, second)[RANK]), microbatches=4, schedule=schedule)
        for call in (pipe.step, pipe.evaluate):
            exactly(call(torch.tensor([1.0, 2, 3, 4])), 7.5)


class Keywords(nn.Linear):
    def forward(self, x, mask):
        return super().forward(x) * mask


@on_ranks(TWO)
def test_inputs_may_be_a_dict_and_come_from_a_trainable_encoder():
    def make():
        torch.manual_seed(0)
        return nn.Linear(2, 3), Keywords(3, 3), nn.Linear(3, 1), torch.randn(4, 2), torch.rand(4, 1)

    *whole, x, mask = make()
    whole[2](whole[1](whole[0](x), mask)).mean().backward()
    encoder, *stages, _, _ = make()
    pipe = gwt.Pipeline(stages[RANK], loss_fn=torch.mean, microbatches=2)
    pipe.step({"x": encoder(x), "mask": mask})
    torch.testing.assert_close(stages[RANK].weight.grad, whole[1 + RANK].weight.grad)
    if RANK == 0:
        torch.testing.assert_close(encoder.weight.grad, whole[0].weight.grad)


@on_ranks(TWO)
def test_a_loss_scale_that_the_step_is_not_given_is_refused():
    for kind in OURS:
        pipe = gwt.Pipeline(Stage(product), loss_fn=torch.mean)
        optimizer = sgd(kind, pipe.parameters(), loss_scale="dynamic")
        with pytest.raises(gradwire.Error, match="scale=optimizer.scale"):
            pipe.step(torch.ones(1))
        del optimizer


def test_one_micro_batch_past_the_limit_is_refused_before_any_is_cut():
    count = gradwire.abi.GW_MAX_FORWARD_PASSES + 1
    pipe = gwt.Pipeline(Stage(product), loss_fn=torch.mean, microbatches=count)
    with pytest.raises(gradwire.ArgumentError, match=f"limit is {count - 1}"):
        pipe.step(torch.ones(count))


@on_ranks(TWO)
def test_three_hundred_stages_a_rank_are_saved():
    def make(first):
        stages = [Stage(product, [first + at]) for at in gwt.Grid().stages(600)]
        pipe = gwt.Pipeline(stages, loss_fn=torch.mean, schedule="interleaved")
        return pipe, sgd("whole", pipe.parameters())

    gwt.save(job_folder() / "stages", *make(1.0))
    pipe, optimizer = make(0.0)
    gwt.load(job_folder() / "stages", pipe, optimizer)
    exactly(torch.cat(list(pipe.parameters())), range(1 + RANK, 601, 2))
