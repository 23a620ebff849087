"""Which GPU the tests use: a real one if the library finds one, else the test device."""

import functools
import os
from pathlib import Path

import pytest

from gradwire._library import library_path
from ranks import run_command

#: Set for ranks that run on the test device.
SIMULATED = "TEST_DEVICE_CARDS" in os.environ
#: Set where a pass is reported as a real GPU's, so that the test device may not stand in.
MUST_BE_REAL = bool(os.environ.get("TEST_REAL_GPU"))


@functools.cache
def has_real_gpu():
    """Asked in another process, so that this one can still fork."""
    info = run_command(["gradwire", "info"]).stdout
    return "cuda     available" in info and "(test device)" not in info


def gpu_environment(*, real=True):
    """For the ranks of a job."""
    if real and has_real_gpu():
        return {}
    if real and MUST_BE_REAL:
        pytest.skip("needs a GPU")
    built = Path(library_path()).parents[1] / "tests/gpu/test-device.so"
    module = Path(os.environ.get("TEST_DEVICE", built))
    return {
        "GRADWIRE_CUDA_MODULE": str(module),
        "GRADWIRE_NCCL_LIBRARY": str(module.parent / "nccl/libnccl.so.2"),  # and not torch's
        "GRADWIRE_CUBLAS_LIBRARY": str(module),
        "TEST_DEVICE_CARDS": "2",
    }
