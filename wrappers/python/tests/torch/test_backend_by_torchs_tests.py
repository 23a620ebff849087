"""The distributed tests that ship inside torch, on the backend "gradwire".

A few run by default. GRADWIRE_TEST_TORCH=all runs all that are not left out, in some minutes.
"""

import json
import os
import sys
from pathlib import Path

from ranks import run_command

_FEW = """
    DistributedDataParallelCPU
    all_gather_coalesced_with_empty
    all_gather_object_subgroup
    all_reduce_coalesced_product
    all_reduce_sum_async
    all_to_all_single_unequal_split_complex
    barrier_timeout_arg
    batch_isend_irecv_nccl
    broadcast_group
    coalescing_manager_async
    ddp_hook_parity_powerSGD
    ddp_profiling_torch_profiler
    gather_group
    monitored_barrier_allreduce_hang
    new_subgroups
    reduce_scatter_v_cuda
    scatter_group
    send_recv_any_source_torch_profiler
    sparse_all_reduce_sum
"""


def test_torchs_own_tests_pass(tmp_path):
    is_whole = os.environ.get("GRADWIRE_TEST_TORCH") == "all"
    names = [] if is_whole else [f"test_{name}" for name in _FEW.split()]
    runner, report = Path(__file__).with_name("torchs_own_tests.py"), tmp_path / "report.json"
    command = [sys.executable, runner, "gradwire", report, *names]
    run_command(command, env={"OMP_NUM_THREADS": "1"}, timeout=1800 if is_whole else 300)
    failures = json.loads(report.read_text())
    assert len(failures) >= (250 if is_whole else len(names))
    assert not any(failures.values()), "\n".join(f"{n}: {f}" for n, f in failures.items() if f)
