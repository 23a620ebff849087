"""The optional C extension, which does the work for each tensor in the common cases.

Its functions take and return handles as numbers. None means that Python must do the work, with the
same result.
"""

from __future__ import annotations

from typing import Any, Protocol, cast

import torch

from .._extension import load
from .._library import last_error
from ..errors import Error


class Extension(Protocol):
    def wrap(self, tensor: torch.Tensor, /) -> int | None:
        """A new tensor handle over a dense host tensor, which holds its storage."""

    def unwrap(self, tensor: int, /) -> torch.Tensor | None:
        """Torch's view of a dense host tensor."""

    def describe(self, tensors: list[torch.Tensor], /) -> bytearray | None:
        """Differs when the address, type, place, shape or strides of any of them does."""

    def find_gradients(
        self,
        weights: list[torch.Tensor],
        description: bytearray,
        some_are_sparse: bool,
        addresses: int,
        gradients: list[Any],
        /,
    ) -> list[int]:
        """Appends each `.grad` to `gradients`, and puts its address in a C array.

        Gives the positions of those that are missing or unlike the `description` of their weights,
        which get null.
        """

    def copy_past_cache(self, target: torch.Tensor, source: torch.Tensor, /) -> bool:
        """A non-temporal copy between host tensors of one layout, with no gaps or overlap."""

    def send(
        self,
        channel: int,
        values: tuple[object, ...],
        room: int | None,
        started: list[tuple[int, int, int]],
        /,
    ) -> None:
        """Starts to send dense host tensors and None: in place, or up to `room` bytes as transient.

        If it does, it appends a new message of the same types and shapes, a new request or 0 if the
        send is complete, and the transient bytes. A returned value would be lost to Ctrl-C.
        """

    def receive(self, channel: int, /) -> int:
        """A new message. An interruption leaves the receive posted."""

    def read(self, message: int, /) -> tuple[list[Any], list[int], int] | None:
        """As `channel._message.read`."""


def _load() -> Extension | None:
    kinds = torch.Tensor, torch.nn.Parameter, torch.strided, torch.int8, torch.uint8
    try:
        module = load()
        module.link(getattr(torch.Tensor, "__dlpack_c_exchange_api__", None), last_error, *kinds)
    except (ValueError, Error):  # the first: this torch has no DLPack table that we can use
        return None
    return cast(Extension, module)


loaded: Extension | None


def __getattr__(name: str) -> Extension | None:
    """Sets `loaded` on first use, which is when the library is opened too."""
    if name != "loaded":
        raise AttributeError(name)
    global loaded
    loaded = _load()
    return loaded
