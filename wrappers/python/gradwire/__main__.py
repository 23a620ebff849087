"""The `gradwire` command of an installed package: it becomes the C program beside this file."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("gradwire")
    # Python ignores these, and the program and its ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("GRADWIRE_PYTHON", sys.executable)
    try:
        os.execv(program, ["gradwire", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"gradwire: cannot run {program}: {error.strerror}. Install the package with pip.")


if __name__ == "__main__":
    main()
