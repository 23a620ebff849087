"""Loss scaling, sharding and checkpoints."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
from ranks import run_ranks


def overflow_on_one_rank():
    rank, weights = gradwire.default_context().rank, np.ones(2, np.float16)
    parameters = gradwire.Parameters({"w": weights})
    reducer = gradwire.Reducer(parameters)
    optimizer = gradwire.Optimizer(parameters, loss_scale=8, dynamic_loss_scale=True, max_skips=2)
    optimizer.add_group("sgd", learning_rate=0.25)

    def step(gradient):
        reducer.submit([np.full(2, gradient, np.float16)])
        reducer.finish()
        optimizer.step()
        return optimizer.report

    report = step(np.inf if rank == 0 else 8)
    assert (report.skipped, report.non_finite, report.loss_scale) == (True, "w", 4)
    assert_array_equal(weights, 1)
    report = step(4)
    assert (report.skipped, report.non_finite) == (False, None)
    assert_array_equal([weights, optimizer.state("w", "master")], 0.75)
    optimizer.set_loss_scale(64, skips_in_a_row=1)
    assert optimizer.report.loss_scale == 64
    with pytest.raises(gradwire.DivergedError):
        step(np.nan)


def test_all_ranks_skip_a_step_that_overflows_on_one():
    run_ranks(2, overflow_on_one_rank)


def train_and_save(folder, shard, steps):
    weights, seen = np.zeros(10, np.float32), np.zeros(1, np.int64)
    parameters = gradwire.Parameters({"w": weights})
    reducer, optimizer = gradwire.Reducer(parameters), gradwire.Optimizer(parameters, shard=shard)
    optimizer.add_group("sgd", learning_rate=0.5, momentum=0.5)
    checkpoint = gradwire.Checkpoint()
    checkpoint.add_parameters(parameters)
    checkpoint.add_optimizer(optimizer)
    checkpoint.add_tensor("seen", seen)
    assert checkpoint.value("note") is None
    if folder.exists():
        checkpoint.load(folder)
    note = checkpoint.value("note")
    for _ in range(steps):
        reducer.submit([np.arange(10, dtype=np.float32)])
        reducer.finish()
        optimizer.step()
        seen += 1
    checkpoint.set_value("note", 'époque "1"')
    checkpoint.save(folder)
    return weights, seen.item(), note


def test_a_sharded_run_resumes_on_fewer_ranks(tmp_path):
    folder = tmp_path / "modèle 1"
    run_ranks(3, train_and_save, folder, True, 2)
    for weights, seen, note in run_ranks(2, train_and_save, folder, False, 1):
        assert_allclose(weights, -0.5 * (1 + 1.5 + 1.75) * np.arange(10), rtol=1e-6)
        assert (seen, note) == (3, 'époque "1"')


def test_a_missing_checkpoint_is_named(tmp_path):
    checkpoint = gradwire.Checkpoint(gradwire.Context(rank=0, ranks=1).world)
    with pytest.raises(gradwire.Error, match="absent"):
        checkpoint.load(tmp_path / "absent")


def stepped_model(names, steps=1):
    weights = {name: np.zeros((2, 3000), np.float32) for name in names}
    parameters = gradwire.Parameters(weights)
    reducer, optimizer = gradwire.Reducer(parameters), gradwire.Optimizer(parameters, shard=True)
    optimizer.add_group("sgd", learning_rate=1, momentum=0.5)
    for _ in range(steps):
        reducer.submit([np.full((2, 3000), 1 + i, np.float32) for i in range(len(names))])
        reducer.finish()
        optimizer.step()
    return parameters, optimizer


def look_then_read(folder):
    parameters, optimizer = stepped_model(["w"])
    checkpoint = gradwire.Checkpoint()
    checkpoint.add_parameters(parameters)
    checkpoint.add_optimizer(optimizer)
    checkpoint.add_tensor("seen:sum", np.array(7))
    checkpoint.set_value("epoch", "3")
    checkpoint.save(folder)

    reader = gradwire.CheckpointReader(folder)
    assert {key: (t.dtype, t.shape, t.is_state) for key, t in reader.tensors.items()} == {
        "w": ("float32", (2, 3000), False),
        "optimizer.w:momentum_buffer": ("float32", (2, 3000), True),
        "seen:sum": ("int64", (), False),
    }
    assert (reader.value("epoch"), reader.value("absent")) == ("3", None)
    for key, expected in ("w", -1), ("optimizer.w:momentum_buffer", 1), ("seen:sum", 7):
        array, part = (
            np.zeros(reader.tensors[key].shape, reader.tensors[key].dtype),
            gradwire.Checkpoint(),
        )
        part.add_tensor(key, array)
        part.read(reader)
        assert_array_equal(array, expected)


def test_a_reader_lists_a_checkpoint_and_serves_several_reads(tmp_path):
    run_ranks(2, look_then_read, tmp_path)


def save_under_other_names(folder):
    _, saved = stepped_model(["a", "b", "c"])
    checkpoint = gradwire.Checkpoint()
    for names, complaint in (["x", "x", "y"], "twice"), (["x"], '"b"'), ([None] * 4, "count"):
        with pytest.raises(gradwire.ArgumentError, match=complaint):
            checkpoint.add_optimizer(saved, names=names)
    checkpoint.add_optimizer(saved, names=["second", None, "first"])
    checkpoint.save(folder)

    _, loaded = stepped_model(["p", "q", "r"], steps=2)
    checkpoint = gradwire.Checkpoint()
    checkpoint.add_optimizer(loaded, names=["first", "second", None])
    checkpoint.load(folder)
    for name, steps, momentum in ("p", 1, 3), ("q", 1, 1), ("r", 2, 4.5):
        assert loaded.steps(name) == steps
        assert_array_equal(loaded.state(name, "momentum_buffer").numpy(), momentum)


def test_state_is_saved_and_loaded_under_the_names_given(tmp_path):
    run_ranks(2, save_under_other_names, tmp_path)
