"""Jobs whose ranks use a GPU: a real one if torch and the library have one, else a simulation."""

import contextlib
import functools
import importlib
import os
from unittest import mock

import pytest
import torch

from gpus import MUST_BE_REAL, SIMULATED, gpu_environment, has_real_gpu
from ranks import SLOW_TESTS
from shared_jobs import RANK, on_ranks, prepare_job

TWO_ON_GPUS = (2, "gradwire", "gradwire", "gpu")
TWO_ON_THE_NCCL_DOUBLE = (2, "gradwire", "gradwire", "nccl")
_CARDS_OF_THE_DOUBLE = "3"
prepare_job(TWO_ON_GPUS, lambda: gpu_environment(real=torch.cuda.is_available()))
prepare_job(
    TWO_ON_THE_NCCL_DOUBLE,
    lambda: {**gpu_environment(real=False), "TEST_DEVICE_CARDS": _CARDS_OF_THE_DOUBLE},
)


@functools.cache
def gpu():
    """This rank's device. Ranks share one if there are too few."""
    if SIMULATED:
        importlib.import_module("simulated_cuda").install()
    else:
        torch.cuda.set_device(RANK % torch.cuda.device_count())
        torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda", torch.cuda.current_device())


def as_a_framework_finds_it():
    """Torch's own code goes on to the driver if it sees a GPU, so the simulation mostly hides."""
    if not SIMULATED:
        return contextlib.nullcontext()
    answers = {"is_available": True, "device_count": 1, "set_device": None}
    return mock.patch.multiple(torch.cuda, **{k: lambda *_, v=v: v for k, v in answers.items()})


_skip = pytest.mark.skip("needs a GPU, and torch built for CUDA")


def _is_real():
    return not SIMULATED and torch.cuda.is_available() and has_real_gpu()


def on_gpus(check, jobs=None):
    """Runs the check on the default stream, then on another. Simulated, it goes both ways too.

    Without SLOW_TESTS, each of those two ways takes one of the streams.
    """
    if MUST_BE_REAL and not _is_real():
        return _skip(check)

    @functools.wraps(check)
    def on_both_streams():
        gpu()
        takes_both = SLOW_TESTS or len(jobs) == 1
        is_on_the_double = os.environ.get("TEST_DEVICE_CARDS") == _CARDS_OF_THE_DOUBLE
        if takes_both or is_on_the_double:
            check()
        if takes_both or not is_on_the_double:
            with torch.cuda.stream(torch.cuda.Stream()):
                check()
                torch.cuda.current_stream().synchronize()

    jobs = jobs or ([TWO_ON_GPUS] if _is_real() else [TWO_ON_GPUS, TWO_ON_THE_NCCL_DOUBLE])
    return on_ranks(*jobs)(on_both_streams)


def on_the_nccl_double(check):
    return _skip(check) if MUST_BE_REAL else on_gpus(check, [TWO_ON_THE_NCCL_DOUBLE])


def on_real_gpus(check):
    return on_gpus(check) if _is_real() else _skip(check)


def keep_busy():
    """Delays the current stream by about 20 ms, so that work on a wrong one overtakes it."""
    torch.cuda._sleep(40_000_000)


def close(actual, expected, within=0.0):
    assert actual.device == gpu(), f"the result is on {actual.device}"
    actual = actual.detach().cpu()
    expected = torch.as_tensor(expected).detach().cpu().to(actual.dtype)
    torch.testing.assert_close(actual, expected, rtol=within, atol=within)
