"""Point-to-point transfers with tags. Each pair of ranks shares one channel for all tags."""

import contextlib
import ctypes
import itertools
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from ...channel import Channel, Message
from ...errors import DeadlineError, Error, MismatchError, PeerError, StateError
from ...group import Group
from ...request import Request
from ...tensor import Tensor
from .._devices import current_gpu, gpu_of, stream_on
from .._tensors import from_torch, to_torch
from ._work import Wait, Worker

# The longer that nothing arrives, the less often the background thread polls.
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 0.5
_LARGE_GPU_BYTES = 512 << 10

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")


def _pop_oldest(queues: dict[_Key, deque[_Item]], key: _Key) -> _Item:
    """Leaves no empty queue behind."""
    item = queues[key].popleft()
    if not queues[key]:
        del queues[key]
    return item


class Receive:
    """A receive of the next tensor with this tag from `sender`, or with None from any rank."""

    def __init__(
        self, matcher: "TagMatcher", sender: int | None, tag: int, into: torch.Tensor, number: int
    ) -> None:
        self._matcher, self._into = matcher, into
        self._stream = stream_on(gpu_of(into))
        self.is_large_on_gpu = into.is_cuda and into.nbytes >= _LARGE_GPU_BYTES
        self.sender, self.tag, self.number = sender, tag, number
        self.source: int | None = None
        self.error: Error | None = None

    def deliver(self, peer: int, tensor: Tensor) -> None:
        arrived, into = to_torch(tensor), self._into
        if (arrived.dtype, arrived.numel()) != (into.dtype, into.numel()):
            self.error = MismatchError(
                f"rank {peer} sent {arrived.numel()} elements of {arrived.dtype} with tag "
                f"{self.tag}, but the receiver's tensor has {into.numel()} of {into.dtype}"
            )
        elif arrived.is_cpu and into.is_cpu:
            ctypes.memmove(into.data_ptr(), arrived.data_ptr(), into.nbytes)
        else:
            from_torch(into).copy_from(from_torch(arrived.view(into.shape)), stream=self._stream)
        self.source = peer

    def has_ended(self) -> bool:
        return self.source is not None or self.error is not None

    def wait(self, timeout: float | None = None) -> bool:
        self._matcher.wait(self, timeout)
        if self.error is not None:
            raise self.error
        return self.source is not None


class _Peer:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.posted: deque[tuple[Message, Request]] = deque()
        self.error: Error | None = None

    def post(self) -> None:
        message = Message()
        self.posted.append((message, self.channel.receive_into(message, wait=False)))

    def take(self) -> Message | None:
        """The next message, if it has arrived."""
        if not self.posted:
            return None
        message, request = self.posted[0]
        try:
            # Polling the request would count toward the deadline of a rank that owes us nothing.
            len(message)
        except StateError:
            return None
        request.wait()
        return self.posted.popleft()[0]


class TagMatcher:
    """Matches arrivals to receives by sender and tag, each in order. Any thread may use it."""

    def __init__(self, group: Group, timeout: float, abort: Callable[[], None]) -> None:
        self._group, self._timeout = group, timeout
        self._lock = threading.Lock()
        self._peers: dict[int, _Peer] = {}
        # The unmatched receives by sender and tag, and their number by sender. None is any sender.
        self._pending: dict[tuple[int | None, int], deque[Receive]] = {}
        self._counts: Counter[int | None] = Counter()
        #: What arrived before its receive, by sender and tag.
        self._unexpected: dict[tuple[int, int], deque[Tensor]] = {}
        self._numbers = itertools.count()
        self._poller = Worker(abort)
        self._polling = False
        self._active_at = 0.0

    def _peer(self, rank: int, first: torch.Tensor) -> _Peer:
        if rank not in self._peers:
            # Named now, since the polling thread has no current GPU.
            gpu = gpu_of(first) if first.is_cuda else current_gpu()
            channel = Channel(rank, "torch.distributed", group=self._group, cuda_device=gpu)
            self._peers[rank] = _Peer(channel)
        return self._peers[rank]

    def _senders(self, rank: int | None) -> list[int]:
        if rank is not None:
            return [rank]
        return [each for each in range(self._group.size) if each != self._group.rank]

    def send(self, rank: int, tag: int, tensor: torch.Tensor) -> Wait:
        if rank == self._group.rank:  # on the host, the copy is ready for any stream
            copy = from_torch(tensor.to("cpu", copy=True))
            with self._lock:
                self._match(rank, tag, copy, (rank,))
            return lambda _: True
        message = Message([from_torch(torch.tensor(tag)), from_torch(tensor)])
        with self._lock:
            channel = self._peer(rank, tensor).channel
            return channel.send(message, wait=False, stream=stream_on(gpu_of(tensor))).wait

    def receive(self, rank: int | None, tag: int, into: torch.Tensor) -> Receive:
        """With no `rank`, from any other. `into` is contiguous."""
        with self._lock:
            receive = Receive(self, rank, tag, into, next(self._numbers))
            for sender in (senders := self._senders(rank)):
                if sender != self._group.rank:
                    self._peer(sender, into)
            for sender in senders:
                if (sender, tag) in self._unexpected:
                    receive.deliver(sender, _pop_oldest(self._unexpected, (sender, tag)))
                    return receive
            receive.error = self._error_for(rank)
            if receive.error is not None:
                return receive
            self._pending.setdefault((rank, tag), deque()).append(receive)
            self._counts[rank] += 1
            self._active_at = time.monotonic()
            self._advance()
            if self._pending and not self._polling:
                self._polling = True
                self._poller.submit(self._poll)
        return receive

    def _poll(self) -> None:
        """A message with another tag can use up a posted receive while the caller is elsewhere."""
        while True:
            quiet = time.monotonic() - self._active_at
            time.sleep(min(_SHORTEST_POLL_SECONDS + quiet / 4, _LONGEST_POLL_SECONDS))
            with self._lock:
                self._advance()
                if not self._pending:
                    self._polling = False
                    return

    def _pop_receive(self, sender: int | None, tag: int) -> Receive:
        self._counts[sender] -= 1
        return _pop_oldest(self._pending, (sender, tag))

    def _match(self, rank: int, tag: int, tensor: Tensor, names: Sequence[int | None]) -> None:
        """Gives it to the oldest receive that has one of these `names` for its sender."""
        self._active_at = time.monotonic()
        if senders := [each for each in names if (each, tag) in self._pending]:
            first = min(senders, key=lambda each: self._pending[each, tag][0].number)
            self._pop_receive(first, tag).deliver(rank, tensor)
        else:
            self._unexpected.setdefault((rank, tag), deque()).append(tensor)

    def _advance(self) -> None:
        """Matches what has arrived, and keeps a channel receive posted for each unmatched one."""
        for rank, peer in self._peers.items():
            try:
                while peer.error is None and (receives := self._counts[rank] + self._counts[None]):
                    if (message := peer.take()) is not None:
                        label, tensor = message
                        assert label is not None and tensor is not None
                        tag = ctypes.c_int64.from_address(label.address).value
                        self._match(rank, tag, tensor, (rank, None))
                    elif len(peer.posted) < receives:
                        peer.post()
                    else:
                        break
            except Error as error:
                peer.error = error
                self._fail_receives(rank)

    def _fail_receives(self, lost: int) -> None:
        errors = {sender: self._error_for(sender) for sender in (lost, None)}
        for sender, tag in list(self._pending):
            while errors.get(sender) and (sender, tag) in self._pending:
                self._pop_receive(sender, tag).error = errors[sender]

    def _error_for(self, sender: int | None) -> Error | None:
        """Why nothing can arrive, if so. One rank's exit does not fail a receive from any rank."""
        ranks = self._senders(sender)
        errors = [
            error for rank in ranks if (peer := self._peers.get(rank)) and (error := peer.error)
        ]
        if fatal := [error for error in errors if not isinstance(error, PeerError)]:
            return fatal[0]
        if len(errors) < len(ranks):
            return None
        return errors[0] if errors else PeerError("there is no other rank to receive from")

    def cancel(self, receive: Receive, reason: str) -> None:
        """Fails the receive with a DeadlineError, unless it has ended."""
        with self._lock:
            if not receive.has_ended():
                receives = self._pending[receive.sender, receive.tag]
                receives.remove(receive)
                receives.appendleft(receive)
                self._pop_receive(receive.sender, receive.tag).error = DeadlineError(reason)

    def _poll_large(self, receive: Receive) -> None:
        """A large tensor from a GPU moves only while its receiver waits in the library."""
        if receive.is_large_on_gpu:
            with self._lock:
                requests = [peer.posted[0][1] for peer in self._peers.values() if peer.posted]
            for request in requests:
                with contextlib.suppress(Error):  # _advance() gets it too
                    request.done()

    def wait(self, receive: Receive, timeout: float | None) -> None:
        start, pause, senders = time.monotonic(), 1e-5, self._senders(receive.sender)
        while not receive.has_ended():
            with self._lock:
                self._advance()
                if receive.has_ended():
                    return
                peer = self._peers.get(senders[0]) if len(senders) == 1 else None
                next_in = peer.posted[0][1] if peer else None
            waited = time.monotonic() - start
            if timeout is None and waited > self._timeout and next_in is None:
                return self.cancel(receive, f"no rank sent tag {receive.tag} in {self._timeout} s")
            if next_in is None or timeout is not None:
                self._poll_large(receive)
            if timeout is not None and waited >= timeout:
                return
            if next_in is None:
                time.sleep(pause := min(2 * pause, 1e-3))
                continue
            with contextlib.suppress(Error):  # _advance() gets it too, and fails the right receives
                next_in.wait(None if timeout is None else timeout - waited)
