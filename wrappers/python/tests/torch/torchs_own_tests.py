"""Runs the distributed tests that ship inside torch on a backend, with the CPU for their GPUs.

    python torchs_own_tests.py BACKEND REPORT [TEST...]

REPORT becomes a JSON object with each test's failure, or "" if it passed. To import torch only
once, this process forks the ranks of every test. Gloo shows whether a failure is the backend's.
"""

import contextlib
import functools
import importlib
import importlib.util
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
import types
import unittest
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from torchs_own_exceptions import AS_GLOO, LEFT_OUT, ON_FOUR_RANKS, REWORDED

_FORK = multiprocessing.get_context("fork")


def _no_skip(*_, **__):
    return lambda test: test


def import_suite(backend):
    """With no test skipped: torch skips by the backend's name, and by the number of GPUs."""
    os.environ.update(BACKEND=backend, WORLD_SIZE="3", MASTER_ADDR="127.0.0.1")
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # a test loads a hook that it has saved
    if not importlib.util.find_spec("expecttest"):  # imported, but of no use to these tests
        sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
    utils = importlib.import_module("torch.testing._internal.common_utils")
    common = importlib.import_module("torch.testing._internal.common_distributed")
    utils.skip_but_pass_in_sandcastle = utils.skip_but_pass_in_sandcastle_if = _no_skip
    common.skip_if_lt_x_gpu = common.require_n_gpus_for_nccl_backend = _no_skip
    common.nccl_skip_if_lt_x_gpu = common.requires_nccl_version = _no_skip
    common.skip_if_no_gpu = common.skip_if_small_worldsize = _no_skip()
    common.skip_if_odd_worldsize = _no_skip()
    common.init_multigpu_helper = lambda ranks, _: {rank: [rank] for rank in range(int(ranks))}
    with mock.patch.multiple(unittest, skipIf=_no_skip, skip=_no_skip):
        suite = importlib.import_module("torch.testing._internal.distributed.distributed_test")
    suite.PROFILING_SUPPORTED_BACKENDS.append(backend)
    suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append(backend)
    return suite


def _is_gpu(device):
    return type(device) is int or (
        isinstance(device, str | torch.device) and str(device).startswith("cuda")
    )


class _OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, function, _, arguments=(), named=None):
        named = dict(named or {})
        if function is torch.Tensor.cuda:
            return arguments[0]
        if _is_gpu(named.get("device")):
            named["device"] = "cpu"
        if function in (torch.Tensor.to, torch._C._nn._parse_to):
            arguments = ["cpu" if _is_gpu(each) else each for each in arguments]
        if function is torch.device and _is_gpu(arguments[0]):
            arguments = ["cpu"]
        if function is torch.ones and arguments == (1, 1, 1000, 1000):
            arguments = 1, 1, 16, 16  # convolving this image takes a CPU hours
        return function(*arguments, **named)


def _replace_gpus_and_backends(backend):
    wrap, new_group = DistributedDataParallel.__init__, dist.new_group

    def wrap_on_the_cpu(self, module, device_ids=None, output_device=None, *rest, **named):
        wrap(self, module, None, None, *rest, **named)

    DistributedDataParallel.__init__ = wrap_on_the_cpu
    dist.new_group = lambda *given, **named: new_group(*given, **named | {"backend": backend})
    torch.cuda.set_device = lambda _: None
    torch.cuda.synchronize = lambda *_, **__: None
    torch.cuda.current_device = lambda: dist.get_rank()
    torch.cuda.device = lambda _: contextlib.nullcontext()
    _OnTheCpu().__enter__()


def _barrier(arrivals, rank, wait_for=None, timeout=None):
    """In place of torch's, which sleeps for 0.1 s. The alarm is its timeout."""
    arrivals[rank] += 1
    while sum(each >= arrivals[rank] for each in arrivals) < (wait_for or len(arrivals)):
        time.sleep(0.002)


def _be_a_rank(suite, case, rank, arrivals, folder):
    name, ranks, backend = case._testMethodName, len(arrivals), suite.BACKEND
    os.environ.update(WORLD_SIZE=str(ranks), TEMP_DIR=str(folder))
    os.dup2(os.open(folder / f"{rank}.log", os.O_WRONLY | os.O_CREAT), 2)
    os.dup2(2, 1)
    signal.alarm(300)
    suite.INIT_METHOD = f"file://{folder}/second"
    case.rank, case.file_name = rank, str(folder / "store")
    case._barrier = functools.partial(_barrier, arrivals, rank)
    if name in AS_GLOO:
        suite.BACKEND = "gloo"
    if name in REWORDED:
        case.assertRaisesRegex = lambda kind, _: case.assertRaises(kind)
    try:
        _replace_gpus_and_backends(backend)
        timeout = timedelta(seconds=suite.CUSTOM_PG_TIMEOUT.get(name, suite.default_pg_timeout))
        dist.init_process_group(backend, case.init_method, timeout, ranks, rank)
        getattr(case, name)()
        arrivals[rank] = sys.maxsize - 1  # some ranks of a test pass fewer barriers
        case._barrier()
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)


def _failure_of(suite, case):
    ranks = 4 if case._testMethodName in ON_FOUR_RANKS else 3
    arrivals = _FORK.RawArray("q", ranks)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "test_dir").mkdir()
        fork = functools.partial(_FORK.Process, target=_be_a_rank)
        processes = [fork(args=(suite, case, rank, arrivals, folder)) for rank in range(ranks)]
        for process in processes:
            process.start()
        while None in (codes := [each.exitcode for each in processes]) and not any(codes):
            time.sleep(0.005)
        for process in processes:
            process.kill()
            process.join()
        return "".join(
            f"rank {rank} ended with {code}:\n{(folder / f'{rank}.log').read_text()}"
            for rank, code in enumerate(codes)
            if code
        )


def main(backend, report, *names):
    importlib.import_module("gradwire.torch")
    importlib.import_module("torch._dynamo")  # or each rank would
    suite = import_suite(backend)
    cases = type("Cases", (suite.TestDistBackend, suite.DistributedTest._DistTestBase), {})
    every = [name for name in dir(cases) if name.startswith("test_")]
    failures = {}
    for name in names or [each for each in every if each not in LEFT_OUT]:
        start = time.monotonic()
        failures[name] = _failure_of(suite, cases(name))
        outcome = "FAILED" if failures[name] else "passed"
        print(f"{outcome} in {time.monotonic() - start:.1f} s: {name}", flush=True)
        Path(report).write_text(json.dumps(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
