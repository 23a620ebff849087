"""A rank's side: makes the call, and writes the reply."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import IO

from ..errors import ArgumentError
from . import blame, pickling

#: How long a rank that has failed may take to exit. The others wait for it until then.
_EXIT_SECONDS = 5

#: True while the modules that the call needs are being imported.
is_loading = False


def run(call: IO[bytes], reply_descriptor: int, note: Callable[..., None]) -> int:
    """Returns the exit status."""
    global is_loading
    faulthandler.enable()
    process = os.getpid()
    classes: list[type] = []
    with open(reply_descriptor, "wb") as reply:
        try:
            is_loading = True
            function, args, classes = pickling.load_call(call)
            is_loading = False
            _replace_main(classes)
            result = function(*args)
            if os.getpid() == process:
                _send(reply, result, classes)
            return 0
        except BaseException as error:
            if os.getpid() != process:  # a child that the function forked is not the rank
                raise
            report = traceback.TracebackException.from_exception(error)
            del report.stack[0]
            note(
                summary="raised " + "".join(report.format_exception_only()).strip(),
                traceback="".join(report.format()),
                is_effect=blame.is_effect(error),
            )
            with contextlib.suppress(Exception):  # the caller then has only the traceback
                pickling.dump_reply(reply, error, classes)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_EXIT_SECONDS)
            return 1


def _replace_main(classes: list[type]) -> None:
    """Lets plain pickle find the caller's classes, as torch.save and DataLoader's workers need."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(
        {each.__qualname__: each for each in classes if each.__module__ == "__main__"}
    )


def _send(reply: IO[bytes], result: object, classes: list[type]) -> None:
    try:
        pickling.dump_reply(reply, result, classes)
    except Exception as error:
        raise ArgumentError(f"the function's result cannot be sent back: {error}") from error
