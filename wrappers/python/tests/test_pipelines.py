"""Messages, channels and schedules."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
from gradwire import Message, Tensor
from ranks import run_ranks


def entries():
    return [
        np.arange(6, dtype=np.float16).reshape(2, 3).T,
        np.array([True, False]),
        None,
        np.array([2**53 + 1]),
        np.arange(1 << 19, dtype=np.float32),
    ]


def pass_a_message_and_its_gradients():
    rank = gradwire.default_context().rank
    channel = gradwire.Channel(1 - rank, "activations")
    if rank == 0:
        forward = Message()
        for position, array in enumerate(entries()):
            forward.add(array, needs_gradient=position == 0)
        channel.send(forward, wait=False)
        channel.send([Tensor.from_rows(np.array([3]), np.ones((1, 2)), 5)])
        gradient, *rest = channel.receive(reply_to=forward)
        assert_array_equal(gradient, 2 * entries()[0], strict=True)
        assert rest == [None] * 4
        return
    message, sparse = Message(), Message()
    requests = [channel.receive_into(each, wait=False) for each in (message, sparse)]
    assert all(each.wait() for each in requests)
    for got, sent in zip(message, entries(), strict=True):
        assert_array_equal(got, sent, strict=True)
    assert [message.needs_gradient(i) for i in range(5)] == [True, False, False, False, False]
    assert [each.numpy().tolist() for each in sparse[-1].rows()] == [[3], [[1, 1]]]
    channel.send(message.reply([2 * message[0].numpy(), None, None, None, None]))


@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_a_message_keeps_types_order_and_bits(transport):
    run_ranks(2, pass_a_message_and_its_gradients, transport=transport)


def overwrite_a_transient_array():
    world = gradwire.default_context().world
    channel, array = gradwire.Channel(1 - world.rank, "transient"), np.arange(1 << 20)
    message = Message()
    message.add(array[::-1], transient=True)
    request = channel.send(message, wait=False)
    array[:] = 0
    world.barrier()
    assert_array_equal(channel.receive()[0], np.arange(1 << 20)[::-1])
    request.wait()


def test_a_transient_array_may_change_at_once():
    run_ranks(2, overwrite_a_transient_array)


def test_a_message_is_a_list():
    message = Message([None])
    message.add(np.ones(2), partitioned=True)
    assert (len(message), message.partitioned(0), message.partitioned(1)) == (2, False, True)
    with pytest.raises(IndexError):
        message[2]
    with pytest.raises(gradwire.ArgumentError):
        message.reply([None, np.ones(2)])
    with pytest.raises(gradwire.ArgumentError, match="put this one in a list"):
        Message(np.ones((2, 2)))
    message.clear()
    assert list(message) == []


def test_too_long_a_message_is_refused_before_any_entry_is_read():
    most, unusable = gradwire.abi.GW_MAX_MESSAGE_ENTRIES, [object()] * 10**6
    assert len(Message([None] * most)) == most
    for make in (Message, Message().reply):
        with pytest.raises(gradwire.ArgumentError, match="at most 16384 entries, not 1000000"):
            make(unusable)
    with pytest.raises(gradwire.ArgumentError, match="at most 16384 entries"):
        Message(itertools.repeat(None))


def test_a_schedule_takes_micro_batches_up_to_its_limit():
    most = gradwire.abi.GW_MAX_FORWARD_PASSES
    last = gradwire.Schedule("forward", rank=0, ranks=1, microbatches=most)[-1]
    assert last == gradwire.Instruction("forward", 0, most - 1, None)
    for stages, microbatches in [(1, most + 1), (2, most // 2 + 1)]:
        with pytest.raises(gradwire.ArgumentError, match=f"the limit is {most}"):
            gradwire.Schedule("forward", rank=0, ranks=1, stages=stages, microbatches=microbatches)


def test_a_schedule_is_a_list_of_instructions():
    schedule = gradwire.Schedule("gpipe", rank=0, ranks=2, microbatches=2)
    computing = [(each.action, each.microbatch) for each in schedule if each.peer is None]
    assert computing[:2] == [("forward", 0), ("forward", 1)]
    assert sorted(computing[2:]) == [("backward", 0), ("backward", 1)]
    assert gradwire.Instruction("send_activations", 0, 1, 1) in schedule


def step_a_tied_weight():
    pipeline, replicas = gradwire.default_context().world.grid(2)
    assert (pipeline.size, replicas.size) == (2, 1)
    weights = np.zeros(2, np.float32)
    parameters = gradwire.Parameters({"tied": weights}, group=replicas)
    parameters.tie("tied", pipeline)
    optimizer = gradwire.Optimizer(parameters, max_gradient_norm=1, stages=pipeline)
    optimizer.add_group("sgd", learning_rate=1)
    parameters.set_gradients([np.array([[3, 0], [0, 4]][pipeline.rank], np.float32)])
    parameters.sum_tied()
    optimizer.step()
    return optimizer.report.gradient_norm, *weights


def test_stages_sum_a_tied_gradient_and_share_one_norm():
    np.testing.assert_allclose(run_ranks(2, step_a_tied_weight), [[5, -0.6, -0.8]] * 2, atol=1e-6)
