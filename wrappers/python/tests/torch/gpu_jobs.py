"""Jobs whose ranks use a GPU: a real one if torch and the library have one, else a simulation."""

import functools
import importlib

import pytest
import torch

from gpus import MUST_BE_REAL, SIMULATED, gpu_environment, has_real_gpu
from shared_jobs import RANK, on_ranks, prepare_job

TWO_ON_GPUS = (2, "gradwire", "gradwire", "gpu")
prepare_job(TWO_ON_GPUS, lambda: gpu_environment(real=torch.cuda.is_available()))


@functools.cache
def gpu():
    """This rank's device. Ranks share one if there are too few."""
    if SIMULATED:
        importlib.import_module("simulated_cuda").install()
    else:
        torch.cuda.set_device(RANK % torch.cuda.device_count())
        torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda", torch.cuda.current_device())


_skip = pytest.mark.skip("needs a GPU, and torch built for CUDA")


def _is_real():
    return not SIMULATED and torch.cuda.is_available() and has_real_gpu()


def on_gpus(check):
    """Runs the check on the default stream, then on another."""
    if MUST_BE_REAL and not _is_real():
        return _skip(check)

    @functools.wraps(check)
    def on_both_streams():
        gpu()
        check()
        with torch.cuda.stream(torch.cuda.Stream()):
            check()
            torch.cuda.current_stream().synchronize()

    return on_ranks(TWO_ON_GPUS)(on_both_streams)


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
