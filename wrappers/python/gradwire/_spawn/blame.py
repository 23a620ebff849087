"""Tells the failure that began it all from those that followed from it."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from ..errors import AbortedError, DeadlineError, PeerError

# From the likeliest first cause to the least likely. Time alone would mislead: a rank that unwinds
# releases its groups, and its peers may report that before it reports its own exception.
_OWN, _UNEXPLAINED, _EFFECT, _TOLD_TO_END = range(4)
_MOST_LISTED = 8


@dataclass(frozen=True)
class Failure:
    rank: int
    order: int
    summary: str
    traceback: str = ""


def is_effect(error: BaseException | None) -> bool:
    """Whether `error`, or one that led to it, only says that another rank has failed."""
    kinds: tuple[type, ...] = PeerError, AbortedError, DeadlineError
    kinds += (getattr(sys.modules.get("torch.distributed"), "DistNetworkError", PeerError),)
    seen = set()
    while error is not None and id(error) not in seen:
        # Gloo's errors have no class of their own.
        is_gloos = type(error) is RuntimeError and "gloo/transport/" in str(error)
        if is_gloos or isinstance(error, kinds):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}" + (" before its function returned" if not code else "")
    name = {each.value: each.name for each in signal.Signals}.get(-code, f"signal {-code}")
    hint = ", which the kernel sends when memory runs out" if -code == signal.SIGKILL else ""
    return f"was killed by {name} ({signal.strsignal(-code)}){hint}"


def first_cause_first(journal: Iterable[bytes], silent: Iterable[int]) -> list[Failure]:
    """One failure for each rank that has one. `silent` are the ranks that wrote no reply."""
    failures: dict[int, Failure] = {}
    told_to_end = set()
    for entry in map(json.loads, journal):
        rank = entry["rank"]
        if entry.get("told_to_end"):
            told_to_end.add(rank)
        elif rank not in failures:
            order = _EFFECT if entry.get("is_effect") else _OWN
            failures[rank] = Failure(
                rank,
                _TOLD_TO_END if rank in told_to_end else order,
                entry.get("summary") or _ending(entry["exit_code"]),
                entry.get("traceback", ""),
            )
    for rank in silent:
        order = _TOLD_TO_END if rank in told_to_end else _UNEXPLAINED
        failures.setdefault(rank, Failure(rank, order, "was killed, or could not start"))
    return sorted(failures.values(), key=lambda each: each.order)


def describe(failures: list[Failure]) -> str:
    first, *others = failures
    text = f"rank {first.rank} {first.summary}"
    if first.traceback:
        text = f"rank {first.rank} failed:\n{first.traceback.rstrip()}"
    others = [each for each in others if each.order != _TOLD_TO_END]
    lines = [f"Also, rank {each.rank} {each.summary.splitlines()[0]}" for each in others]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"Also, {len(lines) - _MOST_LISTED} more failed"]
    return "\n".join([text, *lines])
