"""Runs a function or a script on real ranks, with a time limit."""

import contextlib
import inspect
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parents[2]
SLOW_TESTS = bool(os.environ.get("SLOW_TESTS"))


def run_command(command, *, timeout=60, env=None, check=True):
    """Runs a command to its end. Its standard output and error are both in `.stdout`."""
    command = [str(word) for word in command]
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "UCX_NET_DEVICES": "lo", "PYTHONPATH": path, **(env or {})}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            pass
        finally:
            late = process.poll() is None
            if late:
                process.terminate()  # a launcher passes this on to its ranks
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(0)
        output = log.read()
    assert not late, f"{command} ran for more than {timeout} s:\n{output}"
    assert not (check and process.returncode), f"{command} gave {process.returncode}:\n{output}"
    return subprocess.CompletedProcess(command, process.returncode, output)


def run_script(ranks, script, *arguments, transport=None, launcher="gradwire", env=None, **options):
    """Runs a Python file under "gradwire" run or "torchrun". Options are run_command's."""
    env = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **(env or {})}
    if transport:
        env["GRADWIRE_TRANSPORT"] = transport
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    start = {
        "gradwire": ["gradwire", "run", "-n", ranks, sys.executable],
        "torchrun": [*torchrun, f"--nproc-per-node={ranks}"],
    }[launcher]
    return run_command([*start, script, *arguments], env=env, **options)


def run_ranks(ranks, function, *arguments, **options):
    """Calls a module-level function on each rank and returns the results, in rank order.

    Arguments and results are pickled. Options are run_script's.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "arguments").write_bytes(pickle.dumps(arguments))
        source = inspect.getfile(inspect.unwrap(function))
        run_script(ranks, __file__, source, function.__name__, folder, **options)
        results = [folder / str(rank) for rank in range(ranks)]
        return [pickle.loads(each.read_bytes()) if each.exists() else None for each in results]


def _be_a_rank(source, name, folder):
    sys.path.append(str(source.parent))
    function = getattr(__import__(source.stem), name)
    result = function(*pickle.loads((folder / "arguments").read_bytes()))
    (folder / os.environ["RANK"]).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _be_a_rank(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
