"""gradwire run blames the rank that was the cause, though Python is slow to end it."""

import atexit
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import gradwire
from ranks import run_script


def outlive(process: int) -> None:
    while Path(f"/proc/{process}").exists():
        time.sleep(0.002)


def be_a_rank(way: str) -> None:
    first = np.zeros(1, np.int64)
    timeout = 2 if way == "stall" and os.environ["RANK"] == "0" else 60
    with gradwire.Context(timeout=timeout) as context:
        world = context.world
        first[0] = os.getpid() if world.rank == 0 else 0
        world.all_reduce(first)
        if world.rank == 1:
            atexit.register(outlive, int(first[0]))
            if way == "exception":
                raise ValueError("a test")
            if way == "signal":
                signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
                signal.raise_signal(signal.SIGINT)
            if way == "stall":
                signal.pause()
            world.all_reduce(first)
        try:
            world.barrier()
        except gradwire.Error:
            sys.exit(3)


@pytest.mark.parametrize(
    ("way", "status", "blame"),
    [
        ("exception", 1, "rank 1 failed first: exit status 1"),
        ("signal", 130, "rank 1 failed first: killed by signal 2"),
        ("stall", 3, "rank 1 failed first: it stalled until rank 0 gave up waiting; ended by"),
        ("mismatch", None, "failed first: it found that the ranks disagree; exit status"),
    ],
)
def test_the_first_cause_is_blamed(way: str, status: int | None, blame: str) -> None:
    done = run_script(2, __file__, way, check=False)
    last = done.stdout.splitlines()[-1]
    assert blame in last, done.stdout
    # Either rank may be the first to find a mismatch.
    assert done.returncode == (status or (1 if "rank 1" in last else 3))


def test_python_keeps_a_pipe_for_its_output(tmp_path: Path) -> None:
    (tmp_path / "rank.py").write_text("import sys; print(sys.stdout.isatty())")
    assert run_script(1, tmp_path / "rank.py").stdout == "[0] False\n"


if __name__ == "__main__":
    be_a_rank(sys.argv[1])
