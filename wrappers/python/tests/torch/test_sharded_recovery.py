"""A fully sharded model whose ranks shrink."""

import os
import signal
import sys

import pytest
import torch
from torch import nn

import gradwire
import gradwire.torch as gwt
from ranks import run_command

X = torch.randn(6, 64, generator=torch.Generator().manual_seed(0))


def make():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))


def train(model, optimizer, rank=0, ranks=1):
    optimizer.zero_grad()
    model(X[rank::ranks]).square().mean().backward()
    optimizer.step()


def wrap(net):
    model = gwt.FullyShardedDataParallel(net, units=[nn.Linear])
    return model, gwt.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)


def survive(folder):
    ranks, net, reference = gradwire.default_context().world, make(), make()
    model, optimizer = wrap(net)
    train(model, optimizer, ranks.rank, 3)
    gwt.save(folder, model, optimizer)
    if ranks.rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises((gradwire.PeerError, gradwire.AbortedError)):
        train(model, optimizer, ranks.rank, 3)
    ranks = gwt.shrink()
    model, optimizer = wrap(net)
    if os.environ["GRADWIRE_TRANSPORT"] == "ucx":
        for use in (lambda: model(X), lambda: gwt.save(folder, model)):
            with pytest.raises(gradwire.StateError, match=r'"0.weight" were lost .* gwt.load'):
                use()
    gwt.load(folder, model, optimizer)
    train(model, optimizer, ranks.rank, 2)
    its_optimizer = torch.optim.SGD(reference.parameters(), lr=0.5, momentum=0.9)
    for _ in range(2):
        train(reference, its_optimizer)
    with model.gathered_weights():
        torch.testing.assert_close(net.state_dict(), reference.state_dict())
    print("recovered", flush=True)


@pytest.mark.parametrize("transport", ["auto", "ucx"])
def test_survivors_wrap_the_model_again_and_load(tmp_path, transport):
    command = ["gradwire", "run", "-n", 3, "--survive", 1, sys.executable, __file__, tmp_path / "c"]
    output = run_command(command, env={"GRADWIRE_TRANSPORT": transport}, timeout=180).stdout
    assert output.count("recovered") == 2, output


if __name__ == "__main__":
    survive(sys.argv[1])
