"""Makes sure that all ranks reduce the same tree, or that all raise the same error.

An outline maps the path of each node to a description of it. Only its hash travels, unless ranks
differ. Every rank makes the same calls either way, so the group stays usable.
"""

from __future__ import annotations

import hashlib
import json
import struct
from typing import TYPE_CHECKING, Any, NoReturn

import numpy

from ..errors import ArgumentError, Error, MismatchError

if TYPE_CHECKING:
    from ..group import Group


def gather(group: Group, text: bytes, longest: int) -> list[Any]:
    """Every rank's JSON, parsed."""
    everyone = numpy.empty((group.size, longest), numpy.uint8)
    group.all_gather(numpy.frombuffer(bytearray(text.ljust(longest)), numpy.uint8), everyone)
    return [json.loads(each.tobytes()) for each in everyone]


def agree(group: Group, outline: dict[str, str], size: int) -> int:
    """Returns the largest of all ranks' `size`."""
    text = json.dumps(outline).encode()
    is_same, longest, size = _compare(group, text, size)
    if not is_same:
        raise _explain(gather(group, text, longest))
    return size


def refuse(group: Group, error: ArgumentError) -> NoReturn:
    """What a rank calls in place of `agree` if its own arguments are wrong."""
    text = json.dumps(str(error)).encode()
    is_same, longest, _ = _compare(group, text, 0)
    if is_same:
        raise error
    raise _explain(gather(group, text, longest)) from error.__cause__


def _compare(group: Group, text: bytes, size: int) -> tuple[bool, int, int]:
    # The largest of the complements gives the smallest hash, and the two meet only if all agree.
    high, low = struct.unpack("<2q", hashlib.blake2b(text, digest_size=16).digest())
    flags = numpy.array([high, low, ~high, ~low, len(text), size], numpy.int64)
    group.named_barrier("all_reduced", flags)
    return bool((flags[:2] == ~flags[2:4]).all()), int(flags[4]), int(flags[5])


def _explain(outlines: list[Any]) -> Error:
    for rank, outline in enumerate(outlines):
        if isinstance(outline, str):
            return ArgumentError(f"all_reduced on rank {rank}: {outline}")
    first = outlines[0]
    rank, other = next((rank, each) for rank, each in enumerate(outlines) if each != first)
    path = next(path for path in first | other if first.get(path) != other.get(path))
    return MismatchError(
        f"ranks disagree in all_reduced: {path} is {first.get(path, 'missing')} on rank 0, "
        f"but {other.get(path, 'missing')} on rank {rank}"
    )
