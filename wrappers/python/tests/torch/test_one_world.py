"""The default context, the wrappers and torch.distributed mean the same ranks, in any order.

Each program needs processes in which nothing is set up yet. To import torch only once, one process
forks the ranks of them all.
"""

import functools
import importlib
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed import init_process_group
from torch.utils.data import DistributedSampler

import gradwire
from ranks import run_command

RANKS = 3
_programs = {}


def program(*cases, launched=True, killed=()):
    """Makes a test of a function of the rank, a folder and a case, which all ranks call."""

    def decorate(function):
        for case in cases or [None]:
            bound = function if case is None else functools.partial(function, case=case)
            _programs[f"{function.__name__}-{case}"] = bound, launched, killed

        @pytest.mark.parametrize("case", cases or [None])
        def test(case):
            reports, output = _run_all()
            assert reports.get(f"{function.__name__}-{case}", output) == ""

        return test

    return decorate


def gwt():
    import gradwire.torch

    return gradwire.torch


def wrapper(**options):
    return gwt().DistributedDataParallel(torch.nn.Linear(1, 1, bias=False), **options)


def mean_by(model, value):
    model.zero_grad()
    model(torch.tensor([float(value)])).backward()
    return model.module.weight.grad.item()


def sum_by_torch(value, group=None):
    dist.all_reduce(total := torch.tensor([value]), group=group)
    return total.item()


def init_by_file(backend, rank, folder, ranks=RANKS, name="store"):
    init_process_group(backend, f"file://{folder}/{name}", rank=rank, world_size=ranks)


def assert_one_world(rank, ranks=RANKS, model=None):
    model, context = model or wrapper(), gradwire.default_context()
    assert (context.world.rank, context.world.size) == (rank, ranks)
    assert (dist.get_rank(), dist.get_world_size()) == (rank, ranks)
    before = context.counters().bytes_sent
    assert mean_by(model, 2 * rank) == ranks - 1
    assert context.counters().bytes_sent > before
    assert sum_by_torch(rank + 1) == ranks * (ranks + 1) // 2
    assert list(DistributedSampler(range(6), shuffle=False)) == list(range(rank, 6, ranks))


def has_network_sockets():
    mine = {os.path.realpath(each).rsplit("[")[-1] for each in Path("/proc/self/fd").iterdir()}
    lines = [line for each in Path("/proc/net").glob("tcp*") for line in each.open()]
    return any(f"{line.split()[9]}]" in mine for line in lines)


@program("gloo", "gradwire", launched=False)
def test_the_default_context_is_the_job_that_torch_made(rank, folder, case):
    if case == "gradwire":
        gwt()
    else:
        assert "gradwire.torch" not in sys.modules
    init_by_file(case, rank, folder)
    context = gradwire.default_context()
    assert (context.rank, context.ranks) == (rank, RANKS)
    assert_one_world(rank)
    assert gwt().Grid().context is context is gradwire.default_context()
    dist.destroy_process_group()
    assert gradwire.default_context().ranks == 1


@program(launched=False)
def test_a_backend_with_no_store_is_joined_through_its_collectives(rank, folder):
    init_by_file("gloo", rank, folder)
    with (
        mock.patch.object(dist, "get_backend", return_value="mpi"),
        mock.patch.object(dist.distributed_c10d, "_get_process_group_store", side_effect=OSError),
    ):
        assert_one_world(rank)


@program("wrapper", "grid", "channel", "save", "context")
def test_torchs_default_group_is_the_job_that_gradwire_joined(rank, folder, case):
    hook = sys.excepthook
    {
        "wrapper": wrapper,
        "grid": lambda: gwt().Grid(),
        "channel": lambda: gwt().Channel((rank + 1) % RANKS, "unused"),
        "save": lambda: gwt().save(folder / "saved", torch.nn.Identity()),
        "context": gradwire.default_context,
    }[case]()
    dist.all_gather_object(heard := [None] * RANKS, f"rank {rank}")
    assert heard == ["rank 0", "rank 1", "rank 2"]
    assert_one_world(rank)
    assert not has_network_sockets() and sys.excepthook is hook


@program()
def test_a_default_context_that_is_older_than_the_import_becomes_torchs_group(rank, folder):
    with mock.patch.dict(sys.modules, {"torch.distributed": None}):
        gradwire.default_context()
    assert not dist.is_initialized()
    gwt()
    assert sum_by_torch(rank) == 3


@program()
def test_groups_can_be_made_of_the_job_that_gradwire_joined(rank, folder):
    for _ in range(2):
        wrapper()
        pair = dist.new_group([1, 2])
        if rank:
            assert sum_by_torch(rank, pair) == 3
            assert mean_by(wrapper(process_group=pair), rank) == 1.5
        assert mean_by(wrapper(process_group=dist.group.WORLD), rank) == 1
        dist.barrier()
        dist.destroy_process_group()
    wrapper()
    assert not has_network_sockets()
    pair = dist.new_group([1, 2], backend="gloo")
    if rank:
        assert sum_by_torch(rank, pair) == 3
    assert has_network_sockets()
    dist.barrier()


@program("gloo", "gradwire")
def test_a_process_group_may_be_made_afterwards(rank, folder, case):
    model, context = wrapper(), gradwire.default_context()
    with pytest.raises(ValueError, match="tcp://"):
        init_process_group(case, "tcp://127.0.0.1")
    assert_one_world(rank, model=model)
    init_process_group(case)
    assert dist.get_backend() == case and gradwire.default_context() is context
    assert_one_world(rank, model=model)
    assert_one_world(rank)
    with pytest.raises(ValueError, match="twice"):
        init_process_group(case)
    dist.destroy_process_group()
    assert mean_by(model, rank) == 1
    assert_one_world(rank)


@program()
def test_a_new_process_group_gets_past_a_failure_and_may_have_other_ranks(rank, folder):
    init_by_file("gloo", rank, folder)
    assert_one_world(rank)
    dist.barrier()
    gradwire.default_context().abort()
    dist.destroy_process_group()
    init_by_file("gloo", rank, folder, name="again")
    assert_one_world(rank)
    dist.barrier()
    dist.destroy_process_group()
    if rank:
        init_by_file("gloo", 2 - rank, folder, ranks=2, name="fewer")
        assert_one_world(2 - rank, ranks=2)


@program()
def test_a_context_that_was_closed_is_not_used_for_a_later_process_group(rank, folder):
    gradwire.default_context().close()
    init_by_file("gloo", rank, folder)
    assert_one_world(rank)


@program(launched=False)
def test_a_model_that_was_wrapped_before_its_job_existed_is_refused(rank, folder):
    model = wrapper()
    init_by_file("gloo", rank, folder)
    with pytest.raises(RuntimeError, match=f"rank 0 of 1 .* {rank} of 3 .* init_process_group"):
        mean_by(model, rank)
    assert_one_world(rank)


@program(launched=False)
def test_a_default_context_of_other_ranks_is_refused(rank, folder):
    init_by_file("gloo", rank, folder)
    with pytest.raises(gradwire.MismatchError, match=f"rank 0 of 1 .* rank {rank} of 3"):
        gradwire.default_context(lambda: gradwire.Context(timeout=5))
    with pytest.raises(gradwire.MismatchError, match=f"rank 0 of 1 .* rank {rank} of 3"):
        gradwire.set_default_context(gradwire.Context())
    assert_one_world(rank)
    chosen = gradwire.Context(rank=rank, ranks=RANKS, job=str(folder))
    gradwire.set_default_context(chosen)
    assert gwt().Grid().context is chosen


@program("gwt", "context", killed=[0])
def test_torchs_default_group_shrinks_with_the_job(rank, folder, case):
    model = wrapper()
    dist.barrier()
    if rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="rank"):
        mean_by(model, rank)
    (gwt() if case == "gwt" else gradwire.default_context()).shrink()
    assert dist.get_world_size() == 2
    assert_one_world(rank - 1, ranks=2)


def _be_spawned(rank, port):
    init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    world = gradwire.default_context().world
    assert (world.rank, world.size) == (rank, 2)


def test_ranks_that_torch_spawned_may_exit_as_soon_as_they_have_a_context():
    run_command([sys.executable, __file__], env={"GLOO_SOCKET_IFNAME": "lo"}, timeout=180)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@functools.cache
def _run_all():
    env = {"GLOO_SOCKET_IFNAME": "lo", "GRADWIRE_TIMEOUT": "30", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        done = run_command([sys.executable, __file__, folder], env=env, timeout=400)
        return {each.stem: each.read_text() for each in Path(folder).glob("*.txt")}, done.stdout


def _be_a_rank(function, rank, folder, variables):
    if variables:
        os.environ.update(variables, RANK=str(rank))
    signal.alarm(60)
    try:
        function(rank, folder)
    except BaseException:
        (folder / f"{rank}.failure").write_text(f"rank {rank}: {traceback.format_exc()}")


def _fork_ranks(folder):
    importlib.import_module("torch._dynamo")  # or each rank would
    for name, (function, launched, killed) in _programs.items():
        (own := folder / name).mkdir()
        variables = launched and {
            "WORLD_SIZE": str(RANKS),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(_free_port()),
        }
        fork = functools.partial(multiprocessing.get_context("fork").Process, target=_be_a_rank)
        processes = [fork(args=(function, rank, own, variables)) for rank in range(RANKS)]
        for process in processes:
            process.start()
        report = ""
        for rank, process in enumerate(processes):
            process.join()
            if process.exitcode != (-signal.SIGKILL if rank in killed else 0):
                report += f"rank {rank} ended with {process.exitcode}\n"
        report += "".join(each.read_text() for each in own.glob("*.failure"))
        (folder / f"{name}.txt").write_text(report)


if __name__ == "__main__":
    if sys.argv[1:]:
        _fork_ranks(Path(sys.argv[1]))
    else:
        torch.multiprocessing.spawn(_be_spawned, (_free_port(),), nprocs=2)
