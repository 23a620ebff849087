"""Work in flight, Ctrl-C, finalizers, shutdown and fork."""

import gc
import itertools
import os
import signal
import sys
import threading
import weakref

import numpy as np
import pytest

import gradwire
from ranks import run_command, run_ranks, run_script


def press_ctrl_c_soon():
    threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT)).start()


def two_groups():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    world = gradwire.default_context().world
    return world, world.split(0)


def drop_work_in_flight():
    world, side = two_groups()
    array = np.full(1 << 18, world.rank + 1.0)
    if world.rank == 1:
        side.barrier()
        world.all_reduce(array)
        assert (array == 3).all()
        world.barrier()
        return
    alive = weakref.ref(array)
    assert not world.all_reduce(array, wait=False).wait(0.01)
    del array
    gc.collect()
    assert alive() is not None
    side.barrier()
    world.barrier()
    assert alive() is None


@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_an_array_outlives_its_dropped_request(transport):
    run_ranks(2, drop_work_in_flight, transport=transport)


def interrupt_a_request():
    world, side = two_groups()
    array = np.ones(3)
    if world.rank == 0:
        request = world.all_reduce(array, wait=False)
        for timeout in None, 1000:
            press_ctrl_c_soon()
            with pytest.raises(KeyboardInterrupt):
                request.wait(timeout)
        side.barrier()
        request.wait()
    else:
        side.barrier()
        world.all_reduce(array)
    return array.tolist()


def test_ctrl_c_leaves_a_request_to_be_waited_for_again():
    assert run_ranks(2, interrupt_a_request) == [[2, 2, 2]] * 2


def interrupt_blocking_calls():
    world, _ = two_groups()
    calls = [
        lambda group: group.all_reduce(np.ones(1 << 18)),
        lambda group: group.split(0),
        lambda group: gradwire.Parameters({"w": np.ones(2)}, group=group),
    ]
    for call in calls:
        group = world.split(0)
        if world.rank == 0:
            press_ctrl_c_soon()
            with pytest.raises(KeyboardInterrupt):
                call(group)
        world.barrier()
        with pytest.raises(gradwire.AbortedError, match="KeyboardInterrupt"):
            call(group)


@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_ctrl_c_in_a_blocking_call_aborts_its_group_on_every_rank(transport):
    run_ranks(2, interrupt_blocking_calls, transport=transport)


def interrupt_steps():
    world, _ = two_groups()
    weights = np.ones(2)
    parameters = gradwire.Parameters({"w": weights}, group=world.split(0))
    optimizer = gradwire.Optimizer(parameters, max_gradient_norm=10)
    optimizer.add_group("sgd", learning_rate=1)
    parameters.set_gradients([np.ones(2)])
    if world.rank == 0:
        press_ctrl_c_soon()
        with pytest.raises(KeyboardInterrupt):
            optimizer.step()
    world.barrier()
    with pytest.raises(gradwire.AbortedError, match="KeyboardInterrupt"):
        optimizer.step()
    return weights.tolist()


def test_ctrl_c_ends_a_step_that_waits_for_another_rank():
    assert run_ranks(2, interrupt_steps) == [[1, 1]] * 2


def interrupt_joining():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    press_ctrl_c_soon()
    with pytest.raises(KeyboardInterrupt):
        gradwire.Context(rank=0, ranks=2, job=f"alone-{os.getpid()}")


def test_ctrl_c_ends_the_wait_for_ranks_that_never_join():
    run_ranks(1, interrupt_joining, timeout=20)


def interrupt_a_busy_loop():
    """Finalizers and deleters written in Python would swallow some of these."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(300):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.0005)
            for _ in range(100_000):
                gradwire.Tensor.from_address(0, "int8", [0], owner=object())


def test_no_interruption_is_lost_in_a_finalizer():
    run_ranks(1, interrupt_a_busy_loop)


def make_everything():
    context = gradwire.Context(rank=0, ranks=1, threads=1)
    weights = np.ones(3, np.float32)
    parameters = gradwire.Parameters({"w": weights}, group=context.world)
    reducer, optimizer = gradwire.Reducer(parameters), gradwire.Optimizer(parameters)
    optimizer.add_group("adam")
    reducer.submit([np.ones(3, np.float32)])
    return weakref.ref(weights), [
        context,
        parameters,
        reducer,
        optimizer,
        reducer.finish(wait=False),
    ]


def test_handles_go_in_any_order_and_leave_nothing():
    for order in itertools.permutations(range(5)):
        alive, handles = make_everything()
        handles[-1].wait()
        for index in order:
            handles[index].release()
        assert alive() is None


LEAVING = """
import atexit, numpy as np, gradwire
world = gradwire.default_context().world
side = world.split(0)
array = np.ones(1 << 18)
wrapped = gradwire.Tensor.from_address(array.ctypes.data, array.dtype, array.shape, owner=array)
view = np.from_dlpack(gradwire.Tensor.from_address(0, "int8", [0], owner=[]))
parameters = gradwire.Parameters({"w": np.ones(3, np.float32)})
shared = gradwire.Tensor.zeros([9], shared=gradwire.default_context())
cycle = [gradwire.Reducer(parameters), shared]
cycle.append(cycle)
if world.rank == 0:
    request = world.all_reduce(wrapped, wait=False)
    world.all_reduce(np.ones(1 << 18), wait=False)
atexit.register(side.close)
"""


@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_a_rank_exits_in_silence_with_work_in_flight(transport):
    assert run_script(2, "-X", "dev", "-c", LEAVING, transport=transport).stdout == ""


LEAKING = """
import ctypes, sys, time, gradwire
context = gradwire.default_context()
context.world.barrier()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))
ctypes.CDLL(sys.argv[1])
time.sleep(0.1 * context.world.rank)
"""


def test_a_context_that_is_never_released_leaves_ucx_alone_once_that_has_shut_down(tmp_path):
    slow = "int usleep(unsigned); __attribute__((destructor)) void end(void) { usleep(300000); }"
    (source := tmp_path / "slow.c").write_text(slow)
    run_command(["cc", "-shared", "-fPIC", source, "-o", library := tmp_path / "slow.so"])
    for _ in range(3):
        assert run_script(3, "-c", LEAKING, library, transport="ucx").stdout == ""


def test_a_script_that_raises_shows_only_its_own_error():
    result = run_command([sys.executable, "-c", LEAVING + "1 / 0"], check=False)
    assert result.returncode == 1
    assert result.stdout.endswith("ZeroDivisionError: division by zero\n")


def fork_with_work_in_flight():
    world, side = two_groups()
    array = np.ones(1 << 18)
    if world.rank == 1:
        side.barrier()
        world.all_reduce(array)
        return array.sum()
    request = world.all_reduce(array, wait=False)
    if not (child := os.fork()):
        for call in world.barrier, request.wait, gradwire.Parameters, side.close:
            with pytest.raises(gradwire.StateError, match="fork"):
                call()
        assert gradwire.Tensor(np.ones(2)).shape == (2,)
        gradwire.default_context().release()
        sys.exit(7)  # through every finalizer
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    side.barrier()
    request.wait()
    return array.sum()


@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_a_forked_child_is_refused_and_harms_nothing(transport):
    assert run_ranks(2, fork_with_work_in_flight, transport=transport) == [1 << 19] * 2
