"""Channels that carry any tuple between two ranks, and its gradients back."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
import torch.distributed as dist

from ... import abi, native
from ... import channel as plain
from ..._interrupts import abort_groups
from ...errors import ArgumentError, Error
from ...group import Group
from ...request import FINISHED, Request
from .. import _extension
from .._compat import indices_of, values_of
from .._devices import current_gpu, first_gpu, stream_on
from .._tensors import from_torch
from ..backend._world import context_of
from . import _message, _metadata
from ._metadata import Encoding
from ._send_queue import SendQueue, free_name

Gradients = tuple[torch.Tensor | None, ...]
_Result = TypeVar("_Result")


@dataclass(eq=False, repr=False)
class Sent:
    """A message on its way. `Channel.recv_gradients` takes it."""

    _request: Request
    _message: plain.Message  #: which the reply is checked against
    _count: int  #: of the values, without the entry of metadata
    _encodings: dict[int, Encoding]

    def wait(self) -> None:
        """Waits until the message has left. A large one leaves only as the peer receives it."""
        self._request.wait()


class Received(tuple[Any, ...]):
    """The values of a message. Those that need a gradient are leaves that require one."""

    _message: plain.Message
    _encodings: dict[int, Encoding]

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


class Incoming(Generic[_Result]):
    """A receive that has been posted, so that the transfer overlaps other work."""

    def __init__(self, request: Request, unpack: Callable[[], _Result]) -> None:
        self._request, self._unpack = request, unpack
        self._results: list[_Result] = []

    def wait(self) -> _Result:
        """Waits for the message, and returns its values."""
        if not self._results:
            self._request.wait()
            self._results.append(self._unpack())
        return self._results[0]


def _unpack(message: plain.Message) -> Received:
    values, wanting, last_flags = _message.read(message)
    encodings: dict[int, Encoding] = {}
    if last_flags & abi.GW_METADATA:
        encodings = _metadata.from_entry(values.pop())
        values = [_metadata.unpack(each, encodings.get(at, {})) for at, each in enumerate(values)]
    for at in wanting:
        values[at] = values[at].detach().requires_grad_()
    received = Received(values)
    received._message, received._encodings = message, encodings
    return received


class Channel:
    """This end of the ordered, two-way connection `name` to rank `peer`.

    A message is a tuple of up to 16,384 values: dense tensors of any strides, sparse COO tensors,
    None, bools, numbers and strings. Each direction keeps its order, gradients included.

    `send` copies what the peer does not take at once, so both ranks may send first. It waits once
    256 MiB or 1,024 messages are under way. After Ctrl-C the message may have gone.

    A channel closes when it and its `Sent` and `Incoming` objects are dropped. Sends that are under
    way go on first, within the timeout, and one that fails is reported on standard error.

    A message with Python values, complex or 8-bit floats, or a sparse tensor that is coalesced or
    has several sparse dimensions ends with one more entry, flagged `GW_METADATA`, that describes
    them. A C receiver sees that entry, and it counts towards the limit.

    Args:
        peer: A rank of `group`.
        group: By default torch's default group, or else the launcher's job. The first use of a
            process group is collective.
        partition: This stage's tensor-parallel ranks, as `Grid.partition` gives them. Opening and
            receiving are then collective over those.
        cuda_device: Where tensors from a GPU arrive; by default, on torch's current one.
    """

    peer: int
    name: str

    def __init__(
        self,
        peer: int,
        name: str,
        *,
        group: Group | dist.ProcessGroup | None = None,
        partition: Group | None = None,
        max_message_bytes: int | None = None,
        cuda_device: int | None = None,
    ) -> None:
        self._gpu = cuda_device
        self.peer, self.name = peer, name
        free_name(name)
        self._channel = plain.Channel(
            peer,
            name,
            group=group if isinstance(group, Group) else context_of(group).world,
            partition=partition,
            max_message_bytes=max_message_bytes,
            cuda_device=cuda_device,
        )
        self._send_queue = SendQueue(name)
        weakref.finalize(self, self._send_queue.abandon).atexit = False

    def _start(self, message: plain.Message, copied_bytes: int, gpu: int | None) -> Request:
        request = self._channel.send(message, wait=False, stream=stream_on(gpu))
        self._send_queue.add(request, copied_bytes)
        self._send_queue.tidy()
        return request

    def _send_plain(self, values: tuple[object, ...], copy: bool) -> Sent | None:
        """Sends through the extension. None if that is missing, or cannot take every value."""
        if not _extension.loaded:
            return None
        room, sent = self._send_queue.room() if copy else None, None
        started: list[tuple[int, int, int]] = []
        try:
            _extension.loaded.send(self._channel.handle, values, room, started)
        finally:
            for message, request, copied_bytes in started:
                pending = Request.adopt(request) if request else FINISHED
                sent = Sent(pending, plain.Message.adopt(message), len(values), {})
                if request:
                    self._send_queue.add(pending, copied_bytes)
        if sent:
            self._send_queue.tidy()
        return sent

    def _receiving_stream(self) -> int | None:
        return stream_on(current_gpu() if self._gpu is None else self._gpu)

    def _snapshot(self, tensors: list[torch.Tensor | None]) -> int:
        """Replaces the tensors with copies, once there is room for those, and gives their size."""
        size = sum(
            indices_of(each).nbytes + values_of(each).nbytes if each.is_sparse else each.nbytes
            for each in tensors
            if each is not None
        )
        self._send_queue.make_room(size)
        tensors[:] = [None if each is None else each.detach().clone() for each in tensors]
        return size

    def send(
        self,
        values: torch.Tensor | Sequence[object],
        *,
        partitioned: Collection[int] = (),
        copy: bool = True,
    ) -> Sent:
        """Starts to send tensors, None, numbers and strings. It waits only for a peer far behind.

        With `copy=False` it never waits, and the tensors must be left alone until `Sent.wait()` or
        a reply. `partitioned` lists positions whose tensor all ranks of the partition have alike.
        """
        if isinstance(values, torch.Tensor):
            values = (values,)
        elif not isinstance(values, tuple | list):
            raise ArgumentError(f"a message is a tensor or a tuple, not {type(values).__name__}")
        plain.check_length(values)
        if not partitioned and (sent := self._send_plain(tuple(values), copy)):
            return sent
        if partitioned and (outside := [at for at in partitioned if not 0 <= at < len(values)]):
            raise ArgumentError(f"partitioned has {outside}, but there are {len(values)} values")
        tensors: list[Any] = list(values)
        encodings = {}
        for at, value in enumerate(values):
            if not _metadata.is_plain(value):
                tensors[at], encoding = _metadata.pack(value, f"value {at}")
                if encoding:
                    encodings[at] = encoding
        size = self._snapshot(tensors) if copy else 0
        message = plain.Message()
        gpu = _message.fill(message, tensors, values, set(partitioned))
        if encodings:
            metadata = from_torch(_metadata.to_entry(encodings))
            native.gw_message_add(message.handle, metadata.handle, abi.GW_METADATA)
        return Sent(self._start(message, size, gpu), message, len(values), encodings)

    def irecv(self) -> Incoming[Received]:
        """Posts the receive of the next message."""
        message = plain.Message()
        request = self._channel.receive_into(message, wait=False, stream=self._receiving_stream())
        return Incoming(request, lambda: _unpack(message))

    def recv(self) -> Received:
        """Waits for the next message. Its dense tensors are contiguous, and may be kept."""
        if not _extension.loaded:
            return _unpack(self._channel.receive(stream=self._receiving_stream()))
        if self._gpu is None:
            current_gpu()  # makes the library open it
        handle = self._channel.handle
        try:
            message = plain.Message.adopt(_extension.loaded.receive(handle))
        except Error:
            raise
        except BaseException as interruption:
            abort_groups(self._channel._groups, interruption)  # the next message would be lost
            raise
        return _unpack(message)

    def send_gradients(
        self,
        received: Received,
        gradients: Sequence[torch.Tensor | None] | None = None,
        *,
        copy: bool = True,
    ) -> Sent:
        """Answers a message with a gradient or None for each value; by default, their `.grad`."""
        if gradients is None:
            gradients = [getattr(value, "grad", None) for value in received]
        if len(gradients) != len(received):
            raise ArgumentError(f"there are {len(gradients)} gradients for {len(received)} values")
        tensors = [
            None if each is None else _metadata.pack_gradient(each, received._encodings.get(at, {}))
            for at, each in enumerate(gradients)
        ]
        size = self._snapshot(tensors) if copy else 0
        entries = [None if each is None else from_torch(each, "a gradient") for each in tensors]
        reply = received._message.reply(entries + [None] * (len(received._message) - len(entries)))
        return Sent(self._start(reply, size, first_gpu(tensors)), reply, len(entries), {})

    def irecv_gradients(self, sent: Sent) -> Incoming[Gradients]:
        """Posts the receive of the next message, which must be the answer to `sent`."""
        reply = plain.Message()

        def unpack() -> Gradients:
            return tuple(
                _metadata.unpack(each, sent._encodings.get(at, {}), is_gradient=True)
                for at, each in enumerate(_message.read(reply)[0][: sent._count])
            )

        stream = self._receiving_stream()
        request = self._channel.receive_into(
            reply, reply_to=sent._message, wait=False, stream=stream
        )
        return Incoming(request, unpack)

    def recv_gradients(self, sent: Sent) -> Gradients:
        """For each value of `sent`, its gradient, or None if it needs none or got none."""
        return self.irecv_gradients(sent).wait()

    def flush(self) -> None:
        """Waits until every message has left. A normal exit does this too."""
        self._send_queue.flush()
