"""Background and numbered saves, and loads of parts, other types, new rows and other stages."""

import copy

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn

import gradwire
import gradwire.torch as gwt
from sharded_models import TWO_OVER_UCX
from shared_jobs import RANK, TWO, job_folder, on_ranks

WRAPPERS = gwt.DistributedDataParallel, gwt.FullyShardedDataParallel


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def net_of(seed, rows=40, dtype=torch.float32):
    torch.manual_seed(seed)
    layers = nn.EmbeddingBag(rows, 8, sparse=True), nn.BatchNorm1d(8), nn.Linear(8, rows)
    return nn.Sequential(*layers).to(dtype)


def prepared(wrapper, net):
    model = wrapper(net)
    return model, gwt.optim.AdamW(model.parameters(), 0.01)


def train(model, optimizer, steps):
    for step in steps:
        ids = torch.randint(40, (4, 3), generator=torch.Generator().manual_seed(10 * step + RANK))
        model(ids)[:, :40].square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return gwt.full_state_dict(model)


@on_ranks(TWO, TWO_OVER_UCX)
def test_numbered_background_saves_hold_the_state_at_the_call():
    for wrapper in WRAPPERS:
        runs = gwt.Checkpoints(parent := job_folder() / "new" / wrapper.__name__, keep=2)
        first = prepared(wrapper, net_of(0))
        assert runs.load_latest(*first) is None
        for step in (9, 10, 11):
            train(*first, [step])
            saving = runs.save(step, *first, values={"at": step}, background=True)
        end = train(*first, [12, 13])
        loaded = runs.load_latest(*(second := prepared(wrapper, net_of(1))))
        assert saving.done() and loaded == {"at": 11} and loaded.step == 11
        same(train(*second, [12, 13]), end)
        assert sorted(each.name for each in parent.iterdir()) == ["step-10", "step-11"]


@on_ranks(TWO, TWO_OVER_UCX)
def test_an_adapter_is_saved_without_its_frozen_base():
    for wrapper in WRAPPERS:
        (net := net_of(0))[0].requires_grad_(False)
        saved = train(*(first := prepared(wrapper, net)), range(2))
        net[1].requires_grad_(False)  # it has stepped, so it is no part of the base
        gwt.save(folder := job_folder() / "adapter", *first, trainable_only=True)
        assert not {"0.weight"} & gradwire.CheckpointReader(folder).tensors.keys()
        (net := net_of(0))[0].requires_grad_(False)
        second = prepared(wrapper, net)
        cure = r'no "0\.weight": strict=False.* trainable_only=True'
        with pytest.raises(gradwire.MismatchError, match=cure):
            gwt.load(folder, *second)
        loaded = gwt.load(folder, *second, strict=False)
        assert (loaded.missing_keys, loaded.unexpected_keys) == (["0.weight"], [])
        same(gwt.full_state_dict(second[0]), saved)


def test_a_load_that_is_not_strict_reports_what_torch_would(tmp_path):
    saved = nn.ModuleDict({"a": nn.Linear(2, 2), "b": nn.BatchNorm1d(2), "c": nn.Linear(2, 2)})
    layers = nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2, affine=False), nn.BatchNorm1d(2)
    ours = nn.ModuleDict(zip("abd", layers, strict=True))
    expected = (theirs := copy.deepcopy(ours)).load_state_dict(saved.state_dict(), strict=False)
    gwt.save(tmp_path / "saved", saved)
    loaded = gwt.load(tmp_path / "saved", ours, strict=False)
    assert {*loaded.missing_keys} == {*expected.missing_keys, "d.num_batches_tracked"}
    assert loaded.unexpected_keys == sorted(expected.unexpected_keys)
    same(ours.state_dict(), theirs.state_dict())


@on_ranks(TWO, TWO_OVER_UCX)
def test_other_types_and_new_rows():
    for wrapper in WRAPPERS:
        saved = train(*(first := prepared(wrapper, net_of(0))), range(2))
        gwt.save(folder := job_folder() / "grown", *first)
        narrow = prepared(wrapper, net_of(1, dtype=torch.bfloat16))
        gwt.load(folder, *narrow)
        rounded = {k: v.bfloat16() if v.is_floating_point() else v for k, v in saved.items()}
        same(gwt.full_state_dict(narrow[0]), rounded)

        start = copy.deepcopy((net := net_of(1, rows=50)).state_dict())
        grown = prepared(wrapper, net)
        with pytest.raises(gradwire.MismatchError, match="50"):
            gwt.load(folder, *grown)
        assert gwt.load(folder, *grown, strict=False).grown_keys == [
            "0.weight",
            "2.bias",
            "2.weight",
        ]
        for key, each in gwt.full_state_dict(grown[0]).items():
            same(
                each,
                torch.cat([saved[key], start[key][len(saved[key]) :]])
                if each.dim()
                else saved[key],
            )
        ends = train(*grown, [2]), train(*first, [2])
        for key in ("0.weight", "2.weight") if RANK == 0 else ():
            torch.testing.assert_close(ends[0][key][:40], ends[1][key], rtol=0, atol=1e-6)


def test_a_value_that_the_new_type_cannot_hold_changes_nothing(tmp_path):
    for kind in (nn.LayerNorm, nn.BatchNorm1d):
        nn.init.constant_((wide := kind(3)).bias, 1e5)
        nn.init.constant_(wide.weight, 2)
        gwt.save(tmp_path / "saved", wide)
        with pytest.raises(
            gradwire.MismatchError, match=r'"bias".* too large for (torch\.)?float16'
        ):
            gwt.load(tmp_path / "saved", narrow := kind(3).half())
        same(narrow.state_dict(), kind(3).half().state_dict())


@on_ranks(TWO)
def test_a_plain_safetensors_file_fills_a_sharded_model():
    saved = net_of(0).state_dict()
    if RANK == 0:
        save_file(saved, job_folder() / "plain.safetensors")
    dist.barrier()
    gwt.load(job_folder() / "plain.safetensors", model := gwt.FullyShardedDataParallel(net_of(1)))
    same(gwt.full_state_dict(model), {} if RANK else saved)


def layers_of(seed):
    torch.manual_seed(seed)
    return nn.Sequential(*(each for _ in range(4) for each in (nn.Linear(5, 5), nn.Tanh())))


def pipeline_of(seed, cuts, *, counts_from_0):
    net, grid = layers_of(seed), gwt.Grid(depth=2)
    pieces = [net[cuts[at] : cuts[at + 1]] for at in grid.stages(len(cuts) - 1)]
    pieces = [nn.Sequential(*each) if counts_from_0 else each for each in pieces]
    schedule = "interleaved" if len(pieces) > 1 else "1f1b"
    pipe = gwt.Pipeline(
        pieces, grid=grid, loss_fn=nn.functional.mse_loss, microbatches=2, schedule=schedule
    )
    return net, pipe, gwt.optim.AdamW(pipe.parameters(), 0.01)


@on_ranks(TWO)
def test_a_pipeline_resumes_with_other_stages_or_none():
    x, y = torch.randn(2, 4, 5, generator=torch.Generator().manual_seed(0))
    reference, folder = layers_of(0), job_folder() / "stages"
    plain = torch.optim.AdamW(reference.parameters(), 0.01)
    for counts_from_0 in (False, True):
        for at, cuts in enumerate(([0, 2, 8], [0, 6, 8], [0, 2, 4, 6, 8], [0, 4, 8])):
            is_first = not at and not counts_from_0
            net, pipe, optimizer = pipeline_of(
                0 if is_first else 1, cuts, counts_from_0=counts_from_0
            )
            if not is_first:
                assert gwt.load(folder, pipe, optimizer).unexpected_keys == []
            pipe.step(x, y)
            nn.functional.mse_loss(reference(x), y).backward()
            for each in (optimizer, plain):
                each.step()
                each.zero_grad()
            gwt.save(folder, pipe, optimizer)
    whole = gwt.DistributedDataParallel(net := layers_of(1))
    gwt.load(folder, whole, optimizer := gwt.optim.AdamW(net.parameters()))
    torch.testing.assert_close(net.state_dict(), reference.state_dict(), rtol=0, atol=1e-5)
    moments = (each.state_dict()["state"] for each in (optimizer, plain))
    torch.testing.assert_close(*moments, rtol=1e-3, atol=1e-7)
