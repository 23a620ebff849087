"""Parameters, reducers and optimizers on real ranks, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
from gradwire import Tensor
from ranks import ROOT, run_ranks

SHAPES = {"dense": (7, 5), "sometimes": (3,), "never": (2,), "table": (6, 4)}
STEPS, RATE, DECAY = 4, 0.05, 0.1


def initial_weights(rank):
    random = np.random.default_rng(rank)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}


def backward(rank, step, part):
    random = np.random.default_rng([rank, step, part])
    dense, sometimes, rows = (random.normal(size=s).astype("f") for s in [(7, 5), 3, (3, 4)])
    return dense, sometimes if (rank + step) % 2 else None, random.integers(0, 6, 3), rows


def train():
    rank = gradwire.default_context().rank
    weights = initial_weights(rank)
    parameters = gradwire.Parameters(weights, sparse=["table"])
    parameters.broadcast()
    reducer, optimizer = (
        gradwire.Reducer(parameters, bucket_bytes=64),
        gradwire.Optimizer(parameters),
    )
    optimizer.add_group("adamw", weight_decay=DECAY)
    for step in range(STEPS):
        for part, give in enumerate([reducer.accumulate, reducer.submit]):
            dense, sometimes, indices, rows = backward(rank, step, part)
            give([dense, sometimes, None, Tensor.from_rows(indices, rows, 6)])
        reducer.finish(wait=False).wait()
        assert_array_equal(parameters.gradient("dense"), dense)
        assert parameters.gradient("never") is None
        assert reducer.used() == [True, parameters.group.size > 1 or step % 2 == 1, False, True]
        optimizer.set_hyperparameters(learning_rate=RATE / (step + 1))
        optimizer.step()
    assert [optimizer.steps(name) for name in ("dense", "never")] == [STEPS, 0]
    return weights, np.array(optimizer.state("dense", "exp_avg"))


def reference(ranks):
    weights = {name: each.astype(float) for name, each in initial_weights(0).items()}
    first, second = ({name: np.zeros(shape) for name, shape in SHAPES.items()} for _ in range(2))
    counts = dict.fromkeys(SHAPES, 0)
    for step in range(STEPS):
        sums = {name: np.zeros(shape) for name, shape in SHAPES.items()}
        for rank, part in np.ndindex(ranks, 2):
            dense, sometimes, indices, rows = backward(rank, step, part)
            sums["dense"] += dense
            sums["sometimes"] += 0 if sometimes is None else sometimes
            np.add.at(sums["table"], indices, rows)
        rate = RATE / (step + 1)
        for name, total in sums.items():
            touched, mean = total != 0, total / ranks
            counts[name] += touched.any()
            m, v, w = first[name], second[name], weights[name]
            m[touched] = (0.9 * m + 0.1 * mean)[touched]
            v[touched] = (0.999 * v + 0.001 * mean**2)[touched]
            spread = np.sqrt(v[touched] / (1 - 0.999 ** counts[name])) + 1e-8
            w[touched] *= 1 - rate * DECAY
            w[touched] -= rate * m[touched] / (1 - 0.9 ** counts[name]) / spread
    return weights, first["dense"]


def test_dense_and_sparse_training_matches_numpy(on_each_job):
    results = on_each_job(train)
    expected, moment = reference(len(results))
    for weights, got_moment in results:
        assert_allclose(got_moment, moment, atol=1e-6)
        for name in SHAPES:
            assert_allclose(weights[name], expected[name], atol=1e-5)
            assert_array_equal(weights[name], results[0][0][name])


def train_unevenly():
    rank, weights = gradwire.default_context().rank, np.zeros(1, np.float32)
    parameters = gradwire.Parameters({"w": weights})
    reducer = gradwire.Reducer(parameters, divisor="active")
    buffer, averages = reducer.buffer("w").numpy(), []
    buffer[:] = 100
    reducer.accumulate_buffers()
    reducer.clear()
    for _ in range(rank + 1):
        buffer[:] = 4 * (rank + 1)
        reducer.submit_buffers()
        reducer.finish()
        averages.append(buffer.item())
    while reducer.join().done() and reducer.active:
        averages.append(buffer.item())
    return averages


def test_a_rank_out_of_data_joins_and_buffers_take_gradients():
    assert run_ranks(2, train_unevenly) == [[6, 8], [6, 8]]


@pytest.fixture
def model():
    weights = {name: np.ones(3, np.float32) for name in "ab"}
    parameters = gradwire.Parameters(weights, group=gradwire.Context(rank=0, ranks=1).world)
    optimizer = gradwire.Optimizer(parameters)
    optimizer.add_group("adam", learning_rate=0.5)
    return weights, parameters, optimizer


def test_a_batch_is_wrapped_once_and_read_anew(model):
    weights, parameters, optimizer = model
    gradient = Tensor.zeros([3])
    view, batch = gradient.numpy(), parameters.batch({"b": gradient})
    gradient.release()
    view[:] = [1, -1, 0]
    parameters.set_gradients(batch)
    optimizer.step()
    assert_allclose([weights["a"], weights["b"]], [[1, 1, 1], [0.5, 1.5, 1]], atol=1e-6)


def test_binding_moves_weights_and_gradients(model):
    weights, parameters, optimizer = model
    moved, gradient = np.full((2, 3), 2, np.float32), np.ones(3, np.float32)
    gradients = gradwire.address_array([0, 0])
    gradients[0] = gradient.ctypes.data
    indices = parameters.indices(["b", 0])
    parameters.bind(indices, weights=[row.ctypes.data for row in moved], gradients=gradients)
    optimizer.step()
    assert_allclose(moved, [[1.5] * 3, [2] * 3], atol=1e-6)
    assert_array_equal(list(weights.values()), 1)
    assert [optimizer.steps(name) for name in parameters] == [0, 1]


def test_hyperparameters_and_step_counts_read_back(model):
    _, _, optimizer = model
    optimizer.set_hyperparameters(beta2=0.5)
    values = optimizer.hyperparameters()
    assert optimizer.rule() == "adam"
    assert (values["learning_rate"], values["beta1"], values["beta2"]) == (0.5, 0.9, 0.5)
    optimizer.set_steps("a", 2**40)
    assert optimizer.steps(0) == 2**40


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda p, o: p.set_gradients([np.ones(3, "f")]), "a list of all 2"),
        (lambda p, o: p.set_gradients(np.ones((2, 3), "f")), "a list of all 2"),
        (lambda p, o: p.set_gradients({"c": None}), "no parameter named 'c'"),
        (lambda p, o: p.set_gradients({2**32: None}), "in range"),
        (lambda p, o: p.set_gradients({"b": [1, 2, 3]}), 'parameter "b": expected a Tensor'),
        (lambda p, o: p.set_gradients({"b": np.ones(3)}), 'parameter "b" takes a gradient'),
        (lambda p, o: p.add("c", np.ones(1, complex)), 'parameter "c": .* not supported'),
        (lambda p, o: p.bind(gradients=[0]), "1 addresses for 2"),
        (lambda p, o: o.set_hyperparameters(lr=1), "no hyperparameter 'lr'"),
        (lambda p, o: o.add_group("nonesuch"), "rule is 'nonesuch'"),
        (lambda p, o: gradwire.Parameters({}, sparse=["t"]), r"sparse names \['t'\]"),
    ],
)
def test_mistakes_are_refused_by_name(model, call, problem):
    with pytest.raises(gradwire.Error, match=problem):
        call(*model[1:])


def run_the_manuals_example():
    manual = (ROOT / "docs/python.md").read_text()
    exec(manual.split("```python\n")[1].split("```")[0], names := {})
    indices, values = names["parameters"].gradient("table").rows()
    return names["weights"], indices.numpy().tolist(), values.numpy().tolist()


def test_the_manuals_example_learns_from_every_rank():
    (weights, *gradient), (others, *_) = run_ranks(2, run_the_manuals_example)
    assert gradient == [[0, 1], [[0.5] * 4] * 2]
    for name in weights:
        assert_array_equal(weights[name], others[name])
    # Ten steps of about the learning rate. Rank 0 alone would move neither the bias nor row 1.
    assert_allclose(weights["bias"], 0.1, atol=2e-3)
    assert_allclose(weights["table"][:2], 0.9, atol=2e-3)
    assert_array_equal(weights["table"][2:], 1)
