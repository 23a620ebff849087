"""Ctrl-C in calls that have no request, with and without a signal handler of the program's own."""

import os
import signal
import threading
import time

import numpy as np
import pytest

import gradwire
from ranks import run_ranks, run_script

either_way = pytest.mark.parametrize("has_handler", [False, True])


def ctrl_c_in(seconds, has_handler=False):
    """By a timer, which needs no thread."""
    signal.signal(signal.SIGTERM, (lambda *_: None) if has_handler else signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def one_weight(group):
    weights = np.ones(2)
    parameters = gradwire.Parameters({"w": weights}, group=group)
    optimizer = gradwire.Optimizer(parameters)
    optimizer.add_group("sgd", learning_rate=1)
    parameters.set_gradients([np.ones(2)])
    return weights, optimizer


def threads_after_ctrl_c(has_handler):
    world = gradwire.default_context().world
    _, optimizer = one_weight(world.split(0))
    if world.rank == 0:
        ctrl_c_in(0.1, has_handler)
        with pytest.raises(KeyboardInterrupt):
            optimizer.step()
    world.barrier()
    with pytest.raises(gradwire.AbortedError, match="interrupted by KeyboardInterrupt"):
        optimizer.step()
    return threading.active_count()


@either_way
def test_only_a_handler_of_the_programs_own_costs_a_thread(has_handler):
    assert run_ranks(2, threads_after_ctrl_c, has_handler) == [1 + has_handler, 1]


def step_within_the_grace(has_handler):
    world = gradwire.default_context().world
    weights, optimizer = one_weight(world)
    if world.rank == 0:
        ctrl_c_in(0.05, has_handler)
        with pytest.raises(KeyboardInterrupt):
            optimizer.step()
    else:
        time.sleep(0.4)
        optimizer.step()
    optimizer.step()
    return weights.tolist()


@either_way
def test_a_step_that_ends_within_a_second_of_ctrl_c_is_whole(has_handler):
    assert run_ranks(2, step_within_the_grace, has_handler) == [[-1, -1]] * 2


def join_twice(has_handler):
    for _ in range(2):  # an attempt that went on would still hold the job's name
        ctrl_c_in(0.1, has_handler)
        with pytest.raises(KeyboardInterrupt):
            gradwire.Context(rank=0, ranks=2, job=f"alone-{os.getpid()}")


@either_way
def test_ctrl_c_stops_the_attempt_to_join(has_handler):
    run_ranks(1, join_twice, has_handler, timeout=20)


def interrupt_at_any_moment(has_handler):
    job = f"alone-{os.getpid()}"
    for microseconds in range(1, 400, 8):
        with pytest.raises(KeyboardInterrupt):
            ctrl_c_in(1e-6 * microseconds, has_handler)
            gradwire.Context(rank=1, ranks=2, job=job)
    assert not gradwire._interrupts.unfinished


@either_way
def test_no_interruption_is_lost_while_a_call_starts(has_handler):
    run_ranks(1, interrupt_at_any_moment, has_handler, timeout=60)


def use_inside_the_callback():
    world = gradwire.default_context().world
    group = world.split(0)
    if world.rank == 0:
        gradwire._interrupts._never_uses_gradwire = lambda handler: True
        signal.signal(signal.SIGALRM, lambda *_: group.barrier())
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(gradwire.StateError, match="inside one of its calls"):
            group.split(0)
    world.barrier()


def test_a_nested_use_that_was_not_foreseen_is_refused():
    run_ranks(2, use_inside_the_callback)


AT_EXIT = """
import atexit, signal, gradwire
world = gradwire.default_context().world
signal.signal(signal.SIGTERM, lambda *_: None)
atexit.register(world.close)
"""


def test_a_program_with_a_handler_can_call_at_exit():
    assert run_script(2, "-X", "dev", "-c", AT_EXIT).stdout == ""


def call_after_fork():
    signal.signal(signal.SIGTERM, lambda *_: None)
    gradwire.Context(rank=0, ranks=1, threads=1)
    if not (child := os.fork()):
        os._exit(gradwire.Context(rank=0, ranks=1, threads=1).ranks)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_a_forked_child_starts_a_worker_of_its_own():
    assert run_ranks(1, call_after_fork, timeout=20) == [1]


def threads_beside_a_data_loader(has_handler):
    from torch.utils.data._utils.signal_handling import _set_SIGCHLD_handler

    if has_handler:
        signal.signal(signal.SIGCHLD, lambda *_: None)
    _set_SIGCHLD_handler()
    gradwire.Context(rank=0, ranks=1, threads=1)
    return any(thread.name == "gradwire" for thread in threading.enumerate())


@either_way
def test_a_data_loaders_handler_counts_only_if_it_calls_the_programs(has_handler):
    pytest.importorskip("torch")
    assert run_ranks(1, threads_beside_a_data_loader, has_handler) == [has_handler]
