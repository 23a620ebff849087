"""Starting ranks from a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypeVar

from . import abi
from .errors import ArgumentError, Error

_Result = TypeVar("_Result")


class RankError(Error):
    """Says which rank of a `spawn` failed first, and how: its traceback, signal or exit status."""

    status = abi.GW_ERROR_PEER
    rank: int


def spawn(
    function: Callable[..., _Result], ranks: int = 2, args: Sequence[Any] = ()
) -> list[_Result]:
    """Calls `function(*args)` on new ranks of this host, and returns the results in rank order.

    Each rank is a new Python process under `gradwire run`, in which `default_context()` and torch's
    `init_process_group` find the job. It gets copies of the function, of the variables that it uses
    and of `args`, so these may come from a notebook's cells. What it prints goes to `sys.stdout`
    and `sys.stderr` line by line.

    If a rank fails, the others are ended, and the exception that caused it all is raised here.
    Its `__cause__` is a RankError, with the rank and its traceback. The RankError itself is raised
    if the rank crashed, was killed or exited, or if its exception cannot be pickled.
    """
    if not callable(function):
        raise ArgumentError(f"function must be callable, not {type(function).__name__}")
    if not isinstance(ranks, Integral) or not 1 <= ranks <= abi.GW_MAX_RANKS:
        raise ArgumentError(f"ranks is {ranks!r}, but must be an integer, 1 to {abi.GW_MAX_RANKS}")
    if not isinstance(args, tuple | list):
        raise ArgumentError(f"args must be a tuple or a list, not {type(args).__name__}")
    from ._spawn import caller  # late, as nothing else needs cloudpickle

    return caller.call_on_ranks(function, int(ranks), tuple(args))
