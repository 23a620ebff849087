"""Tagged sends and receives. Each pair of ranks shares one channel, whatever tags they use."""

import contextlib
import ctypes
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

import torch

from ..channel import Channel, Message
from ..errors import DeadlineError, Error, MismatchError, PeerError, StateError
from ..group import Group
from ..request import Request
from ..tensor import Tensor
from ._devices import card_of, current_card, stream_on
from ._tensors import from_torch, to_torch
from ._work import Worker

_LOOK_SECONDS = 0.02


class Receive:
    """A wish for the next tensor with this tag from any of `peers`."""

    def __init__(self, box: "Mailbox", peers: Sequence[int], tag: int, into: torch.Tensor) -> None:
        self._box, self._into = box, into
        self._stream = stream_on(card_of(into))
        self.peers, self.tag = peers, tag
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
        self._box.wait(self, timeout)
        if self.error is not None:
            raise self.error
        return self.source is not None


class _Peer:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.posted: deque[tuple[Message, Request]] = deque()
        self.unclaimed: dict[int, deque[Tensor]] = {}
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


class Mailbox:
    """Matches arrivals to receives by sender and tag, each in order. Any thread may use it."""

    def __init__(self, group: Group, timeout: float, abort: Callable[[], None]) -> None:
        self._group, self._timeout = group, timeout
        self._lock = threading.Lock()
        self._peers: dict[int, _Peer] = {}
        self._wanted: list[Receive] = []
        self._courier = Worker(abort)
        self._watching = False

    def _peer(self, rank: int, first: torch.Tensor) -> _Peer:
        if rank not in self._peers:
            # Named now, since the courier's thread has no current GPU.
            card = card_of(first) if first.is_cuda else current_card()
            channel = Channel(rank, "torch.distributed", group=self._group, cuda_device=card)
            self._peers[rank] = _Peer(channel)
        return self._peers[rank]

    def send(self, rank: int, tag: int, tensor: torch.Tensor) -> Request:
        message = Message([from_torch(torch.tensor(tag)), from_torch(tensor)])
        with self._lock:
            return self._peer(rank, tensor).channel.send(
                message, wait=False, stream=stream_on(card_of(tensor))
            )

    def receive(self, rank: int | None, tag: int, into: torch.Tensor) -> Receive:
        """With no `rank`, from any. `into` is contiguous."""
        others = [each for each in range(self._group.size) if each != self._group.rank]
        wish = Receive(self, others if rank is None else [rank], tag, into)
        with self._lock:
            for number, peer in [(each, self._peer(each, into)) for each in wish.peers]:
                if waiting := peer.unclaimed.get(tag):
                    wish.deliver(number, waiting.popleft())
                    if not waiting:
                        del peer.unclaimed[tag]
                    return wish
            self._wanted.append(wish)
            self._advance()
            if self._wanted and not self._watching:
                self._watching = True
                self._courier.submit(self._watch)
        return wish

    def _watch(self) -> None:
        """A message with another tag can use up a posted receive while the caller is elsewhere."""
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                self._advance()
                if not self._wanted:
                    self._watching = False
                    return

    def _sort(self, rank: int, message: Message) -> None:
        label, tensor = message
        assert label is not None and tensor is not None
        tag = ctypes.c_int64.from_address(label.address).value
        for wish in self._wanted:
            if wish.tag == tag and rank in wish.peers:
                self._wanted.remove(wish)
                return wish.deliver(rank, tensor)
        self._peers[rank].unclaimed.setdefault(tag, deque()).append(tensor)

    def _advance(self) -> None:
        """Sorts what has arrived, and keeps a receive posted for each wish that a peer may meet."""
        for rank, peer in self._peers.items():
            try:
                while peer.error is None and (wishes := sum(rank in w.peers for w in self._wanted)):
                    if (message := peer.take()) is not None:
                        self._sort(rank, message)
                    elif len(peer.posted) < wishes:
                        peer.post()
                    else:
                        break
            except Error as error:
                peer.error = error
        for wish in self._wanted:
            wish.error = self._why_hopeless(wish)
        self._wanted = [wish for wish in self._wanted if wish.error is None]

    def _why_hopeless(self, wish: Receive) -> Error | None:
        """A rank that has left does not fail a receive that another may yet meet."""
        errors = [error for rank in wish.peers if (error := self._peers[rank].error)]
        if fatal := [error for error in errors if not isinstance(error, PeerError)]:
            return fatal[0]
        if len(errors) < len(wish.peers):
            return None
        return errors[0] if errors else PeerError("there is no other rank to receive from")

    def wait(self, wish: Receive, timeout: float | None) -> None:
        start, pause = time.monotonic(), 1e-5
        while not wish.has_ended():
            with self._lock:
                self._advance()
                if wish.has_ended():
                    return
                waited = time.monotonic() - start
                if timeout is None and waited > self._timeout and len(wish.peers) > 1:
                    self._wanted.remove(wish)
                    wish.error = DeadlineError(f"no rank sent tag {wish.tag} in {self._timeout} s")
                    return
                next_in = self._peers[wish.peers[0]].posted[0][1] if len(wish.peers) == 1 else None
            if timeout is not None and waited >= timeout:
                return
            if next_in is None:
                time.sleep(pause := min(2 * pause, 1e-3))
                continue
            with contextlib.suppress(Error):  # _advance() meets it too, and knows whom it concerns
                next_in.wait(None if timeout is None else timeout - waited)
