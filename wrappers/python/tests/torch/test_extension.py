"""The compiled extension. Other tests compare what it does with and without it."""

import gc
import os
import shutil
import signal
import sys
import weakref
from unittest import mock

import pytest
import torch

import gradwire
import gradwire.torch as gwt
from gradwire.torch._tensors import from_torch, to_torch
from ranks import run_command, run_ranks
from shared_jobs import RANK, exactly

WITHOUT = """
import torch, gradwire.torch as gwt
p = torch.nn.Parameter(torch.ones(1))
p.grad = torch.ones(1)
gwt.optim.SGD([p], lr=3).step()
print(gwt._extension.loaded, p.item())
"""


def test_it_is_in_use():
    assert gwt._extension.loaded is not None


LENDING = """
import os, pathlib, torch, gradwire.torch as gwt

def own_threads():
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    return sum(each.read_text().startswith("gw-pool") for each in names)

def stepped():
    p = torch.nn.Parameter(start.clone())
    p.grad = start
    gwt.optim.AdamW([p], max_grad_norm=1.0).step()
    return p.detach().numpy().tobytes()

torch.set_num_threads(3)
start = torch.randn(300_000)
lent = stepped()
assert own_threads() == 0
torch.set_num_threads(1)
if os.fork() == 0:
    torch.set_num_threads(1)
    os._exit(0 if stepped() == lent and own_threads() == 2 else 1)
assert os.wait()[1] == 0
assert stepped() == lent and own_threads() == 2
"""


def test_steps_use_torchs_threads_unless_it_has_too_few_or_has_forked():
    run_command([sys.executable, "-c", LENDING], env={"GRADWIRE_THREADS": "3"})


def test_one_that_cannot_be_loaded_is_done_without(tmp_path):
    library = shutil.copy(os.environ["GRADWIRE_LIBRARY"], tmp_path)
    (tmp_path / "gradwire-torch.so").write_text("damaged")
    done = run_command([sys.executable, "-c", WITHOUT], env={"GRADWIRE_LIBRARY": library})
    assert done.stdout.splitlines()[-1] == "None -2.0"


def test_a_view_holds_the_storage_for_just_as_long_as_it_lives():
    tensor = torch.arange(12.0).view(3, 4)[1:, ::2]
    storage = weakref.ref(tensor.untyped_storage())
    view = to_torch(from_torch(tensor))
    assert view.data_ptr() == tensor.data_ptr()
    del tensor
    gc.collect()
    assert storage() is not None
    exactly(view, [[4, 6], [8, 10]])
    del view
    assert storage() is None


def interrupted_receive():
    channel = gwt.Channel(1 - RANK, "interrupted")
    channel.send(())
    channel.recv()
    if RANK == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            channel.recv()
    with pytest.raises(gradwire.Error) as caught:
        channel.recv()
    return str(caught.value)


def test_an_interrupted_receive_ends_the_channel_at_both_ends():
    for cause in run_ranks(2, interrupted_receive, env={"GRADWIRE_TIMEOUT": "30"}):
        assert "interrupted by KeyboardInterrupt" in cause


def interrupted_send():
    channel, gate = gwt.Channel(1 - RANK, "large"), gwt.Channel(1 - RANK, "gate")
    if RANK == 1:
        gate.recv()
        return int(channel.recv()[0].sum())
    send = gwt._extension.loaded.send

    def send_and_be_interrupted(*arguments):
        send(*arguments)
        raise KeyboardInterrupt

    with (
        mock.patch.object(gwt._extension.loaded, "send", send_and_be_interrupted),
        pytest.raises(KeyboardInterrupt),
    ):
        channel.send(torch.ones(1 << 23, dtype=torch.int32))
    gate.send(())
    return None


def test_a_send_that_is_interrupted_once_started_is_seen_through_at_exit():
    assert run_ranks(2, interrupted_send)[1] == 1 << 23


def references_after_many_calls():
    """Before Python 3.12 these constants have counts, and the interpreter aborts at zero."""
    channel, extension = gwt.Channel(1 - RANK, "many"), gwt._extension.loaded
    target, source = torch.zeros(2), torch.ones(2)
    gc.collect()
    before = [sys.getrefcount(each) for each in (None, True, False)]
    for _ in range(1000):
        channel.send(source)
        channel.recv()
        assert extension.copy_past_cache(target, source)
        assert not extension.copy_past_cache(target, target)
    after = [sys.getrefcount(each) for each in (None, True, False)]
    return [late - early for early, late in zip(before, after, strict=True)]


def test_calls_leave_the_reference_counts_of_constants_alone():
    for changes in run_ranks(2, references_after_many_calls):
        assert max(map(abs, changes)) < 500, changes
