"""The stand-in for torch's CUDA is as asynchronous as the real one, and no more."""

import copy
import gc
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn

import gradwire
from gpu_jobs import TWO_ON_GPUS, close, gpu, keep_busy, on_gpus
from gpus import MUST_BE_REAL, SIMULATED, gpu_environment, has_real_gpu
from gradwire.torch._tensors import from_torch, to_torch
from ranks import run_command
from simulated_cuda import counts, stream_held, streams

_IS_REAL = not SIMULATED and (MUST_BE_REAL or (torch.cuda.is_available() and has_real_gpu()))
pytestmark = pytest.mark.skipif(_IS_REAL, reason="needs the test device")


def on_the_test_device(check):
    """A check that is merely skipped would still run in the shared job."""
    return check if _IS_REAL else on_gpus(check, [TWO_ON_GPUS])


def ones_and_a_side_stream():
    """The operators that the checks use are loaded, and the GPU is idle."""
    values = torch.zeros(3, device=gpu())
    values.add_(1).clone()
    torch.cuda.synchronize()
    return values, torch.cuda.Stream()


def host_waits_in(function):
    """After a first call, which loads the operators."""
    function()
    gc.collect(1)  # a finalizer of an earlier check's may wait
    before = counts().host_waits
    function()
    return counts().host_waits - before


@on_the_test_device
def test_a_missing_wait_gives_a_stale_value():
    values, side = ones_and_a_side_stream()
    with stream_held():
        values.add_(1)
        with torch.cuda.stream(side):
            close(values.clone(), [1] * 3)
    close(values, [2] * 3)


@on_the_test_device
def test_a_wait_orders_the_streams_and_not_the_host():
    values, side = ones_and_a_side_stream()
    with stream_held():
        values.add_(1)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            seen = values.clone()
        assert not side.query()
    side.synchronize()
    assert side.query()
    close(seen, [2] * 3)


@on_the_test_device
def test_an_event_stands_for_the_work_before_it():
    values, side = ones_and_a_side_stream()
    early, late = torch.cuda.Event(), torch.cuda.Event()
    assert early.query()
    keep_busy()
    values.add_(1)
    early.record()
    with stream_held():
        values.add_(1)
        late.record()
        side.wait_event(early)
        with torch.cuda.stream(side):
            close(values.clone(), [2] * 3)
        early.synchronize()
        assert (early.query(), late.query()) == (True, False)
    torch.cuda.synchronize()
    assert late.query()


@on_the_test_device
def test_memory_that_is_freed_under_another_stream_shows():
    for is_recorded in (True, False):
        values, side = ones_and_a_side_stream()
        with stream_held(side):
            with torch.cuda.stream(side):
                seen = values.clone()
            if is_recorded:
                values.record_stream(side)
            del values
            torch.cuda.current_stream().synchronize()
        if is_recorded:
            side.synchronize()
            close(seen, [1] * 3)
        else:
            with pytest.raises(RuntimeError, match="freed before it ran"):
                side.synchronize()


@on_the_test_device
def test_new_memory_is_not_ready_before_its_stream():
    values, side = ones_and_a_side_stream()
    values.copy_(values.clone())
    with stream_held():
        made = torch.empty(3, device=gpu())
        with torch.cuda.stream(side):
            made.copy_(values)
        side.synchronize()
    assert made.isnan().all()


@on_the_test_device
def test_host_values_are_taken_at_the_call():
    def use_and_change():
        host, factor = torch.ones(3), torch.tensor(2.0)
        made = host.to(gpu()) * factor, torch.empty(3, device=gpu()).copy_(host)
        host.zero_(), factor.zero_()
        return torch.cat(made)

    use_and_change()
    with stream_held():
        joined = use_and_change()
    close(joined, [2, 2, 2, 1, 1, 1])


@on_the_test_device
def test_a_dense_step_never_waits():
    for kind in (torch.optim.SGD, torch.optim.AdamW):
        theirs = nn.Sequential(
            nn.Embedding(9, 4), nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3)
        )
        ours = copy.deepcopy(theirs).to(gpu())
        our_step, their_step = map(stepper, (ours, theirs), (kind, kind))
        our_step()  # the optimizer makes its state
        assert host_waits_in(our_step) == 0
        with stream_held():
            our_step()
        for _ in range(4):
            their_step()
        for actual, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
            close(actual, expected, 1e-5)


def stepper(model, kind):
    optimizer, device = kind(model.parameters(), lr=0.01), model[0].weight.device

    def step():
        optimizer.zero_grad()
        ids, labels = torch.arange(5, device=device), torch.tensor([0, 1, 2, 1, 0]).to(device)
        nn.functional.cross_entropy(model(ids), labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()

    return step


@on_the_test_device
def test_only_what_needs_the_values_waits():
    values = torch.ones(2, 3, device=gpu())
    rows = torch.sparse_coo_tensor([[1, 1]], [1.0, 2.0], (3,))
    for function in (
        lambda: values.sum().item(),
        values.cpu,
        values.tolist,
        values.nonzero,
        lambda: values[values > 0],
        lambda: values.equal(values),
        lambda: torch.empty(2, 3).copy_(values),
        lambda: rows.to(gpu()).coalesce(),
    ):
        assert host_waits_in(function) > 0
    for function in (
        lambda: values.t().reshape(-1)[1:].half(),
        lambda: values[torch.tensor([1])].max(dim=1),
        lambda: torch.randn(2, device=gpu()) + torch.full([2], 3, device=gpu()),
        lambda: torch.zeros_like(values, device="cpu").tolist(),
        lambda: torch.add(values, 1, out=values.new_empty(0)),
        lambda: rows.to(gpu())._values(),
        torch.inference_mode()(lambda: values.t().contiguous().double()),
    ):
        assert host_waits_in(function) == 0


@on_the_test_device
def test_random_numbers_do_not_depend_on_when_the_stream_runs():
    def draw():
        torch.manual_seed(5)
        kept = nn.functional.dropout(torch.rand(64, device=gpu()))
        return kept + torch.randn_like(kept), torch.rand(3)

    first = draw()
    with stream_held():
        second = draw()
    close(second[0], first[0])
    assert second[1].equal(first[1])


_unused_operators = [torch.Tensor.erfinv, torch.Tensor.digamma]


@on_the_test_device
def test_the_first_use_of_an_operator_waits_for_every_stream():
    (values, side), operator = ones_and_a_side_stream(), _unused_operators.pop()
    with pytest.raises(AssertionError, match="host waited"), stream_held(side, seconds=0.5):
        operator(values)
    with stream_held(side):
        operator(values)


@on_the_test_device
def test_a_failure_is_raised_at_the_next_synchronization():
    values, outside = torch.ones(3, device=gpu()), torch.tensor([3], device=gpu())
    values.index_select(0, outside)
    with pytest.raises(RuntimeError, match="(?s)index_select.*out of range"):
        torch.cuda.synchronize()
    close(values, [1] * 3)


@on_the_test_device
def test_a_view_of_the_librarys_memory_names_its_stream():
    values, _ = ones_and_a_side_stream()
    export = gradwire.Tensor.__dlpack__
    with mock.patch.object(gradwire.Tensor, "__dlpack__", autospec=True, side_effect=export) as spy:
        view = to_torch(from_torch(values))
    assert spy.call_args.kwargs["stream"] == (torch.cuda.current_stream().cuda_stream or 1)
    del values
    close(view, [1] * 3)


@on_the_test_device
def test_a_streams_thread_runs_no_finalizer():
    class Cycle:
        def __del__(self):
            threads.append(threading.get_ident())

    threads = []
    with stream_held():
        streams.enqueue("garbage", lambda: [[] for _ in range(10_000)])
        cycle = Cycle()
        cycle.itself = cycle
        del cycle
    torch.cuda.synchronize()
    gc.collect(1)
    assert threads == [threading.get_ident()]


_ENDS_WITH_WORK_QUEUED = """
import atexit, torch
atexit.register(lambda: print("later:", (values + 1).tolist()))
import simulated_cuda
simulated_cuda.install()
values, inside, outside = (torch.tensor([each], device="cuda") for each in (5, 0, 1))
values.add_(values[inside])
(hold := simulated_cuda.stream_held()).__enter__()
values.add_(values[%s])
"""


@pytest.mark.parametrize(
    ("index", "status", "output"), [("inside", 0, "later: [21]"), ("outside", 1, "out of bounds")]
)
def test_queued_work_ends_before_python_does(index, status, output):
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r})"
    command = [sys.executable, "-c", script + _ENDS_WITH_WORK_QUEUED % index]
    done = run_command(command, env=gpu_environment(real=False), check=False)
    assert (done.returncode, output in done.stdout) == (status, True), done.stdout
