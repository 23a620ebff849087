"""Small collectives on Python values: to share them, to compare them, and to fail together."""

from __future__ import annotations

import array
import contextlib
import hashlib
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from ..errors import AbortedError, Error
from ..group import Group
from ._devices import gpu_of, stream_on
from ._tensors import as_bytes, as_tensor, from_torch

_Value = TypeVar("_Value")
_PACK_BYTES = 1 << 20
#: Other processors or numbers of threads change the rounding of torch's arithmetic by about this.
_ROUNDING = 1e-5


def digest_of(value: object) -> int:
    """A 56-bit hash of a value whose `repr` is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=7).digest(), "little")


def _largest(group: Group, call: str, *values: int) -> Sequence[int]:
    """The maximum of each value over the ranks. Ranks that are in another `call` get an error."""
    found = array.array("q", values)
    group.named_barrier(call, from_torch(torch.frombuffer(found, dtype=torch.int64)))
    return found


def gather_values(group: Group, value: _Value, call: str = "comparing ranks") -> list[_Value]:
    """Every rank's value, on every rank. An error names the `call` that it is part of."""
    if group.size == 1:
        return [value]
    mine = pickle.dumps(value)
    (size,) = _largest(group, call, len(mine))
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


def broadcast_tensors(group: Group, tensors: Iterable[torch.Tensor], root: int) -> None:
    """Overwrites dense tensors of any type and strides with `root`'s, unseen by autograd."""
    if group.size == 1:
        return
    small: dict[tuple[torch.dtype, bool], list[torch.Tensor]] = {}
    packs = []
    for tensor in tensors:
        if tensor.nbytes < _PACK_BYTES:
            small.setdefault((tensor.dtype, tensor.is_cpu), []).append(tensor.data)
        else:
            packs.append([tensor.data])
    for pack in (*packs, *small.values()):
        in_place = len(pack) == 1 and pack[0].is_contiguous()
        flat = pack[0].view(-1) if in_place else torch.cat([each.reshape(-1) for each in pack])
        if flat.numel():
            data = from_torch(flat.as_strided(flat.shape, (1,)).view(torch.uint8))
            stream = stream_on(gpu_of(flat))
            group.broadcast(data, root, wait=stream is None, stream=stream).wait_stream(stream)
        if group.rank != root and not in_place:
            for each, part in zip(pack, torch.split(flat, [t.numel() for t in pack]), strict=True):
                each.copy_(part.view(each.shape))


class Difference(NamedTuple):
    key: Any
    ranks: str  #: "rank 0 and rank 2"
    values: str  #: "0.1 on rank 0, but 0.2 on rank 2"


def find_difference(
    group: Group, own: Mapping[Any, object], call: str = "comparing ranks"
) -> Difference | None:
    """On every rank, the first key whose value is not the same on all.

    The values themselves travel only if their hashes differ.
    """
    digest = digest_of(own)
    highest, negated_lowest = _largest(group, call, digest, -digest)
    everyone = gather_values(group, own, call) if highest != -negated_lowest else []
    for rank, other in enumerate(everyone[1:], 1):
        for key in (*everyone[0], *other):
            first, second = everyone[0].get(key, "absent"), other.get(key, "absent")
            if first != second:
                a, b = f"rank {group.job_rank(0)}", f"rank {group.job_rank(rank)}"
                return Difference(key, f"{a} and {b}", f"{first} on {a}, but {second} on {b}")
    return None


def compare_within_rounding(group: Group, own: torch.Tensor) -> tuple[torch.Tensor, str | None]:
    """Rank 0's copy of a dense tensor, and two ranks whose copies differ by more than rounding."""
    first = own.clone(memory_format=torch.contiguous_format)
    broadcast_tensors(group, [first], 0)
    largest = float(first.nan_to_num(0, 0, 0).abs().max())  # of the finite ones
    within = max(_ROUNDING, torch.finfo(own.dtype).eps) * largest
    is_close = torch.allclose(own, first, rtol=0, atol=within, equal_nan=True)
    difference = find_difference(group, {"is close": is_close})
    return first, difference.ranks if difference else None


def cause_of(error: BaseException) -> str:
    """An exception as text that the library takes as the reason for an abort."""
    cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return cause.replace("\0", "").encode(errors="replace").decode()


def raise_failure_of(group: Group, rank: int, own: Exception | None) -> None:
    """Raises on each rank: its `own` failure, or else a copy of `rank`'s. Collective."""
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
    (failed,) = _largest(group, call, -1 if failure is None else group.rank)
    if failed >= 0:
        raise_failure_of(group, failed, failure)
