"""JAX stays out of pytest's process, where its threads would make every later fork warn."""

import sys

import numpy as np

from ranks import ROOT, run_command, run_ranks

ON_THE_CPU = {"JAX_PLATFORMS": "cpu"}


def train_in_one_process():
    """The example's training on whole batches, with gradients worked out by hand."""
    random = np.random.default_rng(0)
    w1, w2 = random.normal(0, 8**-0.5, (8, 32)), random.normal(0, 32**-0.5, (32, 1))
    b1, b2 = np.zeros(32), np.zeros(1)
    for step in range(60):
        inputs = np.random.default_rng(step).normal(size=(48, 8))
        features = np.tanh(inputs @ w1 + b1)
        outer = 2 * (features @ w2 + b2 - np.tanh(inputs.sum(1, keepdims=True))) / 48
        inner = outer @ w2.T * (1 - features**2)
        w1, b1 = w1 - 0.05 * inputs.T @ inner, b1 - 0.05 * inner.sum(0)
        w2, b2 = w2 - 0.05 * features.T @ outer, b2 - 0.05 * outer.sum(0)
    return b1, w1, b2, w2


def test_the_example_trains_as_one_process_does(tmp_path):
    example, saved = ROOT / "examples/jax/regression.py", tmp_path / "weights.npz"
    output = run_command([sys.executable, example, "--save", saved], env=ON_THE_CPU).stdout
    assert "[0] step 50: loss" in output
    with np.load(saved) as weights:
        for found, expected in zip(weights.values(), train_in_one_process(), strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=2e-6)


def reduce_jax_arrays():
    import jax
    import jax.numpy as jnp
    import pytest

    import gradwire as gw

    world = gw.default_context().world
    second = jax.devices()[1]
    own = np.array([1, 2]) + world.rank
    tree = {
        "bfloat16": jnp.asarray(own, jnp.bfloat16),
        "int32": jnp.asarray(own),
        "placed": jax.device_put(own.astype(np.float32), second),
        "numpy": own.astype(jnp.bfloat16),
    }
    means = world.all_reduced(tree, "mean")
    assert [each.tolist() for each in means.values()] == [[1.5, 2.5]] * 4
    assert [type(each) for each in means.values()] == [type(each) for each in tree.values()]
    assert [each.dtype for each in means.values()] == [jnp.bfloat16, "f4", "f4", jnp.bfloat16]
    assert means["placed"].devices() == {second} and not means["int32"].committed
    with pytest.raises(gw.ArgumentError, match="outside jit"):
        jax.jit(world.all_reduced)(1.0)


def test_jax_arrays_come_back_as_jax_arrays():
    run_ranks(2, reduce_jax_arrays, env={**ON_THE_CPU, "JAX_NUM_CPU_DEVICES": "2"})
