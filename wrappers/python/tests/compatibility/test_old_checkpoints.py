"""A checkpoint of each format version opens whole. The folders in checkpoints/ never change."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import gradwire
import gradwire.torch as gwt
import packed_specimen
import table_specimen
import torch_specimen
from ranks import run_ranks
from specimen import Specimen, load_and_save

KEPT = sorted((Path(__file__).parent / "checkpoints").iterdir())
each_version = pytest.mark.parametrize("folder", KEPT, ids=lambda folder: folder.name)


def version_of(folder):
    return json.loads((folder / "gradwire-manifest.json").read_bytes())["version"]


def test_the_format_that_is_written_has_a_kept_checkpoint(tmp_path):
    Specimen().checkpoint.save(tmp_path)
    assert version_of(tmp_path) in [version_of(folder / "saved") for folder in KEPT]


def assert_whole(saved, folder):
    specimen = Specimen(version=int(folder.name))
    for array in specimen.arrays().values():
        array[...] = 9
    specimen.checkpoint.load(saved)
    arrays, found = specimen.arrays(), specimen.settings()
    for key, expected in np.load(folder / "arrays.npz").items():
        assert_array_equal(arrays[key], expected, key, strict=True)
    expected = json.loads((folder / "settings.json").read_text())
    for now, then in zip(found.pop("groups"), expected.pop("groups"), strict=True):
        assert {key: now[key] for key in then} == then
    assert found == expected


@each_version
def test_it_loads_on_one_rank(folder):
    assert_whole(folder / "saved", folder)


@each_version
def test_it_passes_through_three_sharded_ranks(folder, tmp_path):
    run_ranks(3, load_and_save, folder / "saved", tmp_path, int(folder.name))
    assert_whole(tmp_path, folder)


@pytest.mark.parametrize("folder", KEPT[1:], ids=lambda folder: folder.name)
def test_the_rows_of_a_sharded_table_come_back_in_their_order(folder):
    parameters = gradwire.Parameters({"table": (weights := np.zeros((20, 2)))}, sparse=["table"])
    optimizer = gradwire.Optimizer(parameters)
    table_specimen.checkpoint_of(parameters, optimizer).load(folder / "table")
    assert_array_equal(weights, table_specimen.WEIGHTS)
    np.testing.assert_allclose(optimizer.state("table", "sum").numpy(), table_specimen.SUMS)


@pytest.mark.parametrize("folder", KEPT[1:], ids=lambda folder: folder.name)
@pytest.mark.parametrize("state_bits", [8, 32])
def test_8_bit_state_comes_back_with_its_values(folder, state_bits):
    weights, optimizer, checkpoint = packed_specimen.make(state_bits=state_bits)
    checkpoint.load(folder / "packed")
    for name, shape in packed_specimen.SHAPES.items():
        expected, state = packed_specimen.values(shape)
        assert_array_equal(weights[name], expected)
        for key, each in state.items():
            assert_array_equal(optimizer.get_state(name, key).numpy(), each)


@each_version
@pytest.mark.parametrize("name", torch_specimen.WRAPPINGS)
def test_those_that_pytorch_saved_load(folder, name):
    wrap = torch_specimen.as_stages if name == "saved_as_stages" else gwt.DistributedDataParallel
    model, optimizer = torch_specimen.make(wrap)
    values = gwt.load(folder / name, model, optimizer)
    assert values.pop("generator").tolist() == [0, 1, 2]
    assert values == {"epoch": 3, "order": [1.5, "é"]}
    weights, expected = torch.load(folder / "state_dicts.pt")
    for now, then in zip(model.state_dict().values(), weights.values(), strict=True):
        torch.testing.assert_close(now, then, rtol=0, atol=0)
    found = optimizer.state_dict()
    torch.testing.assert_close(found["state"], expected["state"], rtol=0, atol=0)
    for now, then in zip(found["param_groups"], expected["param_groups"], strict=True):
        assert {key: now[key] for key in then} == then
    assert optimizer.report.loss_scale == 65536
