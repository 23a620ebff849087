"""Runs many checks in one launched job, since importing torch costs each rank seconds.

A check is a function that every rank calls. `on_ranks` turns it into a test for each job it names.
"""

import faulthandler
import functools
import gc
import importlib
import os
import sys
import tempfile
import traceback
from collections import defaultdict
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from ranks import run_script

# Ranks, launcher, and the backend of the default process group, if there is one.
TWO = (2, "gradwire", "gloo")
THREE = (3, "torchrun", "gloo")
TWO_BY_TORCHRUN = (2, "torchrun", "gloo")
THREE_BY_GRADWIRE = (3, "gradwire", "gloo")
THREE_ON_THE_BACKEND = (3, "gradwire", "gradwire")
FOUR_WITHOUT_A_GROUP = (4, "gradwire", "none")

RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
_checks = defaultdict(list)
_environments = {}


def prepare_job(job, environment):
    """`environment()` gives more variables for its ranks. A fourth entry sets a job apart."""
    _environments[job] = environment


def on_ranks(*jobs):
    def decorate(check):
        name = f"{check.__module__}.{check.__name__}"
        jobs_of_check = jobs or (TWO, THREE)
        for job in jobs_of_check:
            _checks[job].append(name)

        @pytest.mark.parametrize("job", jobs_of_check, ids=lambda job: f"{job[0]}-{job[1]}")
        def test(job):
            outcomes, output = _run(job)
            for rank in range(job[0]):
                outcome = outcomes.get(f"{name}.{rank}", f"it was not finished:\n{output}")
                assert outcome == "passed", f"rank {rank}: {outcome}"

        test.check = check
        return test

    return decorate


def exactly(actual, expected):
    expected = torch.as_tensor(expected, dtype=actual.dtype)
    torch.testing.assert_close(actual.detach(), expected.detach(), rtol=0, atol=0)


def same_on_all_ranks(tensor):
    first = tensor.detach().clone()
    dist.broadcast(first, 0)
    exactly(tensor, first)


def job_folder():
    """A folder that all ranks of the job share."""
    return Path(sys.argv[1])


@functools.cache
def _run(job):
    ranks, launcher, backend, *_ = job
    env = {"GLOO_SOCKET_IFNAME": "lo", "GRADWIRE_TIMEOUT": "60"} | _environments.get(job, dict)()
    with tempfile.TemporaryDirectory() as folder:
        options = {"launcher": launcher, "env": env, "timeout": 900, "check": False}
        done = run_script(ranks, __file__, folder, backend, *_checks[job], **options)
        outcomes = {path.name: path.read_text() for path in Path(folder).glob("test_*")}
    # A job that crashes fails all its checks. An exception here would run it again for each.
    if done.returncode != 0 and all(outcome == "passed" for outcome in outcomes.values()):
        return {}, f"{done.stdout}Before the crash, these passed: {sorted(outcomes)}"
    return outcomes, done.stdout


def _be_a_rank(backend, *names):
    faulthandler.enable()
    importlib.import_module("gradwire.torch")  # registers its backend
    if backend != "none":
        dist.init_process_group(backend)
    for name in names:
        module, function = name.split(".")
        outcome = job_folder() / f"{name}.{RANK}"
        torch.manual_seed(0)
        try:
            getattr(importlib.import_module(module), function).check()
        except BaseException:
            outcome.write_text(traceback.format_exc())
            raise  # the ranks are out of step now
        outcome.write_text("passed")
    if backend != "none":
        dist.barrier()
        gc.collect()  # or torch's wrappers keep Gloo's threads running while Python ends
        dist.destroy_process_group()


if __name__ == "__main__":
    _be_a_rank(*sys.argv[2:])
