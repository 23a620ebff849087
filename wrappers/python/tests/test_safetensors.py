"""The safetensors package reads a checkpoint's files."""

import json

import numpy as np
import pytest
import safetensors.numpy

import gradwire
from ranks import run_ranks

ODD_KEY = 'a/"b"\\ é漢😀'
TYPES = "float64 float32 float16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split()


def weights():
    kernel = np.arange(36000, dtype=np.float32).reshape(60, 50, 4, 3).transpose(0, 3, 1, 2)
    return {"kernel": kernel, ODD_KEY: np.linspace(1, 2, 7, dtype=np.float16)}


def others():
    arrays = {name: (np.arange(15).reshape(3, 5) % 7).astype(name) for name in TYPES}
    return {**arrays, "scalar": np.array(2**53 + 1), "empty": np.zeros((0, 3), np.float32)}


def save(folder, shard):
    model = weights()
    parameters = gradwire.Parameters(model)
    reducer = gradwire.Reducer(parameters)
    optimizer = gradwire.Optimizer(parameters, shard=shard)
    optimizer.add_group("adam", learning_rate=0.0, beta1=0.5)
    reducer.submit(weights())
    reducer.finish()
    optimizer.step()
    checkpoint = gradwire.Checkpoint()
    checkpoint.add_parameters(parameters)
    checkpoint.add_optimizer(optimizer, "adam.")
    for key, array in others().items():
        checkpoint.add_tensor(key, array)
    checkpoint.set_value(ODD_KEY, ODD_KEY)
    checkpoint.save(folder)


def read_all(folder):
    tensors = {}
    for file in folder.glob("*.safetensors"):
        part = safetensors.numpy.load_file(file)
        assert not part.keys() & tensors.keys()
        tensors.update(part)
    return tensors


def join(key, entry, tensors):
    """Puts a tensor together from its slices, as the manual says."""
    if "slices" not in entry:
        return tensors[key]
    flat = np.zeros(0, np.float32)
    while len(flat) < np.prod(entry["shape"]):
        (name,) = (name for name in tensors if name.startswith(f"{key}[{len(flat)}:"))
        flat = np.concatenate([flat, tensors[name]])
    if "strides" not in entry:
        return flat.reshape(entry["shape"])
    strides = [stride * flat.itemsize for stride in entry["strides"]]
    return np.lib.stride_tricks.as_strided(flat, entry["shape"], strides)


@pytest.mark.parametrize(("ranks", "shard"), [(1, False), (2, False), (4, True)])
def test_the_safetensors_package_reads_every_tensor(tmp_path, ranks, shard):
    run_ranks(ranks, save, tmp_path, shard)
    tensors = read_all(tmp_path)
    for key, array in {**weights(), **others()}.items():
        np.testing.assert_array_equal(tensors[key], array, strict=True)

    manifest = json.loads((tmp_path / "gradwire-manifest.json").read_bytes())
    assert manifest["values"] == {ODD_KEY: ODD_KEY}
    assert manifest["optimizers"]["adam."]["parameters"]["kernel"]["steps"] == 1
    assert ("slices" in manifest["tensors"]["adam.kernel:exp_avg"]) == shard
    for key, array in weights().items():
        state = f"adam.{key}:exp_avg"
        moment = join(state, manifest["tensors"][state], tensors)
        np.testing.assert_array_equal(moment, array.astype(np.float32) / 2, strict=True)
