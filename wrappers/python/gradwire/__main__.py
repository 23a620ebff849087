"""The `gradwire` command of an installed package, which runs the C program beside this file."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from . import _extension
from ._library import offer_pips_libraries
from .errors import UnavailableError


def _describe_extension() -> tuple[bool, str]:
    """Whether it is there, and its path or why it is not."""
    try:
        return True, str(_extension.load().__file__)
    except UnavailableError as error:
        return False, (
            f"{error}. Without it gradwire.torch gives the same results, but small "
            "messages and steps over many tensors take longer"
        )


def _info(program: Path) -> int:
    status = subprocess.call([program, "info"])
    if status == 0:
        available, detail = _describe_extension()
        print(f"torch    extension {'available' if available else 'missing'}: {detail}")
    return status


def _info_as_json(program: Path) -> int:
    done = subprocess.run([program, "info", "--json"], stdout=subprocess.PIPE, check=False)
    if done.stdout:
        available, detail = _describe_extension()
        extension = {"available": available, "detail": detail}
        print(json.dumps({**json.loads(done.stdout), "torch_extension": extension}, indent=1))
    return done.returncode


def main() -> None:
    program = Path(__file__).with_name("gradwire")
    # Python ignores these, and the program and its ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("GRADWIRE_PYTHON", sys.executable)
    offer_pips_libraries()
    try:
        if sys.argv[1:] == ["info"]:
            sys.exit(_info(program))
        if sys.argv[1:] == ["info", "--json"]:
            sys.exit(_info_as_json(program))
        os.execv(program, ["gradwire", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"gradwire: cannot run {program}: {error.strerror}. Install the package with pip.")


if __name__ == "__main__":
    main()
