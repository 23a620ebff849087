"""Averaging gradients while the backward pass runs."""

import ctypes
from collections.abc import Callable
from typing import Literal

from . import abi, native
from ._convert import Choices, options, output
from ._interrupts import interruptibly
from .handle import Handle, require
from .parameters import Gradients, Key, Keys, Parameters
from .request import Request, start
from .tensor import Tensor, stream_code

Divisor = Literal["ranks", "active", "one"]
_DIVISORS = Choices[Divisor]("divisor", Divisor, "GW_DIVIDE_BY_")


class Reducer(Handle):
    """The reducer of the parameters committed so far. Making one is collective.

    A window is the backward passes that lead to one step: `accumulate` the gradients of the
    earlier ones, `submit` those of the last, then `finish`. A gradient that a rank leaves out, or
    gives as None, counts as zero there; if all do, the parameter has none.

    `keys` limits it to some parameters, in the order of the forward pass. 16-bit gradients add up
    in float32, unless `accumulate_in_16_bits`.
    """

    parameters: Parameters

    def __init__(
        self,
        parameters: Parameters,
        *,
        bucket_bytes: int | None = None,
        divisor: Divisor = "ranks",
        require_all: bool = False,
        accumulate_in_16_bits: bool = False,
        keys: Keys = None,
    ) -> None:
        self.parameters = require(parameters, Parameters, "parameters")
        self._groups = (parameters.group,)
        how = options(
            abi.gw_reducer_options,
            bucket_bytes=bucket_bytes,
            divisor=_DIVISORS.code(divisor),
            require_all=require_all,
            accumulate_in_16_bits=accumulate_in_16_bits,
        )
        self._indices = parameters.indices(
            [index for index in parameters.indices(keys) if index not in parameters._local]
        )
        arguments = parameters.handle, how, len(self._indices), self._indices
        interruptibly(self._groups, lambda: self._create(native.gw_reducer_create_for, *arguments))
        self._count = parameters._committed

    def buffer(self, key: Key) -> Tensor:
        """A dense parameter's place in its bucket. A gradient computed here is never copied."""
        return Tensor._from(native.gw_reducer_buffer, self.handle, self.parameters.index(key))

    def accumulate(self, gradients: Gradients, *, stream: int | None = None) -> None:
        """Adds gradients to the window's sums and sends nothing. They may be reused at once."""
        batch = self.parameters.batch(gradients)
        native.gw_reducer_accumulate(self.handle, *batch._present, stream_code(stream))

    def submit(self, gradients: Gradients, *, stream: int | None = None) -> None:
        """Adds the window's last gradients of some parameters, and starts the complete buckets.

        Leave them alone until the window has finished: then each holds the average.
        """
        batch = self.parameters.batch(gradients)
        native.gw_reducer_submit(self.handle, *batch._present, stream_code(stream))

    def _give_buffers(self, function: Callable[..., int], keys: Keys, stream: int | None) -> None:
        indices = self._indices if keys is None else self.parameters.indices(keys)
        function(self.handle, len(indices), indices, None, stream_code(stream))

    def accumulate_buffers(self, keys: Keys = None, *, stream: int | None = None) -> None:
        """Says that these parameters' buffers hold their sums over the window so far."""
        self._give_buffers(native.gw_reducer_accumulate, keys, stream)

    def submit_buffers(self, keys: Keys = None, *, stream: int | None = None) -> None:
        """Says that these parameters' buffers hold their sums over the whole window."""
        self._give_buffers(native.gw_reducer_submit, keys, stream)

    def expect_buffers(self, keys: Keys, *, last: bool = False, stream: int | None = None) -> None:
        """Says that these buffers probably hold final sums, and with `last` that no others do.

        Through NCCL, buckets for a sharded optimizer then start. The gradients must still be given.
        Name one again whenever its buffer changes.
        """
        indices = self.parameters.indices(keys)
        native.gw_reducer_expect(self.handle, len(indices), indices, last, stream_code(stream))

    def finish(self, *, wait: bool = True, stream: int | None = None) -> Request:
        """Ends the window. Once it completes, the list's gradients are the averages. Collective."""
        return start(self._groups, wait, native.gw_reducer_finish, self.handle, stream_code(stream))

    def join(self, *, wait: bool = True, stream: int | None = None) -> Request:
        """Stands in for a window on a rank that has run out of data. Collective.

        While `active` is then more than 0, step the optimizers and join again.
        """
        return start(self._groups, wait, native.gw_reducer_join, self.handle, stream_code(stream))

    @property
    def active(self) -> int:
        """How many ranks had data in the last finished window."""
        return output(ctypes.c_int32, native.gw_reducer_active, self.handle)

    def used(self) -> list[bool]:
        """For each parameter, whether any rank gave it a gradient in the last finished window."""
        used = (ctypes.c_uint8 * self._count)()
        native.gw_reducer_used(self.handle, self._count, used)
        return list(map(bool, bytes(used)))

    def clear(self) -> None:
        """Forgets what has been accumulated. Refused once a bucket of the window has started."""
        native.gw_reducer_clear(self.handle)
