"""Runs `gradwire run` to its end, and passes on its output."""

from __future__ import annotations

import codecs
import contextlib
import os
import selectors
import shutil
import subprocess
import sys
from pathlib import Path

from .._library import offer_pips_libraries
from ..errors import UnavailableError

#: How long a rank that catches SIGTERM has. Somebody is waiting for their prompt.
_GRACE_SECONDS = 5
#: How long ranks have to unwind after Ctrl-C, which a terminal or a notebook sends them too.
_UNWIND_SECONDS = 2
#: These describe the caller's own job, which the ranks must not try to join.
_CALLERS_JOB = "GRADWIRE_RENDEZVOUS", "TORCHELASTIC_"


def _command() -> str:
    folders = [str(Path(__file__).parents[1]), *os.get_exec_path()]
    if found := shutil.which("gradwire", path=os.pathsep.join(folders)):
        return found
    raise UnavailableError(
        "spawn needs the gradwire command, which is neither in the package nor on PATH. Install "
        "the package with pip, or add the command's folder to PATH."
    )


def run(ranks: int, script: Path, files: list[int]) -> int:
    """Each rank inherits the descriptors `files`, and gets their numbers as its arguments."""
    offer_pips_libraries()
    tether = [sys.executable, "-I", "-S", Path(__file__).with_name("tether.py"), os.getpid()]
    launch = [_command(), "run", "-n", ranks, "--grace", _GRACE_SECONDS]
    program = [sys.executable, "-u", script, *files]
    inherited = {name: v for name, v in os.environ.items() if not name.startswith(_CALLERS_JOB)}
    with subprocess.Popen(
        [str(word) for word in (*tether, *launch, *program)],
        env=inherited | {"PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=files,
    ) as process:
        try:
            _relay(process)
            return process.wait()
        except KeyboardInterrupt:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_UNWIND_SECONDS)
            _end(process)
            _relay(process)
            raise
        finally:
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    """The launcher exits once its ranks and all that they started have gone."""
    process.terminate()
    process.wait()


def _relay(process: subprocess.Popen[bytes]) -> None:
    """On the caller's thread and through `sys`, which is how a notebook finds the cell."""
    decoder = codecs.getincrementaldecoder("utf-8")
    with selectors.DefaultSelector() as selector:
        for pipe, target in (process.stdout, sys.stdout), (process.stderr, sys.stderr):
            assert pipe is not None
            selector.register(pipe, selectors.EVENT_READ, (target, decoder("replace")))
        while selector.get_map():
            for key, _ in selector.select():
                target, text = key.data
                chunk = os.read(key.fd, 1 << 16)
                print(text.decode(chunk, final=not chunk), end="", file=target, flush=True)
                if not chunk:
                    selector.unregister(key.fileobj)
