"""Muon, beside torch's and beside a singular value decomposition."""

import copy

import pytest
import torch
from torch import nn

import gradwire.torch as gwt
import rule_cases as cases
from gradwire import ArgumentError, UnsupportedError
from sharded_models import FOUR_OVER_UCX
from shared_jobs import THREE, on_ranks


def matrices(*shapes):
    torch.manual_seed(0)
    return [nn.Parameter(torch.randn(shape)) for shape in shapes]


def step(seed, *optimizers):
    for optimizer in optimizers:
        generator = torch.Generator().manual_seed(seed)
        for each in optimizer.param_groups[0]["params"]:
            each.grad = torch.randn(each.shape, generator=generator)
        optimizer.step()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"adjust_lr_fn": "match_rms_adamw", "weight_decay": 0, "nesterov": False},
        {"momentum": 0, "ns_steps": 2, "ns_coefficients": (1.5, -0.5, 0), "eps": 100},
    ],
)
def test_it_follows_torchs_and_trades_state_with_it(options):
    """Torch's products are in bf16."""
    first = matrices((24, 40), (40, 24), (1, 9))
    ours, theirs = copy.deepcopy(first), copy.deepcopy(first)
    pair = gwt.optim.Muon(ours, 0.01, **options), torch.optim.Muon(theirs, 0.01, **options)
    for seed in range(3):
        step(seed, *pair)
        states = [copy.deepcopy(each.state_dict()) for each in pair]
        torch.testing.assert_close(states[0]["state"], states[1]["state"])
        for each, state in zip(pair, reversed(states), strict=True):
            each.load_state_dict(state)
    for before, mine, its in zip(first, ours, theirs, strict=True):
        decayed = before * (1 - 0.01 * options.get("weight_decay", 0.1)) ** 3
        assert (mine - its).norm() < 0.04 * (its - decayed).norm()


def test_stacks_filters_and_transposed_matrices():
    plain = matrices((300, 270), (3, 8, 20), (6, 4, 3, 3), (20, 8), (6, 4, 3, 3))
    ours = copy.deepcopy(plain)
    ours[3].data = ours[3].data.T.contiguous().T
    ours[4].data = ours[4].data.contiguous(memory_format=torch.channels_last)
    pair = gwt.optim.Muon(ours, 0.1), cases.PlainMuon(plain, 0.1)
    for seed in range(2):
        step(seed, *pair)
    torch.testing.assert_close(ours, plain)


def test_matrix_dimensions_makes_a_filter_of_three():
    (ours,), (plain,) = matrices((6, 4, 5)), matrices((6, 20))
    step(0, gwt.optim.Muon([ours], 0.1, matrix_dimensions=3), cases.PlainMuon([plain], 0.1))
    torch.testing.assert_close(ours.flatten(1), plain)


def test_transposed_sizes_the_step_by_the_second_dimension():
    (ours,), (plain,) = matrices((4, 16)), matrices((4, 16))
    before = plain.detach().clone()
    step(0, gwt.optim.Muon([ours], 0.1, 0, transposed=True), cases.PlainMuon([plain], 0.1, 0))
    torch.testing.assert_close(ours - before, 2 * (plain - before))


def test_what_it_cannot_step_is_refused_by_name():
    with pytest.raises(ArgumentError, match=r'"bias" has the shape \[3\].*AdamW'):
        gwt.optim.Muon(nn.Linear(2, 3).named_parameters())
    for options, message in [
        ({"adjust_lr_fn": "rms"}, "adjust_lr_fn is 'rms'"),
        ({"ns_coefficients": (1, 2)}, "three numbers"),
        ({"ns_steps": 100}, "ns_steps is 100"),
        ({"ns_steps": 2.5}, "ns_steps is 2.5"),
        ({"state_bits": 8}, "Muon has only 32"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            gwt.optim.Muon(matrices((2, 2)), **options)
    table = nn.Embedding(5, 3, sparse=True)
    table(torch.tensor([1])).sum().backward()
    with pytest.raises(UnsupportedError, match="has a sparse gradient, so Muon"):
        gwt.optim.Muon(table.parameters()).step()


@on_ranks(THREE, FOUR_OVER_UCX)
def test_a_matrix_is_orthogonalised_whole_once_a_step_and_after_the_clip():
    cases.muon_follows_one_process(torch.device("cpu"))
