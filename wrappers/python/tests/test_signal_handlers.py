"""A signal handler that uses the library waits for the call that it interrupted."""

import os
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
from ranks import run_ranks


class Model:
    def __init__(self, shard):
        self.world = gradwire.default_context().world
        self.weights = np.zeros(5000, np.float32)
        self.parameters = gradwire.Parameters({"w": self.weights})
        self.reducer = gradwire.Reducer(self.parameters)
        self.optimizer = gradwire.Optimizer(self.parameters, shard=shard, max_gradient_norm=1e9)
        self.optimizer.add_group("sgd", learning_rate=1, momentum=0.5)
        self.checkpoint = gradwire.Checkpoint()
        self.checkpoint.add_parameters(self.parameters)
        self.checkpoint.add_optimizer(self.optimizer)

    def reduce(self):
        self.reducer.submit([np.full(5000, 1 + 2 * self.world.rank, np.float32)])
        self.reducer.finish()


def interrupted(world, call, handler):
    """Rank 0 takes a signal in `call`, which rank 1 joins only once the handler is under way."""
    side, handling = world.split(0), threading.Event()
    if world.rank == 1:
        side.barrier()
        call()
        handler()
        return

    def press_then_let_the_other_go():
        threading.Event().wait(0.2)
        os.kill(os.getpid(), signal.SIGUSR1)
        handling.wait()
        threading.Event().wait(0.2)
        side.barrier()

    signal.signal(signal.SIGUSR1, lambda *_: (handling.set(), handler()))
    helper = threading.Thread(target=press_then_let_the_other_go)
    helper.start()
    call()
    helper.join()


def save_in_a_handler(folder, shard):
    model, loaded = Model(shard), Model(shard)

    def save():
        model.checkpoint.set_value("steps", str(model.optimizer.steps("w")))
        model.checkpoint.save(folder)

    def broadcast():
        if model.world.rank == 1:
            model.weights[:] = 7
        model.parameters.broadcast(1)

    model.reduce()
    for call, weight in (model.optimizer.step, -2), (save, -2), (broadcast, 7):
        interrupted(model.world, call, save)
        loaded.checkpoint.load(folder)
        assert_array_equal(loaded.weights, weight)
        assert (loaded.optimizer.steps("w"), loaded.checkpoint.value("steps")) == (1, "1")


@pytest.mark.parametrize("shard", [False, True])
def test_a_handler_saves_once_the_step_the_save_or_the_collective_has_ended(tmp_path, shard):
    run_ranks(2, save_in_a_handler, tmp_path, shard)


def release_in_a_handler():
    model = Model(shard=True)
    model.reduce()
    model.checkpoint.release()
    interrupted(model.world, model.optimizer.step, model.optimizer.release)
    assert_array_equal(model.weights, -2)


def test_a_handler_cannot_release_what_a_step_is_using():
    run_ranks(2, release_in_a_handler)


def abort_in_a_handler():
    context = gradwire.default_context()
    group = context.world.split(0)
    if context.rank == 0:
        signal.signal(signal.SIGALRM, lambda *_: group.abort(f"stuck: {context.counters()}"))
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(gradwire.AbortedError, match="stuck"):
            group.split(0)
    context.world.barrier()


def test_a_handler_can_abort_a_call_that_is_stuck():
    run_ranks(2, abort_in_a_handler)
