"""The `gradwire` command of an installed package, which runs the C program beside this file."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from . import _extension
from ._library import offer_pips_libraries
from .errors import UnavailableError


def _extension_status() -> str:
    try:
        return f"available: {_extension.load().__file__}"
    except UnavailableError as error:
        return (
            f"missing: {error}. Without it gradwire.torch gives the same results, but small "
            "messages and steps over many tensors take longer"
        )


def main() -> None:
    program = Path(__file__).with_name("gradwire")
    # Python ignores these, and the program and its ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("GRADWIRE_PYTHON", sys.executable)
    offer_pips_libraries()
    try:
        if sys.argv[1:] != ["info"]:
            os.execv(program, ["gradwire", *sys.argv[1:]])
        status = subprocess.call([program, "info"])
    except OSError as error:
        sys.exit(f"gradwire: cannot run {program}: {error.strerror}. Install the package with pip.")
    if status:
        sys.exit(status)
    print(f"torch    extension {_extension_status()}")


if __name__ == "__main__":
    main()
