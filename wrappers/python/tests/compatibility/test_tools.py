"""Every kept checkpoint opens in `gradwire checkpoint`. The tests read its files by hand."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import table_specimen
from ranks import run_command

KEPT = Path(__file__).parent / "checkpoints"
each_checkpoint = pytest.mark.parametrize(
    "folder",
    sorted(each.parent for each in KEPT.glob("*/*/gradwire-manifest.json")),
    ids=lambda folder: f"{folder.parent.name}-{folder.name}",
)


def tool(*words, **options):
    return run_command(["gradwire", "checkpoint", *words], **options)


def manifest_of(folder):
    return json.loads((folder / "gradwire-manifest.json").read_bytes())


def is_weight(key):
    return ":" not in key and not re.search(r"torch\.rank\d", key)


def stored_bytes(folder):
    """By key, of the tensors that lie whole in a file."""
    found = {}
    for path in folder.glob("*.safetensors"):
        size = int.from_bytes((data := path.read_bytes())[:8], "little")
        for key, entry in json.loads(data[8 : 8 + size]).items():
            if key != "__metadata__":
                found[key] = data[8 + size :][slice(*entry["data_offsets"])]
    return found


@each_checkpoint
def test_show_agrees_with_the_manifest(folder):
    manifest, shown = manifest_of(folder), json.loads(tool("show", "--json", folder).stdout)
    assert (shown["version"], shown["values"]) == (manifest["version"], manifest["values"])
    assert shown["bytes"] == sum(each.stat().st_size for each in folder.glob("*.safetensors"))
    shapes = {key: each["shape"] for key, each in manifest["tensors"].items()}
    assert {key: each["shape"] for key, each in shown["tensors"].items()} == shapes
    count = sum(int(np.prod(shape)) for key, shape in shapes.items() if is_weight(key))
    assert f" {count} parameters" in tool("show", folder).stdout


@each_checkpoint
def test_verify_finds_one_wrong_bit_in_any_file(folder, tmp_path):
    assert tool("verify", folder).stdout.startswith("intact")
    for path in Path(shutil.copytree(folder, tmp_path / "copy")).iterdir():
        data = path.read_bytes()
        path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
        done = tool("verify", path.parent, check=False)
        assert done.returncode == 1
        assert path.name in done.stdout
        path.write_bytes(data)


@each_checkpoint
def test_export_has_the_weights_and_no_more(folder, tmp_path):
    tool("export", folder, tmp_path)
    if folder.name == "table":
        exported = load_file(tmp_path / "model.safetensors")
        assert_array_equal(exported.pop("table"), table_specimen.WEIGHTS, strict=True)
        assert not exported
    else:
        weights = {key: data for key, data in stored_bytes(folder).items() if is_weight(key)}
        assert stored_bytes(tmp_path) == weights
