"""8-bit state, of which each format from 2 on keeps a checkpoint.

To add one: gradwire run -n 1 python packed_specimen.py checkpoints/VERSION
"""

import sys
from pathlib import Path

import numpy as np

import gradwire

SHAPES = {"flat": (4101,), "rows": (59, 70)}


def values(shape):
    """Those that the codes hold exactly."""
    numbers = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    weights = 1 + numbers % 7
    state = {"exp_avg": numbers % 9 - 4, "exp_avg_sq": 2 ** (numbers % 20)}
    return weights.astype("float16"), state | {"master": weights * (1 + 2.0**-14)}


def make(**options):
    weights = {name: np.zeros(shape, "float16") for name, shape in SHAPES.items()}
    parameters = gradwire.Parameters(weights, sparse=["rows"])
    optimizer = gradwire.Optimizer(parameters)
    optimizer.add_group("adamw", **options)
    checkpoint = gradwire.Checkpoint()
    checkpoint.add_parameters(parameters)
    checkpoint.add_optimizer(optimizer, prefix="optimizer.")
    return weights, optimizer, checkpoint


def write(folder):
    weights, optimizer, checkpoint = make(state_bits=8)
    for name, shape in SHAPES.items():
        weights[name][...], state = values(shape)
        optimizer.set_steps(name, 3)
        for key, each in state.items():
            optimizer.set_state(name, key, each)
    checkpoint.save(folder / "packed")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
