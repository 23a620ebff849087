"""torchrun on two hosts made of network namespaces, and meeting through a store."""

import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import gradwire
from ranks import ROOT, run_command


def test_a_store_serves_whatever_dead_ranks_left_in_it():
    from torch.distributed import HashStore

    from gradwire.torch.backend._bootstrap import StoreExchange

    store = HashStore()
    store.set_timeout(timedelta(seconds=0.05))
    with pytest.raises(gradwire.DeadlineError, match="rank 1, rank 2 did not join"):
        StoreExchange(store, 0, 3)(b"old")
    with pytest.raises(RuntimeError):
        StoreExchange(store, 2, 3)(b"old")
    store.set_timeout(timedelta(seconds=40))

    def meet(rank):
        exchange = StoreExchange(store, rank, 3)
        return [exchange(b"%d%d" % (turn, rank)) for turn in range(2)]

    with ThreadPoolExecutor(3) as pool:
        for _ in range(2):
            heard = list(pool.map(meet, range(3)))
            assert heard == 3 * [[[b"00", b"01", b"02"], [b"10", b"11", b"12"]]]


def test_torchrun_restarts_a_job_of_two_hosts(tmp_path):
    on_hosts = Path(os.environ["GRADWIRE_LIBRARY"]).parents[1] / "tests/hosts/on_hosts"
    command = [on_hosts, 2, sys.executable, __file__, "launch", tmp_path]
    output = run_command(command, timeout=240).stdout
    results = sorted(path.read_text() for path in tmp_path.glob("trained*"))
    # Only the host whose worker died has counted the restart.
    assert results == [f"2 hosts, restart {count}: [[2.0]]" for count in (0, 0, 1)], output


def _launch(folder):
    variables = {name: os.environ[name] for name in ("PYTHONPATH", "GRADWIRE_LIBRARY")}
    variables |= {"OMP_NUM_THREADS": "1"}
    agents = []
    for host, workers in enumerate((2, 1)):
        command = ["env", *(f"{name}={value}" for name, value in variables.items())]
        command += [sys.executable, "-m", "torch.distributed.run", "--max-restarts=1"]
        command += ["--nnodes=2", f"--nproc-per-node={workers}", f"--local-addr=192.0.2.{host + 1}"]
        command += ["--rdzv-backend=c10d", "--rdzv-endpoint=host0:29400", "--rdzv-id=test"]
        command += [__file__, "work", str(folder)]
        remote = [ROOT / "tests/hosts/remote", f"host{host}", "exec", shlex.join(command)]
        agents.append(subprocess.Popen(remote))
    sys.exit(max(abs(agent.wait()) for agent in agents))


def _work(folder):
    is_restarted = (folder / "died").exists()
    context = gradwire.Context(
        rendezvous="host0:29500", secret="known to these ranks", network_interface="eth0"
    )
    context.world.barrier()
    if not is_restarted:
        if context.info.local_ranks == 1:
            (folder / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(240)  # until torchrun hears of it

    import torch
    import torch.distributed as dist

    import gradwire.torch as gwt

    dist.init_process_group("gradwire")
    model = gwt.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    model(torch.tensor([dist.get_rank() + 1.0])).backward()
    restart, gradient = os.environ["TORCHELASTIC_RESTART_COUNT"], model.module.weight.grad
    result = f"{context.info.hosts} hosts, restart {restart}: {gradient.tolist()}"
    (folder / f"trained{context.info.rank}").write_text(result)
    dist.destroy_process_group()


if __name__ == "__main__":
    {"launch": _launch, "work": _work}[sys.argv[1]](Path(sys.argv[2]))
