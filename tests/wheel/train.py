"""One rank of a job that runs from a repaired wheel, and checks what that made it load."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np

import gradwire

STEPS, RATE = 200, 0.05


def gradient(weights, inputs, targets):
    return 2 * inputs.T @ (inputs @ weights - targets) / len(inputs)


def train_alone(inputs, targets):
    """Adam over all the data, in float64."""
    weights, mean, square = np.zeros((3, inputs.shape[1]))
    for step in range(1, STEPS + 1):
        slope = gradient(weights, inputs, targets)
        mean = 0.9 * mean + 0.1 * slope
        square = 0.999 * square + 0.001 * slope**2
        weights -= RATE * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return weights


def train_together(inputs, targets):
    weights = np.zeros(inputs.shape[1], np.float32)
    parameters = gradwire.Parameters({"weights": weights})
    reducer = gradwire.Reducer(parameters)
    optimizer = gradwire.Optimizer(parameters)
    optimizer.add_group("adam", learning_rate=RATE)
    for _ in range(STEPS):
        reducer.submit([gradient(weights, inputs, targets).astype(np.float32)])
        reducer.finish()
        optimizer.step()
    return weights


def loaded(pattern):
    lines = Path("/proc/self/maps").read_text().splitlines()
    paths = {Path(line.split(maxsplit=5)[-1]) for line in lines}
    return sorted(path for path in paths if re.match(pattern, path.name))


assert not any(map(shutil.which, ["cc", "gcc", "clang", "nvcc", "make"]))
context = gradwire.default_context()
assert context.ranks == 2

# The noise gives each half of the data an optimum of its own, so a rank cannot succeed alone.
random = np.random.default_rng(0)
inputs = random.normal(size=(64, 8))
targets = inputs @ random.normal(size=8) + random.normal(size=64)
weights = train_together(inputs[context.rank :: 2], targets[context.rank :: 2])
np.testing.assert_allclose(weights, train_alone(inputs, targets), atol=1e-4)
np.testing.assert_allclose(weights, np.linalg.lstsq(inputs, targets, rcond=None)[0], atol=1e-2)

ours = loaded("libgradwire|libjansson")
assert ours and all(path.is_relative_to(Path(sys.prefix).resolve()) for path in ours), ours
BACK_ENDS = r"lib(uc[mpst]|cuda|cudart|nccl)\b"
assert not loaded(BACK_ENDS), loaded(BACK_ENDS)
print(f"trained; from the wheel: {' '.join(path.name for path in ours)}; of UCX and CUDA: nothing")

# Asking about UCX does load it, so the check above can see it.
gradwire.library_info()
assert loaded(BACK_ENDS)
