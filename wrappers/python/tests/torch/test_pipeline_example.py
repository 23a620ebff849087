"""The prefix language model under every schedule, against the same model whole in one process."""

import importlib.util
import itertools
import re

import pytest
import torch

import gradwire.torch as gwt
from ranks import ROOT, run_script
from shared_jobs import FOUR_WITHOUT_A_GROUP, TWO, job_folder, on_ranks

EXAMPLE = ROOT / "examples/pytorch/prefix_lm.py"
specification = importlib.util.spec_from_file_location("prefix_lm", EXAMPLE)
specification.loader.exec_module(lm := importlib.util.module_from_spec(specification))

SIZE = {"layers": 8, "width": 8}
LINES = [
    (text.encode(), text.index(" "))
    for text in [
        "ox a bovine",
        "go move",
        "pipeline stages in a row",
        "é a letter",
        "be exist",
        "rank one process of a job",
        "a b",
    ]
]


def make(grid, schedule, microbatches):
    torch.set_default_dtype(torch.float64)
    try:
        return lm.make_pipeline(grid, schedule, microbatches, **SIZE), lm.Stage(0, 1, **SIZE)
    finally:
        torch.set_default_dtype(torch.float32)


def share(grid, lines=LINES):
    return lm.make_batch(lines[grid.replica :: grid.replicas])


def whole_loss(whole, lines=LINES):
    inputs, targets = lm.make_batch(lines)
    return lm.mean_loss(whole(*inputs), targets)


def assert_follows(pipe, whole, of=lambda weights: weights.grad, tolerance=1e-11):
    for name, weights in pipe.named_parameters():
        expected = whole.get_parameter(name.split(".", 2)[2])
        torch.testing.assert_close(of(weights), of(expected), rtol=tolerance, atol=tolerance)


def grids():
    return [grid := gwt.Grid(), gwt.Grid(grid.depth // 2)]


@on_ranks(TWO, FOUR_WITHOUT_A_GROUP)
def test_gradients_match_one_process_under_every_schedule():
    schedules = ["gpipe", "1f1b", "interleaved", "zero-bubble"]
    for grid, schedule in itertools.product(grids(), schedules):
        pipe, whole = make(grid, schedule, 1)
        expected = whole_loss(whole)
        expected.backward()
        for pipe.microbatches in (1, 3, 8):
            pipe.zero_grad()
            torch.testing.assert_close(pipe.step(*share(grid)), expected.detach())
            assert_follows(pipe, whole)
        torch.testing.assert_close(pipe.evaluate(*share(grid)), expected.detach())
        # A second step adds to the first, in the tied table too.
        whole_loss(whole, LINES[:4]).backward()
        pipe.step(*share(grid, LINES[:4]))
        assert_follows(pipe, whole)


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_the_whole_model_has_one_norm_and_one_decision_to_skip():
    for grid, shard in itertools.product(grids(), (False, True)):
        pipe, whole = make(grid, "1f1b", 2)
        options = {"lr": 0.1, "momentum": 0.9}
        reference = torch.optim.SGD(whole.parameters(), **options)
        optimizer = gwt.optim.SGD(
            pipe.parameters(), **options, max_grad_norm=0.5, loss_scale="dynamic", shard=shard
        )
        poisoned = [weights for name, weights in pipe.named_parameters() if "5.merge.bias" in name]
        for is_poisoned in (False, True, False):
            spoilt = poisoned if is_poisoned and grid.replica == 0 else []
            hooks = [weights.register_hook(lambda each: each / 0) for weights in spoilt]
            pipe.step(*share(grid), scale=optimizer.scale)
            optimizer.step()
            optimizer.zero_grad()
            for hook in hooks:
                hook.remove()
            assert optimizer.report.skipped == is_poisoned
            if not is_poisoned:
                reference.zero_grad()
                whole_loss(whole).backward()
                norm = torch.nn.utils.clip_grad_norm_(whole.parameters(), 0.5)
                reference.step()
                assert optimizer.report.grad_norm == pytest.approx(float(norm)) and norm > 0.5
            assert_follows(pipe, whole, torch.Tensor.detach, 1e-7)
        assert optimizer.report.loss_scale == 32768


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_one_checkpoint_holds_all_stages_and_training_resumes_to_the_bit():
    for grid, schedule in zip(grids(), ("1f1b", "interleaved"), strict=True):
        folder, runs = job_folder() / f"pipeline-{schedule}", []
        for is_resumed in (False, True):
            pipe, _ = make(grid, schedule, 2)
            optimizer = gwt.optim.AdamW(pipe.parameters(), shard=grid.replicas > 1)
            if is_resumed:
                assert gwt.load(folder, pipe, optimizer) == {"step": 1}
            for step in range(is_resumed, 2):
                pipe.step(*share(grid))
                optimizer.step()
                optimizer.zero_grad()
                if step == 0:
                    gwt.save(folder, pipe, optimizer, values={"step": 1})
            runs.append(pipe.state_dict())
        torch.testing.assert_close(*runs, rtol=0, atol=0)


def test_the_example_learns_from_a_users_file(tmp_path):
    text = tmp_path / "my lines.txt"
    lines = [f"{number}\tcomes after {number - 1}" for number in range(1, 200)]
    text.write_text("\r\n".join([*lines, "", "no tab", "x", "ends in one\t"]), encoding="utf-8-sig")
    options = ["--steps=30", "--layers=2", "--width=32", "--batch=7", "--schedule=zero_bubble"]
    output = run_script(2, EXAMPLE, text, *options, timeout=120).stdout
    first, last = map(float, re.findall(r"(?:step 1|held-out bits a byte): ([\d.]+)", output))
    assert last < first / 2
