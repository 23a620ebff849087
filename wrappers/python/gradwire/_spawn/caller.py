"""The caller's side: sends the call, and turns the replies into results or an exception."""

from __future__ import annotations

import contextlib
import linecache
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from ..errors import ArgumentError, Error, StateError
from ..launch import RankError
from . import blame, launcher, pickling, rank


def call_on_ranks(function: Callable[..., Any], ranks: int, args: tuple[Any, ...]) -> list[Any]:
    if rank.is_loading:
        raise StateError(
            "a module calls spawn() while it is imported, so each rank that imports it would start "
            'more ranks: put that call under `if __name__ == "__main__":`'
        )
    with contextlib.ExitStack() as stack:
        journal = stack.enter_context(tempfile.TemporaryFile("a+b"))
        call, *replies = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(1 + ranks))
        classes = _write_call(call, function, args)
        files = [each.fileno() for each in (call, journal, *replies)]
        status = launcher.run(ranks, Path(__file__).with_name("monitor.py"), files)

        journal.seek(0)
        silent = [number for number, each in enumerate(replies) if not each.seek(0, os.SEEK_END)]
        if failures := blame.first_cause_first(journal, silent):
            raise _exception(failures, replies[failures[0].rank], classes)
        if status:
            raise Error(f"every rank returned, but `gradwire run` ended with status {status}")
        return [_result(number, each, classes) for number, each in enumerate(replies)]


def _write_call(file: IO[bytes], function: Callable[..., Any], args: tuple[Any, ...]) -> list[type]:
    # The source of a notebook's cells is only here, and tracebacks should show it.
    cells = {n: e for n, e in linecache.cache.copy().items() if len(e) == 4 and e[1] is None}
    pickle.dump((sys.path, sys.argv, cells), file)
    try:
        classes = pickling.dump_call(file, function, args)
    except (pickle.PicklingError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"the function, a variable that it uses or an argument cannot be sent to the ranks: "
            f"{error}. Make that object inside the function"
        ) from error
    file.flush()
    return classes


def _rank_error(number: int, message: str) -> RankError:
    error = RankError(message)
    error.rank = number
    return error


def _result(number: int, reply: IO[bytes], classes: list[type]) -> Any:
    try:
        return pickling.load_reply(reply, classes)
    except Exception as error:
        message = f"rank {number} returned a result that cannot be unpickled here: {error!r}"
        raise _rank_error(number, message) from error


def _exception(failures: list[blame.Failure], reply: IO[bytes], classes: list[type]) -> Exception:
    where = _rank_error(failures[0].rank, blame.describe(failures))
    if failures[0].traceback:
        with contextlib.suppress(Exception):  # many exceptions do not survive pickling
            raised = pickling.load_reply(reply, classes)
            if isinstance(raised, Exception):  # a rank's SystemExit must not end the caller
                raised.__cause__ = where
                return raised
    return where
