import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import gradwire as gw
from ranks import run_command


@pytest.fixture(autouse=True)
def leaves_no_file(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setenv("GRADWIRE_TIMEOUT", "60")
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    yield
    assert not list(folder.iterdir())


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def test_results_come_in_rank_order_and_output_with_labels(capsys, monkeypatch):
    monkeypatch.setenv("GRADWIRE_RENDEZVOUS", "127.0.0.1:1")  # the caller's own job
    offset = 10

    def work(count):
        world = gw.default_context().world
        print("naïve" * 30_000)
        print("careful", file=sys.stderr)
        return world.all_reduced(world.rank) + offset, np.arange(count) + world.rank

    results = gw.spawn(work, ranks=3, args=(2_000_000,))
    assert [total for total, _ in results] == [13] * 3
    for rank, (_, large) in enumerate(results):
        np.testing.assert_array_equal(large, np.arange(2_000_000) + rank)
    out, err = capsys.readouterr()
    assert sorted(out.splitlines()) == [f"[{rank}] " + "naïve" * 30_000 for rank in range(3)]
    assert sorted(err.splitlines()) == [f"[{rank}] careful" for rank in range(3)]


def test_the_cause_is_raised_though_a_peer_reports_its_effect_sooner(tmp_path):
    class OwnError(Exception):
        pass

    def work():
        world = gw.default_context().world
        if world.rank == 0:
            import atexit

            atexit.register((tmp_path / "reported").touch)
            world.barrier()
        try:
            raise OwnError("bad batch", 7)
        finally:
            world.abort()
            while not (tmp_path / "reported").exists():
                time.sleep(0.01)

    with pytest.raises(OwnError) as caught:
        gw.spawn(work)
    where = caught.value.__cause__
    assert (caught.value.args, type(where), where.rank) == (("bad batch", 7), gw.RankError, 1)
    assert 'raise OwnError("bad batch", 7)' in str(where)
    assert "Also, rank 0 raised gradwire.errors.AbortedError" in str(where)


@pytest.mark.parametrize(
    "fail, message",
    [
        (lambda: ctypes.string_at(0), "rank 1 was killed by SIGSEGV"),
        (lambda: signal.raise_signal(signal.SIGKILL), "rank 1 was killed by SIGKILL"),
        (lambda: os._exit(0), "rank 1 exited with status 0 before its function returned"),
        (lambda: sys.exit(3), "(?s)rank 1 failed.*SystemExit: 3"),
        (lambda: {}[threading.Lock()], "(?s)rank 1 failed.*KeyError: <unlocked"),
    ],
)
def test_a_rank_that_has_no_exception_to_send_is_named(fail, message):
    def work():
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        world = gw.default_context().world
        fail() if world.rank == 1 else world.barrier()

    with pytest.raises(gw.RankError, match=message) as caught:
        gw.spawn(work)
    assert caught.value.rank == 1


def test_a_failure_ends_busy_ranks_and_their_children(capsys):
    def work():
        world = gw.default_context().world
        print(os.getpid(), subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
        world.barrier()
        return threading.Lock() if world.rank == 1 else time.sleep(100)

    with pytest.raises(gw.ArgumentError, match=r"result cannot be sent back: .*lock") as caught:
        gw.spawn(work)
    assert caught.value.__cause__.rank == 1 and "Also" not in str(caught.value.__cause__)
    pids = [word for word in capsys.readouterr().out.split() if word.isdigit()]
    assert len(pids) == 4 and not any(map(is_running, pids))


def test_wrong_arguments_are_named(monkeypatch):
    lock = threading.Lock()
    for arguments, message in [
        ((3,), "function must be callable, not int"),
        ((print, 0), "ranks is 0"),
        ((print, 2.0), "ranks is 2.0"),
        ((print, 2, "text"), "args must be a tuple or a list, not str"),
        ((lambda: lock,), "cannot be sent to the ranks: .*lock"),
    ]:
        with pytest.raises(gw.ArgumentError, match=message):
            gw.spawn(*arguments)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(gw.UnavailableError, match="needs the gradwire command"):
        gw.spawn(print)


def test_a_module_that_spawns_when_imported_does_not_recurse(tmp_path):
    source = """
        import os, gradwire
        def work(): pass
        os.environ["DEPTH"] = os.environ.get("DEPTH", "") + "."
        assert len(os.environ["DEPTH"]) < 3
        gradwire.spawn(work, 1)
    """
    (tmp_path / "eager.py").write_text(textwrap.dedent(source))
    (tmp_path / "main.py").write_text("import eager")
    output = run_command([sys.executable, tmp_path / "main.py"], check=False).stdout
    assert "StateError: a module calls spawn() while it is imported" in output.splitlines()[-1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_ranks_end_with_their_caller(number):
    source = """
        import os, signal, time, gradwire
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gradwire.spawn(lambda: (print(os.getpid(), os.getppid()), time.sleep(100)))
    """
    command = [sys.executable, "-c", textwrap.dedent(source)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as caller:
        pids = [pid for _ in range(2) for pid in caller.stdout.readline().split()[1:]]
        assert len(pids) == 4 and all(map(is_running, pids))
        caller.send_signal(number)
        assert caller.wait(30) == -number
    for _ in range(3000 if number == signal.SIGKILL else 0):
        if any(map(is_running, pids)):
            time.sleep(0.01)
    assert not any(map(is_running, pids))


def test_a_repls_class_can_be_pickled_in_the_ranks():
    typed = """
        import gradwire, pickle
        class Box: size = 3

        gradwire.spawn(lambda: pickle.loads(pickle.dumps(Box())).size * 2)
    """
    command = [sys.executable, "-i"]
    done = subprocess.run(command, input=textwrap.dedent(typed), capture_output=True, text=True)
    assert done.stdout == "[6, 6]\n", done.stderr
