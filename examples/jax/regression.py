"""Data-parallel training with JAX: each rank differentiates its share of a batch, then all average.

    python regression.py --ranks 2

The result is that of one process on whole batches, apart from rounding. To use `gradwire run` or
another launcher, call `train()` in place of `spawn`.
"""

import argparse
import itertools

import jax
import jax.numpy as jnp
import numpy as np

import gradwire

Layers = list[dict[str, jax.Array]]

WIDTHS, STEPS, BATCH, LEARNING_RATE = (8, 32, 1), 60, 48, 0.05


def initial_layers() -> Layers:
    """The same on every rank, since the seed is."""
    random = np.random.default_rng(0)
    return [
        {"weight": jnp.asarray(random.normal(0, a**-0.5, (a, b))), "bias": jnp.zeros(b)}
        for a, b in itertools.pairwise(WIDTHS)
    ]


def batch_of(step: int, rank: int, ranks: int) -> tuple[jax.Array, jax.Array]:
    inputs = np.random.default_rng(step).normal(size=(BATCH, WIDTHS[0]))[rank::ranks]
    return jnp.asarray(inputs), jnp.asarray(np.tanh(inputs.sum(1, keepdims=True)))


def loss_of(layers: Layers, inputs: jax.Array, targets: jax.Array) -> jax.Array:
    hidden, head = layers
    features = jnp.tanh(inputs @ hidden["weight"] + hidden["bias"])
    return jnp.mean((features @ head["weight"] + head["bias"] - targets) ** 2)


def descend(layers: Layers, gradients: Layers) -> Layers:
    stepped: Layers = jax.tree.map(lambda w, g: w - LEARNING_RATE * g, layers, gradients)
    return stepped


def train() -> Layers:
    world = gradwire.default_context().world
    differentiate, update = jax.jit(jax.value_and_grad(loss_of)), jax.jit(descend)
    layers = initial_layers()
    for step in range(STEPS):
        loss, gradients = differentiate(layers, *batch_of(step, world.rank, world.size))
        # Between the compiled functions, not inside one: it needs the values.
        loss, gradients = world.all_reduced((loss, gradients), "mean")
        layers = update(layers, gradients)
        if world.rank == 0 and step % 10 == 0:
            print(f"step {step}: loss {loss:.4f}")
    return layers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # A mean of means is the batch's mean only if the shares are equal.
    parser.add_argument("--ranks", type=int, default=2, choices=(1, 2, 3, 4, 6, 8))
    parser.add_argument("--save", metavar="FILE.npz", help="where to write the weights")
    options = parser.parse_args()
    layers = gradwire.spawn(train, ranks=options.ranks)[0]
    print(f"loss on new data: {loss_of(layers, *batch_of(STEPS, 0, 1)):.4f}")
    if options.save:
        np.savez(options.save, *jax.tree.leaves(layers))


if __name__ == "__main__":
    main()
