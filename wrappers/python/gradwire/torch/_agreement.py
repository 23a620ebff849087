"""Small exchanges by which ranks see that they make the same call, and fail together if not."""

from __future__ import annotations

import array
import contextlib
import ctypes
import pickle
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch

from ..errors import AbortedError, Error
from ..group import Group
from ._tensors import from_torch

_Value = TypeVar("_Value")


def as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def as_bytes(tensor: torch.Tensor) -> bytes:
    """Of a contiguous tensor on the host."""
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)


def digest_of(value: object) -> int:
    """Of a value whose `repr` is the same in every process."""
    return zlib.crc32(repr(value).encode())


def gather_values(group: Group, value: _Value, call: str = "comparing ranks") -> list[_Value]:
    """Every rank's value, on every rank. An error names the `call` that it is part of."""
    if group.size == 1:
        return [value]
    mine = pickle.dumps(value)
    longest = array.array("q", [len(mine)])
    group.named_barrier(call, from_torch(torch.frombuffer(longest, dtype=torch.int64)))
    size = longest[0]
    data = bytearray(group.size * size)
    data[group.rank * size : group.rank * size + len(mine)] = mine
    whole = torch.frombuffer(data, dtype=torch.uint8)
    group.all_gather(from_torch(whole.narrow(0, group.rank * size, size)), from_torch(whole))
    return [pickle.loads(data[start : start + size]) for start in range(0, len(data), size)]


def broadcast_value(group: Group, value: _Value, root: int) -> _Value:
    """Rank `root`'s value, on every rank."""
    data = as_tensor(pickle.dumps(value if group.rank == root else None))
    size = torch.tensor([len(data)], device="cpu")
    group.broadcast(from_torch(size), root)
    if group.rank != root:
        data = data.new_empty(int(size))
    group.broadcast(from_torch(data), root)
    received: _Value = pickle.loads(as_bytes(data))
    return received


def first_difference(all_ranks: Sequence[Mapping[Any, object]]) -> tuple[Any, int] | None:
    """A key whose value on some rank is not rank 0's, and that rank."""
    first = all_ranks[0]
    for rank, other in enumerate(all_ranks):
        for key in (*first, *other):
            if key not in first or key not in other or first[key] != other[key]:
                return key, rank
    return None


def cause_of(error: BaseException) -> str:
    """As text that the library takes."""
    cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return cause.replace("\0", "").encode(errors="replace").decode()


def raise_failure_of(group: Group, rank: int, own: Exception | None) -> None:
    """On each rank, raises its `own` failure, or else that of `rank`. Collective."""
    kind = type(own) if isinstance(own, Error) else AbortedError
    kind, cause = broadcast_value(group, (kind, own and cause_of(own)), rank)
    raise own or kind(f"rank {group.job_rank(rank)}: {cause}")


@contextlib.contextmanager
def all_or_none(group: Group, call: str) -> Iterator[None]:
    """If the block raises on any rank, it does on all, so that none waits for another.

    The block must make no collective call of its own.
    """
    failure = None
    try:
        yield
    except Exception as error:
        failure = error
    failed = torch.tensor([-1 if failure is None else group.rank], device="cpu")
    group.named_barrier(call, from_torch(failed))
    if failed >= 0:
        raise_failure_of(group, int(failed), failure)
