"""Training on hosts made of network namespaces, over links with delay, jitter and loss."""

import copy
import json
import multiprocessing
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ranks import ROOT, SLOW_TESTS, run_command

ON_HOSTS = Path(os.environ["GRADWIRE_LIBRARY"]).parents[1] / "tests/hosts/on_hosts"


def on_hosts(sizes, work, link):
    command = [ON_HOSTS, len(sizes), sys.executable, __file__, work, *sizes]
    return run_command(command, timeout=400, env={"TEST_LINK": link}).stdout


@pytest.mark.parametrize(
    ("sizes", "work"),
    [([8 if SLOW_TESTS else 2] * 8, "train_fully_sharded"), ([3, 1, 2], "train_with_a_wire_type")],
    ids=["8 hosts", "uneven"],
)
def test_training_is_one_processs(sizes, work):
    assert on_hosts(sizes, work, "0.0005 0.0005 0.001").count("passed") == sum(sizes)


def test_bench_reports_each_pair_of_hosts():
    rows = [each.split() for each in on_hosts([2, 1, 1], "bench", "0.003").splitlines()]
    links = {(row[0], row[1]): row[2:] for row in rows if row and row[0].startswith("host")}
    assert links.keys() == {(f"host{a}", f"host{b}") for a in range(3) for b in range(3) if a != b}
    assert all(float(trip) > 5000 and float(speed) > 0 for trip, speed, *_ in links.values())


def test_bench_lists_the_links_as_json() -> None:
    links = json.loads(on_hosts([1, 1], "bench_as_json", "0.003"))["links"]
    assert [(each["from"], each["to"]) for each in links] == [
        ("host0", "host1"),
        ("host1", "host0"),
    ]
    assert all(each["bytes"] == 4096 and each["bytes_per_second"] > 0 for each in links)


def bench_as_json(*_: int) -> None:
    os.execvp("gradwire", ["gradwire", "bench", "--json", "-e", "4K", "links"])


def bench(*_):
    os.execvp("gradwire", ["gradwire", "bench", "-e", "256K", "links"])


def model_and_reference():
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = (
        nn.EmbeddingBag(300, 40, sparse=True),
        nn.Linear(40, 600),
        nn.Tanh(),
        nn.Linear(600, 70),
    )
    model = nn.Sequential(*layers)
    return model, copy.deepcopy(model)


def train(model, optimizer, ranks):
    import torch

    for step in range(3):
        for rank in ranks:
            seeded = torch.Generator().manual_seed(100 * step + rank)
            loss = model(torch.randint(300, (4, 5), generator=seeded)).sin().mean(0).sum()
            (loss / len(ranks)).backward()
        optimizer.step()
        optimizer.zero_grad()


def compare(model, reference, rank, ranks, tolerance, **options):
    """Returns the largest difference, on rank 0."""
    import torch

    import gradwire.torch as gwt

    train(model, gwt.optim.SGD(model.parameters(), 0.01, **options), [rank])
    weights = gwt.full_state_dict(model)
    if rank:
        return None
    train(reference, torch.optim.SGD(reference.parameters(), 0.01), range(ranks))
    torch.testing.assert_close(weights, reference.state_dict(), rtol=0, atol=tolerance)
    return max((each - weights[key]).abs().max() for key, each in reference.state_dict().items())


def train_fully_sharded(rank, ranks):
    import torch

    import gradwire.torch as gwt

    model, reference = model_and_reference()
    compare(
        gwt.FullyShardedDataParallel(model, units=[torch.nn.Linear]), reference, rank, ranks, 1e-6
    )


def train_with_a_wire_type(rank, ranks):
    import torch

    import gradwire.torch as gwt

    for wrapper, shard in (
        (gwt.DistributedDataParallel, False),
        (gwt.DistributedDataParallel, True),
        (gwt.FullyShardedDataParallel, True),
    ):
        model, reference = model_and_reference()
        wrapped = wrapper(model, wire_dtype=torch.bfloat16)
        difference = compare(wrapped, reference, rank, ranks, 3e-4, shard=shard)
        assert rank or difference > 1e-5, "nothing was rounded"


def _rank(work, rank, ranks):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks))
    globals()[work](rank, ranks)
    import gradwire

    gradwire.default_context().close()
    os.write(1, b"passed\n")


def _host(work, first, count, ranks):
    if not work.startswith("bench"):
        import gradwire.torch  # noqa: F401  so that the host's ranks share its memory
    fork = multiprocessing.get_context("fork").Process
    processes = [fork(target=_rank, args=(work, first + at, ranks)) for at in range(count)]
    for each in processes:
        each.start()
    for each in processes:
        each.join()
    sys.exit(any(each.exitcode for each in processes))


def _launch(work, *sizes):
    variables = {name: os.environ[name] for name in ("PYTHONPATH", "GRADWIRE_LIBRARY")}
    variables |= {"GRADWIRE_RENDEZVOUS": "host0:29400", "GRADWIRE_SECRET": "known to these ranks"}
    variables |= {"OMP_NUM_THREADS": "1", "GRADWIRE_TIMEOUT": "200", "GRADWIRE_HEARTBEAT": "200"}
    hosts = []
    for host, size in enumerate(sizes):
        command = ["env", *(f"{name}={value}" for name, value in variables.items())]
        command += [sys.executable, __file__, "host", work, sum(sizes[:host]), size, sum(sizes)]
        remote = [ROOT / "tests/hosts/remote", f"host{host}", "exec", shlex.join(map(str, command))]
        hosts.append(subprocess.Popen(remote))
    sys.exit(max(abs(each.wait()) for each in hosts))


if __name__ == "__main__":
    words = [int(each) if each.isdigit() else each for each in sys.argv[1:]]
    _host(*words[1:]) if words[0] == "host" else _launch(*words)
