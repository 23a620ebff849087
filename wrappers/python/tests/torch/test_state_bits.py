"""8-bit optimizer state, beside torch's optimizers in float64."""

import copy

import pytest
import torch
from torch import nn

import gradwire.torch as gwt
import rule_cases as cases
from gradwire import ArgumentError, UnsupportedError
from sharded_models import TWO_OVER_UCX
from shared_jobs import TWO, exactly, on_ranks

CPU, COUNT = torch.device("cpu"), 8192


def run(optimizer, gradient_at, steps):
    (weights,) = optimizer.param_groups[0]["params"]
    for step in steps:
        gradient = gradient_at(step, torch.Generator().manual_seed(step))
        weights.grad = gradient.bfloat16().to(weights.dtype)
        optimizer.step()
    return optimizer.state[weights].get("master", weights).detach().double()


def noisy(_, generator):
    return torch.randn(COUNT, generator=generator) + 0.5


def ones(dtype=torch.bfloat16):
    return [nn.Parameter(torch.ones(COUNT, dtype=dtype))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("name", "options"), [("AdamW", {}), ("SGD", {"momentum": 0.9})])
def test_small_updates_add_up_as_in_full_precision(name, options, dtype):
    ours = getattr(gwt.optim, name)(ones(dtype), 1e-4, state_bits=8, **options)
    theirs = getattr(torch.optim, name)(ones(torch.float64), 1e-4, **options)
    moved, expected = (1 - run(each, noisy, range(200)) for each in (ours, theirs))
    assert (moved - expected).norm() < 0.03 * expected.norm()
    assert moved.mean().item() == pytest.approx(expected.mean().item(), rel=0.003)
    assert (ours.param_groups[0]["params"][0] < 1).all()


def test_a_rare_element_keeps_its_step_size_beside_a_busy_one():
    def gradient(step, _):
        return torch.tensor([100, 1e-4 * (step % 50 == 0)]).repeat(COUNT // 2)

    pair = gwt.optim.Adam(ones(), state_bits=8), torch.optim.Adam(ones(torch.float64))
    moved, expected = (1 - run(each, gradient, range(200)).view(-1, 2) for each in pair)
    # Squares that are 2^50 apart leave four codes to an octave. Linear codes would be 10^6 off.
    torch.testing.assert_close(moved.mean(0), expected.mean(0), rtol=0.04, atol=0)
    torch.testing.assert_close(moved, expected, rtol=0.5, atol=0)


def test_a_written_weight_wins_and_a_mask_costs_the_rest_nothing():
    optimizer = gwt.optim.SGD(weights := ones(), 2**-12, state_bits=8)
    run(optimizer, noisy, range(5))
    weights[0].data.fill_(2)
    exactly(
        run(optimizer, lambda *_: torch.ones(COUNT), [0]), torch.full((COUNT,), 2 - 2**-12).double()
    )
    for _ in range(64):
        weights[0].data[::2] = 0
        master = run(optimizer, lambda *_: torch.ones(COUNT), [0])
    assert (master[1::2] == 2 - 65 * 2**-12).all()
    assert (master[::2] + 2**-12).abs().max() < 1e-30


def test_rare_writes_cost_the_neighbours_nothing():
    optimizer = gwt.optim.SGD(weights := ones(), 2**-17, state_bits=8)
    for _ in range(8):
        weights[0].grad = -torch.ones_like(weights[0])
        for _ in range(300):
            optimizer.step()
        weights[0].data[::64] = 0
    moved = optimizer.state[weights[0]]["master"][1::2] - 1
    assert ((moved - 2400 * 2**-17).abs() <= 2**-8 + 2**-10).all()  # the first write and noise


@pytest.mark.parametrize("spike", [1e25, float("inf")])
def test_an_overflow_spares_the_neighbours(spike):
    def gradient(step, generator):
        values = noisy(step, generator) * 1e-3
        return values.index_fill_(0, torch.arange(0, COUNT, 64), spike) if step == 9 else values

    pair = [gwt.optim.Adam(ones(torch.float32), state_bits=bits) for bits in (8, 32)]
    moved, expected = (1 - run(each, gradient, range(100)) for each in pair)
    assert (moved - expected)[1::2].norm() < 0.03 * expected[1::2].norm()
    assert not (moved[::64].abs() > 100 * 1e-3).any()


def test_state_dicts_have_torchs_form_and_lose_nothing():
    first = gwt.optim.AdamW(weights := ones(), state_bits=8)
    run(first, noisy, range(5))
    wide = gwt.optim.AdamW(copy.deepcopy(weights))
    wide.load_state_dict(first.state_dict())
    second = gwt.optim.AdamW(copy.deepcopy(weights), state_bits=8)
    second.load_state_dict(wide.state_dict())
    assert "state_bits" not in wide.param_groups[0] and second.param_groups[0]["state_bits"] == 8
    optimizers = first, second, copy.deepcopy(first)
    ends = [run(each, noisy, range(5, 10)) for each in optimizers]
    cases.identical(ends[1:], [ends[0]] * 2)


def test_an_edit_of_the_state_counts_and_its_copies_are_let_go():
    optimizer = gwt.optim.SGD(weights := ones(torch.float32), 0.1, 0.9, state_bits=8)
    before = run(optimizer, noisy, range(3))
    entry = optimizer.state[weights[0]]
    entry["momentum_buffer"].data.zero_()
    weights[0].grad.zero_()
    optimizer.step()
    assert not entry
    exactly(weights[0].detach().double(), before)


def test_copies_outlast_a_save_and_may_come_from_inference_mode(tmp_path):
    net = nn.ParameterList(ones())
    optimizer = gwt.optim.SGD(net.parameters(), 0.1, 0.9, state_bits=8)
    before = run(optimizer, noisy, range(3))
    momentum = optimizer.state[net[0]]["momentum_buffer"]
    gwt.save(tmp_path / "saved", net, optimizer)
    momentum.zero_()
    net[0].grad.zero_()
    optimizer.step()
    with torch.inference_mode():
        optimizer.state_dict()
    exactly(run(optimizer, lambda *_: torch.zeros(COUNT), [0]), before)


def test_a_table_with_no_wrapper_resumes_before_it_has_a_gradient(tmp_path):
    ends = []
    for resumes in (False, True):
        table = nn.Embedding(500, 20, sparse=True)
        optimizer = gwt.optim.SparseAdam(table.parameters(), state_bits=8)
        for step in range(resumes, 2):
            if step:
                (gwt.load if resumes else gwt.save)(tmp_path / "saved", table, optimizer)
            table(torch.arange(9)).sin().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        ends.append(table.weight)
    exactly(*ends)


def test_small_tensors_and_other_groups_keep_32_bits():
    shapes = {"small": 4095, "asked": COUNT, "packed": COUNT}
    ours, wide = ({k: torch.ones(n, requires_grad=True) for k, n in shapes.items()} for _ in "12")
    groups = [
        {"params": [ours["small"], ours["packed"]]},
        {"params": ours["asked"], "state_bits": 32},
    ]
    pair = gwt.optim.AdamW(groups, state_bits=8), gwt.optim.AdamW(wide.values())
    for _ in range(3):
        for key, each in ours.items():
            each.grad = wide[key].grad = torch.randn_like(each)
        for each in pair:
            each.step()
    assert [key for key in shapes if not torch.equal(ours[key], wide[key])] == ["packed"]


def test_what_has_no_8_bits_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="amsgrad needs a state_bits of 32"):
        gwt.optim.Adam(ones(), amsgrad=True, state_bits=8)
    with pytest.raises(ArgumentError, match="state_bits is 4, but must be 8 or 32"):
        gwt.optim.Adam(ones(), state_bits=4)
    with pytest.raises(ArgumentError, match="Adagrad has only 32"):
        gwt.optim.Adagrad(ones(), state_bits=8)
    with pytest.raises(ArgumentError, match="Adagrad has only 32"):
        gwt.optim.Adam([{"params": ones(), "rule": "Adagrad", "state_bits": 8}])


@on_ranks(TWO, TWO_OVER_UCX)
def test_bits_do_not_depend_on_the_layout():
    cases.eight_bits_do_not_depend_on_the_layout(CPU)


@on_ranks(TWO, TWO_OVER_UCX)
def test_checkpoints_convert_between_8_and_32_bits():
    cases.checkpoints_convert(CPU)
