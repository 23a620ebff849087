"""gwt.Channel between the ranks of each pair: 0 and 1, 2 and 3."""

import functools
import itertools
import os
import time
import weakref
from unittest import mock

import pytest
import torch

import gradwire
import gradwire.torch as gwt
from ranks import run_ranks
from shared_jobs import FOUR_WITHOUT_A_GROUP, RANK, TWO, exactly, on_ranks

PEER = RANK ^ 1


@functools.cache
def worlds():
    return [
        gradwire.Context(transport=name, job=f"channels-{name}").world for name in ("shm", "ucx")
    ]


def settings():
    """Each transport, and once more with only one end using the extension."""
    shm, ucx = worlds()
    extension = gwt._extension.loaded
    return [(shm, extension), (ucx, extension), (shm, extension if RANK else None)]


def open_channel(world, prefix, name=""):
    return gwt.Channel(PEER, prefix + name, group=world)


def on_both_transports(check):
    @functools.wraps(check)
    def each():
        for number, (world, extension) in enumerate(settings()):
            with mock.patch.object(gwt._extension, "loaded", extension):
                check(functools.partial(open_channel, world, f"{check.__name__} {number}"))
            world.barrier()

    return on_ranks(TWO)(each)


def assert_same(got, sent):
    assert len(got) == len(sent)
    for value, expected in zip(got, sent, strict=True):
        if not isinstance(expected, torch.Tensor):
            assert type(value) is type(expected) and value == expected
            continue
        for name in ("dtype", "shape", "layout", "requires_grad"):
            assert getattr(value, name) == getattr(expected, name)
        if value.is_sparse:
            assert value.is_coalesced() == expected.is_coalesced()
            assert value.sparse_dim() == expected.sparse_dim()
        exactly(value.to_dense(), expected.to_dense().resolve_conj().resolve_neg())


def mixed_values():
    return [
        torch.randn(2, 3).half().requires_grad_(),
        torch.tensor([[True, False]]),
        torch.tensor([2**53 + 1]),
        torch.tensor([-5], dtype=torch.int16),
        torch.randn(4, requires_grad=True),
    ]


@on_both_transports
def test_types_order_and_bits_are_kept_and_gradients_return_for_those_that_need_one(open_channel):
    channel = open_channel()
    for values in list(itertools.permutations(mixed_values()))[::5]:
        sent = channel.send(values)
        assert_same(received := channel.recv(), values)
        sum((value * value.detach()).sum() for value in received if value.requires_grad).backward()
        channel.send_gradients(received)
        expected = [value.detach() if value.requires_grad else None for value in values]
        assert_same(channel.recv_gradients(sent), expected)


@on_both_transports
def test_any_value_arrives(open_channel):
    table = torch.randn(4, 3, 2) * (torch.rand(4, 3, 1) > 0.5)
    values = (
        *(None, True, -(2**80), 0.1, float("inf"), 'a "text" \u2028'),
        *(torch.empty(0, 3), torch.tensor(2.5).bfloat16(), torch.tensor([1 + 2j]).conj()),
        *(table.permute(2, 0, 1), table[::2, 1], table[0].expand(5, 3, 2)),
        *(table.to(torch.float8_e4m3fn), torch.tensor([1 + 2j]).conj().imag),
        *(table.to_sparse(1), table.to_sparse(2), table.to_sparse(3), (table * 0).to_sparse(2)),
        torch.sparse_coo_tensor([[3, 0, 3]], [1, 2, 4], (5,), check_invariants=True),
    )
    channel = open_channel()
    posing_as_notes = gwt.channel._metadata.to_entry({0: {"value": 1}})
    for message in (values, (), values[:1], (None, posing_as_notes)):
        channel.send(message)
        assert_same(channel.recv(), message)
    for value, copy in itertools.product(values, (True, False)):
        channel.send([value], copy=copy)
        assert_same(channel.recv(), [value])


@on_both_transports
def test_each_gradient_returns_in_its_own_shape_and_layout(open_channel):
    channel = open_channel()
    values = [torch.randn(2, length, 4) for length in (3, 5, 1)]
    values += [torch.randn(2, dtype=torch.complex64), torch.eye(3).to_sparse()]
    messages = [(value.requires_grad_(), torch.ones(1).int(), torch.ones(1)) for value in values]
    for convert in (torch.Tensor.to_dense, torch.Tensor.to_sparse):
        sent = [channel.send(message) for message in messages]
        for received in [channel.recv() for _ in messages]:
            channel.send_gradients(received, (convert(received[0].detach() * 2), None, None))
        for each, value in zip(sent, values, strict=True):
            gradient, *rest = channel.recv_gradients(each)
            exactly(gradient.to_dense(), value.detach().to_dense() * 2)
            assert rest == [None, None]


@on_both_transports
def test_channels_between_the_same_ranks_do_not_cross(open_channel):
    channels = {shape: open_channel(str(shape)) for shape in [(3, 2), (2, 3)]}
    for shape in list(channels)[:: 1 - 2 * RANK]:
        channels[shape].send(torch.full(shape, RANK))
    for shape, channel in channels.items():
        assert_same(channel.recv(), [torch.full(shape, PEER)])


@on_both_transports
def test_both_ranks_send_twice_before_they_receive_and_may_reuse_the_tensor(open_channel):
    channel, tensor = open_channel(), torch.empty(64 << 20, dtype=torch.uint8)
    for number in range(2):
        channel.send(tensor.fill_(2 * RANK + number))
    for number in range(2):
        assert torch.equal(channel.recv()[0], tensor.fill_(2 * PEER + number))
    channel.flush()


@on_both_transports
def test_sends_that_queue_up_keep_their_values(open_channel):
    """One is overwritten after each copy. The other loses its storage while it is sent in place."""
    channel, copied, lent = open_channel(), torch.empty(1000), torch.empty(0)
    for number in range(20):
        channel.send(copied.fill_(number))
        channel.send(lent.set_(torch.full((50000,), -number * 1.0)), copy=False)
    lent.set_()
    for number in range(20):
        assert_same(channel.recv(), [torch.full((1000,), number * 1.0)])
        assert_same(channel.recv(), [torch.full((50000,), -number * 1.0)])
    channel.flush()


@on_both_transports
def test_a_send_that_copies_does_not_hold_the_senders_memory(open_channel):
    channel, whole = open_channel(), torch.ones(100, 100)
    storage = weakref.ref(whole.untyped_storage())
    sent = channel.send(whole[-1])
    del whole
    assert storage() is None
    assert_same(channel.recv(), [torch.ones(100)])
    sent.wait()


@on_both_transports
def test_a_slow_receiver_holds_the_sender_back(open_channel):
    channel, gate = open_channel(), open_channel("gate")
    count = gwt.channel._send_queue.MAX_MESSAGES + 50
    if RANK == 0:
        for number in range(count):
            if number == count - 100:
                gate.send(())
            channel.send([number])
            assert len(channel._send_queue._sends) <= gwt.channel._send_queue.MAX_MESSAGES
        channel.flush()
    else:
        gate.recv()
        assert [channel.recv()[0] for _ in range(count)] == list(range(count))


@on_both_transports
def test_what_cannot_travel_is_refused_and_the_channel_goes_on(open_channel):
    channel, ones = open_channel(), torch.ones(2, 2)
    for values, words in [
        ({"a": ones}, "not dict"),
        ((ones, [ones]), "value 1 is a list"),
        ([object()] * 10**6, "at most 16384 entries, not 1000000"),
        ((ones.to_sparse_csr(),), "value 0"),
        ((torch.nested.nested_tensor([ones, ones[:1]]),), "value 0"),
        ((torch.empty(2, 2, dtype=torch.uint4),), "uint4"),
        ((None, ones.to("meta")), "value 1 is on meta"),
    ]:
        with pytest.raises(gradwire.Error, match=words):
            channel.send(values)
    channel.send(ones)
    with pytest.raises(gradwire.ArgumentError, match="needs no gradient"):
        channel.send_gradients(channel.recv(), [ones])


@on_ranks(FOUR_WITHOUT_A_GROUP)
def test_a_partitioned_tensor_travels_in_slices_at_any_position():
    grid = gwt.Grid(parts=2)
    channel = gwt.Channel(RANK ^ 2, "partitioned", partition=grid.partition)
    for position in range(6):
        hidden, values = torch.randn(7, 1001).half().requires_grad_(), mixed_values()
        values.insert(position, hidden)
        if grid.place == 0:
            before = grid.context.counters().bytes_sent
            sent = channel.send(values, partitioned=[position])
            sent.wait()
            assert grid.context.counters().bytes_sent - before < 0.6 * hidden.nbytes
            expected = [hidden.detach() * 2 if value is hidden else None for value in values]
            assert_same(channel.recv_gradients(sent), expected)
        else:
            assert_same(received := channel.recv(), values)
            (received[position] * (hidden.detach() * 2)).sum().backward()
            channel.send_gradients(received).wait()


def thread_count():
    return len(os.listdir("/proc/self/task"))


@on_both_transports
def test_a_channel_that_is_dropped_with_a_send_pending_delivers_it_and_closes(open_channel):
    gate, large = open_channel("gate"), torch.arange(1 << 21)

    def drop_and_deliver():
        channel = open_channel()  # the same name each time
        if RANK == 0:
            channel.send(large)
            del channel
            gate.send(())
            gate.recv()
        else:
            gate.recv()
            exactly(channel.recv()[0], large)
            gate.send(())

    gate.send(())
    gate.recv()
    before = thread_count()
    for _ in range(3):
        drop_and_deliver()
    deadline = time.monotonic() + 20
    while thread_count() > before:
        assert time.monotonic() < deadline, "the channel's threads are still there"
        time.sleep(0.01)


def send_and_leave():
    channel = gwt.Channel(PEER, "last words")
    if RANK == 0:
        channel.send(torch.arange(1 << 22))
        return None
    return torch.equal(channel.recv()[0], torch.arange(1 << 22))


def test_a_message_outlives_its_channel_and_its_senders_program():
    assert run_ranks(2, send_and_leave)[1]
