"""Messages of tensors, and the channels that carry them between pipeline stages."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator, Sequence, Sized

from . import abi, native
from ._convert import options, output, text
from ._interrupts import interruptibly
from .context import group_or_world
from .errors import ArgumentError
from .group import Group
from .handle import Handle, require
from .request import Request, start
from .tensor import Array, Tensor, as_tensor, optional_tensor, stream_code, tensor_array


def check_length(entries: Sized) -> None:
    """Refuses too many entries before any time or memory has gone into them."""
    if len(entries) > abi.GW_MAX_MESSAGE_ENTRIES:
        raise ArgumentError(
            f"a message has at most {abi.GW_MAX_MESSAGE_ENTRIES} entries, not {len(entries)}"
        )


class Message(Handle):
    """A list of tensors of any type, shape and layout, in which None is an entry too."""

    def __init__(self, arrays: Iterable[Array | None] = ()) -> None:
        if hasattr(arrays, "__dlpack__"):
            raise ArgumentError("a message is a list of arrays: put this one in a list")
        if isinstance(arrays, Sized):
            check_length(arrays)
        self._create(native.gw_message_create)
        for array in arrays:
            self.add(array)

    def add(
        self,
        array: Array | None,
        *,
        needs_gradient: bool = False,
        partitioned: bool = False,
        transient: bool = False,
    ) -> None:
        """Appends an entry. If `partitioned`, each rank of a channel's partition sends a slice.

        If `transient`, a dense host array may change as soon as a send has started.
        """
        tensor = None if array is None else as_tensor(array)
        flags = abi.GW_NEEDS_GRADIENT if needs_gradient else 0
        flags |= abi.GW_PARTITIONED if partitioned else 0
        flags |= abi.GW_TRANSIENT if transient else 0
        native.gw_message_add(self.handle, None if tensor is None else tensor.handle, flags)

    def __len__(self) -> int:
        return output(ctypes.c_int32, native.gw_message_count, self.handle)

    def _entry(self, index: int) -> tuple[Tensor | None, int]:
        tensor, flags = ctypes.c_void_p(), ctypes.c_int32()
        native.gw_message_get(self.handle, range(len(self))[index], tensor, flags)
        return optional_tensor(tensor), flags.value

    def __getitem__(self, index: int) -> Tensor | None:
        return self._entry(index)[0]

    def __iter__(self) -> Iterator[Tensor | None]:
        return (self[index] for index in range(len(self)))

    def needs_gradient(self, index: int) -> bool:
        return bool(self._entry(index)[1] & abi.GW_NEEDS_GRADIENT)

    def partitioned(self, index: int) -> bool:
        return bool(self._entry(index)[1] & abi.GW_PARTITIONED)

    def clear(self) -> None:
        native.gw_message_clear(self.handle)

    def reply(self, gradients: Sequence[Array | None]) -> Message:
        """The message that carries this one's gradients back: one, or None, for each entry."""
        check_length(gradients)
        tensors, reply = tensor_array(gradients), Message()
        native.gw_message_reply(self.handle, len(tensors), tensors, reply.handle)
        return reply


class Channel(Handle):
    """This end of the ordered, two-way connection `name` to rank `peer` of `group`.

    With a `partition`, this stage's tensor-parallel ranks, opening and receiving are collective
    over it. One thread may send while another receives. Tensors from a GPU arrive on
    `cuda_device`; by default, on the current one.
    """

    peer: int
    name: str

    def __init__(
        self,
        peer: int,
        name: str,
        *,
        group: Group | None = None,
        max_message_bytes: int | None = None,
        partition: Group | None = None,
        cuda_device: int | None = None,
    ) -> None:
        self.peer, self.name = peer, name
        self._groups = [group_or_world(group)]
        if partition is not None:
            self._groups.append(require(partition, Group, "partition")._twin())
        how = options(
            abi.gw_channel_options,
            max_message_bytes=max_message_bytes,
            device_index=cuda_device,
            partition=None if partition is None else partition.handle,
        )
        arguments = self._groups[0].handle, peer, text(name, "name"), how
        interruptibly(self._groups[1:], lambda: self._create(native.gw_channel_create, *arguments))

    def send(
        self,
        message: Message | Iterable[Array | None],
        *,
        wait: bool = True,
        stream: int | None = None,
    ) -> Request:
        """Sends the entries that `message` has now. A large one completes as the peer receives."""
        message = message if isinstance(message, Message) else Message(message)
        arguments = self.handle, message.handle, stream_code(stream)
        return start(self._groups, wait, native.gw_channel_send, *arguments)

    def receive_into(
        self,
        message: Message,
        *,
        reply_to: Message | None = None,
        wait: bool = True,
        stream: int | None = None,
    ) -> Request:
        """Replaces `message`'s entries with the next sent, which must answer any `reply_to`."""
        forward = None if reply_to is None else reply_to.handle
        arguments = self.handle, message.handle, forward, stream_code(stream)
        return start(self._groups, wait, native.gw_channel_receive, *arguments)

    def receive(self, *, reply_to: Message | None = None, stream: int | None = None) -> Message:
        """Waits for the next message."""
        message = Message()
        self.receive_into(message, reply_to=reply_to, stream=stream)
        return message
